//! Writes that a real admission policy refuses.

use anyhow::Result;
use nodekeep_testkit::{eventually, isolated};
use serde_json::{Value, json};

use super::{
    expect_unmarked, policy, record,
    two_nodes::{edit, expect_refused, rig, steer},
};
use crate::{
    objects::pod,
    plugin::plugin,
    support::{NODES, Rig, contains, expect_metric, same},
};

const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";
pub(super) const DENIAL: &str = "the change freeze forbids this";

/// Has the API server deny each request with this operation and resource for which the CEL `is_allowed` is false.
/// It returns once `probe`, a dry run of such a request, is denied.
pub(super) async fn deny(
    rig: &Rig,
    (operation, resource): (&str, &str),
    is_allowed: &str,
    probe: impl AsyncFn() -> Result<Value>,
) -> Result<()> {
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": [resource]});
    let validation = json!({"expression": is_allowed, "message": DENIAL});
    let named = |spec: Value| json!({"metadata": {"name": "freeze"}, "spec": spec});
    let spec = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]});
    rig.api.create(&format!("{ADMISSION}/validatingadmissionpolicies"), &named(spec)).await?;
    let binding = named(json!({"policyName": "freeze", "validationActions": ["Deny"]}));
    rig.api.create(&format!("{ADMISSION}/validatingadmissionpolicybindings"), &binding).await?;
    eventually("the API server enforces the admission policy", async || {
        contains(&format!("{:?}", probe().await), DENIAL)
    })
    .await
}

async fn allow_again(rig: &Rig) -> Result<()> {
    rig.api.delete(&format!("{ADMISSION}/validatingadmissionpolicybindings/freeze")).await.map(drop)
}

/// Waits until the node is in this phase, and has a stuck `WriteRefused` blocker that quotes the admission policy.
pub(super) async fn expect_write_refused(rig: &Rig, node: &str, phase: &str) -> Result<()> {
    eventually(&format!("node {node} shows the refusal while {phase}"), async || {
        let status = rig.api.get(&record(node)).await?["status"].take();
        same(&status["phase"], phase)?;
        let blockers = status["blockedBy"].as_array().into_iter().flatten();
        let refusals = blockers.filter(|it| it["code"] == "WriteRefused" && it["state"] == "Stuck");
        contains(&refusals.map(|it| it["message"].to_string()).collect::<String>(), DENIAL)
    })
    .await
}

#[test]
fn a_refused_uncordon_shows_and_halts_and_the_abort_ends_once_it_is_allowed() -> Result<()> {
    isolated(async {
        let rig = rig(json!({"provider": {"timeout": "3s"}})).await?;
        let _controller = rig.start().await?;
        expect_refused(&rig, "a").await?;
        let uncordon = json!({"spec": {"unschedulable": null}});
        let probe = async || rig.api.patch(&format!("{NODES}/a?dryRun=All"), &uncordon).await;
        deny(&rig, ("UPDATE", "nodes"), "!has(oldObject.spec.unschedulable) || has(object.spec.unschedulable)", probe)
            .await?;

        edit(&rig, json!({"mode": "Observe"})).await?;
        expect_write_refused(&rig, "a", "Draining").await?;
        contains(&rig.expect_event("a", "WriteRefused").await?, DENIAL)?;
        let halted = json!({"/Halted/reason": "WriteRefused", "/Ready/status": "False", "/status/inFlight": 1});
        contains(&rig.expect(&policy("p"), halted).await?.to_string(), DENIAL)?;
        contains(&plugin(&rig, "why a", "")?.out, DENIAL)?;

        allow_again(&rig).await?;
        expect_unmarked(&rig, "a").await?;
        steer(&rig, "resume p", "resumed")?;
        rig.expect(&policy("p"), json!({"/Ready/status": "True", "/status/inFlight": 0})).await.map(drop)
    })
}

#[test]
fn a_refused_forced_deletion_holds_up_no_other_pod_and_aborts_the_drain() -> Result<()> {
    isolated(async {
        let rig = rig(json!({"drain": {"forceAfter": "1s", "requireFit": false}})).await?;
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "a", "uid": "a", "controller": true});
        let opted_out =
            json!({"metadata": {"ownerReferences": [owner], "annotations": {"nodekeep.dev/do-not-disrupt": "true"}}});
        rig.api.create_pod(&pod("second", "a", "0", opted_out)).await?;
        let probe = async || rig.kubectl(&["delete", "pod/on-a", "--dry-run=server"]).await.map(Value::from);
        deny(&rig, ("DELETE", "pods"), "oldObject.metadata.name != 'on-a'", probe).await?;

        let _controller = rig.start().await?;
        expect_write_refused(&rig, "a", "Draining").await?;
        rig.expect_event("second", "Forced").await?;
        rig.expect(&policy("p"), json!({"/Ready/reason": "WriteRefused"})).await?;

        edit(&rig, json!({"drain": {"timeout": "1s"}})).await?;
        expect_write_refused(&rig, "a", "Active").await?;
        same(&rig.api.get(&format!("{NODES}/a")).await?["spec"]["unschedulable"], &Value::Null)
    })
}

#[test]
fn a_node_that_disappears_while_marked_is_not_counted_as_completed() -> Result<()> {
    isolated(async {
        let rig = rig(json!({"drain": {"settleTime": "1h"}})).await?;
        let controller = rig.start().await?;
        rig.expect(&record("a"), json!({"/status/phase": "Marked"})).await?;
        rig.api.delete(&format!("{NODES}/a")).await?;
        contains(&rig.expect_event("p", "BackedOut").await?, "Node a of policy p disappeared")?;
        expect_metric(&controller, "nodekeep_disruption_ended_total", &[("outcome", "BackedOut")], Some(1.0)).await?;
        expect_metric(&controller, "nodekeep_disruption_ended_total", &[("outcome", "Completed")], Some(0.0)).await
    })
}
