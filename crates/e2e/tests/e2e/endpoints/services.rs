//! Services as sources, and as things to make and fill.

use nodekeep_testkit::{Program, isolated, kubernetes_is_at_least};

use super::*;
use crate::{
    objects::{node, pod},
    support::{NODES, contains, expect_metric},
};

#[test]
fn another_namespace_lends_its_own_pods_and_only_with_consent() -> Result<()> {
    isolated(async {
        let rig = Rig::new(Program::Endpoints).await?;
        rig.api.create(NODES, &node("n", json!({"spec": {"podCIDRs": ["10.244.0.0/24"]}}))).await?;
        for (namespace, name, ip) in
            [("lender", "a", "10.244.0.1"), ("lender", "b", "10.244.0.2"), ("victim", "c", "10.244.0.3")]
        {
            rig.api.create_namespace(namespace).await?;
            let running =
                json!({"metadata": {"namespace": namespace}, "status": {"phase": "Running", "podIPs": [{"ip": ip}]}});
            rig.api.create_pod(&pod(name, "n", "1", running)).await?;
        }
        let (services, slices) = (SERVICES.replace("default", "lender"), SLICES.replace("default", "lender"));
        rig.api.create(&services, &json!({"metadata": {"name": "db"}, "spec": {"ports": [{"port": 1}]}})).await?;
        let reference = |name: &str| json!({"kind": "Pod", "namespace": "lender", "name": name, "uid": name});
        let endpoint = |ip: &str, name: &str, ready: bool| {
            json!({
                "addresses": [ip],
                "conditions": {"ready": ready},
                "targetRef": merged(reference(name), json!({"resourceVersion": "7"})),
            })
        };
        let slice = json!({
            "metadata": {"name": "db-1", "labels": {"kubernetes.io/service-name": "db"}},
            "addressType": "IPv4",
            "ports": [{"name": "web", "port": 8080}, {"name": "metrics", "port": 9090}],
            "endpoints": [
                endpoint("10.244.0.1", "a", true),
                endpoint("10.244.0.2", "b", false),
                endpoint("10.244.0.3", "c", true),
            ],
        });
        rig.api.create(&slices, &slice).await?;

        let controller = rig.start().await?;
        let source = json!({"endpoints": null, "kubernetesService": {"name": "db", "namespace": "lender"}});
        create(&rig, "db", &[], json!({"endpointSource": source})).await?;
        rig.expect(&resource("db"), json!({"/Ready/reason": "NotExported", "/status/totalEndpoints": 0})).await?;
        let export = async |to: &str| {
            rig.api
                .patch(&format!("{services}/db"), &json!({"metadata": {"annotations": {"nodekeep.dev/export-to": to}}}))
                .await
        };
        export("other, default").await?;
        expect_routes(&rig, "db", &["web 10.244.0.1 8080", "web 10.244.0.2 8080 unready"]).await?;
        rig.expect(&format!("{ENDPOINTS}/db"), json!({"/subsets/0/addresses/0/targetRef": reference("a")})).await?;
        let entries = json!({
            "/status/endpoints/0/status": "Refused",
            "/status/endpoints/1/name": "a",
            "/status/endpoints/1/targetRef": reference("a"),
        });
        rig.expect(&resource("db"), entries).await?;

        drop(controller);
        rig.proxy.take_requests();
        let controller = rig.start().await?;
        create(&rig, "direct", &["10.244.0.1"], json!({"service": {"selector": {"none": "x"}}})).await?;
        rig.expect(&resource("direct"), json!({"/Ready/reason": "ServiceNotFound"})).await?;
        expect_metric(&controller, "nodekeep_endpoints_ready_addresses", &[("name", "direct")], Some(0.0)).await?;
        rig.expect(&resource("db"), json!({"/status/totalEndpoints": 3})).await?;
        expect_nothing_published(&rig)?;
        edit(&rig, "direct", json!({"service": null})).await?;
        rig.expect(&resource("direct"), json!({"/status/endpoints/0/status": "Refused"})).await?;

        rig.api.patch(&format!("{slices}/db-1"), &json!({"endpoints": [endpoint("10.244.0.2", "b", true)]})).await?;
        expect_routes(&rig, "db", &["web 10.244.0.2 8080"]).await?;
        export("defaults").await?;
        expect_routes(&rig, "db", &[]).await
    })
}

