//! A drain of a real node that cannot finish, so that the release can be uninstalled in the middle of it.

use anyhow::{Result, ensure};
use nodekeep_api::marks;
use nodekeep_testkit::{Console, eventually};
use serde_json::json;

use super::checks::NAMESPACE;

/// Starts to drain the node of the `caller` pod, which a PodDisruptionBudget protects. In a cluster of one node, the
/// controller runs on that node too.
pub(super) async fn begin(console: &Console) -> Result<()> {
    let node =
        console.kubectl(&["get", "pod/caller", "--namespace", NAMESPACE, "--output=jsonpath={.spec.nodeName}"]).await?;
    let budget = json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "caller", "namespace": NAMESPACE},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "caller"}}},
    });
    let policy = json!({
        "apiVersion": "nodekeep.dev/v1alpha1",
        "kind": "DisruptionPolicy",
        "metadata": {"name": NAMESPACE},
        "spec": {
            "nodeSelector": {"matchLabels": {"kubernetes.io/hostname": node}},
            "mode": "Enforce",
            "due": {"expireAfter": "0s"},
            "drain": {
                "requireFit": false,
                "checkPDBsFirst": false,
                "settleTime": "1s",
                "allowLocalData": ["EmptyDir", "HostPath"],
            },
            "provider": {"type": "DrainOnly"},
        },
    });
    console.apply(&format!("{budget}\n{policy}")).await?;
    eventually("the drain is in flight (a kind cluster needs a worker node for that)", async || {
        let state = "--output=jsonpath={.status.phase} {.status.blockedBy[0].code}";
        let state = console.kubectl(&["get", "managednode", &node, state]).await?;
        ensure!(state == "Draining PodDisruptionBudget", "the node is {state}");
        Ok(())
    })
    .await
}

pub(super) async fn expect_no_mark(console: &Console) -> Result<()> {
    let nodes = console.kubectl(&["get", "nodes", "--output=json"]).await?;
    let all = [
        marks::MARKS,
        marks::DISRUPTED_TAINT,
        marks::DUE_TAINT,
        "\"unschedulable\"",
        &format!("{}\": \"true", marks::NO_LOAD_BALANCERS),
    ];
    let left: Vec<_> = all.into_iter().filter(|mark| nodes.contains(mark)).collect();
    ensure!(left.is_empty(), "nodes still have {left:?}");
    Ok(())
}
