//! Prometheus' http_sd, and any other API that gives JSON.

use std::{sync::Arc, time::Duration};

use http::header::CONTENT_TYPE;
use nodekeep_api::{HttpSource, JsonPointer, MAX_ADDRESSES};
use nodekeep_fleet::Key;

use super::{
    Entry, ServerInfo, Source, SourceContext, foreign_entry,
    json::Json,
    registry::{Registry, Reply, accepted},
    too_many, with_port,
};

pub(super) struct Http {
    spec: HttpSource,
    registry: Registry,
    pointers: Pointers,
}

/// Whether the pointers to health and weight are known to be right.
#[derive(Clone, Copy, PartialEq)]
enum Pointers {
    Unproven,
    /// An item that lacks one is then down, since many APIs leave out false and zero.
    Proven,
}

impl Http {
    pub(super) fn new(spec: &HttpSource, secret: Option<&Key>, context: Arc<SourceContext>) -> Self {
        Self {
            spec: spec.clone(),
            registry: Registry::new(&spec.registry, secret, context),
            pointers: Pointers::Unproven,
        }
    }
}

impl Source for Http {
    async fn next(&mut self) -> Result<Vec<Entry>, String> {
        let (spec, mut question) = (&self.spec, self.registry.question(&[])?);
        question.headers.insert("x-prometheus-refresh-interval-seconds", u16::from(spec.period_seconds).into());
        let is_http_sd = [&spec.items, &spec.address, &spec.port, &spec.healthy, &spec.weight]
            .iter()
            .all(|pointer| pointer.is_none());
        let read = |reply: &Reply| {
            let body = accepted(reply)?;
            let content_type = reply.headers().get(CONTENT_TYPE).map(|value| value.as_bytes().to_ascii_lowercase());
            match is_http_sd {
                true if content_type.is_some_and(|given| given.starts_with(b"application/json")) => {
                    http_sd(Json::parse(body)?)
                }
                true => Err("its reply is not of Content-Type application/json, as http_sd must be".into()),
                false => pointed(spec, &mut self.pointers, Json::parse(body)?),
            }
        };
        self.registry.ask(question, Duration::from_secs(spec.period_seconds.max(1).into()), read).await
    }
}

fn http_sd(reply: Json<'_>) -> Result<Vec<Entry>, String> {
    const NOT_HTTP_SD: &str =
        "its reply is not a list of {\"targets\": [\"host:port\"]}: for another form, set items and address";
    let mut entries = Vec::new();
    for group in reply.items().ok_or(NOT_HTTP_SD)?? {
        for target in group.at("/targets").and_then(Json::items).ok_or(NOT_HTTP_SD)?? {
            entries.push(foreign_entry(&target.text().unwrap_or_default(), None, ServerInfo::default()));
        }
        if entries.len() > MAX_ADDRESSES {
            return Err(too_many());
        }
    }
    Ok(entries)
}