#[test]
fn a_selector_fills_the_services_that_ask_for_it_and_takes_none() -> Result<()> {
    isolated(async {
        let rig = Rig::new(Program::Endpoints).await?;
        let _controller = rig.start().await?;
        for (name, filler, spec) in [
            ("inner", "db", json!({"ports": [{"name": "sql", "port": 5432}]})),
            ("portless", "db", json!({"clusterIP": "None"})),
            ("unasked", "other", json!({"ports": [{"port": 80}]})),
            ("selecting", "db", json!({"ports": [{"port": 80}], "selector": {"a": "b"}})),
        ] {
            let metadata =
                json!({"name": name, "labels": {"service_id": "1"}, "annotations": {"nodekeep.dev/fill-from": filler}});
            rig.api.create(SERVICES, &json!({"metadata": metadata, "spec": spec})).await?;
        }
        let theirs = rig.api.list(SERVICES).await?;
        create(&rig, "db", &["192.0.2.1"], json!({"service": {"selector": {"matchLabels": {"service_id": "1"}}}}))
            .await?;
        expect_routes(&rig, "inner", &["sql 192.0.2.1 80"]).await?;
        expect_routes(&rig, "portless", &["web 192.0.2.1 80"]).await?;
        let endpoints =
            json!({"/metadata/labels/service_id": "1", "/subsets/0/addresses/0/targetRef/kind": "ThirdPartyService"});
        rig.expect(&format!("{ENDPOINTS}/inner"), endpoints).await?;
        let status = rig
            .expect(&resource("db"), json!({"/Ready/reason": "ServiceConflict", "/status/service": "inner,portless"}))
            .await?;
        contains(&status.to_string(), "Service selecting has a selector")?;
        same(
            (
                rig.api.list(SERVICES).await?,
                slices(&rig, "unasked").await?.len() + slices(&rig, "selecting").await?.len(),
            ),
            (theirs, 0),
        )?;

        rig.api.patch(&format!("{SERVICES}/inner"), &json!({"metadata": {"annotations": null}})).await?;
        rig.expect_gone(&format!("{ENDPOINTS}/inner")).await?;
        same(slices(&rig, "inner").await?.len(), 0)?;
        rig.api.delete(&resource("db")).await?;
        rig.expect_gone(&format!("{ENDPOINTS}/portless")).await?;
        rig.api.get(&format!("{SERVICES}/portless")).await.map(drop)
    })
}

#[test]
fn the_api_server_judges_a_service_name_that_begins_with_a_digit() -> Result<()> {
    isolated(async {
        let rig = Rig::new(Program::Endpoints).await?;
        let _controller = rig.start().await?;
        create(&rig, "0af3", &["192.0.2.1"], json!({})).await?;
        if !kubernetes_is_at_least(36) {
            let status = rig.expect(&resource("0af3"), json!({"/Ready/reason": "WriteFailed"})).await?;
            contains(&status.to_string(), "DNS-1035")?;
            edit(&rig, "0af3", json!({"service": {"name": "db"}})).await?;
        }
        expect_routes(&rig, if kubernetes_is_at_least(36) { "0af3" } else { "db" }, &["web 192.0.2.1 80"]).await
    })
}

