//! What must not be published, dialled or taken.

use anyhow::ensure;
use nodekeep_testkit::{Fault, Program, Verb, isolated, kubernetes_is_at_least};
use tokio::net::TcpListener;

use super::*;
use crate::{
    objects::{node, pod},
    support::{NODES, PODS, contains, expect_unready},
};

#[test]
fn the_clusters_own_addresses_are_refused_as_they_come_and_go() -> Result<()> {
    isolated(async {
        let rig = Rig::new(Program::Endpoints).await?;
        if !kubernetes_is_at_least(33) {
            // Without ServiceCIDRs, only the addresses that Services hold are known to be in the Service range.
            let addresses = ["10.96.0.7", "fd00:96::7"];
            let spec = json!({
                "clusterIP": addresses[0],
                "clusterIPs": addresses,
                "ipFamilyPolicy": "RequireDualStack",
                "ports": [{"port": 80}],
            });
            rig.api.create(SERVICES, &json!({"metadata": {"name": "holder"}, "spec": spec})).await?;
        }
        let _controller = rig.start().await?;
        let refused = [
            "127.0.0.1",
            "::ffff:127.0.0.1",
            "169.254.169.254",
            "0.1.2.3",
            "239.0.0.1",
            "10.96.0.7",
            "fd00:96::7",
            "a b",
        ];
        create(&rig, "db", &[&refused[..], &["10.77.1.5", "10.77.2.5", "10.77.3.5", "10.77.3.6"]].concat(), json!({}))
            .await?;
        let all = ["web 10.77.1.5 80", "web 10.77.2.5 80", "web 10.77.3.5 80", "web 10.77.3.6 80"];
        expect_routes(&rig, "db", &all).await?;
        let status =
            rig.expect(&resource("db"), json!({"/status/phase": "Degraded", "/status/totalEndpoints": 11})).await?;
        same(
            items(&status["status"]["endpoints"])
                .filter(|entry| entry["status"] == "Refused" && entry["reason"].is_string())
                .count(),
            7,
        )?;

        let addresses = json!({
            "spec": {"podCIDRs": ["10.77.1.0/24"]},
            "status": {"addresses": [{"type": "ExternalIP", "address": "10.77.2.5"}]},
        });
        rig.api.create(NODES, &node("a", addresses)).await?;
        rig.api.create_namespace("other").await?;
        let neighbour = json!({
            "metadata": {"namespace": "other"},
            "status": {"phase": "Running", "podIPs": [{"ip": "10.77.3.5"}]},
        });
        rig.api.create_pod(&pod("p", "a", "1", neighbour)).await?;
        expect_routes(&rig, "db", &["web 10.77.3.6 80"]).await?;

        rig.api
            .patch(&format!("{}/p/status", PODS.replace("default", "other")), &json!({"status": {"phase": "Failed"}}))
            .await?;
        rig.api.delete(&format!("{NODES}/a")).await?;
        expect_routes(&rig, "db", &all).await?;

        let forbidden = std::net::TcpListener::bind("127.0.0.1:80")?;
        forbidden.set_nonblocking(true)?;
        let allowed = TcpListener::bind("10.77.0.1:80").await?;
        create(&rig, "probed", &["127.0.0.1", "10.77.0.1"], json!({"probe": {"tcpSocket": {}, "periodSeconds": 1}}))
            .await?;
        for _ in 0..3 {
            allowed.accept().await?;
        }
        ensure!(forbidden.accept().is_err(), "a refused address was dialled");
        Ok(())
    })
}

#[test]
fn in_doubt_addresses_are_withdrawn_but_not_added() -> Result<()> {
    isolated(async {
        let rig = Rig::new(Program::Endpoints).await?;
        // As on Kubernetes 1.31, where each Service's own address is all that is known of the range.
        rig.proxy.always("servicecidrs", Fault::Refuse(404));
        let controller = rig.start().await?;
        create(&rig, "db", &["192.0.2.1", "192.0.2.2:81", "10.96.0.1"], json!({})).await?;
        expect_routes(&rig, "db", &["web 192.0.2.1 80", "web 192.0.2.2 81"]).await?;

        rig.proxy.always("pods", Fault::Refuse(500));
        rig.proxy.cut_watches();
        expect_unready(&controller, "Pod: refused").await?;
        edit(&rig, "db", source(&["192.0.2.1", "192.0.2.3"])).await?;
        expect_routes(&rig, "db", &["web 192.0.2.1 80"]).await?;
        ensure!(rig.writes().iter().all(|write| write.verb != Verb::Delete));

        drop(controller);
        rig.proxy.heal();
        rig.proxy.always("servicecidrs", Fault::Refuse(403));
        let _controller = rig.start().await?;
        let waiting = "the address cannot be checked against the address policy \
                       while the controller is not permitted to list ServiceCIDRs";
        rig.expect(&resource("db"), json!({"/status/endpoints/0/reason": waiting})).await?;
        rig.proxy.heal();
        expect_routes(&rig, "db", &["web 192.0.2.1 80", "web 192.0.2.3 80"]).await
    })
}