fn pointed(spec: &HttpSource, pointers: &mut Pointers, reply: Json<'_>) -> Result<Vec<Entry>, String> {
    fn or_whole(pointer: &Option<JsonPointer>) -> &str {
        pointer.as_ref().map_or("", |pointer| &pointer.0)
    }
    let items = or_whole(&spec.items);
    let items =
        reply.at(items).and_then(Json::items).ok_or_else(|| format!("its reply has no list at {items:?}"))??;
    let address = or_whole(&spec.address);
    let optional = [("a health", &spec.healthy), ("a weight", &spec.weight)];
    let optional = optional.into_iter().filter_map(|(what, pointer)| Some((what, &*pointer.as_ref()?.0)));
    for (what, pointer) in
        [("an address", address)].into_iter().chain(optional.filter(|_| *pointers == Pointers::Unproven))
    {
        // More likely a misspelt pointer, or a new form of reply, than a list of nothing but bad entries.
        if !items.is_empty() && items.iter().all(|item| item.text_at(pointer).is_none()) {
            return Err(format!("no item of its reply has {what} at {pointer:?}"));
        }
    }
    if !items.is_empty() {
        *pointers = Pointers::Proven;
    }
    let entry = |item: Json<'_>| {
        let passes = |pointer: &Option<JsonPointer>| {
            pointer.as_ref().is_none_or(|at| item.text_at(&at.0).is_some_and(|text| is_yes(&text)))
        };
        let down = [(&spec.healthy, "unhealthy"), (&spec.weight, "of weight 0")]
            .into_iter()
            .find(|(pointer, _)| !passes(pointer));
        let port = spec.port.as_ref().map_or(Ok(None), |pointer| match item.at(&pointer.0) {
            Some(_) => item.port_at(&pointer.0),
            None => Err(format!("it has no port at {:?}", pointer.0)),
        });
        with_port(
            &item.text_at(address).unwrap_or_default(),
            port,
            ServerInfo { down: down.map(|(_, why)| why.into()), ..ServerInfo::default() },
        )
    };
    Ok(items.into_iter().map(entry).collect())
}

fn is_yes(text: &str) -> bool {
    ["true", "up", "passing", "healthy", "ok"].iter().any(|yes| text.eq_ignore_ascii_case(yes))
        || text.parse().is_ok_and(|number: f64| number > 0.0)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::source::describe;

    /// Reads one reply after another.
    fn reader(pointers: &Value) -> impl FnMut(&Value) -> Result<Vec<String>, String> {
        let mut spec = pointers.clone();
        spec["url"] = "http://x".into();
        let (spec, mut pointers) = (serde_json::from_value(spec).unwrap(), Pointers::Unproven);
        move |reply| pointed(&spec, &mut pointers, Json::parse(reply.to_string().as_bytes())?).map(describe)
    }

    fn read(pointers: &Value, reply: &Value) -> Result<Vec<String>, String> {
        reader(pointers)(reply)
    }

    #[test]
    fn a_health_that_is_left_out_is_down_once_the_pointer_has_found_one() {
        let pointers = json!({"address": "/ip", "healthy": "/up"});
        let (mut read, down) = (reader(&pointers), json!([{"ip": "192.0.2.1"}]));
        assert_eq!((read(&json!([])).is_ok(), read(&down).is_ok()), (true, false));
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
            (json!({"ip": "192.0.2.1", "weight": 1}), "a health at \"/healthy\""),
            (json!({"ip": "192.0.2.1", "healthy": false}), "a weight at \"/weight\""),
        ] {
            assert!(read(&pointers, &json!({"data": {"hosts": [host]}})).unwrap_err().contains(lack));
        }
        assert_eq!(
            read(&json!({"items": "/a~1b/1"}), &json!({"a/b": [0, ["db.example.com:1"]]})).unwrap(),
            ["db.example.com 1"]
        );
    }

    #[test]
    fn http_sd_is_a_list_of_groups_within_a_limit() {
        let read = |text: &str| http_sd(Json::parse(text.as_bytes())?).map(describe);
        assert_eq!(
            read("\u{feff} [{\"targets\": [\"192.0.2.1:80\"]},\r\n{\"targets\": [\"a\"]}]").unwrap(),
            ["192.0.2.1 80", "a"]
        );
        for garbage in ["", "<html>a secret", "{}", "null", "[1]", "[{\"targets\": [", &"[".repeat(100_000)] {
            assert!(!read(garbage).unwrap_err().contains("secret"), "{garbage:.20}");
        }
        let group = |count: usize| json!({"targets": vec!["192.0.2.1"; count]});
        assert_eq!(read(&json!([group(5000)]).to_string()).unwrap().len(), 5000);
        for over in [json!([group(5001)]), json!([group(5000), group(1)])] {
            assert_eq!(read(&over.to_string()), Err(too_many()));
        }
    }
}
