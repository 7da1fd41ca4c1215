//! What is written, and what is not.

use nodekeep_testkit::{Options, Program, isolated};

use super::*;
use crate::support::expect_metric;

#[test]
fn both_families_and_several_ports_are_published_and_follow_the_spec() -> Result<()> {
    isolated(async {
        // With the controller manager, which would mirror or collect what we labelled wrongly.
        let rig = Rig::with(Program::Endpoints, Options { controller_manager: true, ..Options::default() }).await?;
        let controller = rig.start().await?;
        let ports = json!([
            {"name": "low", "port": 1, "protocol": "UDP"},
            {"name": "top", "port": 443, "targetPort": 65535, "appProtocol": "https"},
        ]);
        create(&rig, "db", &["192.0.2.1", "2001:DB8:0::1", "192.0.2.2:65535"], json!({"ports": ports})).await?;
        let routes = [
            "low 192.0.2.1 1",
            "low 2001:db8::1 1",
            "top 192.0.2.1 65535",
            "top 192.0.2.2 65535",
            "top 2001:db8::1 65535",
        ];
        expect_routes(&rig, "db", &routes).await?;
        let service = json!({
            "/spec/selector": null, "/spec/ipFamilies": ["IPv4", "IPv6"], "/spec/ports/0/protocol": "UDP",
            "/spec/ports/1": {
                "name": "top",
                "port": 443,
                "targetPort": 65535,
                "protocol": "TCP",
                "appProtocol": "https",
            },
        });
        rig.expect(&format!("{SERVICES}/db"), service).await?;
        let status = json!({
            "/status/phase": "Running",
            "/Ready/status": "True",
            "/status/readyEndpoints": 5,
            "/status/observedGeneration": 1,
            "/status/endpoints/1": {"address": "192.0.2.1:65535", "servicePort": 443, "status": "Ready"},
        });
        rig.expect(&resource("db"), status).await?;
        expect_metric(&controller, "nodekeep_endpoints_discovery_workers", &[], Some(1.0)).await?;

        edit(
            &rig,
            "db",
            merged(source(&["192.0.2.1:81", "192.0.2.1:82", "192.0.2.3"]), json!({"ports": [{"port": 80}]})),
        )
        .await?;
        expect_routes(&rig, "db", &[" 192.0.2.1 81", " 192.0.2.1 82", " 192.0.2.3 80"]).await?;
        edit(&rig, "db", json!({"service": {"name": "renamed"}})).await?;
        expect_routes(&rig, "renamed", &[" 192.0.2.1 81", " 192.0.2.1 82", " 192.0.2.3 80"]).await?;
        rig.expect_gone(&format!("{SERVICES}/db")).await?;
        edit(&rig, "db", source(&[])).await?;
        expect_routes(&rig, "renamed", &[]).await?;
        rig.expect(&resource("db"), json!({"/status/phase": "Pending", "/Ready/reason": "NoEndpoints"})).await?;
        edit(&rig, "db", json!({"legacyEndpoints": false})).await?;
        rig.expect_gone(&format!("{ENDPOINTS}/renamed")).await?;

        rig.api.delete(&resource("db")).await?;
        rig.expect_gone(&format!("{SERVICES}/renamed")).await?;
        expect_metric(&controller, "nodekeep_endpoints_discovery_workers", &[], Some(0.0)).await
    })
}

#[test]
fn tampering_is_repaired_and_unchanged_input_writes_nothing() -> Result<()> {
    isolated(async {
        let rig = Rig::new(Program::Endpoints).await?;
        let controller = rig.start().await?;
        create(&rig, "db", &["192.0.2.9", "192.0.2.10", "192.0.2.1:81"], json!({})).await?;
        let routes = ["web 192.0.2.1 81", "web 192.0.2.10 80", "web 192.0.2.9 80"];
        expect_routes(&rig, "db", &routes).await?;

        let slice =
            format!("{SLICES}/{}", slices(&rig, "db").await?[0]["metadata"]["name"].as_str().context("no name")?);
        let manager = json!({
            "/metadata/labels": {
                "endpointslice.kubernetes.io/managed-by": "endpoints.nodekeep.dev",
                "kubernetes.io/service-name": "db",
            },
            "/metadata/ownerReferences/0/name": "db",
        });
        for tampering in [
            json!({"endpoints": [{"addresses": ["192.0.2.66"]}]}),
            json!({"ports": []}),
            json!({"metadata": {"ownerReferences": null}}),
            json!({"metadata": {"labels": {"service.kubernetes.io/headless": ""}}}),
            json!({"metadata": {"labels": {"kubernetes.io/service-name": "other"}}}),
            json!({"metadata": {"labels": null}, "endpoints": []}),
        ] {
            rig.api.patch(&slice, &tampering).await?;
            expect_routes(&rig, "db", &routes).await?;
            rig.expect(&slice, manager.clone()).await?;
        }
        for path in [slice, format!("{ENDPOINTS}/db"), format!("{SERVICES}/db")] {
            rig.api.delete(&path).await?;
            expect_routes(&rig, "db", &routes).await?;
        }
        let service = format!("{SERVICES}/db");
        rig.expect(&service, json!({"/spec/ports/0/port": 80})).await?;
        let theirs = json!({
            "metadata": {"annotations": {"mine": "1"}},
            "spec": {"type": "NodePort", "ports": [{"name": "web", "port": 9}]},
        });
        rig.api.patch(&service, &theirs).await?;
        rig.expect(
            &service,
            json!({"/spec/ports/0/port": 80, "/spec/type": "NodePort", "/metadata/annotations/mine": "1"}),
        )
        .await?;

        let node_port = rig.api.get(&service).await?["spec"]["ports"][0]["nodePort"].take();
        edit(&rig, "db", json!({"ports": [{"name": "renamed", "port": 80}]})).await?;
        rig.expect(&service, json!({"/spec/ports/0/name": "renamed", "/spec/ports/0/nodePort": node_port})).await?;
        rig.expect(&resource("db"), json!({"/status/observedGeneration": 2})).await?;
        rig.proxy.take_requests();
        edit(&rig, "db", source(&["192.0.2.1:81", "192.0.2.10", "192.0.2.9:80", "192.0.2.9"])).await?;
        rig.expect(&resource("db"), json!({"/status/observedGeneration": 3})).await?;
        same(rig.writes().iter().find(|write| write.resource != "thirdpartyservices"), None)?;
        rig.expect_quiet_restart(controller, 1).await?;

        // What was made for a resource goes with it, even if that happened while we were away.
        rig.api.delete(&resource("db")).await?;
        let _controller = rig.start().await?;
        rig.expect_gone(&service).await?;
        same(rig.api.list(SLICES).await?.len() + rig.api.list(ENDPOINTS).await?.len(), 0)
    })
}