#[test]
fn objects_of_others_are_never_taken() -> Result<()> {
    isolated(async {
        let rig = Rig::new(Program::Endpoints).await?;
        let _controller = rig.start().await?;
        let service = format!("{SERVICES}/db");
        let theirs =
            rig.api.create(SERVICES, &json!({"metadata": {"name": "db"}, "spec": {"ports": [{"port": 1}]}})).await?;
        create(&rig, "db", &["192.0.2.1"], json!({})).await?;
        rig.expect(&resource("db"), json!({"/status/phase": "Failed", "/Ready/reason": "ServiceConflict"})).await?;
        contains(&rig.expect_event("db", "ServiceConflict").await?, "spec.service.name")?;
        same((rig.api.get(&service).await?, slices(&rig, "db").await?.len()), (theirs, 0))?;

        rig.api.delete(&service).await?;
        expect_routes(&rig, "db", &["web 192.0.2.1 80"]).await?;
        create(&rig, "rival", &["192.0.2.2"], json!({"service": {"name": "db"}})).await?;
        rig.expect(&resource("rival"), json!({"/Ready/reason": "ServiceConflict"})).await?;
        rig.api.delete(&resource("rival")).await?;

        rig.api.patch(&service, &json!({"spec": {"selector": {"app": "x"}}})).await?;
        rig.expect(&resource("db"), json!({"/Ready/reason": "ServiceConflict"})).await?;
        same(slices(&rig, "db").await?.len(), 0)?;

        let theirs = rig.api.create(ENDPOINTS, &json!({"metadata": {"name": "old"}})).await?;
        create(&rig, "old", &["192.0.2.3"], json!({})).await?;
        let failed = rig.expect(&resource("old"), json!({"/Ready/reason": "ServiceConflict"})).await?;
        contains(&failed["status"]["reason"].to_string(), "Endpoints old exists")?;
        same(rig.api.get(&format!("{ENDPOINTS}/old")).await?, theirs)
    })
}

#[test]
fn a_write_that_fails_is_reported_and_costs_no_working_service() -> Result<()> {
    isolated(async {
        let rig = Rig::new(Program::Endpoints).await?;
        let _controller = rig.start().await?;
        create(&rig, "db", &["192.0.2.1"], json!({})).await?;
        let service = rig.expect(&format!("{SERVICES}/db"), json!({})).await?;
        rig.api.create(SERVICES, &json!({"metadata": {"name": "taken"}, "spec": {"ports": [{"port": 1}]}})).await?;
        edit(&rig, "db", merged(source(&["192.0.2.2"]), json!({"service": {"name": "taken"}}))).await?;
        rig.expect(&resource("db"), json!({"/Ready/reason": "ServiceConflict"})).await?;
        expect_routes(&rig, "db", &["web 192.0.2.2 80"]).await?;

        rig.proxy.always("services", Fault::Refuse(500));
        edit(&rig, "db", merged(source(&["192.0.2.3"]), json!({"service": {"name": "next"}}))).await?;
        rig.expect(&resource("db"), json!({"/Ready/reason": "WriteFailed"})).await?;
        expect_routes(&rig, "db", &["web 192.0.2.3 80"]).await?;
        same(rig.api.get(&format!("{SERVICES}/db")).await?, service)?;
        create(&rig, "new", &["192.0.2.4"], json!({})).await?;
        rig.expect(&resource("new"), json!({"/Ready/reason": "WriteFailed", "/status/readyEndpoints": 0})).await?;

        rig.proxy.heal();
        expect_routes(&rig, "next", &["web 192.0.2.3 80"]).await?;
        rig.expect_gone(&format!("{SERVICES}/db")).await
    })
}
