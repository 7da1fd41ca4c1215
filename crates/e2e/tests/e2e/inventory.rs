//! The inventory, against the real scheduler's own accounts.

mod access;
mod garbage;
mod rotations;
mod watching;

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use nodekeep_testkit::{
    Controller, Fault, Metrics, Options, Program, Tool, eventually, isolated, kubernetes_is_at_least,
};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    objects::{merged, node, pod},
    plugin::plugin,
    support::{NODES, PODS, Rig, contains, expect_metric, has, inventory_config, same},
};

async fn install(options: Options, values: &Value) -> Result<Rig> {
    Rig::with_values(Program::Inventory, options, values).await
}

/// Starts it with the config that its chart has made.
async fn start(rig: &Rig, flags: &[&str]) -> Result<Controller> {
    rig.spawn_via(&rig.proxy.url(), &[&["--namespace=nodekeep", &inventory_config(rig).await?], flags].concat())?
        .ready()
        .await
}

async fn expect(inventory: &Controller, path: &str, fields: Value) -> Result<()> {
    eventually(&format!("{path} has {fields}"), async || has(&inventory.get(path).await?, &fields)).await
}

fn random_resources(rng: &mut Rng) -> Value {
    let spellings: [(&str, &[&str]); 5] = [
        ("cpu", &["100m", "0.25", "1", "1500m", "2e-1", "0.0001", "333333u", "0", ".5"]),
        ("memory", &["64Mi", "1.5Gi", "129e6", "100M", "123456789", "100m", "0.3Ki", "1k"]),
        ("ephemeral-storage", &["1Gi", "500M", "1E3"]),
        ("example.com/gpu", &["1", "2"]),
        ("hugepages-2Mi", &["2Mi", "8Mi"]),
    ];
    let mut resources = json!({"requests": {}, "limits": {}});
    for (name, choices) in spellings {
        let sides: &[&str] = match rng.u8(..6) {
            0 => &["limits"],
            1 => &["requests", "limits"],
            2 | 3 if !name.contains(['/', '2']) => &["requests"],
            _ => &[],
        };
        let quantity = choices[rng.usize(..choices.len())];
        sides.iter().for_each(|side| resources[side][name] = quantity.into());
    }
    // The API server wants cpu or memory beside huge pages.
    if resources["limits"].get("hugepages-2Mi").is_some() && resources["limits"].get("cpu").is_none() {
        resources["requests"]["cpu"] = "10m".into();
    }
    resources
}

fn random_pod(number: usize, rng: &mut Rng) -> Value {
    let mut container = |name: String| json!({"name": name, "image": "app", "resources": random_resources(rng)});
    let containers: Vec<_> = (0..1 + number % 3).map(|index| container(format!("app-{index}"))).collect();
    let mut inits: Vec<_> = (0..number % 5).map(|index| container(format!("init-{index}"))).collect();
    inits.iter_mut().filter(|_| rng.bool()).for_each(|init| init["restartPolicy"] = "Always".into());
    let mut spec = json!({"containers": containers, "initContainers": inits});
    if rng.u8(..4) == 0 {
        spec["runtimeClassName"] = "sandbox".into();
    }
    match rng.u8(..8) {
        0 => spec["resources"] = json!({"requests": {"cpu": "20"}}),
        1 => spec["resources"] = json!({"requests": {"cpu": "20"}, "limits": {"cpu": "21", "memory": "30Gi"}}),
        _ => {}
    }
    let phase = rng.choice(["Pending", "Running", "Running", "Unknown", "Succeeded", "Failed"]);
    let name = format!("pod-{number}");
    pod(&name, &format!("node-{}", rng.u8(..10)), "0", json!({"spec": spec, "status": {"phase": phase}}))
}

/// The scheduler's series, each rounded up as it is for placement, summed by node and resource.
fn scheduler_totals(metrics: &Metrics, family: &str) -> BTreeMap<(String, String), i64> {
    let mut totals = BTreeMap::new();
    for (labels, value) in metrics.samples(family) {
        let millis = (value * 1000.0).round() as i64;
        let amount = if labels["resource"] == "cpu" { millis } else { (millis + 999) / 1000 };
        *totals.entry((labels["node"].clone(), labels["resource"].clone())).or_default() += amount;
    }
    totals
}

