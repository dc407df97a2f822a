//! Delivery to an MQTT broker, in the shape that Home Assistant discovers.

use std::time::{Duration, Instant};

use anyhow::ensure;
use rumqttc::{Client, Connection, Event, LastWill, MqttOptions, Packet, QoS};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Failure, PATIENCE, Road, Target};

const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// How long an idle connection is attended to, for its pings.
const GLANCE: Duration = Duration::from_millis(5);
const MAX_PACKET_BYTES: usize = 1 << 20;

/// An `[[mqtt]]` of the configuration file.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct MqttTable {
    name: String,
    host: String,
    port: u16,
    username: Option<String>,
    password: Option<String>,
    topic: String,
    discovery_prefix: String,
    revisions: bool,
}

impl Default for MqttTable {
    fn default() -> Self {
        let [name, host, topic, discovery_prefix] = ["mqtt", "", "tyto", "homeassistant"].map(String::from);
        Self { name, host, port: 1883, username: None, password: None, topic, discovery_prefix, revisions: false }
    }
}

impl MqttTable {
    pub(super) fn target(self) -> anyhow::Result<Target> {
        let is_host =
            !self.host.is_empty() && !self.host.contains(['/', '@', ' ']) && self.host.matches(':').count() != 1;
        ensure!(is_host, "its host must be a name or an address alone, with the port under `port`");
        ensure!(self.password.is_none() || self.username.is_some(), "its password needs a username");
        let is_topic =
            |topic: &str| topic.len() <= 200 && !topic.contains(['+', '#', '$']) && !topic.contains(char::is_control);
        ensure!(
            !self.topic.is_empty() && is_topic(&self.topic) && is_topic(&self.discovery_prefix),
            "its topic must not be empty, and neither that nor its discovery_prefix may hold +, # or $"
        );
        let (name, revisions) = (self.name.clone(), self.revisions);
        Ok(Target { name, kind: "mqtt", revisions, road: Box::new(Broker { table: self, link: None }) })
    }

    /// The topic in the letters that Home Assistant allows in an id.
    fn id(&self) -> String {
        self.topic.replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-', "_")
    }

    /// The topics and messages by which Home Assistant finds an event for automations, and the latest message.
    fn discovery(&self) -> [(String, Value); 2] {
        let (id, topic) = (self.id(), &self.topic);
        let entity = |component: &str, leaf: &str, name: &str, key: &str, own: Value| {
            let config = json!({
                "name": name,
                "unique_id": format!("tyto_{id}_{leaf}"),
                "state_topic": format!("{topic}/{leaf}"),
                "availability_topic": format!("{topic}/status"),
                "qos": 1,
                "device": {"identifiers": [format!("tyto_{id}")], "name": topic, "model": "Tyto"},
                "origin": {"name": "Tyto", "sw_version": env!("CARGO_PKG_VERSION")},
                key: own,
            });
            (format!("{}/{component}/{id}/{leaf}/config", self.discovery_prefix), config)
        };
        let event = entity("event", "alert", "Alert", "event_types", json!(["alert", "revision"]));
        // A sensor's state may have 255 characters.
        let message = json!("{{ value_json.message[:255] }}");
        let mut sensor = entity("sensor", "latest", "Latest alert", "value_template", message);
        sensor.1["json_attributes_topic"] = sensor.1["state_topic"].clone();
        [event, sensor]
    }

    fn connect(&self) -> Result<Link, String> {
        let status = format!("{}/status", self.topic);
        // The same id at each start, or the will of a dead connection could follow the greeting of a live one.
        let mut options = MqttOptions::new(format!("tyto-{}-{}", self.id(), self.name), &self.host, self.port);
        options.set_keep_alive(KEEP_ALIVE).set_max_packet_size(MAX_PACKET_BYTES, MAX_PACKET_BYTES);
        options.set_last_will(LastWill::new(&status, "offline", QoS::AtLeastOnce, true));
        if let Some(username) = &self.username {
            options.set_credentials(username, self.password.as_deref().unwrap_or_default());
        }
        let (client, mut connection) = Client::new(options, 1);
        connection.eventloop.network_options.set_tcp_nodelay(true);
        let mut link = Link { client, connection };
        link.wait_for(|packet| matches!(packet, Packet::ConnAck(_)))?;
        for (topic, config) in self.discovery().into_iter().filter(|_| !self.discovery_prefix.is_empty()) {
            link.publish(topic, config.to_string(), true)?;
        }
        link.publish(status, "online".into(), true)?;
        Ok(link)
    }
}

struct Link {
    client: Client,
    connection: Connection,
}

impl Link {
    fn wait_for(&mut self, is_awaited: fn(&Packet) -> bool) -> Result<(), String> {
        let began = Instant::now();
        loop {
            let event = self.connection.recv_timeout(PATIENCE.saturating_sub(began.elapsed()));
            match event.map_err(|_| "the broker does not answer")?.map_err(|error| error.to_string())? {
                Event::Incoming(packet) if is_awaited(&packet) => return Ok(()),
                _ => {}
            }
        }
    }

    fn publish(&mut self, topic: String, payload: String, retain: bool) -> Result<(), String> {
        self.client.try_publish(topic, QoS::AtLeastOnce, retain, payload).map_err(|error| error.to_string())?;
        self.wait_for(|packet| matches!(packet, Packet::PubAck(_)))
    }
}

struct Broker {
    table: MqttTable,
    /// Dropped at any failure, so that the library never sends anything again by itself.
    link: Option<Link>,
}

impl Broker {
    fn with_link(&mut self, act: impl FnOnce(&mut Link, &str) -> Result<(), String>) -> Result<(), Failure> {
        let mut link = self.link.take().map_or_else(|| self.table.connect(), Ok)?;
        act(&mut link, &self.table.topic)?;
        self.link = Some(link);
        Ok(())
    }
}

impl Road for Broker {
    fn send(&mut self, alert: &Value) -> Result<(), Failure> {
        let mut alert = alert.clone();
        alert["event_type"] = if alert["revision"] == 1 { "alert" } else { "revision" }.into();
        self.with_link(|link, topic| {
            if alert["event_type"] == "alert" {
                link.publish(format!("{topic}/latest"), alert.to_string(), true)?;
            }
            link.publish(format!("{topic}/alert"), alert.to_string(), false)
        })
    }

    fn idle(&mut self) -> Option<Result<(), Failure>> {
        Some(self.with_link(|link, _| {
            while let Ok(event) = link.connection.recv_timeout(GLANCE) {
                event.map_err(|error| error.to_string())?;
            }
            Ok(())
        }))
    }
}
