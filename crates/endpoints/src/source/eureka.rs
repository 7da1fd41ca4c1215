//! Eureka's REST API.

use std::{sync::Arc, time::Duration};

use http::StatusCode;
use nodekeep_api::{EurekaSource, Scheme};
use nodekeep_fleet::Key;

use super::{
    Entry, ServerInfo, Source, SourceContext,
    json::Json,
    registry::{Registry, Reply, accepted},
    short_name, with_port,
};

const NOT_EUREKA: &str = "its reply is not an application of Eureka's";

pub(super) struct Eureka {
    spec: EurekaSource,
    registry: Registry,
}

impl Eureka {
    pub(super) fn new(spec: &EurekaSource, secret: Option<&Key>, context: Arc<SourceContext>) -> Self {
        Self { spec: spec.clone(), registry: Registry::new(&spec.registry, secret, context) }
    }
}

impl Source for Eureka {
    async fn next(&mut self) -> Result<Vec<Entry>, String> {
        let period = Duration::from_secs(self.spec.period_seconds.max(1).into());
        let question = self.registry.question(&["apps", &self.spec.application])?;
        let read = |reply: &Reply| match reply.status() {
            StatusCode::NOT_FOUND => Ok(None),
            _ => instances(Json::parse(accepted(reply)?)?).map(Some),
        };
        let backoff = self.registry.backoff();
        if let Some(entries) = self.registry.ask(question, period, read).await? {
            return Ok(entries);
        }
        // An application with no instance is a 404, and so is every path under a wrong URL.
        // This small one always exists.
        let question = self.registry.question(&["apps", "delta"])?;
        let read = |reply: &Reply| match reply.status() {
            // The second is how it says that deltas are turned off.
            StatusCode::OK | StatusCode::FORBIDDEN => Ok(Vec::new()),
            StatusCode::NOT_FOUND => {
                Err("it knows neither the application nor /apps/delta: the URL usually ends in /eureka".into())
            }
            _ => accepted(reply).map(|_| Vec::new()),
        };
        self.registry.follow_up(backoff);
        self.registry.ask(question, period, read).await
    }
}

fn instances(reply: Json<'_>) -> Result<Vec<Entry>, String> {
    let Some(listed) = reply.at("/application").ok_or(NOT_EUREKA)?.at("/instance") else { return Ok(Vec::new()) };
    // Old servers send a lone instance without its list.
    Ok(listed.items().unwrap_or(Ok(vec![listed]))?.into_iter().map(instance).collect())
}

fn instance(item: Json<'_>) -> Entry {
    let is_enabled = |port: &str| item.text_at(&format!("{port}/@enabled")).as_deref() == Some("true");
    let is_secure = is_enabled("/securePort") && !is_enabled("/port");
    let status = item.text_at("/status");
    let known = ["UP", "DOWN", "STARTING", "OUT_OF_SERVICE"].into_iter().find(|known| status.as_deref() == Some(known));
    let info = ServerInfo {
        down: Some(known.unwrap_or("UNKNOWN")).filter(|status| *status != "UP").map(Into::into),
        name: item.text_at("/instanceId").or_else(|| item.text_at("/hostName")).as_deref().and_then(short_name),
        ..ServerInfo::default()
    };
    let port = item.port_at(if is_secure { "/securePort/$" } else { "/port/$" });
    let mut server = with_port(&item.text_at("/ipAddr").unwrap_or_default(), port, info)?;
    server.info.scheme = is_secure.then_some(Scheme::Https);
    Ok(server)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::source::describe;

    #[test]
    fn old_and_new_servers_are_read_alike() {
        let read = |listed: Value| {
            instances(Json::parse(json!({"application": {"instance": listed}}).to_string().as_bytes())?).map(describe)
        };
        let port = |number: Value, enabled: &str| json!({"$": number, "@enabled": enabled});
        let old = json!({"ipAddr": "192.0.2.1", "hostName": "x", "status": "UP", "port": port(json!("80"), "true")});
        let secure = json!({
            "ipAddr": "192.0.2.2",
            "status": "UP",
            "port": port(json!(80), "false"),
            "securePort": port(json!(443), "true"),
        });
        let odd = json!({"ipAddr": "192.0.2.3", "status": "a secret", "port": port(json!(80), "true")});
        assert_eq!(read(old.clone()).unwrap(), ["192.0.2.1 80"]);
        assert_eq!(
            read(json!([old, secure, odd])).unwrap(),
            ["192.0.2.1 80", "192.0.2.2 443 Https", "192.0.2.3 80 UNKNOWN"]
        );
        assert_eq!(read(Value::Null), Ok(Vec::new()));
        assert_eq!(instances(Json::parse(b"{}").unwrap()), Err(NOT_EUREKA.into()));
    }
}