fn our_totals(nodes: &Value, column: &str) -> Option<BTreeMap<(String, String), i64>> {
    let mut totals = BTreeMap::new();
    for node in nodes["items"].as_array()? {
        for (resource, account) in node["resources"].as_object()? {
            if resource != "pods" && account[column] != 0 {
                totals.insert((node["name"].as_str()?.into(), resource.clone()), account[column].as_i64()?);
            }
        }
    }
    Some(totals)
}

#[test]
fn requests_and_limits_equal_the_schedulers_on_random_pods() -> Result<()> {
    isolated(async {
        let rig = Rig::with(Program::Inventory, Options { scheduler: true, ..Options::default() }).await?;
        let class = json!({
            "metadata": {"name": "sandbox"},
            "handler": "x",
            "overhead": {"podFixed": {"cpu": "250m", "memory": "120Mi"}},
        });
        rig.api.create("/apis/node.k8s.io/v1/runtimeclasses", &class).await?;
        for number in 0..10 {
            rig.api.create(NODES, &node(&format!("node-{number}"), json!({}))).await?;
        }
        let mut rng = Rng::with_seed(3);
        for number in 0..200 {
            rig.api.create_pod(&random_pod(number, &mut rng)).await?;
        }
        // Half come by the list and half by the watch.
        let inventory = rig.start().await?;
        for number in 200..400 {
            rig.api.create_pod(&random_pod(number, &mut rng)).await?;
        }
        let leaving: Vec<_> = (0..400).step_by(9).map(|number| format!("pod-{number}")).collect();
        rig.kubectl(&[vec!["delete", "pod", "--wait=false"], leaving.iter().map(String::as_str).collect()].concat())
            .await?;

        eventually("the accounts agree", async || {
            let theirs = Metrics::parse(&rig.scheduler_page("/metrics/resources").await?)?;
            let ours = inventory.get("/api/v1/nodes").await?;
            for (family, column) in [("kube_pod_resource_request", "requested"), ("kube_pod_resource_limit", "limits")]
            {
                let expected = scheduler_totals(&theirs, family);
                ensure!(expected.len() == 50, "every node should use all five resources");
                same(our_totals(&ours, column), Some(expected))?;
            }
            Ok(())
        })
        .await
    })
}

#[test]
fn free_room_beside_resized_pods_is_what_the_scheduler_will_give() -> Result<()> {
    isolated(async {
        let rig = Rig::with(Program::Inventory, Options { scheduler: true, ..Options::default() }).await?;
        rig.api.create(NODES, &node("a", json!({}))).await?;
        // An older scheduler ignores the sizes in the status, so there the specs alone must add up to the same 2 cpu.
        let too_much = if kubernetes_is_at_least(33) { "100" } else { "800m" };
        for (name, wanted, reason) in
            [("shrinking", "200m", "None"), ("deferred", "1", "Deferred"), ("infeasible", too_much, "Infeasible")]
        {
            let status = json!({
                "phase": "Running",
                "conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}],
                "containerStatuses": [{"name": "main", "image": "app", "resources": {"requests": {"cpu": "500m"}}}],
            });
            rig.api.create_pod(&pod(name, "a", wanted, json!({"status": status}))).await?;
        }
        expect(&rig.start().await?, "/api/v1/nodes/a", json!({"/resources/cpu/free": 2000})).await?;

        rig.api.create_pod(&pod("too-big", "", "2001m", json!({}))).await?;
        rig.expect(&format!("{PODS}/too-big"), json!({"/PodScheduled/reason": "Unschedulable"})).await?;
        rig.api.create_pod(&pod("exact", "", "2000m", json!({}))).await?;
        rig.expect(&format!("{PODS}/exact"), json!({"/spec/nodeName": "a"})).await.map(drop)
    })
}

