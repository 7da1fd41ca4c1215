//! `due.unhealthy`.

use anyhow::{Result, ensure};
use nodekeep_testkit::{Options, Program, eventually, isolated};
use serde_json::{Value, json};

use super::{
    beside,
    cloud::{CRON_JOBS, Cloud, JOBS, cron_job, machine},
    crash_until, enforce, has_settled, kill,
    management::{Management, path},
    occupy, repairing, report, start,
};
use crate::{
    disruption::{policy, record},
    objects::{merged, pod},
    plugin::plugin,
    support::{NAMESPACE, NODES, OURS, PODS, Rig, contains, expect_metric, has, same},
};

const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

async fn rig(providers: Value) -> Result<Rig> {
    Rig::with_values(Program::Disruption, Options::default(), &json!({"allowRepair": true, "providers": providers}))
        .await
}

/// Each node is in the zone that is named by its first letter.
async fn pool(nodes: &[&str]) -> Result<Rig> {
    let rig = rig(json!({"job": {"enabled": true}})).await?;
    rig.api.create(CRON_JOBS, &cron_job("cloud", json!({}))).await?;
    for name in nodes {
        let zone = json!({"metadata": {"labels": {"topology.kubernetes.io/zone": name.get(..1)}}});
        rig.api.create(NODES, &merged(machine(name), zone)).await?;
    }
    enforce(&rig, merged(repairing(), json!({"provider": {"type": "Job", "job": {"cronJobName": "cloud"}}}))).await?;
    Ok(rig)
}

async fn node_text(rig: &Rig, name: &str) -> Result<String> {
    Ok(rig.api.get(&format!("{NODES}/{name}")).await?["spec"].to_string())
}

#[test]
fn a_dead_node_is_tainted_only_once_its_machine_is_off_through_a_crash_after_every_write() -> Result<()> {
    isolated(async {
        let (rig, cloud) = (pool(&["a", "b"]).await?, Cloud::default());
        let owner =
            json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "1", "controller": true});
        rig.api.create_pod(&pod("db-0", "a", "1", json!({"metadata": {"ownerReferences": [owner]}}))).await?;
        kill(&rig, "a").await?;
        let blocked = json!({"/status/due": "Unhealthy", "/status/blockedBy/0/code": "StatefulPod"});
        crash_until(&rig, async || has(&rig.api.get(&record("a")).await?, &blocked)).await?;
        let why = plugin(&rig, "why a", "")?.out;
        for words in ["condition Ready is Unknown", "with no drain", "confirmsPowerOff"] {
            contains(&why, words)?;
        }

        rig.api.patch(&policy("p"), &json!({"spec": {"provider": {"job": {"confirmsPowerOff": true}}}})).await?;
        let is_running = json!({"/status/disruption/call/begun": true});
        crash_until(&rig, async || has(&rig.api.get(&record("a")).await?, &is_running)).await?;
        ensure!(!node_text(&rig, "a").await?.contains(OUT_OF_SERVICE), "the Job has not ended yet");
        cloud.step(&rig).await?;
        crash_until(&rig, async || contains(&node_text(&rig, "a").await?, OUT_OF_SERVICE)).await?;
        // This is what the controller manager does on seeing that taint.
        rig.api.delete_within(&format!("{PODS}/db-0"), 0).await?;
        crash_until(&rig, async || has_settled(&rig, &["a2", "b"]).await).await?;

        same(rig.api.list(JOBS).await?.len(), 1)?;
        ensure!(rig.writes().iter().all(|write| write.resource != "pods"), "a pod of a dead node was evicted");
        let expected =
            json!({"/spec/reason": "Unhealthy", "/status/outcome": "Completed", "/status/pods/0/how": "LeftOnNode"});
        has(&rig.api.list(&format!("{OURS}/nodedisruptions")).await?[0], &expected)
    })
}

