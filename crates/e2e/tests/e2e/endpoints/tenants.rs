//! One resource cannot hurt another. `cargo xtask bench tenants` measures the same cases at full size.

use std::{fs, sync::atomic::Ordering::Relaxed};

use nodekeep_testkit::{Program, isolated};
use rustix::process::{Resource, Rlimit, setrlimit};
use tokio::net::TcpListener;

use super::{health_server::Server, *};
use crate::support::{contains, expect_metric};

/// Creates a resource with this many addresses, from 10.77.1.1, and this many ports, from 9000.
async fn create_wide(rig: &Rig, name: &str, (addresses, ports): (u8, u16), changes: Value) -> Result<Value> {
    let addresses: Vec<_> = (1..=addresses).map(|number| format!("10.77.1.{number}")).collect();
    let ports: Vec<_> = (9000..9000 + ports).map(|port| json!({"name": format!("p{port}"), "port": port})).collect();
    let addresses: Vec<_> = addresses.iter().map(String::as_str).collect();
    create(rig, name, &addresses, merged(json!({"ports": ports}), changes)).await
}

/// Checks that `heavy` is throttled and says so, while a new resource is not and follows its backend.
async fn expect_only_heavy_throttled(rig: &Rig, controller: &Controller) -> Result<()> {
    rig.expect(&resource("heavy"), json!({"/ProbesThrottled/status": "True"})).await?;
    expect_metric(controller, "nodekeep_endpoints_probes_throttled", &[("name", "heavy")], Some(1.0)).await?;

    let server = Server::start("10.77.0.1:80").await?;
    let probe = json!({"httpGet": {"path": "/healthz"}, "periodSeconds": 1, "timeoutSeconds": 5});
    create(rig, "bystander", &["10.77.0.1"], json!({"probe": probe})).await?;
    expect_routes(rig, "bystander", &["web 10.77.0.1 80"]).await?;
    server.status.store(503, Relaxed);
    expect_routes(rig, "bystander", &["web 10.77.0.1 80 unready"]).await?;
    expect_metric(controller, "nodekeep_endpoints_probes_throttled", &[("name", "bystander")], Some(0.0)).await?;
    same(controller.page("/healthz").await?.0, 200)
}

#[test]
fn addresses_that_never_answer_leave_sockets_for_other_resources() -> Result<()> {
    isolated(async {
        let rig = Rig::new(Program::Endpoints).await?;
        let mut silent = Vec::new();
        for port in 9000..9010 {
            silent.push(TcpListener::bind(("0.0.0.0", port)).await?);
        }
        // The controller inherits this limit.
        setrlimit(Resource::Nofile, Rlimit { current: Some(128), maximum: Some(256) })?;
        let controller = rig.start().await?;
        let limits = fs::read_to_string(format!("/proc/{}/limits", controller.daemon.id()))?;
        contains(&limits.split_whitespace().collect::<Vec<_>>().join(" "), "Max open files 256 256")?;

        let probe = json!({"httpGet": {}, "periodSeconds": 1, "timeoutSeconds": 600});
        create_wide(&rig, "heavy", (100, 10), json!({"probe": probe})).await?;
        expect_only_heavy_throttled(&rig, &controller).await?;
        same(controller.daemon.log().contains("too many open files"), false)
    })
}

#[test]
fn beyond_the_probe_rate_only_the_heavy_resource_is_probed_less_often() -> Result<()> {
    isolated(async {
        let rig = Rig::new(Program::Endpoints).await?;
        let controller = start(&rig, &["--max-probes-per-second=30"]).await?;
        create_wide(&rig, "heavy", (100, 2), json!({"probe": {"tcpSocket": {}, "periodSeconds": 1}})).await?;
        expect_only_heavy_throttled(&rig, &controller).await?;
        contains(&rig.expect_event("heavy", "ProbesThrottled").await?, "raise periodSeconds")?;

        edit(&rig, "heavy", source(&["10.77.1.1"])).await?;
        rig.expect(&resource("heavy"), json!({"/ProbesThrottled": null})).await.map(drop)
    })
}

#[test]
fn beyond_the_total_new_endpoints_are_refused_and_published_ones_stay() -> Result<()> {
    isolated(async {
        let rig = Rig::new(Program::Endpoints).await?;
        let controller = start(&rig, &["--max-endpoints=100"]).await?;
        for name in ["y", "z"] {
            create_wide(&rig, name, (20, 2), json!({})).await?;
            rig.expect(&resource(name), json!({"/status/readyEndpoints": 40})).await?;
        }
        create_wide(&rig, "a", (20, 2), json!({})).await?;
        let refused = json!({"/status/phase": "Failed", "/Ready/reason": "OverCapacity", "/status/totalEndpoints": 0});
        rig.expect(&resource("a"), refused).await?;
        let published = slice_routes(&rig, "y").await?;
        let more: Vec<_> = (0..=1).flat_map(|net| (1..=20).map(move |host| format!("10.77.{net}.{host}"))).collect();
        edit(&rig, "y", source(&more.iter().map(String::as_str).collect::<Vec<_>>())).await?;
        let kept = json!({"/status/phase": "Degraded", "/Ready/reason": "OverCapacity", "/Ready/status": "True"});
        rig.expect(&resource("y"), kept).await?;
        same(slice_routes(&rig, "y").await?, published)?;
        expect_metric(&controller, "nodekeep_endpoints_capacity_used", &[], Some(80.0)).await?;

        // The refused resource is the first by name, and must not take the others' capacity after a restart.
        drop(controller);
        rig.proxy.take_requests();
        let controller = start(&rig, &["--max-endpoints=100"]).await?;
        expect_metric(&controller, "nodekeep_endpoints_discovery_workers", &[], Some(3.0)).await?;
        expect_nothing_published(&rig)?;

        rig.api.delete(&resource("z")).await?;
        rig.expect(&resource("a"), json!({"/status/readyEndpoints": 40, "/OverCapacity": null})).await.map(drop)
    })
}

#[test]
fn a_refused_resource_grows_neither_by_a_port_nor_by_a_service() -> Result<()> {
    isolated(async {
        let rig = Rig::new(Program::Endpoints).await?;
        let _controller = start(&rig, &["--max-endpoints=40"]).await?;
        let add_service = async |name: &str| {
            let metadata = json!({"name": name, "labels": {"a": "b"}, "annotations": {"nodekeep.dev/fill-from": "db"}});
            let service = json!({"metadata": metadata, "spec": {"ports": [{"name": "web", "port": 80}]}});
            rig.api.create("/api/v1/namespaces/default/services", &service).await
        };
        add_service("first").await?;
        let addresses: Vec<_> = (1..=30).map(|host| format!("10.77.0.{host}")).collect();
        let addresses: Vec<_> = addresses.iter().map(String::as_str).collect();
        create(&rig, "db", &addresses, json!({"service": {"selector": {"matchLabels": {"a": "b"}}}})).await?;
        rig.expect(&resource("db"), json!({"/status/readyEndpoints": 30})).await?;
        let published = slice_routes(&rig, "first").await?;

        add_service("second").await?;
        rig.expect(&resource("db"), json!({"/OverCapacity/status": "True"})).await?;
        let ports = json!([{"name": "web", "port": 80}, {"name": "alias", "port": 81, "targetPort": 80}]);
        edit(&rig, "db", json!({"ports": ports})).await?;
        rig.expect(&resource("db"), json!({"/status/observedGeneration": 2})).await?;
        same(slice_routes(&rig, "first").await?, published)?;
        same(slice_routes(&rig, "second").await?.len(), 0)
    })
}
