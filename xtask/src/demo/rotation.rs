//! Follows the demo's rotation, and checks that it harms no workload.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use nodekeep_testkit::{Api, ControlPlane, eventually_within, workload_budgets};
use serde_json::Value;

use super::OURS;

/// The kubelet version that `examples/upgrade.yaml` asks for.
const NEW_KUBELET: &str = "v1.34.3";
const SINGLE_REPLICA: &str = "/api/v1/namespaces/demo-monitoring/pods?labelSelector=app=grafana";

/// Prints the progress until every node is new. It is an error if a workload ever has fewer pods than its
/// PodDisruptionBudget requires.
pub(super) async fn follow(plane: &ControlPlane, limit: Duration) -> Result<()> {
    let mut last_count = None;
    let mut breach = None;
    let mut was_down = false;
    eventually_within(limit, "every node is new", async || {
        if breach.is_none() {
            breach = breached_budget(&plane.api).await?;
        }
        was_down |= !has_ready_pod(&plane.api.list(SINGLE_REPLICA).await?);
        let nodes = plane.api.list("/api/v1/nodes").await?;
        let new = nodes.iter().filter(|node| is_new(node)).count();
        if last_count.replace(new) != Some(new) {
            println!("  {new:>2} nodes are new");
        }
        let policy = plane.api.get(&format!("{OURS}/disruptionpolicies/workers")).await?;
        ensure!(new == nodes.len() && count(&policy, "/status/inFlight") == 0, "{policy}");
        Ok(())
    })
    .await?;
    if let Some(budget) = breach {
        bail!("PodDisruptionBudget {budget} was short of pods");
    }
    ensure!(!was_down, "the single replica of Deployment grafana was down");
    let job = plane.api.get("/apis/batch/v1/namespaces/default/jobs/report").await?;
    ensure!(count(&job, "/status/succeeded") == 1, "Job report did not finish: {job}");
    println!(
        "The fleet is rotated. The Job finished, Grafana's only replica stayed up, and no workload fell below its PodDisruptionBudget."
    );
    Ok(())
}

async fn breached_budget(api: &Api) -> Result<Option<Value>> {
    let is_short = |budget: &&Value| count(budget, "/status/currentHealthy") < count(budget, "/status/desiredHealthy");
    Ok(workload_budgets(api).await?.iter().find(is_short).and_then(|budget| budget.pointer("/metadata/name")).cloned())
}

fn has_ready_pod(pods: &[Value]) -> bool {
    let is_ready = |pod: &&Value| pod.pointer("/status/containerStatuses/0/ready") == Some(&Value::Bool(true));
    pods.iter().filter(is_ready).any(|pod| pod.pointer("/metadata/deletionTimestamp").is_none())
}

fn is_new(node: &Value) -> bool {
    node.pointer("/status/nodeInfo/kubeletVersion").is_some_and(|version| version == NEW_KUBELET)
}

fn count(object: &Value, pointer: &str) -> u64 {
    object.pointer(pointer).and_then(Value::as_u64).unwrap_or_default()
}