#[test]
fn neither_a_partitioned_zone_nor_a_faulty_detector_gets_a_node_repaired() -> Result<()> {
    isolated(async {
        let nodes = ["x1", "x2", "y1", "y2", "y3", "y4", "z1", "z2", "z3", "z4"];
        let rig = pool(&nodes).await?;
        let expect_held = async |bad: &[&str], part: &str| {
            for node in bad {
                let held = rig.expect(&record(node), json!({"/status/blockedBy/0/code": "TooManyUnhealthy"})).await?;
                contains(&held["status"]["blockedBy"].to_string(), part)?;
            }
            rig.expect(&policy("p"), json!({"/status/unhealthy": bad.len(), "/status/inFlight": 0})).await.map(drop)
        };
        // Two of ten are not too many for the pool, but they are the whole of their zone.
        for node in &nodes[..2] {
            kill(&rig, node).await?;
        }
        let mut controller = start(&rig).await?;
        expect_held(&nodes[..2], "zone x").await?;
        expect_metric(&controller, "nodekeep_disruption_blocked_nodes", &[("code", "TooManyUnhealthy")], Some(2.0))
            .await?;
        expect_metric(&controller, "nodekeep_disruption_due_nodes", &[("reason", "Unhealthy")], Some(2.0)).await?;
        contains(&plugin(&rig, "status", "")?.out, "TooManyUnhealthy")?;

        controller.daemon.kill();
        for (place, node) in nodes.iter().enumerate() {
            report(&rig, node, "KernelDeadlock", if place < 5 { "False" } else { "True" }).await?;
        }
        let _controller = start(&rig).await?;
        expect_held(&nodes[5..], "the pool").await?;
        same(rig.api.list(JOBS).await?.len(), 0)?;
        same(rig.api.list(&format!("{OURS}/nodedisruptions")).await?.len(), 0)
    })
}

#[test]
fn a_node_that_recovers_during_its_drain_goes_back_into_service() -> Result<()> {
    isolated(async {
        let rig = pool(&["a", "b"]).await?;
        occupy(&rig, "a", "1").await?;
        rig.api.patch(&format!("{PODS}/on-a"), &json!({"metadata": {"finalizers": ["example.com/slow"]}})).await?;
        report(&rig, "a", "KernelDeadlock", "True").await?;
        crash_until(&rig, async || {
            contains(&rig.api.get(&format!("{PODS}/on-a")).await?.to_string(), "deletionTimestamp")
        })
        .await?;
        report(&rig, "a", "KernelDeadlock", "False").await?;
        crash_until(&rig, async || has_settled(&rig, &["a", "b"]).await).await?;
        contains(&rig.api.get(&record("a")).await?["status"]["lastAttempt"].to_string(), "the node has recovered")?;
        ensure!(!node_text(&rig, "a").await?.contains("unschedulable"));
        same(rig.api.list(JOBS).await?.len(), 0)
    })
}

#[test]
fn without_the_right_to_read_leases_the_policy_says_so() -> Result<()> {
    isolated(async {
        let rig = pool(&["a", "b"]).await?;
        let upgrade =
            ["upgrade", "nodekeep", "charts/nodekeep/charts/disruption", "--namespace", NAMESPACE, "--reuse-values"];
        rig.helm(&[&upgrade[..], &["--set=allowRepair=false"]].concat()).await?;
        kill(&rig, "a").await?;
        let _controller = start(&rig).await?;
        let unready = rig.expect(&policy("p"), json!({"/Ready/status": "False", "/status/unhealthy": 1})).await?;
        same(&unready["status"]["inFlight"], 0)?;
        eventually("the policy names the value", async || {
            contains(&rig.api.get(&policy("p")).await?["status"].to_string(), "disruption.allowRepair=true")
        })
        .await
    })
}

#[test]
fn cluster_api_is_told_not_to_drain_a_dead_node() -> Result<()> {
    isolated(async {
        let rig = rig(json!({"clusterAPI": {"enabled": true}})).await?;
        let management = Management::install(&rig, &rig.api, 2).await?;
        occupy(&rig, "m0", "1").await?;
        kill(&rig, "m0").await?;
        enforce(&rig, merged(repairing(), json!({"provider": {"type": "ClusterAPI"}}))).await?;
        let machine = path("machines", "m0");
        crash_until(&rig, async || contains(&rig.api.get(&machine).await?.to_string(), "deletionTimestamp")).await?;
        contains(&rig.api.get(&machine).await?["metadata"]["annotations"].to_string(), "exclude-node-draining")?;
        let replaced = async { crash_until(&rig, async || has_settled(&rig, &["m1", "m2"]).await).await.map(drop) };
        beside(async || management.step().await, replaced).await
    })
}
