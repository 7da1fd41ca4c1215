//! NodeDisruptions, and `kubectl nodekeep history`.

use anyhow::{Context, Result, anyhow, ensure};
use jiff::{SignedDuration, Timestamp};
use nodekeep_testkit::{Fault, Options, Program, eventually, isolated};
use serde_json::{Value, json};

use super::{
    policy, record,
    two_nodes::{allow, expect_refused, rig, steer},
};
use crate::{
    objects::{custom, merged},
    plugin::plugin,
    support::{NODES, OURS, Rig, contains, has, same},
};

/// Waits until there are `N` records, and returns them with the newest first.
pub(super) async fn records<const N: usize>(rig: &Rig) -> Result<[Value; N]> {
    eventually(&format!("there are {N} records"), async || {
        rig.api.list(&format!("{OURS}/nodedisruptions")).await?.try_into().map_err(|all| anyhow!("there are {all:?}"))
    })
    .await
}

async fn expect_record(rig: &Rig, node: &str, fields: Value) -> Result<()> {
    eventually(&format!("the record of node {node} has {fields}"), async || {
        let records = rig.api.list(&format!("{OURS}/nodedisruptions?fieldSelector=spec.node={node}")).await?;
        has(records.first().context("there is no record")?, &fields)
    })
    .await
}

#[test]
fn each_attempt_leaves_a_record_that_history_tells() -> Result<()> {
    isolated(async {
        let rig = rig(json!({})).await?;
        steer(&rig, "rotate a", "node/a is due")?;
        let controller = rig.start().await?;
        expect_refused(&rig, "a").await?;
        expect_record(&rig, "a", json!({"/status/outcome": "InProgress", "/spec/policy": "p"})).await?;
        allow(&rig, 1).await?;
        rig.expect(&record("a"), json!({"/status/phase": "Removing"})).await?;
        rig.api.create_pod(&serving_pod()).await?;
        rig.api.delete(&format!("{NODES}/a")).await?;
        allow(&rig, 0).await?;
        expect_record(&rig, "a", json!({"/status/outcome": "Completed", "/status/pods/0/how": "Evicted"})).await?;

        for (name, reason) in [("on-a", "Evicted"), ("a", "Draining"), ("a", "Completed"), ("p", "Started")] {
            contains(&rig.expect_event(name, reason).await?, " of policy p")?;
        }
        let log = controller.daemon.log();
        let eviction = log.lines().find(|line| line.contains("was evicted")).context("no eviction was logged")?;
        contains(eviction, "node a of policy p")?;

        // With no controller, `release` ends the record itself.
        expect_refused(&rig, "b").await?;
        drop(controller);
        steer(&rig, "release", "node/b released")?;
        let [of_b, of_a] = records(&rig).await?;
        has(
            &of_b,
            &json!({"/status/outcome": "BackedOut", "/status/phases/1/phase": "Draining", "/spec/requestedBy": null}),
        )?;
        let user = rig.kubectl(&["auth", "whoami", "-o", "jsonpath={.status.userInfo.username}"]).await?;
        has(&of_a, &json!({"/spec/requestedBy": user.trim(), "/metadata/labels/nodekeep.dev~1policy": "p"}))?;

        let story = plugin(&rig, "history a", "")?.out;
        for words in ["Requested by:", "Completed after", "Phase Draining", "default/on-a", "ReplicaSet/a"] {
            contains(&story, words)?;
        }
        same(plugin(&rig, "history --policy p --since 1h", "")?.out.lines().count(), 3)?;
        let list: Value = serde_json::from_str(&plugin(&rig, "history b -o json", "")?.out)?;
        has(
            &list,
            &json!({"/kind": "List", "/items/0/kind": "NodeDisruption", "/items/0/spec": of_b["spec"], "/items/1": null}),
        )?;
        same(plugin(&rig, "history --policy other", "")?.out, "")?;
        same(plugin(&rig, "history typo", "")?.status, Some(1))
    })
}

/// The successor of the pod `on-a`.
fn serving_pod() -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "a", "uid": "a", "controller": true});
    let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    crate::objects::pod("successor", "spare", "1", json!({"metadata": {"ownerReferences": [owner]}, "status": status}))
}

#[test]
fn a_missing_crd_or_a_refusal_blocks_no_step_and_loses_no_record() -> Result<()> {
    isolated(async {
        let rig = rig(json!({})).await?;
        rig.kubectl(&["delete", "crd", "nodedisruptions.nodekeep.dev"]).await?;
        let _controller = rig.start().await?;
        expect_refused(&rig, "a").await?;
        let failing = json!({"/HistoryFailing/reason": "HistoryUnavailable", "/Ready/status": "True"});
        contains(&rig.expect(&policy("p"), failing).await?.to_string(), "install the CRD")?;
        contains(&plugin(&rig, "status", "")?.out, "no history is kept")?;
        contains(&plugin(&rig, "history", "")?.err, "install or upgrade the disruption chart")?;

        rig.proxy.always("nodedisruptions", Fault::Refuse(403));
        rig.install_crd("nodedisruptions").await?;
        rig.kubectl(&["uncordon", "a"]).await?;
        expect_refused(&rig, "b").await?;
        records::<0>(&rig).await?;
        rig.proxy.heal();
        expect_record(&rig, "a", json!({"/status/outcome": "BackedOut", "/status/phases/1/phase": "Draining"})).await?;
        rig.expect(&policy("p"), json!({"/HistoryFailing": null})).await.map(drop)
    })
}

#[test]
fn old_and_surplus_records_are_deleted_and_abandoned_ones_are_ended() -> Result<()> {
    isolated(async {
        let options = Options { controller_manager: true, ..Options::default() };
        let rig = Rig::with_values(Program::Disruption, options, &json!({"aggregateToView": true})).await?;
        let create = async |name: &str, hours_ago, outcome| {
            let started_at = Timestamp::now() - SignedDuration::from_hours(hours_ago);
            let spec =
                json!({"node": name, "nodeUID": name, "policy": "p", "reason": "Expired", "startedAt": started_at});
            let record = merged(custom("NodeDisruption", name, spec), json!({"status": {"outcome": outcome}}));
            rig.api.create(&format!("{OURS}/nodedisruptions"), &record).await
        };
        for (name, hours_ago, outcome) in
            [("a", 1, "InProgress"), ("b", 2, "Completed"), ("c", 3, "Failed"), ("d", 2161, "Completed")]
        {
            create(name, hours_ago, outcome).await?;
        }
        same(plugin(&rig, "history --since 150m --no-headers", "")?.out.lines().count(), 2)?;
        let controller = rig.start().await?;
        let [abandoned, ..] = records::<3>(&rig).await?;
        has(&abandoned, &json!({"/status/outcome": "Unknown"}))?;
        ensure!(
            rig.proxy.requests().iter().all(|it| it.resource != "nodedisruptions" || !it.uri.contains("watch=true"))
        );
        drop(controller);
        let _controller = rig.spawn_via(&rig.proxy.url(), &["--history-max-records=2"])?.ready().await?;
        same(records::<2>(&rig).await?.map(|record| record["spec"]["node"].clone()), ["a", "b"])?;

        rig.kubectl(&["create", "clusterrolebinding", "viewer", "--clusterrole=view", "--user=viewer"]).await?;
        let kinds = "disruptionpolicies,managednodes,nodedisruptions";
        eventually("the view role may read", async || rig.kubectl(&["get", kinds, "--as=viewer"]).await).await?;
        ensure!(rig.kubectl(&["delete", "nodedisruption/a", "--as=viewer"]).await.is_err());
        Ok(())
    })
}
