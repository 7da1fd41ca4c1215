//! HTTP and Eureka sources, against servers that behave and servers that do not.

use std::{collections::BTreeMap, convert::Infallible, fs, io::Read, sync::Arc};

use axum::{
    Json, Router,
    body::Body,
    extract::Request,
    http::StatusCode,
    response::{IntoResponse, Redirect, Response},
};
use flate2::{Compression, read::GzEncoder};
use futures_util::{StreamExt, stream};
use nodekeep_testkit::{Program, isolated};
use parking_lot::Mutex;
use tokio::net::TcpListener;

use super::*;
use crate::support::{contains, expect_metric};

const SITE: &str = "http://10.77.0.1:8080";

/// Answers each path with the JSON that it has been given, and misbehaves at some others.
#[derive(Default)]
struct Site {
    pages: Mutex<BTreeMap<String, Value>>,
    /// The path and the `Authorization` of each request.
    seen: Mutex<Vec<(String, String)>>,
}

impl Site {
    async fn start() -> Result<Arc<Self>> {
        let site = Arc::<Self>::default();
        let shared = Arc::clone(&site);
        let router = Router::new().fallback(async move |request: Request| shared.answer(&request));
        tokio::spawn(axum::serve(TcpListener::bind("0.0.0.0:8080").await?, router).into_future());
        Ok(site)
    }

    fn set(&self, path: &str, page: Value) {
        self.pages.lock().insert(path.into(), page);
    }

    fn count(&self, path: &str, authorization: &str) -> usize {
        self.seen.lock().iter().filter(|seen| (&*seen.0, &*seen.1) == (path, authorization)).count()
    }

