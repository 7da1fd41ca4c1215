//! The source that polls Prometheus' HTTP service discovery (http_sd), or any other JSON API.
//!
//! For another API, the spec gives JSON pointers to the list and to the fields of its items. Messages call the server that is
//! polled the registry, as in "service registry". They never quote its reply, which may hold secrets.

use std::{sync::Arc, time::Duration};

use http::header::CONTENT_TYPE;
use nodekeep_api::{HttpSource, JsonPointer, MAX_ADDRESSES};
use nodekeep_fleet::Key;
use serde::{Deserialize, de::IgnoredAny};

use super::{
    context::SourceContext,
    entry::{Entry, Source, parse_registry_entry, too_many_addresses},
    json::Json,
    registry::{
        RegistryClient,
        reply::{Reply, ok_body},
    },
};
use crate::model::server::ServerInfo;

pub(super) struct Http {
    spec: HttpSource,
    client: RegistryClient,
    pointer_check: PointerCheck,
}

/// Whether the `healthy` and `weight` pointers are known to be correct.
#[derive(Clone, Copy, PartialEq)]
enum PointerCheck {
    /// No reply has had values at the pointers yet. A reply without them is an error, because a pointer may be wrong.
    Pending,
    /// A reply has had values at the pointers. From now on, an item with no health or no weight counts as down,
    /// because many APIs omit false and zero.
    Passed,
}

impl Http {
    pub(super) fn new(spec: &HttpSource, secret: Option<&Key>, context: Arc<SourceContext>) -> Self {
        let client = RegistryClient::new(&spec.registry, secret, context);
        Self { spec: spec.clone(), client, pointer_check: PointerCheck::Pending }
    }
}

impl Source for Http {
    async fn next(&mut self) -> Result<Vec<Entry>, String> {
        let spec = &self.spec;
        let extra_path_segments = [];
        let mut request = self.client.request(&extra_path_segments)?;
        request.headers.insert("x-prometheus-refresh-interval-seconds", u16::from(spec.period_seconds).into());
        // The CRD allows no period of 0. The bound is for a spec that was stored without that check.
        let poll_interval = Duration::from_secs(spec.period_seconds.max(1).into());
        self.client.get(request, poll_interval, |reply| parse_reply(spec, &mut self.pointer_check, reply)).await
    }
}

fn parse_reply(spec: &HttpSource, pointer_check: &mut PointerCheck, reply: &Reply) -> Result<Vec<Entry>, String> {
    let body = ok_body(reply)?;
    let all_pointers = [&spec.items, &spec.address, &spec.port, &spec.healthy, &spec.weight];
    let is_http_sd = all_pointers.iter().all(|pointer| pointer.is_none());
    if !is_http_sd {
        return parse_with_pointers(spec, pointer_check, Json::parse(body)?);
    }
    let content_type = reply.headers().get(CONTENT_TYPE).map(|value| value.as_bytes().to_ascii_lowercase());
    if !content_type.is_some_and(|content_type| content_type.starts_with(b"application/json")) {
        return Err(
            "the registry's reply does not have the Content-Type application/json, which http_sd requires".into()
        );
    }
    parse_http_sd(Json::parse(body)?)
}

/// A group whose `targets` is null or absent. An object with other fields is some other format, and not an empty group.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GroupWithoutTargets {
    #[serde(rename = "targets", default)]
    _targets: (),
    #[serde(rename = "labels", default)]
    _labels: IgnoredAny,
}

fn parse_http_sd(reply: Json<'_>) -> Result<Vec<Entry>, String> {
    const NOT_HTTP_SD: &str = "the registry's reply is not a list of {\"targets\": [\"host:port\"]}: \
                               to read another format, set the JSON pointers `items` and `address`";
    let mut entries = Vec::new();
    // Go writes an empty list as null.
    if reply.is_null() {
        return Ok(entries);
    }
    // `items` gives `None` for a value that is not a list, and an error for a list that is longer than `MAX_ADDRESSES`.
    for group in reply.items().ok_or(NOT_HTTP_SD)?? {
        if group.decode::<GroupWithoutTargets>().is_some() {
            continue;
        }
        for target in group.at("/targets").and_then(Json::items).ok_or(NOT_HTTP_SD)?? {
            let no_separate_port = Ok(None);
            entries.push(parse_registry_entry(
                &target.text().unwrap_or_default(),
                no_separate_port,
                ServerInfo::default(),
            ));
        }
        if entries.len() > MAX_ADDRESSES {
            return Err(too_many_addresses());
        }
    }
    Ok(entries)
}

