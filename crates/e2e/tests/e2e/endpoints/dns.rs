//! Host names and DNS sources, against CoreDNS.

use std::{fs, net::SocketAddr};

use axum::{
    Router,
    http::{HeaderMap, StatusCode},
};
use nodekeep_testkit::{Daemon, Program, Tool, free_address, isolated};
use tokio::net::TcpListener;

use super::*;
use crate::support::contains;

struct CoreDns {
    address: SocketAddr,
    serial: u32,
    daemon: Option<Daemon>,
}

impl CoreDns {
    fn new() -> Result<Self> {
        Ok(Self { address: free_address()?, serial: 0, daemon: None })
    }

    /// Serves these records under `example.test`, and fails every question under `broken.test`.
    fn serve(&mut self, rig: &Rig, records: &str) -> Result<()> {
        self.serial += 1;
        let (zone, config, port) = (rig.dir().join("zone"), rig.dir().join("Corefile"), self.address.port());
        let head = format!("$ORIGIN example.test.\n$TTL 1\n@ SOA ns admin {} 1 1 1 1\n", self.serial);
        fs::write(zone.with_extension("new"), head + &records.replace("; ", "\n") + "\n")?;
        fs::rename(zone.with_extension("new"), &zone)?;
        let blocks = format!(
            "example.test:{port} {{\nbind 127.0.0.1\nfile {} {{\nreload 1s\n}}\n}}\n\
             broken.test:{port} {{\nbind 127.0.0.1\ntemplate ANY ANY {{\nrcode SERVFAIL\n}}\n}}\n",
            zone.display()
        );
        fs::write(&config, blocks)?;
        if self.daemon.is_none() {
            let flags = ["-conf".as_ref(), config.as_os_str()];
            self.daemon = Some(Daemon::start(&Tool::CoreDns.path()?, &flags, &[], rig.dir().join("coredns.log"))?);
        }
        Ok(())
    }

    fn flag(&self) -> String {
        format!("--dns-server={}", self.address)
    }
}

fn dns(name: &str, kind: &str) -> Value {
    json!({"endpointSource": {"endpoints": null, "dns": {"name": name, "type": kind}}})
}

#[test]
fn records_are_followed_and_outlast_their_server() -> Result<()> {
    isolated(async {
        let (rig, mut server) = (Rig::new(Program::Endpoints).await?, CoreDns::new()?);
        let many: String = (1..=120).map(|number| format!("; many A 198.51.100.{number}")).collect();
        let srv = "_sql._tcp SRV 1 5 5432 a; _sql._tcp SRV 2 5 5433 b; _none._tcp SRV 0 0 0 .; b A 192.0.2.2";
        server.serve(&rig, &format!("{srv}; db CNAME a; a A 192.0.2.1; a AAAA 2001:db8::1{many}"))?;
        let mut controller = start(&rig, &[&server.flag()]).await?;
        create(&rig, "db", &[], merged(dns("db.example.test", "Address"), json!({"emptyGrace": "1h"}))).await?;
        create(&rig, "srv", &[], merged(dns("_sql._tcp.example.test.", "SRV"), json!({"service": {"headless": true}})))
            .await?;
        for (name, source) in [
            ("many", dns("many.example.test", "Address")),
            ("none", dns("_none._tcp.example.test", "SRV")),
            ("broken", dns("x.broken.test", "Address")),
        ] {
            create(&rig, name, &[], source).await?;
        }
        expect_routes(&rig, "db", &["web 192.0.2.1 80", "web 2001:db8::1 80"]).await?;
        expect_routes(&rig, "srv", &["web 192.0.2.1 5432", "web 192.0.2.2 5433 unready", "web 2001:db8::1 5432"])
            .await?;
        rig.expect(&format!("{ENDPOINTS}/srv"), json!({"/subsets/0/addresses/0/hostname": "a"})).await?;
        rig.expect(&resource("many"), json!({"/status/readyEndpoints": 120, "/status/endpoints/100": null})).await?;
        rig.expect(&resource("none"), json!({"/Ready/reason": "NoEndpoints", "/status/source": null})).await?;
        contains(
            &rig.expect(&resource("broken"), json!({"/Ready/reason": "SourceError"})).await?.to_string(),
            "Server Failure",
        )?;

        server.serve(&rig, &format!("{srv}; db CNAME a; a A 192.0.2.3"))?;
        let srv_routes = ["web 192.0.2.2 5433 unready", "web 192.0.2.3 5432"];
        expect_routes(&rig, "db", &["web 192.0.2.3 80"]).await?;
        expect_routes(&rig, "srv", &srv_routes).await?;
        rig.api.delete(&resource("many")).await?;
        rig.expect_gone(&format!("{SERVICES}/many")).await?;

        controller.daemon.kill();
        server.daemon = None;
        rig.proxy.take_requests();
        let _controller = start(&rig, &[&server.flag()]).await?;
        for name in ["db", "srv"] {
            rig.expect(
                &resource(name),
                json!({"/status/phase": "Degraded", "/Ready/status": "True", "/Ready/reason": "SourceError"}),
            )
            .await?;
        }
        expect_nothing_published(&rig)?;

        server.serve(&rig, "other A 192.0.2.9")?;
        rig.expect(&resource("db"), json!({"/Ready/reason": "SourceEmpty", "/status/readyEndpoints": 1})).await?;
        edit(&rig, "db", json!({"emptyGrace": "2s"})).await?;
        expect_routes(&rig, "db", &[]).await?;
        rig.expect(&resource("db"), json!({"/status/phase": "Pending", "/status/source": null})).await.map(drop)
    })
}

#[test]
fn a_host_name_is_guarded_after_resolving_and_told_to_its_server() -> Result<()> {
    isolated(async {
        let (rig, mut server) = (Rig::new(Program::Endpoints).await?, CoreDns::new()?);
        server.serve(&rig, "web A 10.77.0.1; web A 127.0.0.1; web A 10.77.9.9")?;
        let is_named = async |headers: HeaderMap| {
            if headers["host"] == "web.example.test:8080" { StatusCode::OK } else { StatusCode::NOT_FOUND }
        };
        tokio::spawn(
            axum::serve(TcpListener::bind("0.0.0.0:8080").await?, Router::new().fallback(is_named)).into_future(),
        );
        let _controller =
            start(&rig, &[&server.flag(), "--deny-cidr=10.77.0.0/16", "--allow-cidr=10.77.0.0/24"]).await?;
        let probe = json!({"probe": {"httpGet": {}, "periodSeconds": 1}});
        create(&rig, "web", &["http://Web.example.test:8080/x", "missing.example.test"], probe).await?;
        expect_routes(&rig, "web", &["web 10.77.0.1 8080"]).await?;
        let refusals = json!({
            "/status/endpoints/0/reason": "the host name has no A or AAAA record",
            "/status/endpoints/1/reason": "the address is in a range that --deny-cidr denies",
            "/status/endpoints/2/reason": "the address is a loopback address",
            "/status/endpoints/3/name": "web.example.test",
        });
        rig.expect(&resource("web"), refusals).await?;
        for kind in [SERVICES, ENDPOINTS] {
            rig.expect(&format!("{kind}/web"), json!({"/metadata/annotations/domain": "web.example.test"})).await?;
        }
        edit(&rig, "web", source(&["10.77.0.1"])).await?;
        for kind in [SERVICES, ENDPOINTS] {
            rig.expect(&format!("{kind}/web"), json!({"/metadata/annotations": null})).await?;
        }
        Ok(())
    })
}
