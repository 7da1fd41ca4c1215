//! The health of a cluster's workloads, as the controller manager reports it.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::{Api, longhorn};

const BUDGETS: &str = "/apis/policy/v1/poddisruptionbudgets";

/// Fails unless every Deployment, StatefulSet, DaemonSet and PodDisruptionBudget has all its pods Ready.
pub async fn workloads_are_whole(api: &Api) -> Result<()> {
    for (path, ready, wanted) in [
        ("/apis/apps/v1/deployments", "/status/readyReplicas", "/spec/replicas"),
        ("/apis/apps/v1/statefulsets", "/status/readyReplicas", "/spec/replicas"),
        ("/apis/apps/v1/daemonsets", "/status/numberReady", "/status/desiredNumberScheduled"),
        (BUDGETS, "/status/currentHealthy", "/status/expectedPods"),
    ] {
        for object in api.list(path).await? {
            let count = |pointer| object.pointer(pointer).and_then(Value::as_u64).unwrap_or_default();
            let name = object.pointer("/metadata/name").unwrap_or(&Value::Null);
            // Every count is 0 until the controller manager has seen the object.
            ensure!(
                count(ready) > 0 && count(ready) == count(wanted),
                "{name} in {path} has {} of {} pods Ready",
                count(ready),
                count(wanted)
            );
        }
    }
    Ok(())
}

/// Fails unless `count` nodes exist, and none has a taint.
///
/// Wait for this before applying workloads. Otherwise they fill the first nodes that lose their `not-ready` taint, and
/// leave no room there for the pods of DaemonSets.
pub async fn nodes_take_pods(api: &Api, count: usize) -> Result<()> {
    let nodes = api.list("/api/v1/nodes").await?;
    let untainted = nodes.iter().filter(|node| node.pointer("/spec/taints/0").is_none()).count();
    ensure!(untainted == count, "{untainted} of {count} nodes take pods");
    Ok(())
}

/// Lists every PodDisruptionBudget except those of the stand-in for Longhorn, which come and go with their nodes.
pub async fn workload_budgets(api: &Api) -> Result<Vec<Value>> {
    api.list(&format!("{BUDGETS}?fieldSelector=metadata.namespace!={}", longhorn::NAMESPACE)).await
}