#[test]
fn our_service_follows_its_options_within_a_watched_namespace() -> Result<()> {
    isolated(async {
        let rig = Rig::new(Program::Endpoints).await?;
        set_values(&rig, "watchNamespace=default,denyCIDRs={192.0.2.2},allowRegistries={a:1}").await?;
        let deployment = rig.api.get("/apis/apps/v1/namespaces/nodekeep/deployments/nodekeep-endpoints").await?;
        let flags = items(&deployment["spec"]["template"]["spec"]["containers"][0]["args"]).filter_map(Value::as_str);
        let controller = start(&rig, &flags.skip(2).collect::<Vec<_>>()).await?;
        rig.api.create_namespace("other").await?;
        let elsewhere =
            custom("ThirdPartyService", "db", merged(json!({"ports": [{"port": 80}]}), source(&["192.0.2.1"])));
        rig.api.create(&RESOURCES.replace("default", "other"), &elsewhere).await?;

        let options = json!({"service": {"labels": {"team": "a", "tier": "b"}, "annotations": {"note": "x"}}});
        create(&rig, "db", &["192.0.2.1", "192.0.2.2"], options).await?;
        expect_routes(&rig, "db", &["web 192.0.2.1 80"]).await?;
        let service = format!("{SERVICES}/db");
        rig.api.patch(&service, &json!({"metadata": {"labels": {"team": "z", "mine": "1"}}})).await?;
        edit(&rig, "db", json!({"service": {"labels": {"tier": null}, "annotations": null}})).await?;
        let labels = json!({
            "/metadata/labels/team": "a",
            "/metadata/labels/mine": "1",
            "/metadata/labels/tier": null,
            "/metadata/annotations/note": null,
        });
        rig.expect(&service, labels.clone()).await?;
        rig.expect(&format!("{ENDPOINTS}/db"), labels).await?;

        let named = json!({"endpoints": [{"address": "192.0.2.1", "name": "First"}]});
        edit(&rig, "db", json!({"service": {"headless": true}, "endpointSource": named})).await?;
        rig.expect(&service, json!({"/spec/clusterIP": "None"})).await?;
        let slice =
            format!("{SLICES}/{}", slices(&rig, "db").await?[0]["metadata"]["name"].as_str().context("no name")?);
        rig.expect(
            &slice,
            json!({"/endpoints/0/hostname": "first", "/metadata/labels/service.kubernetes.io~1headless": ""}),
        )
        .await?;

        same(rig.api.list(&SERVICES.replace("default", "other")).await?.len(), 0)?;
        same(controller.page("/readyz").await?.0, 200)?;
        let may = async |what: &str| {
            rig.kubectl(
                &format!("auth can-i {what} --as=system:serviceaccount:nodekeep:nodekeep-endpoints")
                    .split(' ')
                    .collect::<Vec<_>>(),
            )
            .await
            .is_ok()
        };
        same(
            [may("create services").await, may("create services --namespace=other").await, may("list secrets").await],
            [true, false, false],
        )
    })
}

#[test]
fn freezing_a_slice_is_no_way_around_the_address_policy() -> Result<()> {
    isolated(async {
        let rig = Rig::new(Program::Endpoints).await?;
        let controller = rig.start().await?;
        let names = ["faulty", "lingering", "orphaned"];
        for name in names {
            create(&rig, name, &["192.0.2.1"], json!({})).await?;
            expect_routes(&rig, name, &["web 192.0.2.1 80"]).await?;
        }
        edit(&rig, "faulty", json!({"service": {"selector": {"a": 1}}})).await?;
        rig.expect(&resource("faulty"), json!({"/Ready/reason": "InvalidSpec"})).await?;
        for name in ["lingering", "orphaned"] {
            rig.api.patch(&resource(name), &json!({"metadata": {"finalizers": ["orphan"]}})).await?;
            rig.api.delete(&resource(name)).await?;
        }
        // As the garbage collector would, once the controller has let go.
        expect_metric(&controller, "nodekeep_endpoints_discovery_workers", &[], Some(0.0)).await?;
        let slice = slices(&rig, "orphaned").await?[0]["metadata"]["name"].as_str().context("no name")?.to_owned();
        for path in [format!("{SLICES}/{slice}"), format!("{ENDPOINTS}/orphaned"), format!("{SERVICES}/orphaned")] {
            rig.api.patch(&path, &json!({"metadata": {"ownerReferences": null}})).await?;
        }
        rig.api.patch(&resource("orphaned"), &json!({"metadata": {"finalizers": null}})).await?;
        rig.expect_gone(&resource("orphaned")).await?;
        for name in names {
            expect_routes(&rig, name, &["web 192.0.2.1 80"]).await?;
        }

        rig.api.create(NODES, &node("n", json!({"spec": {"podCIDRs": ["192.0.2.0/24"]}}))).await?;
        for name in names {
            rig.expect_gone(&format!("{ENDPOINTS}/{name}")).await?;
            eventually("the slice is gone", async || same(slices(&rig, name).await?.len(), 0)).await?;
        }
        Ok(())
    })
}

