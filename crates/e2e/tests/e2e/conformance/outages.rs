//! `fit --outage` against the real controller manager and scheduler.
//!
//! Deployments run on five nodes in three zones. The test asks about an outage, and then makes those nodes unready. The
//! controller manager taints them, evicts their pods and creates replacements. The scheduler must bind as many
//! replacements of each Deployment as fit said.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, ensure};
use nodekeep_testkit::{ControlPlane, Options, eventually, free_address, isolated};
use serde_json::{Value, json};

use super::cluster::ZONE;
use crate::{
    objects::{merged, node},
    plugin::plugin,
    support::{NODES, PODS, contains, has, same},
};

const HOST: &str = "kubernetes.io/hostname";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
/// The outage takes all of zone `a`, and one node of zone `b`.
const DOWN: [&str; 2] = ["a1", "b1"];
const OUTAGE: &str = "rack=1";

/// Each Deployment's name, replicas and pod spec.
fn deployments() -> Vec<(&'static str, usize, Value)> {
    let selector = |app: &str| json!({"matchLabels": {"app": app}});
    let spread = |app: &str, key: &str, taints: &str| {
        json!({"topologySpreadConstraints": [{
            "maxSkew": 1,
            "topologyKey": key,
            "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": selector(app),
            "nodeTaintsPolicy": taints,
        }]})
    };
    let term = |kind: &str, app: &str, key: &str| json!({"affinity": {kind: {REQUIRED: [{"topologyKey": key, "labelSelector": selector(app)}]}}});
    // These pods may run only in zone b, and begin on its node that goes down.
    let on_b1 = json!({"nodeSelector": {ZONE: "b"}});
    vec![
        ("plain", 1, on_b1.clone()),
        ("zone-spread", 6, spread("zone-spread", ZONE, "Ignore")),
        ("zone-honor", 6, spread("zone-honor", ZONE, "Honor")),
        ("host-spread", 5, spread("host-spread", HOST, "Ignore")),
        ("apart", 1, merged(on_b1.clone(), term("podAntiAffinity", "apart", ZONE))),
        ("together", 1, merged(on_b1, term("podAffinity", "together", HOST))),
    ]
}

#[test]
fn the_scheduler_places_as_many_pods_in_an_outage_as_we_say() -> Result<()> {
    isolated(async {
        // The nodes have no kubelet, and must not become unready for that.
        let node_grace = Some(Duration::from_secs(3600));
        let options = Options { controller_manager: true, node_grace, ..Options::default() };
        let plane = ControlPlane::start(options).await?;
        let scheduler = plane.spawn_scheduler(free_address()?, &[])?;
        for name in ["a1", "b1", "c1", "c2"] {
            create_node(&plane, name).await?;
        }
        let (pinned, free): (Vec<_>, Vec<_>) = deployments().into_iter().partition(|(_, replicas, _)| *replicas == 1);
        run(&plane, pinned).await?;
        create_node(&plane, "b2").await?;
        run(&plane, free).await?;

        let answer = plugin(&plane, &format!("fit --outage {OUTAGE} -o json"), "")?;
        same(answer.status, Some(1))?;
        let mut ours = BTreeMap::<String, [u64; 2]>::new();
        for item in answer.json()?["items"].as_array().context("no items")? {
            let app = item["name"].as_str().and_then(|name| name.rsplitn(3, '-').last()).context("no name")?;
            let fitting = item["replicasThatFit"].as_u64().context("no count")?;
            let [bound, pending] = ours.entry(app.into()).or_default();
            *bound += fitting;
            *pending += 1 - fitting;
        }
        let stranded: Vec<_> = ours.iter().filter(|(_, [_, pending])| *pending > 0).map(|(app, _)| app).collect();
        same(
            stranded,
            ["apart", "host-spread", "together", "zone-spread"].map(String::from).iter().collect::<Vec<_>>(),
        )?;

        let deleted = plugin(&plane, &format!("fit --without {OUTAGE}"), "")?;
        same(deleted.status, Some(0)).and(contains(&deleted.out, "use --outage to see why"))?;
        let each = plugin(&plane, "fit --outage-each rack -o json", "")?.json()?;
        let fitting: u64 = ours.values().map(|[bound, _]| bound).sum();
        has(&each, &json!({"/items/0/value": "1", "/items/0/replicasThatFit": fitting, "/items/1/value": "2"}))?;
        contains(&plugin(&plane, "fit --outage-each rack", "")?.out, "No: all pods fit in 0 of 2 outages by rack.")?;

        let old: Vec<_> = plane.api.list(PODS).await?.iter().map(|pod| pod["metadata"]["name"].clone()).collect();
        // The scheduler is stopped until every pod has been evicted, so that the order of the evictions does not matter.
        drop(scheduler);
        take_down(&plane).await?;
        let evicted = ours.values().flatten().sum::<u64>() as usize;
        eventually("every pod is replaced", async || same(plane.api.list(PODS).await?.len(), old.len() + evicted))
            .await?;
        let _scheduler = plane.spawn_scheduler(free_address()?, &[])?;
        eventually("the scheduler agrees", async || {
            let mut theirs = BTreeMap::<String, [u64; 2]>::new();
            for pod in plane.api.list(PODS).await?.iter().filter(|pod| !old.contains(&pod["metadata"]["name"])) {
                let app = pod["metadata"]["labels"]["app"].as_str().context("no label")?;
                let [bound, pending] = theirs.entry(app.into()).or_default();
                *bound += u64::from(pod["spec"]["nodeName"].is_string());
                *pending += u64::from(pod["status"]["conditions"][0]["reason"] == "Unschedulable");
            }
            same(&theirs, &ours)
        })
        .await
    })
}

