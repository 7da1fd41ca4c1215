//! Health checks against real servers.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::ensure;
use nodekeep_testkit::{Program, isolated};
use tokio::net::TcpListener;

use super::{health_server::Server, *};
use crate::support::{contains, expect_metric};

/// Gives a server on loopback an address that may be probed.
async fn relay(address: &str, upstream: String) -> Result<()> {
    let listener = TcpListener::bind(address).await?;
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut server = tokio::net::TcpStream::connect(&upstream).await?;
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
        }
        anyhow::Ok(())
    });
    Ok(())
}

#[test]
fn a_dead_port_alone_turns_unready_and_comes_back() -> Result<()> {
    isolated(async {
        let rig = Rig::new(Program::Endpoints).await?;
        let _controller = rig.start().await?;
        let _steady = [
            TcpListener::bind("10.77.0.1:80").await?,
            TcpListener::bind("[fd77::1]:80").await?,
            TcpListener::bind("10.77.0.1:81").await?,
        ];
        let flaky = TcpListener::bind("[fd77::1]:81").await?;
        let changes = json!({
            "ports": [{"name": "a", "port": 80}, {"name": "b", "port": 81}],
            "probe": {"tcpSocket": {}, "periodSeconds": 1, "failureThreshold": 1},
        });
        create(&rig, "db", &["10.77.0.1", "fd77::1"], changes).await?;
        let healthy = ["a 10.77.0.1 80", "a fd77::1 80", "b 10.77.0.1 81", "b fd77::1 81"];
        expect_routes(&rig, "db", &healthy).await?;

        drop(flaky);
        expect_routes(&rig, "db", &["a 10.77.0.1 80", "a fd77::1 80", "b 10.77.0.1 81", "b fd77::1 81 unready"])
            .await?;
        let status = json!({
            "/status/phase": "Degraded",
            "/Ready/status": "True",
            "/status/endpoints/3/reason": "the probe cannot connect: connection refused",
        });
        rig.expect(&resource("db"), status).await?;
        contains(&rig.expect_event("db", "EndpointUnhealthy").await?, "[fd77::1]:81")?;

        let _back = TcpListener::bind("[fd77::1]:81").await?;
        expect_routes(&rig, "db", &healthy).await?;
        rig.expect(&resource("db"), json!({"/status/phase": "Running", "/status/reason": null})).await?;

        // One check of another port decides all ports of an address.
        let _admin = TcpListener::bind("10.77.0.1:9000").await?;
        edit(&rig, "db", json!({"probe": {"tcpSocket": {"port": 9000}}})).await?;
        expect_routes(&rig, "db", &["a 10.77.0.1 80", "a fd77::1 80 unready", "b 10.77.0.1 81", "b fd77::1 81 unready"])
            .await
    })
}

#[test]
fn http_verdicts_hold_over_a_restart_and_a_faulty_edit() -> Result<()> {
    isolated(async {
        let rig = Rig::new(Program::Endpoints).await?;
        let mut controller = rig.start().await?;
        let (good, bad) = (Server::start("10.77.0.1:80").await?, Server::start("10.77.0.2:8080").await?);
        let _silent = TcpListener::bind("10.77.0.3:80").await?;
        bad.status.store(503, Relaxed);
        let probe =
            json!({"httpGet": {"path": "/healthz"}, "periodSeconds": 1, "failureThreshold": 2, "successThreshold": 2});
        create(&rig, "web", &["10.77.0.1", "http://10.77.0.2:8080/x", "10.77.0.3"], json!({"probe": probe})).await?;
        let routes = ["web 10.77.0.1 80", "web 10.77.0.2 8080 unready", "web 10.77.0.3 80 unready"];
        expect_routes(&rig, "web", &routes).await?;
        let reasons = json!({
            "/status/endpoints/1/reason": "the probe got HTTP status 503",
            "/status/endpoints/2/reason": "the probe got no answer within 1s",
        });
        rig.expect(&resource("web"), reasons).await?;

        controller.daemon.kill();
        rig.proxy.take_requests();
        let _controller = rig.start().await?;
        good.await_checks(4).await?;
        same(rig.writes(), [])?;

        edit(&rig, "web", json!({"probe": {"httpGet": {"httpHeaders": [{"name": "A", "value": "two\nlines"}]}}}))
            .await?;
        rig.expect(&resource("web"), json!({"/Ready/reason": "InvalidSpec"})).await?;
        expect_routes(&rig, "web", &routes).await?;
        edit(&rig, "web", json!({"probe": {"httpGet": {"httpHeaders": null}}})).await?;

        good.status.store(500, Relaxed);
        rig.expect(&resource("web"), json!({"/status/phase": "Failed", "/Ready/reason": "NoneHealthy"})).await?;
        bad.status.store(204, Relaxed);
        expect_routes(&rig, "web", &["web 10.77.0.1 80 unready", "web 10.77.0.2 8080", "web 10.77.0.3 80 unready"])
            .await?;

        // An address that leaves the spec is no longer dialled.
        edit(&rig, "web", source(&["10.77.0.2:8080"])).await?;
        expect_routes(&rig, "web", &["web 10.77.0.2 8080"]).await?;
        bad.await_checks(1).await?;
        let checks = good.checks.load(Relaxed);
        bad.await_checks(2).await?;
        ensure!(good.checks.load(Relaxed) == checks);
        Ok(())
    })
}