    fn answer(&self, request: &Request) -> Response {
        let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        self.seen.lock().push((request.uri().path().into(), header("authorization").into()));
        let spaces = || stream::repeat_with(|| Ok::<_, Infallible>(vec![b' '; 1 << 16]));
        match request.uri().path() {
            "/garbage" => ([("content-type", "application/json")], "<html>a secret").into_response(),
            "/huge" => Body::from_stream(spaces()).into_response(),
            "/unending" => Body::from_stream(spaces().take(1).chain(stream::pending())).into_response(),
            path if path.starts_with("/stalled") => {
                Body::from_stream(spaces().take(100).chain(stream::pending())).into_response()
            }
            "/gzip" => {
                let list = format!(r#"[{{"targets": null}}, {{"targets": ["192.0.2.1:80"]}}]{}"#, " ".repeat(2 << 20));
                let mut body = Vec::new();
                let _ = GzEncoder::new(list.as_bytes(), Compression::none()).read_to_end(&mut body);
                ([("content-type", "application/json"), ("content-encoding", "gzip")], body).into_response()
            }
            "/away" => Redirect::to("http://127.0.0.1:8080/forbidden").into_response(),
            "/moved" => Redirect::to("/good").into_response(),
            // As Eureka does.
            _ if header("accept") != "application/json" => "<application/>".into_response(),
            path => self.pages.lock().get(path).cloned().map(Json).ok_or(StatusCode::NOT_FOUND).into_response(),
        }
    }
}

fn http(source: Value) -> Value {
    json!({"endpointSource": {"endpoints": null, "http": merged(json!({"periodSeconds": 1}), source)}})
}

fn at(path: &str) -> Value {
    http(json!({"url": format!("{SITE}{path}")}))
}

#[test]
fn a_bad_reply_costs_only_its_own_resource_and_none_of_its_endpoints() -> Result<()> {
    isolated(async {
        let (rig, site) = (Rig::new(Program::Endpoints).await?, Site::start().await?);
        let controller = rig.start().await?;
        site.set("/good", json!([{"targets": ["192.0.2.1:80", "169.254.169.254:80", "a secret"]}]));
        site.set("/many", json!([{"targets": vec!["192.0.2.1:80"; 5001]}]));
        let faults = [
            ("garbage", at("/garbage"), "is not JSON"),
            ("huge", at("/huge"), "over 16 MiB"),
            ("unending", at("/unending"), "did not end within 10s"),
            ("many", at("/many"), "over 5000 addresses"),
            ("away", at("/away"), "redirects to another server"),
            ("missing", at("/missing"), "HTTP status 404"),
            ("inside", http(json!({"url": "http://localhost:8080/forbidden"})), "the address is a loopback address"),
        ];
        for (name, fault, _) in &faults {
            create(&rig, name, &[], at("/moved")).await?;
            expect_routes(&rig, name, &["web 192.0.2.1 80"]).await?;
            edit(&rig, name, fault.clone()).await?;
        }
        create(&rig, "good", &[], at("/good")).await?;
        rig.expect(&resource("good"), json!({"/status/readyEndpoints": 1, "/status/totalEndpoints": 3})).await?;
        site.set("/good", json!([{"targets": ["192.0.2.2:80"]}]));
        expect_routes(&rig, "good", &["web 192.0.2.2 80"]).await?;
        for (name, _, cause) in faults {
            expect_source_error(&rig, name, cause).await?;
            expect_routes(&rig, name, &["web 192.0.2.1 80"]).await?;
            let errors = controller.metrics().await?.sum("nodekeep_endpoints_source_errors_total", &[("name", name)]);
            same(errors >= Some(1.0), true)?;
        }
        same(rig.kubectl(&["get", "tps,events", "--output=json"]).await?.contains("a secret"), false)?;
        same(site.count("/forbidden", ""), 0)?;
        expect_metric(&controller, "nodekeep_endpoints_source_age_seconds", &[("name", "good")], Some(0.0)).await?;
        same(
            controller.metrics().await?.sum("nodekeep_endpoints_source_age_seconds", &[("name", "garbage")])
                > Some(0.0),
            true,
        )
    })
}

#[test]
fn a_large_gzip_list_arrives_while_other_registries_stall() -> Result<()> {
    isolated(async {
        let (rig, site) = (Rig::new(Program::Endpoints).await?, Site::start().await?);
        let controller = rig.start().await?;
        for number in 0..10 {
            create(&rig, &format!("stalled-{number}"), &[], at(&format!("/stalled/{number}"))).await?;
        }
        eventually("the last registry is asked", async || same(site.count("/stalled/9", "") > 0, true)).await?;
        create(&rig, "bystander", &[], at("/gzip")).await?;
        expect_routes(&rig, "bystander", &["web 192.0.2.1 80"]).await?;
        eventually("it is asked again and again", async || same(site.count("/gzip", "") >= 3, true)).await?;
        expect_metric(&controller, "nodekeep_endpoints_source_errors_total", &[("name", "bystander")], Some(0.0)).await
    })
}

#[test]
fn both_ports_of_a_eureka_instance_are_served_and_a_port_without_endpoints_shows() -> Result<()> {
    isolated(async {
        let (rig, site) = (Rig::new(Program::Endpoints).await?, Site::start().await?);
        let _controller = rig.start().await?;
        let port = |number: u16| json!({"$": number, "@enabled": "true"});
        let instance = json!({
            "ipAddr": "192.0.2.1",
            "hostName": "192.0.2.2",
            "status": "UP",
            "port": port(8080),
            "securePort": port(8443),
        });
        site.set("/eureka/apps/DB", json!({"application": {"instance": [instance]}}));
        let eureka = json!({"url": format!("{SITE}/eureka"), "application": "DB"});
        create(&rig, "db", &[], json!({"endpointSource": {"endpoints": null, "eureka": eureka}})).await?;
        expect_routes(&rig, "db", &["web 192.0.2.1 8080"]).await?;

        let ports = |secure: u16| {
            let https = json!({"name": "https", "port": 443, "targetPort": secure});
            json!({"ports": [{"name": "http", "port": 80, "targetPort": 8080}, https]})
        };
        edit(&rig, "db", ports(9443)).await?;
        let status = json!({"/status/phase": "Degraded", "/PortWithoutEndpoints/status": "True"});
        contains(&rig.expect(&resource("db"), status).await?["status"]["reason"].to_string(), "port 443 (https)")?;
        edit(&rig, "db", ports(8443)).await?;
        expect_routes(&rig, "db", &["http 192.0.2.1 8080", "https 192.0.2.1 8443"]).await?;
        rig.expect(&resource("db"), json!({"/status/phase": "Running", "/PortWithoutEndpoints": null})).await?;

        edit(&rig, "db", json!({"endpointSource": {"eureka": {"use": "HostName"}}})).await?;
        expect_routes(&rig, "db", &["http 192.0.2.2 8080", "https 192.0.2.2 8443"]).await
    })
}

#[test]
fn a_query_is_shared_and_a_credential_is_not() -> Result<()> {
    isolated(async {
        let (rig, site) = (Rig::new(Program::Endpoints).await?, Site::start().await?);
        set_values(&rig, "secretNamespaces={default}").await?;
        let _controller = rig.start().await?;
        site.set("/sd", json!([{"targets": ["192.0.2.1:80"]}]));
        let slow = |secret: Option<&str>| {
            http(json!({
                "url": format!("{SITE}/sd"),
                "periodSeconds": 60,
                "secretRef": secret.map(|name| json!({"name": name})),
            }))
        };
        create_secret(&rig, "basic", json!({"username": "me", "password": "pw"})).await?;
        create_secret(&rig, "bearer", json!({"token": "one"})).await?;
        for (name, secret) in [("a", None), ("b", None), ("c", None), ("d", Some("basic")), ("e", Some("bearer"))] {
            create(&rig, name, &[], slow(secret)).await?;
            expect_routes(&rig, name, &["web 192.0.2.1 80"]).await?;
        }
        same(["", "Basic bWU6cHc=", "Bearer one"].map(|credential| site.count("/sd", credential)), [1; 3])?;

        site.set("/sd", json!([{"targets": ["192.0.2.2:80"]}]));
        rig.api.patch(&format!("{SECRETS}/bearer"), &json!({"stringData": {"token": "two"}})).await?;
        expect_routes(&rig, "e", &["web 192.0.2.2 80"]).await?;
        expect_routes(&rig, "a", &["web 192.0.2.1 80"]).await?;
        same(site.count("/sd", "Bearer two"), 1)
    })
}

#[test]
fn a_registry_must_show_a_certificate_of_its_authority() -> Result<()> {
    isolated(async {
        let rig = Rig::new(Program::Endpoints).await?;
        set_values(&rig, "secretNamespaces={default}").await?;
        // The API server is the TLS server at hand, and its ConfigMaps are a list in JSON.
        let _controller = start(&rig, &[&format!("--allow-registry={}", rig.url().replace("https://", ""))]).await?;
        let maps = "/api/v1/namespaces/default/configmaps";
        rig.api.create(maps, &json!({"metadata": {"name": "a"}, "data": {"ip": "192.0.2.1", "port": "81"}})).await?;
        create_secret(&rig, "api", json!({"token": rig.admin_token()})).await?;
        let source = json!({
            "url": format!("{}{maps}", rig.url()),
            "secretRef": {"name": "api"},
            "items": "/items",
            "address": "/data/ip",
            "port": "/data/port",
        });
        let authority = fs::read_to_string(rig.dir().join("ca.crt"))?;
        for (name, bundle) in
            [("public", None), ("other", Some(nodekeep_testkit::Pki::generate()?.ca)), ("own", Some(authority.clone()))]
        {
            create(&rig, name, &[], http(merged(source.clone(), json!({"caBundle": bundle})))).await?;
        }
        expect_routes(&rig, "own", &["web 192.0.2.1 81"]).await?;
        for name in ["public", "other"] {
            expect_source_error(&rig, name, "check caBundle").await?;
        }
        rig.api.patch(&format!("{SECRETS}/api"), &json!({"stringData": {"ca.crt": authority}})).await?;
        expect_routes(&rig, "public", &["web 192.0.2.1 81"]).await?;

        edit(&rig, "own", http(json!({"caBundle": "nonsense"}))).await?;
        rig.expect(&resource("own"), json!({"/Ready/reason": "InvalidSpec", "/status/readyEndpoints": 1}))
            .await
            .map(drop)
    })
}

#[test]
fn eureka_and_the_probe_must_agree() -> Result<()> {
    isolated(async {
        let (rig, site) = (Rig::new(Program::Endpoints).await?, Site::start().await?);
        let _controller = rig.start().await?;
        let instance = |ip: &str, port: u16, status: &str| {
            json!({
                "ipAddr": ip,
                "hostName": "x.invalid",
                "status": status,
                "port": {"$": port, "@enabled": "true"},
            })
        };
        let instances = [
            instance("10.77.0.1", 8080, "UP"),
            instance("10.77.0.2", 8080, "OUT_OF_SERVICE"),
            instance("10.77.0.3", 1, "UP"),
        ];
        site.set("/eureka/apps/DB", json!({"application": {"name": "DB", "instance": instances}}));
        site.set("/eureka/apps/delta", json!({}));
        let eureka = |path: &str| {
            json!({
                "endpoints": null,
                "eureka": {"url": format!("{SITE}{path}"), "application": "DB", "periodSeconds": 1},
            })
        };
        let spec = json!({
            "endpointSource": eureka("/eureka/"),
            "probe": {"tcpSocket": {}, "periodSeconds": 1},
            "emptyGrace": "2s",
        });
        create(&rig, "db", &[], spec).await?;
        expect_routes(&rig, "db", &["web 10.77.0.1 8080", "web 10.77.0.2 8080 unready", "web 10.77.0.3 1 unready"])
            .await?;

        edit(&rig, "db", json!({"endpointSource": eureka("")})).await?;
        expect_source_error(&rig, "db", "usually ends in /eureka").await?;
        // The last good list is still probed.
        let _revived = TcpListener::bind("10.77.0.3:1").await?;
        expect_routes(&rig, "db", &["web 10.77.0.1 8080", "web 10.77.0.2 8080 unready", "web 10.77.0.3 1"]).await?;

        site.pages.lock().remove("/eureka/apps/DB");
        edit(&rig, "db", json!({"endpointSource": eureka("/eureka")})).await?;
        expect_routes(&rig, "db", &[]).await
    })
}

#[test]
fn the_nacos_example_works() -> Result<()> {
    isolated(async {
        let (rig, site) = (Rig::new(Program::Endpoints).await?, Site::start().await?);
        let _controller = rig.start().await?;
        let instance = |ip: &str, healthy: bool| json!({"ip": ip, "port": 8080, "weight": 1.0, "healthy": healthy});
        let instances = [instance("10.77.0.1", true), instance("10.77.0.2", false)];
        site.set("/nacos/v3/client/ns/instance/list", json!({"code": 0, "message": "success", "data": instances}));
        let (example, file) = (include_str!("../../../../../examples/nacos.yaml"), rig.dir().join("nacos.yaml"));
        fs::write(&file, example.replace("http://nacos.example.com:8848", SITE))?;
        rig.kubectl(&["apply", &format!("--filename={}", file.display())]).await?;
        expect_routes(&rig, "orders", &["http 10.77.0.1 8080", "http 10.77.0.2 8080 unready"]).await
    })
}

#[test]
fn a_silent_dns_server_does_not_keep_a_registry_from_being_heard() -> Result<()> {
    isolated(async {
        let (rig, site) = (Rig::new(Program::Endpoints).await?, Site::start().await?);
        let silent = std::net::UdpSocket::bind("127.0.0.1:0")?;
        let _controller = start(&rig, &[&format!("--dns-server={}", silent.local_addr()?)]).await?;
        let names = (0..40).map(|number| format!("host-{number}.example.test"));
        let list = |ip: &str| json!([{"targets": names.clone().chain([ip.into()]).collect::<Vec<_>>()}]);
        site.set("/sd", list("192.0.2.1"));
        create(&rig, "db", &[], at("/sd")).await?;
        eventually("it is asked again and again", async || same(site.count("/sd", "") >= 6, true)).await?;
        site.set("/sd", list("192.0.2.2"));
        expect_routes(&rig, "db", &["web 192.0.2.2 80"]).await
    })
}
