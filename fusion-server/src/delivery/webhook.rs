//! Delivery by an HTTP POST.

use std::collections::BTreeMap;

use anyhow::Context;
use jiff::tz::TimeZone;
use serde::Deserialize;
use serde_json::Value;
use ureq::Agent;
use ureq::http::header::CONTENT_TYPE;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Uri};

use super::courier::test_alert;
use super::template::Template;
use super::{Failure, PATIENCE, Road, Target, keys};

const NTFY_HEADERS: [(&str, &str); 3] = [("title", "Tyto"), ("priority", "high"), ("tags", "rotating_light")];
const NTFY_BODY: &str = "{{message}}\nRule: {{rule}}\n{{time}}";

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Preset {
    Ntfy,
}

/// A `[[webhook]]` of the configuration file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct WebhookTable {
    name: Option<String>,
    url: String,
    preset: Option<Preset>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    body: Option<String>,
    #[serde(default)]
    revisions: bool,
}

struct Webhook {
    agent: Agent,
    url: Uri,
    headers: HeaderMap,
    /// Without one, the body is the whole alert.
    body: Option<Template>,
}

impl WebhookTable {
    pub(super) fn target(self) -> anyhow::Result<Target> {
        let url = self.url.trim().parse::<Uri>().ok();
        let url = url.filter(|url| matches!(url.scheme_str(), Some("http" | "https")) && url.host() != Some(""));
        let url = url.context("its url is not an address that begins with http:// or https://")?;
        let (kind, usual_headers, usual_body) = match self.preset {
            Some(Preset::Ntfy) => ("ntfy", &NTFY_HEADERS[..], Some(NTFY_BODY)),
            None => ("webhook", &[][..], None),
        };
        let body = self.body.as_deref().or(usual_body);
        let opens_json = |body: &str| body.starts_with(['{', '[']) && !body.starts_with("{{");
        let is_json = body.map(str::trim_start).is_none_or(opens_json);
        let usual_type = ("content-type", if is_json { "application/json" } else { "text/plain; charset=utf-8" });
        let own = self.headers.iter().map(|(name, value)| (&**name, &**value));
        let mut headers = HeaderMap::new();
        for (name, value) in usual_headers.iter().copied().chain([usual_type]).chain(own) {
            let name = name.parse::<HeaderName>().context("a header's name may hold no space or colon")?;
            let value = HeaderValue::from_str(value).ok().filter(|value| value.to_str().is_ok());
            let value = value.with_context(|| format!("the header '{name}' may hold only one line of ASCII"))?;
            headers.insert(name, value);
        }
        let (content_type, example) = (headers[CONTENT_TYPE].to_str()?, keys(&test_alert(), &TimeZone::UTC));
        let body = body.map(|body| Template::parse(body, content_type, &example)).transpose()?;
        // A redirect would take the headers to a host that nobody named, or turn the POST into a GET.
        let agent = Agent::config_builder().max_redirects(0).http_status_as_error(false).timeout_global(Some(PATIENCE));
        let agent =
            agent.user_agent(concat!("tyto/", env!("CARGO_PKG_VERSION"))).max_idle_connections(0).build().into();
        let road = Box::new(Webhook { agent, url, headers, body });
        Ok(Target { name: self.name.unwrap_or(kind.into()), kind, revisions: self.revisions, road })
    }
}

impl Road for Webhook {
    fn send(&mut self, alert: &Value) -> Result<(), Failure> {
        let body = self.body.as_ref().map_or_else(|| alert.to_string(), |template| template.fill(alert));
        let request = self.agent.post(&self.url);
        let request = self.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let answer = request.send(body).map_err(|error| match error {
            ureq::Error::BadUri(_) => "its url is not valid".into(),
            ureq::Error::Io(error) => error.to_string(),
            other => other.to_string(),
        });
        match answer?.status() {
            status if status.is_success() => Ok(()),
            status => {
                let is_rejection = matches!(status.as_u16(), 400 | 413 | 422);
                Err(Failure { cause: format!("it answers {status}"), is_rejection })
            }
        }
    }
}