#[test]
fn routes_and_metrics_follow_the_cluster() -> Result<()> {
    isolated(async {
        let rig = Rig::new(Program::Inventory).await?;
        let inventory = rig.start().await?;
        let details = json!({
            "metadata": {"labels": {"topology.kubernetes.io/zone": "z1"}},
            "spec": {"unschedulable": true, "taints": [{"key": "k", "value": "v", "effect": "NoExecute"}]},
            "status": {"allocatable": {"cpu": "3920m"}, "addresses": [{"type": "InternalIP", "address": "10.1.0.4"}]},
        });
        rig.api.create(NODES, &node("b", json!({"metadata": {"labels": {"pool": "b"}}}))).await?;
        rig.api.create(NODES, &node("a", details)).await?;
        rig.api.create_pod(&pod("web", "a", "1730m", json!({}))).await?;

        let first = json!({
            "/name": "a", "/ready": true, "/schedulable": false, "/terminating": false, "/zone": "z1",
            "/internalAddress": "10.1.0.4", "/taints": [{"key": "k", "value": "v", "effect": "NoExecute"}],
            "/resources/cpu": {"capacity": 4000, "allocatable": 3920, "requested": 1730, "limits": 0, "free": 2190},
            "/resources/pods/free": 109,
        });
        expect(&inventory, "/api/v1/nodes/a", merged(first, json!({"/pods/0/requests": {"cpu": 1730}}))).await?;
        expect(&inventory, "/api/v1/nodes", json!({"/items/0/name": "a", "/items/0/pods": null, "/items/1/name": "b"}))
            .await?;
        expect(&inventory, "/api/v1/nodes?selector=pool+notin+(a)", json!({"/items/0/name": "b", "/items/1": null}))
            .await?;
        let groups =
            json!({"/items/0/resources/cpu/free": 2190, "/items/1/group": "b", "/items/1/largestPod/byCpu/cpu": 4000});
        expect(&inventory, "/api/v1/summary?groupBy=pool", groups).await?;
        expect_metric(
            &inventory,
            "nodekeep_node_free",
            &[("node", "a"), ("resource", "cpu"), ("unit", "core")],
            Some(2.19),
        )
        .await?;
        expect_metric(&inventory, "nodekeep_node_info", &[("node", "a"), ("kubelet_version", "v1.34.3")], Some(1.0))
            .await?;

        rig.api.delete(&format!("{NODES}/a")).await?;
        expect_metric(&inventory, "nodekeep_node_ready", &[], Some(1.0)).await?;
        ensure!(!inventory.page("/metrics").await?.1.contains("node=\"a\""));

        for (path, host, status, part) in [
            ("/api/v1/nodes/a", "localhost", 404, "no node"),
            ("/api/v1/nodes?selector=a%20b", "localhost", 400, "selector: "),
            ("/api/v1/nodes?selecter=a", "[::1]:8081", 400, "selecter"),
            ("/api/v1/summary?groupBy=a,b", "localhost", 400, "groupBy: "),
            ("/api/v1/watch?offers=maybe", "localhost", 400, "offers"),
            ("/api/v1/watch?pods=a&offers=true", "localhost", 400, "pods: "),
            ("/api/v1/garbage?rule=deadNode", "localhost", 400, "rule"),
            ("/api/v1/pods/default/none", "localhost", 404, "no pod"),
            ("/", "rebound.example", 403, "Host"),
            ("/api/v1/nodes", "rebound.example", 403, "Host"),
        ] {
            let reply = inventory.request(Method::GET, path).header("Host", host).send().await?;
            same(reply.status(), status)?;
            contains(reply.json::<Value>().await?["message"].as_str().context("no message")?, part)?;
        }
        same(rig.writes(), [])
    })
}

#[test]
fn the_api_never_gives_half_a_cluster_and_says_when_it_is_stale() -> Result<()> {
    isolated(async {
        let mut rig = Rig::new(Program::Inventory).await?;
        rig.api.create(NODES, &node("a", json!({}))).await?;
        rig.proxy.always("pods", Fault::Refuse(500));
        let inventory = rig.spawn_via(&rig.proxy.url(), &[])?;
        expect_metric(&inventory, "nodekeep_feed_synced", &[("kind", "Node")], Some(1.0)).await?;
        same(inventory.request(Method::GET, "/api/v1/nodes").send().await?.status(), 503)?;
        same(inventory.metrics().await?.sum("nodekeep_node_free", &[]), None)?;

        rig.proxy.heal();
        expect(&inventory, "/api/v1/nodes", json!({"/items/0/name": "a"})).await?;
        rig.plane.stop(Tool::ApiServer);
        eventually("the reply is marked stale", async || {
            let reply = inventory.request(Method::GET, "/api/v1/nodes").send().await?.error_for_status()?;
            same(reply.headers().contains_key("Warning"), true)
        })
        .await
    })
}

