//! Statuses that a later version has written.

use anyhow::Result;
use nodekeep_testkit::{eventually, isolated};
use serde_json::{Value, json};

use super::{
    policy, record,
    two_nodes::{edit, expect_refused, rig, steer},
};
use crate::support::{NODES, Rig, contains, has, same};

/// Lets the status of a CRD hold anything, as the schema of a later version lets it hold more.
async fn loosen_crd(rig: &Rig, plural: &str) -> Result<String> {
    let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let path = "/spec/versions/0/schema/openAPIV3Schema/properties/status";
    let patch = json!([{"op": "replace", "path": path, "value": anything}]).to_string();
    rig.kubectl(&["patch", &format!("crd/{plural}.nodekeep.dev"), "--type=json", "--patch", &patch]).await
}

/// Changes a status once the API server accepts the change, and returns the whole status.
async fn set_status(rig: &Rig, path: &str, changes: Value) -> Result<Value> {
    let (path, patch) = (format!("{path}/status"), json!({"status": changes}));
    Ok(eventually("the status is accepted", async || rig.api.patch(&path, &patch).await).await?["status"].take())
}

#[test]
fn a_status_with_an_unknown_value_is_never_overwritten() -> Result<()> {
    isolated(async {
        let rig = rig(json!({"pace": {"budgets": [{"nodes": 1}]}})).await?;
        for plural in ["managednodes", "disruptionpolicies"] {
            loosen_crd(&rig, plural).await?;
        }
        let mut controller = rig.start().await?;
        expect_refused(&rig, "a").await?;
        controller.daemon.kill();
        let of_node = set_status(&rig, &record("a"), json!({"phase": "FromTheFuture"})).await?;
        edit(&rig, json!({"pace": {"budgets": [{"nodes": 2}]}})).await?;

        let mut controller = rig.start().await?;
        let blocked = json!({"/status/blockedBy/0/code": "UnreadableStatus", "/status/blockedBy/0/object/name": "a"});
        rig.expect(&record("b"), blocked).await?;
        rig.expect(&policy("p"), json!({"/Ready/reason": "UnreadableStatus", "/status/inFlight": 1})).await?;
        steer(&rig, "release --all", "node/a is left alone")?;
        rig.expect(&policy("p"), json!({"/Paused/status": "True"})).await?;
        same(&rig.api.get(&record("a")).await?["status"], &of_node)?;
        has(&rig.api.get(&format!("{NODES}/a")).await?, &json!({"/spec/unschedulable": true}))?;

        controller.daemon.kill();
        set_status(&rig, &record("a"), json!({"phase": "Draining"})).await?;
        let mut reservations = rig.api.get(&policy("p")).await?["status"]["ledger"]["reservations"].take();
        reservations[0]["reason"] = json!("FromTheFuture");
        let of_policy = set_status(&rig, &policy("p"), json!({"ledger": {"reservations": reservations}})).await?;
        steer(&rig, "resume p", "resumed")?;
        let _controller = rig.start().await?;
        for name in ["a", "b"] {
            let blocked = rig.expect(&record(name), json!({"/status/blockedBy/0/object/name": "p"})).await?;
            contains(&blocked["status"]["blockedBy"].to_string(), "FromTheFuture")?;
        }
        same(&rig.api.get(&policy("p")).await?["status"], &of_policy)?;
        has(&rig.api.get(&format!("{NODES}/b")).await?, &json!({"/spec/unschedulable": null}))
    })
}