#[test]
fn https_is_probed_without_verifying_the_certificate() -> Result<()> {
    isolated(async {
        let rig = Rig::new(Program::Endpoints).await?;
        let _controller = rig.start().await?;
        // The API server is the TLS server at hand.
        relay("10.77.0.1:443", rig.url().replace("https://", "")).await?;
        create(
            &rig,
            "tls",
            &["https://10.77.0.1"],
            json!({"probe": {"httpGet": {"path": "/livez"}, "periodSeconds": 1}}),
        )
        .await?;
        expect_routes(&rig, "tls", &["web 10.77.0.1 443"]).await
    })
}

#[test]
fn grpc_is_asked_about_a_server_or_one_of_its_services() -> Result<()> {
    isolated(async {
        let rig = Rig::new(Program::Endpoints).await?;
        let _controller = rig.start().await?;
        // etcd has grpc-go's health service.
        relay("10.77.0.1:80", rig.etcd_address().to_string()).await?;
        let _not_grpc = Server::start("10.77.0.2:80").await?;
        let probe =
            |service: &str| json!({"probe": {"grpc": {"service": service}, "periodSeconds": 1, "timeoutSeconds": 5}});
        create(&rig, "whole", &["10.77.0.1", "10.77.0.2"], probe("")).await?;
        create(&rig, "part", &["10.77.0.1"], probe("no.such.Service")).await?;
        let not_grpc = "the server did not send a complete gRPC reply";
        let whole = json!({"/status/endpoints/0/status": "Ready", "/status/endpoints/1/reason": not_grpc});
        rig.expect(&resource("whole"), whole).await?;
        let unknown = "the server does not know the service in spec.probe.grpc.service";
        rig.expect(&resource("part"), json!({"/status/endpoints/0/reason": unknown})).await.map(drop)
    })
}

#[test]
fn a_standby_takes_over_and_the_last_one_can_be_kept() -> Result<()> {
    isolated(async {
        let rig = Rig::new(Program::Endpoints).await?;
        let controller = rig.start().await?;
        let (primary, standby) = (Server::start("10.77.0.1:80").await?, Server::start("10.77.0.2:80").await?);
        for (name, when_all_fail) in [("strict", "Withdraw"), ("lenient", "KeepLast")] {
            let spec = json!({
                "endpointSource": {"endpoints": [{"address": "10.77.0.1"}, {"address": "10.77.0.2", "priority": 1}]},
                "probe": {
                    "httpGet": {"path": "/healthz"},
                    "periodSeconds": 1,
                    "timeoutSeconds": 5,
                    "whenAllFail": when_all_fail,
                },
            });
            create(&rig, name, &[], spec).await?;
            expect_routes(&rig, name, &["web 10.77.0.1 80", "web 10.77.0.2 80 unready"]).await?;
            let reason = "the endpoint is a standby, because priority 0 is preferred";
            let status = json!({"/status/phase": "Running", "/status/endpoints/1/reason": reason});
            rig.expect(&resource(name), status).await?;
        }
        // Each counts every check, though the servers see each only once.
        let counted = async || {
            Ok::<_, anyhow::Error>(
                controller.metrics().await?.sum("nodekeep_endpoints_probes_total", &[]).unwrap_or_default(),
            )
        };
        let checks = || (primary.checks.load(Relaxed) + standby.checks.load(Relaxed)) as f64;
        let before = (checks(), counted().await?);
        primary.await_checks(4).await?;
        ensure!(counted().await? - before.1 > checks() - before.0, "the probes are not shared");

        let restart = async |controller| {
            drop::<nodekeep_testkit::Controller>(controller);
            rig.proxy.take_requests();
            let controller = rig.start().await?;
            standby.await_checks(4).await?;
            expect_nothing_published(&rig).map(|()| controller)
        };
        let controller = restart(controller).await?;
        primary.status.store(503, Relaxed);
        for name in ["strict", "lenient"] {
            expect_routes(&rig, name, &["web 10.77.0.1 80 unready", "web 10.77.0.2 80"]).await?;
        }
        standby.status.store(503, Relaxed);
        expect_routes(&rig, "strict", &["web 10.77.0.1 80 unready", "web 10.77.0.2 80 unready"]).await?;
        contains(
            &rig.expect(&resource("lenient"), json!({"/status/phase": "Failed"})).await?.to_string(),
            "whenAllFail keeps",
        )?;
        let controller = restart(controller).await?;
        rig.kubectl(&["delete", "endpointslices", "--selector=kubernetes.io/service-name=lenient"]).await?;
        expect_routes(&rig, "lenient", &["web 10.77.0.1 80 unready", "web 10.77.0.2 80"]).await?;
        expect_metric(
            &controller,
            "nodekeep_endpoints_addresses",
            &[("name", "lenient"), ("status", "Unhealthy")],
            Some(2.0),
        )
        .await?;
        primary.status.store(200, Relaxed);
        expect_routes(&rig, "lenient", &["web 10.77.0.1 80", "web 10.77.0.2 80 unready"]).await
    })
}