#[test]
fn fit_is_answered_as_the_plugin_answers_it() -> Result<()> {
    isolated(async {
        let values = json!({"api": {"readAdmission": true}});
        let rig = Rig::with_values(Program::Inventory, Default::default(), &values).await?;
        rig.api.create(NODES, &node("a", json!({}))).await?;
        rig.api.create(NODES, &node("b", json!({"metadata": {"labels": {"pool": "b"}}}))).await?;
        rig.api.create_pod(&pod("web", "a", "1", json!({}))).await?;
        rig.proxy.always("persistentvolumeclaims", Fault::Refuse(403));
        let inventory = rig.start().await?;
        let post = async |query: &str, body: String| {
            let reply = inventory.request(Method::POST, &format!("/api/v1/fit{query}")).body(body).send().await?;
            anyhow::Ok((reply.status().as_u16(), reply.json::<Value>().await?))
        };

        let manifest = pod("p", "", "3500m", json!({"kind": "Pod"})).to_string();
        for (query, flags, body) in
            [("?replicas=2", "-f - --replicas=2", manifest.as_str()), ("?without=pool=a", "--without=pool=a", "")]
        {
            let theirs = plugin(&rig, &format!("fit -o json {flags}"), body)?.json()?;
            same(&theirs["items"][0]["replicasThatFit"], 1)?;
            same(theirs["items"][0]["nodesToAdd"][0]["count"].as_u64(), (!body.is_empty()).then_some(1))?;
            same(post(query, body.into()).await?, (200, theirs))?;
        }
        let claiming =
            json!({"kind": "Pod", "spec": {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}]}});
        let (_, unknown) = post("", pod("p", "", "1", claiming).to_string()).await?;
        has(
            &unknown,
            &json!({"/items/0/nodes/0/verdict": "Unknown", "/items/0/nodes/0/reasons/0/code": "Unreadable"}),
        )?;

        let beside_the_next = |number: usize| {
            let term =
                json!({"labelSelector": {"matchLabels": {"n": format!("{}", number + 1)}}, "topologyKey": "pool"});
            let rules = json!({"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
            let spec = json!({"affinity": (number < 99).then_some(rules)});
            let changes = json!({"kind": "Pod", "metadata": {"labels": {"n": number.to_string()}}, "spec": spec});
            pod(&format!("p{number}"), "", "0", changes).to_string()
        };
        let fussy = json!({"kind": "Pod", "spec": {"tolerations": vec![json!({"key": "example.com/taint"}); 1000]}});
        let copies = |count, changes: Value| {
            vec![pod("p", "", "0", merged(json!({"kind": "Pod"}), changes)).to_string(); count].join("\n---\n")
        };
        let ports: Vec<_> = (1..=600).map(|port| json!({"hostPort": port})).collect();
        for (query, body, status, part) in [
            ("", copies(10, json!({"spec": {"containers": [{"ports": ports}]}})), 413, "6000 resources, ports"),
            ("", copies(150, json!({"metadata": {"labels": {"a": "a".repeat(8000)}}})), 413, "of 150 workloads"),
            ("", (0..100).map(beside_the_next).collect::<Vec<_>>().join("\n---\n"), 413, "wait for others"),
            ("", pod("p", "", "0", fussy).to_string(), 413, "rules and resources of Pod default/p"),
            ("?without=pool=a&replicas=2", String::new(), 400, "needs a manifest"),
            ("", manifest.replace("3500m", "lots"), 400, "line 1: spec.containers[0].resources.requests.cpu"),
            ("?without=pool=c", String::new(), 400, "matches no node"),
            ("?replicas=99999", manifest, 413, "too many"),
            ("", " ".repeat((10 << 20) + 1), 413, "10 MiB"),
        ] {
            let (actual, reply) = post(query, body).await?;
            same(actual, status).and(contains(&reply.to_string(), part))?;
        }
        Ok(())
    })
}
