//! The cluster of two expired nodes on which single drains are tested.

use anyhow::{Context, Result};
use nodekeep_testkit::Program;
use serde_json::{Value, json};

use super::{policy, record};
use crate::{
    objects::{custom, merged, node, pod},
    plugin::plugin,
    support::{NODES, OURS, Rig, contains, same},
};

pub(super) const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";

/// Nodes `a` and `b` have expired. `a` goes first, and each has a pod whose budget allows nothing.
pub(super) async fn rig(spec: Value) -> Result<Rig> {
    let rig = Rig::new(Program::Disruption).await?;
    rig.api.create(NODES, &node("spare", json!({"metadata": {"labels": {"pool": "other"}}}))).await?;
    for name in ["a", "b"] {
        rig.api
            .create(NODES, &node(name, json!({"spec": {"taints": [{"key": "theirs", "effect": "PreferNoSchedule"}]}})))
            .await?;
        let owner =
            json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": name, "controller": true});
        let replica = json!({
            "metadata": {"labels": {"app": "web"}, "ownerReferences": [owner]},
            "spec": {"terminationGracePeriodSeconds": 0},
            "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
        });
        rig.api.create_pod(&pod(&format!("on-{name}"), name, "1", replica)).await?;
    }
    let selector = json!({"matchLabels": {"app": "web"}});
    rig.api
        .create(BUDGETS, &json!({"metadata": {"name": "web"}, "spec": {"minAvailable": 2, "selector": selector}}))
        .await?;
    allow(&rig, 0).await?;
    let usual = json!({
        "nodeSelector": {"matchLabels": {"pool": "a"}},
        "mode": "Enforce",
        "due": {"expireAfter": "0s"},
        "drain": {"settleTime": "0s", "checkPDBsFirst": false},
        "provider": {"type": "DrainOnly"},
    });
    rig.api
        .create(&format!("{OURS}/disruptionpolicies"), &custom("DisruptionPolicy", "p", merged(usual, spec)))
        .await?;
    Ok(rig)
}

pub(super) async fn allow(rig: &Rig, disruptions: u32) -> Result<Value> {
    let status = json!({
        "observedGeneration": 1, "disruptionsAllowed": disruptions,
        "currentHealthy": 2, "desiredHealthy": 2, "expectedPods": 2,
    });
    rig.api.patch(&format!("{BUDGETS}/web/status"), &json!({"status": status})).await
}

pub(super) async fn expect_refused(rig: &Rig, name: &str) -> Result<Value> {
    rig.expect(&record(name), json!({"/status/phase": "Draining", "/status/blockedBy/0/code": "PodDisruptionBudget"}))
        .await
}

pub(super) async fn edit(rig: &Rig, spec: Value) -> Result<Value> {
    rig.api.patch(&policy("p"), &json!({"spec": spec})).await
}

pub(super) fn steer(rig: &Rig, command: &str, says: &str) -> Result<()> {
    let run = plugin(rig, command, "")?;
    same(run.status, Some(0)).and(contains(&run.out, says)).with_context(|| format!("{run:?}"))
}
