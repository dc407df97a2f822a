//! A live update as JSON objects, each with its `type`.

use serde_json::{Map, Value, json};
use tyto_common::event::Event;
use tyto_common::table::rounded;
use tyto_common::time::Time;
use tyto_common::track::Track;
use tyto_proto::v1;

use super::record::Record;

/// One object for each node, track, event, lone bearing and alert.
pub(crate) fn lines(update: v1::Update) -> impl Iterator<Item = Value> {
    let time = Time::from_nanos(update.time_ns);
    (update.nodes.into_iter().map(move |entry| node(time, entry)))
        .chain(update.tracks.into_iter().map(track))
        .chain(update.events.into_iter().map(event))
        .chain(update.lone_bearings.into_iter().map(lone_bearing))
        .chain(update.alerts.into_iter().map(|entry| alert(&entry)))
}

fn typed(kind: &str, columns: Map<String, Value>) -> Value {
    std::iter::once(("type".into(), kind.into())).chain(columns).collect::<Map<_, _>>().into()
}

/// `TRACK_STATUS_LEFT` is `left`.
fn last_word(name: &str) -> String {
    name.rsplit('_').next().unwrap_or(name).to_lowercase()
}

fn track(track: v1::Track) -> Value {
    let Some(fix) = track.fix else {
        let (time_s, status) = (Time::from_nanos(track.time_ns).seconds(), last_word(track.status().as_str_name()));
        return json!({"type": "track", "time_s": time_s, "track": track.id, "status": status});
    };
    typed("track", Track::from(track).to_json(fix.lat_lon()))
}

fn event(event: v1::Event) -> Value {
    let place = event.fix.and_then(|fix| fix.lat_lon());
    let event = Event::from(event);
    let mut line = typed("event", event.to_json(place));
    line["revision"] = event.revision.into();
    line["withdrawn"] = event.withdrawn.into();
    line
}

fn short(number: f32, decimals: i32) -> f64 {
    rounded(number.into(), decimals)
}

/// Every key is always there, so that a webhook's template can name any of them.
pub(crate) fn alert(alert: &v1::Alert) -> Value {
    let seconds = |time_ns| rounded(Time::from_nanos(time_ns).seconds(), 3);
    let evidence = |evidence: &v1::Evidence| {
        json!({
            "node": evidence.node,
            "x_m": evidence.fix.map(|fix| rounded(fix.x_m, 3)),
            "y_m": evidence.fix.map(|fix| rounded(fix.y_m, 3)),
            "compass_deg": evidence.compass_deg.map(|degrees| short(degrees, 1)),
            "level_db": evidence.level_db.map(|level_db| short(level_db, 1)),
            "label": evidence.label.as_ref().map(|label| &label.name),
            "confidence": evidence.label.as_ref().map(|label| short(label.confidence, 3)),
        })
    };
    let (lone, place) = (alert.evidence.first().filter(|_| alert.fix.is_none()), alert.fix.and_then(|fix| fix.place));
    json!({
        "type": "alert",
        "time_s": seconds(alert.time_ns),
        "alert": alert.id,
        "revision": alert.revision,
        "state": last_word(alert.state().as_str_name()),
        "rule": alert.rule,
        "message": alert.message,
        "last_s": seconds(alert.last_ns),
        "raised_s": seconds(alert.raised_ns),
        "ongoing": alert.ongoing,
        "late": alert.late,
        "label": alert.label.as_ref().map(|label| &label.name),
        "confidence": alert.label.as_ref().map(|label| short(label.confidence, 3)),
        "level_db": alert.level_db.map(|level_db| short(level_db, 1)),
        "zone": alert.zone,
        "x_m": alert.fix.map(|fix| rounded(fix.x_m, 3)),
        "y_m": alert.fix.map(|fix| rounded(fix.y_m, 3)),
        "z_m": alert.fix.map(|fix| rounded(fix.z_m, 3)),
        "latitude": place.map(|place| rounded(place.latitude, 8)),
        "longitude": place.map(|place| rounded(place.longitude, 8)),
        "track": alert.track,
        "event": alert.event,
        "node": lone.map(|evidence| &evidence.node),
        "compass_deg": lone.and_then(|evidence| evidence.compass_deg).map(|degrees| short(degrees, 1)),
        "evidence": alert.evidence.iter().map(evidence).collect::<Value>(),
    })
}

fn lone_bearing(bearing: v1::LoneBearing) -> Value {
    json!({
        "type": "bearing",
        "time_s": Time::from_nanos(bearing.time_ns).seconds(),
        "node": bearing.node,
        "compass_deg": short(bearing.compass_deg, 2),
        "sigma_deg": short(bearing.sigma_deg, 2),
        "level_db": bearing.level_db.map(|level_db| short(level_db, 1)),
        "label": bearing.label.as_ref().map(|label| &label.name),
        "confidence": bearing.label.as_ref().map(|label| short(label.confidence, 3)),
    })
}

fn node(time: Time, node: v1::Node) -> Value {
    let metres = |pick: fn(v1::Fix) -> f64| node.fix.map(|fix| rounded(pick(fix), 3));
    let mut line = json!({
        "type": "node",
        "time_s": time.seconds(),
        "node": node.name,
        "status": last_word(node.status().as_str_name()),
        "x_m": metres(|fix| fix.x_m),
        "y_m": metres(|fix| fix.y_m),
        "z_m": metres(|fix| fix.z_m),
        "heading_deg": node.heading_deg.map(|degrees| rounded(degrees, 3)),
        "problems": node.problems,
    });
    if let Some(place) = node.fix.and_then(|fix| fix.place) {
        line["latitude"] = rounded(place.latitude, 8).into();
        line["longitude"] = rounded(place.longitude, 8).into();
    }
    line
}