#[test]
fn a_huge_resource_is_cut_short_and_bad_labels_hold_up_no_address() -> Result<()> {
    isolated(async {
        let rig = Rig::new(Program::Endpoints).await?;
        let _controller = rig.start().await?;
        let addresses: Vec<_> = (0..1100).map(|number| format!("2001:db8::1:{number}")).collect();
        let ports: Vec<_> = (1..=19).map(|port| json!({"name": format!("p{port}"), "port": port})).collect();
        create(&rig, "big", &addresses.iter().map(String::as_str).collect::<Vec<_>>(), json!({"ports": ports})).await?;
        rig.expect(&resource("big"), json!({"/Ready/reason": "InvalidSpec", "/status/readyEndpoints": 20_000})).await?;
        let cut = json!({
            "/metadata/annotations/endpoints.kubernetes.io~1over-capacity": "truncated",
            "/subsets/0/addresses/1000": null,
        });
        rig.expect(&format!("{ENDPOINTS}/big"), cut).await?;

        create(&rig, "db", &["192.0.2.1"], json!({})).await?;
        expect_routes(&rig, "db", &["web 192.0.2.1 80"]).await?;
        edit(&rig, "db", merged(source(&["192.0.2.2"]), json!({"service": {"labels": {"a": "not valid!"}}}))).await?;
        expect_routes(&rig, "db", &["web 192.0.2.2 80"]).await
    })
}

#[test]
fn a_foreign_slice_and_a_port_that_nothing_serves_show_in_the_status() -> Result<()> {
    isolated(async {
        let rig = Rig::new(Program::Endpoints).await?;
        let _controller = rig.start().await?;
        let metadata = json!({"name": "old", "labels": {"app": "db"}, "annotations": {"nodekeep.dev/fill-from": "db"}});
        let web = json!({"name": "web", "port": 80});
        let ports = json!([web, {"name": "admin", "port": 81}]);
        rig.api.create(SERVICES, &json!({"metadata": metadata, "spec": {"ports": ports}})).await?;
        create(&rig, "db", &["192.0.2.1"], json!({"service": {"selector": {"app": "db"}}})).await?;
        let status = rig.expect(&resource("db"), json!({"/Ready/reason": "PortWithoutEndpoints"})).await?;
        contains(&status["status"]["reason"].to_string(), "port 81 of Service old")?;
        rig.api.patch(&format!("{SERVICES}/old"), &json!({"spec": {"ports": [web]}})).await?;
        rig.expect(&resource("db"), json!({"/status/phase": "Running"})).await?;

        // Kubernetes leaves such a slice behind when a Service loses its selector.
        let labels = json!({
            "kubernetes.io/service-name": "old",
            "endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io",
        });
        let slice = json!({
            "metadata": {"name": "old-x7k2p", "labels": labels},
            "addressType": "IPv4",
            "ports": [web],
            "endpoints": [{"addresses": ["192.0.2.9"]}],
        });
        rig.api.create(SLICES, &slice).await?;
        rig.expect(&resource("db"), json!({"/status/phase": "Degraded", "/ForeignEndpoints/status": "True"})).await?;
        contains(&rig.expect_event("db", "ForeignEndpoints").await?, "EndpointSlice old-x7k2p")?;
        let unready = json!({"endpoints": [{"addresses": ["192.0.2.9"], "conditions": {"ready": false}}]});
        rig.api.patch(&format!("{SLICES}/old-x7k2p"), &unready).await?;
        rig.expect(&resource("db"), json!({"/status/phase": "Running", "/ForeignEndpoints": null})).await.map(drop)
    })
}