/// Creates a node, and waits until the controller manager has removed its `not-ready` taint.
async fn create_node(plane: &ControlPlane, name: &str) -> Result<()> {
    let rack = if DOWN.contains(&name) { "1" } else { "2" };
    let labels = json!({ZONE: name.trim_end_matches(char::is_numeric), "rack": rack});
    plane.api.create(NODES, &node(name, json!({"metadata": {"labels": labels}}))).await?;
    eventually("the node is untainted", async || {
        has(&plane.api.get(&format!("{NODES}/{name}")).await?, &json!({"/spec/taints": null}))
    })
    .await
}

/// Creates Deployments, and waits until all their pods are bound.
async fn run(plane: &ControlPlane, deployments: Vec<(&str, usize, Value)>) -> Result<()> {
    let mut expected = plane.api.list(PODS).await?.len();
    for (app, replicas, rules) in deployments {
        let toleration = json!({
            "key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 1,
        });
        let spec = json!({"containers": [{"name": "main", "image": "app"}], "tolerations": [toleration]});
        let template = json!({"metadata": {"labels": {"app": app}}, "spec": merged(spec, rules)});
        let deployment = json!({
            "metadata": {"name": app},
            "spec": {"replicas": replicas, "selector": {"matchLabels": {"app": app}}, "template": template},
        });
        plane.api.create("/apis/apps/v1/namespaces/default/deployments", &deployment).await?;
        expected += replicas;
    }
    eventually("all pods are bound", async || {
        same(plane.api.list(PODS).await?.iter().filter(|pod| pod["spec"]["nodeName"].is_string()).count(), expected)
    })
    .await
}

/// Sets the condition that the controller manager sets when a kubelet stops reporting, and waits for the taints.
async fn take_down(plane: &ControlPlane) -> Result<()> {
    let unknown = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    for name in DOWN {
        plane.api.patch(&format!("{NODES}/{name}/status"), &unknown).await?;
    }
    eventually("the nodes are tainted", async || {
        for name in DOWN {
            let node = plane.api.get(&format!("{NODES}/{name}")).await?;
            ensure!(node["spec"]["taints"].as_array().is_some_and(|taints| taints.len() == 2), "{}", node["spec"]);
        }
        Ok(())
    })
    .await
}
