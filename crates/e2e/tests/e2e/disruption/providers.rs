//! The providers that reach machines, by a controller that is killed after each of its writes.

mod aws;
mod cloud;
mod cluster_api;
mod cluster_api_surge;
mod jobs;
mod management;
mod reboots;
mod repairs;

use std::time::Duration;

use anyhow::Result;
use nodekeep_testkit::{Controller, Options, Program, eventually_within};
use serde_json::{Value, json};

use super::policy;
use crate::{
    objects::{custom, merged, pod},
    support::{NODES, OURS, Rig, same},
};

const PATIENCE: Duration = Duration::from_secs(240);

async fn rig(options: Options, providers: Value) -> Result<Rig> {
    Rig::with_values(Program::Disruption, options, &json!({"providers": providers})).await
}

async fn start(rig: &Rig) -> Result<Controller> {
    rig.spawn_via(&rig.proxy.url(), &["--namespace=nodekeep"])?.ready().await
}

/// The policy `p`, under which one node of pool `a` goes at a time.
async fn enforce(rig: &Rig, changes: Value) -> Result<Value> {
    let spec = json!({
        "nodeSelector": {"matchLabels": {"pool": "a"}},
        "mode": "Enforce",
        "pace": {"budgets": [{"nodes": 1}]},
        "drain": {"settleTime": "0s"},
    });
    rig.api.create(&format!("{OURS}/disruptionpolicies"), &custom("DisruptionPolicy", "p", merged(spec, changes))).await
}

async fn rotate(rig: &Rig, node: &str) -> Result<Value> {
    rig.api
        .patch(&format!("{NODES}/{node}"), &json!({"metadata": {"annotations": {"nodekeep.dev/rotate": "true"}}}))
        .await
}

/// Replaces a node's conditions. It is Ready unless `kind` is `Ready`.
async fn report(rig: &Rig, node: &str, kind: &str, status: &str) -> Result<Value> {
    let ready = (kind != "Ready").then_some(("Ready", "True"));
    let conditions =
        ready.into_iter().chain([(kind, status)]).map(|(kind, status)| json!({"type": kind, "status": status}));
    rig.api
        .patch(&format!("{NODES}/{node}/status"), &json!({"status": {"conditions": conditions.collect::<Value>()}}))
        .await
}

/// Makes a node dead. Its Lease is valid for a second, and is never renewed.
async fn kill(rig: &Rig, node: &str) -> Result<Value> {
    let lease = json!({"metadata": {"name": node}, "spec": {"leaseDurationSeconds": 1}});
    rig.api.create("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases", &lease).await?;
    report(rig, node, "Ready", "Unknown").await
}

/// The changes to a policy that make it repair a node after a second.
fn repairing() -> Value {
    let rules = json!([
        {"type": "Ready", "statuses": ["False", "Unknown"], "for": "1s"},
        {"type": "KernelDeadlock", "statuses": ["True"], "for": "1s"},
    ]);
    json!({"due": {"unhealthy": {"conditions": rules}}})
}

/// It goes at once when it is evicted, and its owner wants no other.
async fn occupy(rig: &Rig, node: &str, cpu: &str) -> Result<Value> {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "gone", "uid": "1", "controller": true});
    let changes = json!({"metadata": {"ownerReferences": [owner]}, "spec": {"terminationGracePeriodSeconds": 0}});
    rig.api.create_pod(&pod(&format!("on-{node}"), node, cpu, changes)).await
}

async fn names(rig: &Rig, path: &str) -> Result<Vec<String>> {
    let items = rig.api.list(path).await?;
    Ok(items.iter().filter_map(|item| item["metadata"]["name"].as_str()).map(Into::into).collect())
}

/// Whether the pool has just these nodes, and no disruption under way.
async fn has_settled(rig: &Rig, nodes: &[&str]) -> Result<()> {
    same(names(rig, NODES).await?, nodes)?;
    let status = rig.api.get(&policy("p")).await?["status"].take();
    same([&status["inFlight"], &status["nodes"]], [&json!(0), &json!(nodes.len())])
}

/// Runs a new controller for each write until `is_done`. None learns how its write went.
pub(super) async fn crash_until(rig: &Rig, mut is_done: impl AsyncFnMut() -> Result<()>) -> Result<usize> {
    for crashes in 0..500 {
        rig.proxy.pass_one_write();
        let mut controller = rig.spawn_via(&rig.proxy.url(), &["--namespace=nodekeep"])?;
        let has_written = eventually_within(PATIENCE, "the controller writes", async || {
            if rig.proxy.has_passed_its_write() { Ok(true) } else { is_done().await.map(|()| false) }
        });
        let has_written = has_written.await.map_err(|error| error.context(controller.daemon.last_words()))?;
        controller.daemon.kill();
        if !has_written {
            rig.proxy.heal();
            return Ok(crashes);
        }
    }
    anyhow::bail!("the controller keeps writing")
}

/// Runs `test` while `stand_in` takes step after step.
async fn beside(mut stand_in: impl AsyncFnMut() -> Result<()>, test: impl Future<Output = Result<()>>) -> Result<()> {
    let playing = async {
        loop {
            stand_in().await?;
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::select! { failure = playing => failure, outcome = test => outcome }
}
