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

/// Lists every PodDisruptionBudget except those of the stand-in for Longhorn, which come and go with their nodes.
pub async fn workload_budgets(api: &Api) -> Result<Vec<Value>> {
    api.list(&format!("{BUDGETS}?fieldSelector=metadata.namespace!={}", longhorn::NAMESPACE)).await
}
