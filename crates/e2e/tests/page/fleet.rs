//! Clusters to look at.

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use nodekeep_testkit::ControlPlane;
use serde_json::{Value, json};

const MANAGED_NODES: &str = "/apis/nodekeep.dev/v1alpha1/managednodes";

/// One in ten has GPUs, two are cordoned and one is not ready.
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
            "conditions": [{"type": "Ready", "status": if number == 41 { "False" } else { "True" }}],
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
        .map(async |number| plane.api.create("/api/v1/nodes", &node(number)).await)
        .buffered(16)
        .try_collect()
        .await
}

/// Sixty nodes, of which two are draining, one is blocked and nine wait their turn.
pub(crate) async fn in_rotation(plane: &ControlPlane) -> Result<()> {
    plane.install_crd("managednodes").await?;
    plane.api.create_namespace("shop").await?;
    let mut rng = fastrand::Rng::with_seed(7);
    for (number, node) in create_nodes(plane, 60).await?.iter().enumerate() {
        let blocked = |code: &str, message: &str| {
            json!({
                "due": "Expired",
                "blockedBy": [{"code": code, "message": message, "since": "2026-01-01T00:00:00Z"}],
            })
        };
        let (pods, status) = match number {
            3 | 12 => (1, json!({"due": "Expired", "phase": "Draining"})),
            7 => (4, blocked("PodDisruptionBudget", "PodDisruptionBudget shop/queue allows no disruption now")),
            15..40 if number % 3 == 0 => (3, blocked("Budget", "2 nodes are going already")),
            _ => (rng.usize(2..=4), json!({"phase": "Active"})),
        };
        for index in 0..pods {
            plane.api.create_pod(&pod(index, number, rng.usize(2..=4))).await?;
        }
        let (name, uid) = (node["metadata"]["name"].as_str().unwrap_or_default(), &node["metadata"]["uid"]);
        let record = json!({
            "apiVersion": "nodekeep.dev/v1alpha1",
            "kind": "ManagedNode",
            "metadata": {"name": name},
            "spec": {"nodeUID": uid},
        });
        plane.api.create(MANAGED_NODES, &record).await?;
        plane.api.patch(&format!("{MANAGED_NODES}/{name}/status"), &json!({"status": status})).await?;
    }
    Ok(())
}
