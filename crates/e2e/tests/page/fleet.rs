//! Clusters to look at.

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use nodekeep_testkit::ControlPlane;
use serde_json::{Value, json};

pub(crate) const NODES: &str = "/api/v1/nodes";
pub(crate) const OURS: &str = "/apis/nodekeep.dev/v1alpha1";

/// The time this many seconds from now, as the API server writes it.
pub(crate) fn in_seconds(seconds: i64) -> String {
    format!("{:.0}", Timestamp::now() + SignedDuration::from_secs(seconds))
}

/// The patch that gives a node the condition `Ready` with this status, since this many seconds from now.
pub(crate) fn readiness(status: &str, seconds: i64) -> Value {
    json!({"status": {"conditions": [{"type": "Ready", "status": status, "lastTransitionTime": in_seconds(seconds)}]}})
}

/// Creates one of nodekeep's resources, and then gives it the status that `object` has.
pub(crate) async fn create_ours(plane: &ControlPlane, plural: &str, mut object: Value) -> Result<()> {
    object["apiVersion"] = "nodekeep.dev/v1alpha1".into();
    let created = plane.api.create(&format!("{OURS}/{plural}"), &object).await?;
    if created["status"] != object["status"] {
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        set_status(plane, &format!("{plural}/{name}"), &object["status"]).await?;
    }
    Ok(())
}

/// Patches the status of one of nodekeep's resources, such as `managednodes/a`.
pub(crate) async fn set_status(plane: &ControlPlane, object: &str, status: &Value) -> Result<()> {
    plane.api.patch(&format!("{OURS}/{object}/status"), &json!({"status": status})).await.map(drop)
}

pub(crate) fn condition(kind: &str, status: &str, reason: &str, message: &str) -> Value {
    json!({"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": in_seconds(0)})
}

/// One in ten has GPUs, two are cordoned, one is booting and one has failed.
pub(crate) fn node(number: usize) -> Value {
    let (pool, gpus) = if number % 10 == 9 { ("gpu", 4) } else { ("workers", 0) };
    let resources = json!({"cpu": "16", "memory": "64Gi", "pods": "30", "nvidia.com/gpu": gpus});
    let zone = ["zone-a", "zone-b", "zone-c"][number % 3];
    json!({
        "metadata": {
            "name": format!("worker-{number:02}"),
            "labels": {"pool": pool, "topology.kubernetes.io/zone": zone},
            "annotations": {"example.com/rack": format!("r{}", number / 8)},
        },
        "spec": {"unschedulable": number == 3 || number == 12},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "addresses": [{
                "type": "InternalIP",
                "address": format!("10.77.{}.{}", 1 + number / 250, 1 + number % 250),
            }],
            "conditions": [{"type": "Ready", "status": if number == 41 || number == 57 { "False" } else { "True" }}],
        },
    })
}

pub(crate) fn pod(number: usize, node: usize, cores: usize) -> Value {
    let gpus = usize::from(node % 20 == 9 && number == 0);
    let resources = json!({"limits": {"cpu": cores, "memory": format!("{}Gi", 3 * cores), "nvidia.com/gpu": gpus}});
    let app = ["web", "queue", "search", "billing"][number];
    json!({
        "metadata": {"namespace": if cores > 9 { "default" } else { "shop" }, "name": format!("{app}-{node}")},
        "spec": {
            "nodeName": format!("worker-{node:02}"),
            "containers": [{"name": app, "image": app, "resources": resources}],
        },
        "status": {"phase": "Running"},
    })
}

pub(crate) async fn create_nodes(plane: &ControlPlane, count: usize) -> Result<Vec<Value>> {
    stream::iter(0..count)
        .map(async |number| plane.api.create(NODES, &node(number)).await)
        .buffered(16)
        .try_collect()
        .await
}

/// Sixty nodes, of which two are draining, one is stuck and nine wait their turn.
pub(crate) async fn in_rotation(plane: &ControlPlane) -> Result<()> {
    plane.install_crd("managednodes").await?;
    plane.api.create_namespace("shop").await?;
    let mut rng = fastrand::Rng::with_seed(7);
    let drift = [condition("Drifted", "True", "BaselineDrifted", "kubeletVersion is v1.33.4, not v1.34.3")];
    let blocked = |code: &str, message: &str| {
        let blocker = json!({"code": code, "message": message, "since": in_seconds(0)});
        json!({"due": "Drifted", "conditions": drift, "blockedBy": [blocker]})
    };
    for (number, node) in create_nodes(plane, 60).await?.iter().enumerate() {
        let (pods, status) = match number {
            3 | 12 => (1, json!({"due": "Drifted", "conditions": drift, "phase": "Draining"})),
            7 => (4, blocked("PodDisruptionBudget", "PodDisruptionBudget shop/queue allows no disruption now")),
            15..=42 if number % 3 == 0 && number != 39 => (3, blocked("Budget", "2 nodes are in flight already")),
            57 => (0, json!({"phase": "Active"})),
            _ => (rng.usize(2..=4), json!({"phase": "Active", "initializedAt": in_seconds(0)})),
        };
        for index in 0..pods {
            plane.api.create_pod(&pod(index, number, rng.usize(2..=4))).await?;
        }
        let metadata = &node["metadata"];
        let record = json!({
            "kind": "ManagedNode",
            "metadata": {"name": metadata["name"], "labels": {"nodekeep.dev/policy": metadata["labels"]["pool"]}},
            "spec": {"nodeUID": metadata["uid"]},
            "status": status,
        });
        create_ours(plane, "managednodes", record).await?;
    }
    Ok(())
}
