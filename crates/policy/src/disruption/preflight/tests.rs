//! Preflights of small clusters. With the default times, a node takes 195 s: 15 to settle and 180 to boot.

mod findings;
mod forecasts;

use nodekeep_api::Duration;
use nodekeep_fleet::{Entry, Store, Update, wire};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;
use crate::{
    disruption::forecast::Timings,
    testing::{self, merged},
};

/// A Monday.
const START: &str = "2026-06-01T00:00:00Z";

/// The nodes `n0`, `n1` and so on, of 4 cores each.
fn nodes(count: usize) -> Vec<Value> {
    let node = |number| {
        let name = format!("n{number}");
        let labels = json!({"kubernetes.io/hostname": name, "zone": format!("z{}", number % 2)});
        testing::node(&name, json!({"metadata": {"labels": labels}}))
    };
    (0..count).map(node).collect()
}

/// One Ready pod of 1 core on each of these nodes, of the Deployment `app`.
fn deployment(app: &str, nodes: &[usize], changes: impl std::borrow::Borrow<Value>) -> Vec<Value> {
    let owner =
        json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{app}-abc"), "controller": true});
    let labels = json!({"app": app, "pod-template-hash": "abc"});
    let replica = json!({
        "metadata": {"labels": labels, "ownerReferences": [owner], "creationTimestamp": "2026-01-01T00:00:00Z"},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    });
    let pod = |(index, node)| {
        testing::pod(&format!("{app}-{index}"), &format!("n{node}"), merged(replica.clone(), changes.borrow()))
    };
    nodes.iter().enumerate().map(pod).collect()
}

fn owned_by(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"metadata": {"ownerReferences": [{"apiVersion": api_version, "kind": kind, "name": name, "controller": true}]}})
}

/// A PodDisruptionBudget with no status.
fn budget(app: &str, rule: Value) -> Vec<Value> {
    let spec = merged(json!({"selector": {"matchLabels": {"app": app}}}), rule);
    vec![json!({"kind": "PodDisruptionBudget", "metadata": {"namespace": "ns", "name": app}, "spec": spec})]
}

fn store<W: DeserializeOwned + Into<Entry<T>>, T: PartialEq>(objects: &[Value], kind: &str) -> Store<Entry<T>> {
    let mut store = Store::default();
    for object in objects.iter().filter(|object| object["kind"] == kind) {
        store.update(Update::Put(W::deserialize(object).unwrap().into()), |_, _| ());
    }
    store
}

/// `policy` is merged into a spec that selects every node. If it is null, there is no policy.
fn try_run(objects: &[Vec<Value>], policy: Value) -> Result<Report, String> {
    let objects = objects.concat();
    let mut fleet = testing::fleet(objects.iter().filter(|it| it["kind"] == "Node" || it["kind"] == "Pod").cloned());
    fleet.catalog.namespaces = store::<wire::Namespace, _>(&objects, "Namespace");
    fleet.catalog.volumes = store::<wire::PersistentVolume, _>(&objects, "PersistentVolume");
    fleet.catalog.volume_claims = store::<wire::VolumeClaim, _>(&objects, "PersistentVolumeClaim");
    fleet.catalog.deployments = store::<wire::Deployment, _>(&objects, "Deployment");
    let workloads = |kind: &str| (kind.to_owned(), store::<wire::WorkloadObject, _>(&objects, kind));
    let related = RelatedObjects {
        workloads: ["Deployment", "ReplicaSet", "Job", "CronJob"].map(workloads).into(),
        jobs: store::<wire::RetriedJob, _>(&objects, "Job"),
        webhooks: [("Webhooks".into(), store::<wire::WebhookConfiguration, _>(&objects, "Webhooks"))].into(),
        services: store::<wire::SelectingService, _>(&objects, "Service"),
        unreadable: Vec::new(),
    };
    let spec =
        |changes| serde_json::from_value(merged(json!({"nodeSelector": {"matchLabels": {"pool": "a"}}}), changes));
    let rotation = Rotation {
        fleet,
        unreadable: Vec::new(),
        budgets: store::<wire::DisruptionBudget, _>(&objects, "PodDisruptionBudget"),
        policies: Some(policy)
            .filter(|it| !it.is_null())
            .map(|it| ("p".into(), spec(it).unwrap()))
            .into_iter()
            .collect(),
        selector: Default::default(),
        only: None,
        starts_at: START.parse().unwrap(),
        read_at: START.parse().unwrap(),
        timings: Timings { boot: Duration::from_secs(180), ready: Duration::from_secs(30) },
    };
    preflight(rotation, &related, Some("team"), |_, _| ())
}

fn run(objects: &[Vec<Value>], policy: Value) -> Report {
    try_run(objects, policy).unwrap()
}

fn at_a_time(nodes: usize) -> Value {
    json!({"pace": {"budgets": [{"nodes": nodes}]}})
}

/// Each finding as its severity, code, object and nodes.
fn findings(report: &Report) -> Vec<String> {
    let summary = |Finding { severity, code, kind, name, nodes, .. }: &Finding| {
        let nodes: Vec<_> = nodes.iter().map(|node| node.as_str()).collect();
        format!("{severity:?} {code} {kind}/{name} {}", nodes.join(","))
    };
    report.findings.iter().map(summary).collect()
}
