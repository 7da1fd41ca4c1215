//! The simulator, under the real scheduler and controller manager.

mod nodes;
mod pods;
mod templates;
mod workloads;

use anyhow::{Context, Result};
use nodekeep_testkit::{Controller, Options, Program, eventually};
use serde_json::{Value, json};

use crate::{
    objects::{custom, merged},
    support::{NODES, PODS, Rig, has, same},
};

const GROUPS: &str = "/apis/nodekeep.dev/v1alpha1/simulatednodegroups";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

async fn rig() -> Result<Rig> {
    Rig::with(Program::Simulator, Options { scheduler: true, controller_manager: true, ..Options::default() }).await
}

async fn start(rig: &Rig, flags: &[&str]) -> Result<Controller> {
    rig.spawn_via(&rig.proxy.url(), flags)?.ready().await
}

async fn create_group(rig: &Rig, name: &str, spec: Value) -> Result<Value> {
    rig.api.create(GROUPS, &custom("SimulatedNodeGroup", name, spec)).await
}

/// A bare node, as someone else would make it for the simulator.
async fn create_marked(rig: &Rig, name: &str, changes: Value) -> Result<Value> {
    let node = json!({"metadata": {"name": name, "annotations": {"nodekeep.dev/simulated": "true"}}});
    rig.api.create(NODES, &merged(node, changes)).await
}

async fn annotate(rig: &Rig, path: &str, key: &str, value: Option<&str>) -> Result<Value> {
    rig.api.patch(path, &json!({"metadata": {"annotations": {key: value}}})).await
}

/// Waits until the list at `path` has `count` items, all with these fields.
async fn expect_all(rig: &Rig, path: &str, count: usize, fields: Value) -> Result<Vec<Value>> {
    eventually(&format!("{count} of {path} have {fields}"), async || {
        let items = rig.api.list(path).await?;
        same(items.len(), count)?;
        items.iter().try_for_each(|item| has(item, &fields)).map(|()| items)
    })
    .await
}

/// Waits until a node's Lease has been renewed so many more times. That is the clock for what must not happen.
async fn await_renewals(rig: &Rig, node: &str, count: usize) -> Result<()> {
    let renewed =
        async || Ok::<_, anyhow::Error>(rig.api.get(&format!("{LEASES}/{node}")).await?["spec"]["renewTime"].take());
    for _ in 0..count {
        let before = eventually("the Lease exists", renewed).await?;
        eventually("the Lease is renewed", async || same(renewed().await? != before, true)).await?;
    }
    Ok(())
}

fn text<'a>(object: &'a Value, pointer: &str) -> Result<&'a str> {
    object.pointer(pointer).and_then(Value::as_str).with_context(|| format!("no {pointer} in {object}"))
}
