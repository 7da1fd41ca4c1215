//! The source that polls Eureka's REST API.

use std::{sync::Arc, time::Duration};

use http::StatusCode;
use nodekeep_api::{EurekaAddress, EurekaSource, Scheme};
use nodekeep_fleet::Key;

use super::{
    context::SourceContext,
    entry::{Entry, Source, parse_registry_entry, short_name},
    json::Json,
    registry::{
        RegistryClient,
        reply::{Reply, ok_body},
    },
};
use crate::model::server::{ServedPorts, Server, ServerInfo};

const NOT_EUREKA: &str = "the registry's reply is not a Eureka application";

pub(super) struct Eureka {
    spec: EurekaSource,
    client: RegistryClient,
}

impl Eureka {
    pub(super) fn new(spec: &EurekaSource, secret: Option<&Key>, context: Arc<SourceContext>) -> Self {
        Self { spec: spec.clone(), client: RegistryClient::new(&spec.registry, secret, context) }
    }
}

impl Source for Eureka {
    async fn next(&mut self) -> Result<Vec<Entry>, String> {
        let period = Duration::from_secs(self.spec.period_seconds.max(1).into());
        let backoff = self.client.backoff();
        let request = self.client.request(&["apps", &self.spec.application])?;
        let parse = |reply: &Reply| parse_application(reply, self.spec.address);
        if let Some(entries) = self.client.get(request, period, parse).await? {
            return Ok(entries);
        }
        // Eureka answers 404 for an application without instances, but a wrong URL gives 404 too. A request for
        // `/apps/delta`, which is small and always exists, tells the two cases apart.
        let request = self.client.request(&["apps", "delta"])?;
        self.client.prepare_follow_up(backoff);
        self.client.get(request, period, check_delta_exists).await?;
        Ok(Vec::new())
    }
}

/// Returns `None` if the application was not found.
fn parse_application(reply: &Reply, address: EurekaAddress) -> Result<Option<Vec<Entry>>, String> {
    if reply.status() == StatusCode::NOT_FOUND {
        return Ok(None);
    }
    instances(Json::parse(ok_body(reply)?)?, address).map(Some)
}

fn check_delta_exists(reply: &Reply) -> Result<(), String> {
    match reply.status() {
        // Eureka answers 403 if deltas are turned off.
        StatusCode::FORBIDDEN => Ok(()),
        StatusCode::NOT_FOUND => Err("the registry has neither the application nor /apps/delta: \
                                      check the URL, which usually ends in /eureka"
            .into()),
        _ => ok_body(reply).map(drop),
    }
}

fn instances(reply: Json<'_>, address: EurekaAddress) -> Result<Vec<Entry>, String> {
    let application = reply.at("/application").ok_or(NOT_EUREKA)?;
    let Some(listed) = application.at("/instance") else { return Ok(Vec::new()) };
    // Old versions of Eureka send a single instance as an object, and not as a list of one.
    let items = listed.items().unwrap_or(Ok(vec![listed]))?;
    let mut entries = Vec::new();
    for item in items {
        let entry = instance(item, address);
        let second = second_port(item, &entry);
        entries.push(entry);
        entries.extend(second);
    }
    Ok(entries)
}

fn is_enabled(item: Json<'_>, port: &str) -> bool {
    item.text_at(&format!("{port}/@enabled")).as_deref() == Some("true")
}

/// Returns an entry for the secure port of an instance that has both ports enabled. `plain` is its other entry.
fn second_port(item: Json<'_>, plain: &Entry) -> Option<Entry> {
    if !is_enabled(item, "/port") || !is_enabled(item, "/securePort") {
        return None;
    }
    let plain = plain.as_ref().ok()?;
    let port = item.port_at("/securePort/$").ok()??;
    let info = ServerInfo { scheme: Some(Scheme::Https), ..plain.info.clone() };
    Some(Ok(Server { host: plain.host.clone(), serves: ServedPorts::Second(port), info }))
}

/// Returns the entry for an instance's plain port, or for its secure port if only that one is enabled.
fn instance(item: Json<'_>, address: EurekaAddress) -> Entry {
    let is_secure = is_enabled(item, "/securePort") && !is_enabled(item, "/port");
    let down = match item.text_at("/status").as_deref() {
        Some("UP") => None,
        Some(known @ ("DOWN" | "STARTING" | "OUT_OF_SERVICE")) => Some(known.into()),
        // Any other text is replaced, so that the status does not quote the reply.
        _ => Some("UNKNOWN".into()),
    };
    let name = item.text_at("/instanceId").or_else(|| item.text_at("/hostName"));
    let info = ServerInfo { down, name: name.as_deref().and_then(short_name), ..ServerInfo::default() };
    let port = item.port_at(if is_secure { "/securePort/$" } else { "/port/$" });
    let host = match address {
        EurekaAddress::IpAddress => "/ipAddr",
        EurekaAddress::HostName => "/hostName",
    };
    let mut server = parse_registry_entry(&item.text_at(host).unwrap_or_default(), port, info)?;
    server.info.scheme = if is_secure { Some(Scheme::Https) } else { None };
    Ok(server)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::source::entry::describe;

    #[test]
    fn old_and_new_servers_are_read_alike() {
        let read = |listed: Value| {
            let reply = json!({"application": {"instance": listed}}).to_string();
            instances(Json::parse(reply.as_bytes())?, EurekaAddress::IpAddress).map(describe)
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
        assert_eq!(instances(Json::parse(b"{}").unwrap(), EurekaAddress::IpAddress), Err(NOT_EUREKA.into()));
    }
}
