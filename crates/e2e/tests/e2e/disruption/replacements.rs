//! Which new node counts as the replacement of an old one.

use anyhow::Result;
use nodekeep_testkit::isolated;
use serde_json::{Value, json};

use super::{
    policy, record,
    two_nodes::{allow, rig, steer},
};
use crate::{
    objects::{custom, node, pod},
    support::{NODES, OURS, PODS, Rig, contains, same},
};

/// Creates a DaemonSet for the nodes with these labels, and its Ready pod on node `a`.
async fn run_agent(rig: &Rig, name: &str, node_selector: Value) -> Result<()> {
    let labels = json!({"agent": name});
    let spec = json!({
        "nodeSelector": node_selector,
        "tolerations": [{"operator": "Exists"}],
        "containers": [{"name": "main", "image": "agent"}],
    });
    let template = json!({"metadata": {"labels": labels}, "spec": spec});
    let set = json!({"metadata": {"name": name}, "spec": {"selector": {"matchLabels": labels}, "template": template}});
    rig.api.create("/apis/apps/v1/namespaces/default/daemonsets", &set).await?;
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": name, "uid": name, "controller": true});
    let changes = json!({
        "metadata": {"ownerReferences": [owner]},
        "spec": spec,
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
    });
    rig.api.create_pod(&pod(&format!("{name}-a"), "a", "0", changes)).await.map(drop)
}

#[test]
fn a_new_node_without_its_agent_frees_no_slot_even_under_a_new_policy() -> Result<()> {
    isolated(async {
        let rig = rig(json!({"provider": {"type": "DeleteNode"}, "pace": {"budgets": [{"nodes": 1}]}})).await?;
        allow(&rig, 1).await?;
        run_agent(&rig, "a-only", json!({"kubernetes.io/hostname": "a"})).await?;
        run_agent(&rig, "cni", json!({"pool": "a"})).await?;
        let _controller = rig.start().await?;
        rig.expect(&record("a"), json!({"/status/phase": "Recovering"})).await?;

        let spec = rig.api.get(&policy("p")).await?["spec"].take();
        rig.api.delete(&policy("p")).await?;
        rig.expect_gone(&record("b")).await?;
        rig.api.create(&format!("{OURS}/disruptionpolicies"), &custom("DisruptionPolicy", "p", spec)).await?;
        rig.expect(&record("b"), json!({"/status/phase": "Active", "/status/blockedBy/0/code": "Budget"})).await?;

        rig.api.create(NODES, &node("c", json!({}))).await?;
        let unusable = "node c has no Ready pod of DaemonSet default/cni";
        rig.expect(&policy("p"), json!({"/status/ledger/reservations/0/unusableReplacement": unusable})).await?;
        // The node keeps the provider's settings with which it was handed over.
        let short_timeout = json!({"status": {"disruption": {"provider": {"timeout": "1s"}}}});
        rig.api.patch(&format!("{}/status", record("a")), &short_timeout).await?;
        let halted = rig.expect(&policy("p"), json!({"/Halted/reason": "ReplacementUnusable"})).await?;
        contains(&halted["status"]["conditions"].to_string(), unusable)?;
        same(&rig.api.get(&format!("{NODES}/b")).await?["spec"]["unschedulable"], &Value::Null)?;
        rig.api.get(&format!("{PODS}/on-b")).await?;

        steer(&rig, "resume p", "resumed")?;
        rig.expect_gone(&record("a")).await?;
        rig.expect(&policy("p"), json!({"/Halted": null, "/status/inFlight": 1})).await.map(drop)
    })
}