fn parse_with_pointers(
    spec: &HttpSource,
    pointer_check: &mut PointerCheck,
    reply: Json<'_>,
) -> Result<Vec<Entry>, String> {
    let items_pointer = pointer_or_root(spec.items.as_ref());
    let Some(items) = reply.at(items_pointer).and_then(Json::items) else {
        return Err(format!("the registry's reply has no list at {items_pointer:?}"));
    };
    // This fails if the list is longer than `MAX_ADDRESSES`.
    let items = items?;
    if items.is_empty() {
        return Ok(Vec::new());
    }
    require_in_some_item(&items, "an address", pointer_or_root(spec.address.as_ref()))?;
    if *pointer_check == PointerCheck::Pending {
        if let Some(healthy) = &spec.healthy {
            require_in_some_item(&items, "a health value", &healthy.0)?;
        }
        if let Some(weight) = &spec.weight {
            require_in_some_item(&items, "a weight", &weight.0)?;
        }
        *pointer_check = PointerCheck::Passed;
    }
    Ok(items.into_iter().map(|item| parse_item(spec, item)).collect())
}

fn pointer_or_root(pointer: Option<&JsonPointer>) -> &str {
    pointer.map_or("", |pointer| &pointer.0)
}

/// Fails if no item has a value at `pointer`. The pointer is then probably misspelt, or the format has changed.
fn require_in_some_item(items: &[Json<'_>], what: &str, pointer: &str) -> Result<(), String> {
    if items.iter().all(|item| item.text_at(pointer).is_none()) {
        return Err(format!("no item in the registry's reply has {what} at {pointer:?}: check that pointer"));
    }
    Ok(())
}

fn parse_item(spec: &HttpSource, item: Json<'_>) -> Entry {
    let is_missing_or_false = |pointer: &JsonPointer| !item.text_at(&pointer.0).is_some_and(|text| is_truthy(&text));
    let down = if spec.healthy.as_ref().is_some_and(is_missing_or_false) {
        Some("unhealthy".into())
    } else if spec.weight.as_ref().is_some_and(is_missing_or_false) {
        Some("of weight 0".into())
    } else {
        None
    };
    let port = match &spec.port {
        None => Ok(None),
        Some(JsonPointer(pointer)) if item.at(pointer).is_some() => item.port_at(pointer),
        Some(JsonPointer(pointer)) => Err(format!("the item has no port at {pointer:?}")),
    };
    let address = item.text_at(pointer_or_root(spec.address.as_ref())).unwrap_or_default();
    parse_registry_entry(&address, port, ServerInfo { down, ..ServerInfo::default() })
}

fn is_truthy(text: &str) -> bool {
    ["true", "up", "passing", "healthy", "ok"].iter().any(|word| text.eq_ignore_ascii_case(word))
        || text.parse().is_ok_and(|number: f64| number > 0.0)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::source::entry::describe;

    /// Returns a function that parses successive replies of one source.
    fn reader(pointers: &Value) -> impl FnMut(&Value) -> Result<Vec<String>, String> {
        let mut spec = pointers.clone();
        spec["url"] = "http://x".into();
        let spec = serde_json::from_value(spec).unwrap();
        let mut pointer_check = PointerCheck::Pending;
        move |reply| {
            parse_with_pointers(&spec, &mut pointer_check, Json::parse(reply.to_string().as_bytes())?).map(describe)
        }
    }

    fn read(pointers: &Value, reply: &Value) -> Result<Vec<String>, String> {
        reader(pointers)(reply)
    }

    #[test]
    fn a_missing_health_means_down_once_the_pointer_has_matched() {
        let pointers = json!({"address": "/ip", "healthy": "/up"});
        let mut read = reader(&pointers);
        let down = json!([{"ip": "192.0.2.1"}]);
        assert!(read(&json!([])).is_ok());
        assert!(read(&down).is_err(), "an empty list does not show that the pointer is right");
        assert_eq!(read(&json!([{"ip": "192.0.2.1", "up": true}])).unwrap(), ["192.0.2.1"]);
        assert_eq!(read(&down).unwrap(), ["192.0.2.1 unhealthy"]);
    }

    #[test]
    fn nacos_is_read_through_pointers() {
        let pointers = json!({
            "items": "/data/hosts",
            "address": "/ip",
            "port": "/port",
            "healthy": "/healthy",
            "weight": "/weight",
        });
        fn host(ip: &str, port: impl Into<Value>, healthy: impl Into<Value>, weight: f64) -> Value {
            json!({"ip": ip, "port": port.into(), "healthy": healthy.into(), "weight": weight})
        }
        let hosts = [
            host("192.0.2.1", 80, true, 0.5),
            host("2001:db8::1", "81", "UP", 1.0),
            host("192.0.2.3", 80, false, 1.0),
            host("192.0.2.4", 80, (), 1.0),
            host("192.0.2.5", 80, true, 0.0),
            host("192.0.2.6", 70_000, true, 1.0),
            host("a secret", 80, true, 1.0),
        ];
        assert_eq!(
            read(&pointers, &json!({"code": 0, "data": {"hosts": hosts}})).unwrap(),
            [
                "192.0.2.1 80",
                "2001:db8::1 81",
                "192.0.2.3 80 unhealthy",
                "192.0.2.4 80 unhealthy",
                "192.0.2.5 80 of weight 0",
                "refused 192.0.2.6",
                "refused (not an address)",
            ]
        );
        assert_eq!(read(&pointers, &json!({"data": {"hosts": []}})), Ok(Vec::new()));
        assert!(
            read(&pointers, &json!({"code": 403, "data": null})).unwrap_err().contains("no list at \"/data/hosts\"")
        );
        for (host, lack) in [
            (json!({"addr": "x"}), "an address at \"/ip\""),
            (json!({"ip": "192.0.2.1", "weight": 1}), "a health value at \"/healthy\""),
            (json!({"ip": "192.0.2.1", "healthy": false}), "a weight at \"/weight\""),
        ] {
            assert!(read(&pointers, &json!({"data": {"hosts": [host]}})).unwrap_err().contains(lack));
        }
    }

    #[test]
    fn a_pointer_may_be_escaped_and_an_item_may_be_a_plain_string() {
        assert_eq!(
            read(&json!({"items": "/a~1b/1"}), &json!({"a/b": [0, ["db.example.com:1"]]})).unwrap(),
            ["db.example.com 1"]
        );
    }

    #[test]
    fn http_sd_is_a_list_of_groups_within_a_limit() {
        let read = |text: &str| parse_http_sd(Json::parse(text.as_bytes())?).map(describe);
        assert_eq!(
            read("\u{feff} [{\"targets\": [\"192.0.2.1:80\"]},\r\n{\"targets\": [\"a\"]}]").unwrap(),
            ["192.0.2.1 80", "a"]
        );
        for empty in ["null", "[]", "[{}]", r#"[{"targets": null}]"#, r#"[{"labels": {"a": "b"}}]"#] {
            assert_eq!(read(empty), Ok(Vec::new()), "{empty}");
        }
        assert_eq!(read(r#"[{"targets": null, "labels": null}, {"targets": ["a"]}]"#).unwrap(), ["a"]);
        assert!(read(r#"[{"ip": "192.0.2.1"}]"#).unwrap_err().contains("set the JSON pointers"));
        for garbage in ["", "<html>a secret", "{}", "[null]", "[1]", "[{\"targets\": [", &"[".repeat(100_000)] {
            assert!(!read(garbage).unwrap_err().contains("secret"), "{garbage:.20}");
        }
        let group = |count: usize| json!({"targets": vec!["192.0.2.1"; count]});
        assert_eq!(read(&json!([group(5000)]).to_string()).unwrap().len(), 5000);
        for over in [json!([group(5001)]), json!([group(5000), group(1)])] {
            assert_eq!(read(&over.to_string()), Err(too_many_addresses()));
        }
    }
}
