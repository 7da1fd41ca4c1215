//! Every change to a pod and every removal of a node, replayed in etcd's order.
//!
//! A pod stays Ready in the API for up to a minute after its node is deleted, so a watch of pods alone would miss the
//! loss of a pod that was left on its node.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use nodekeep_testkit::{Api, workload_budgets};
use serde_json::Value;
use tokio::time::timeout;

use super::LIMIT;
use crate::{
    referee::{Change, Changes, is_serving},
    support::NODES,
};

/// The pods that tolerate every taint. All others must have left a node before it is removed.
const MAY_STAY: [&str; 6] =
    ["calico-node", "calico-typha", "tigera-operator", "cilium-agent", "cilium-proxy", "node-exporter"];

pub(super) struct History {
    nodes: Changes,
    pods: Changes,
    /// The PodDisruptionBudgets, as they were while every workload was whole.
    budgets: Vec<Value>,
    at_first: BTreeMap<String, Pod>,
    /// By resourceVersion.
    entries: BTreeMap<u64, Entry>,
}

enum Entry {
    NodeRemoved(String),
    PodChanged(String, Pod),
    PodRemoved(String),
}

struct Pod {
    app: String,
    /// The position in [`History::budgets`] of the one that covers it.
    budget: Option<usize>,
    node: String,
    is_serving: bool,
    has_succeeded: bool,
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

fn name(object: &Value) -> String {
    text(&object["metadata"]["name"])
}

fn covers(budget: &Value, pod: &Value) -> bool {
    let mut wanted = budget["spec"]["selector"]["matchLabels"].as_object().into_iter().flatten();
    budget["metadata"]["namespace"] == pod["metadata"]["namespace"]
        && wanted.all(|(key, value)| pod["metadata"]["labels"][key] == *value)
}

impl Pod {
    fn new(pod: &Value, budgets: &[Value]) -> Self {
        Self {
            budget: budgets.iter().position(|budget| covers(budget, pod)),
            app: text(&pod["metadata"]["labels"]["app"]),
            node: text(&pod["spec"]["nodeName"]),
            is_serving: is_serving(pod),
            has_succeeded: pod["status"]["phase"] == "Succeeded",
        }
    }
}

impl History {
    /// Call this while every workload is whole.
    pub(super) async fn begin(api: &Api) -> Result<Self> {
        let budgets = workload_budgets(api).await?;
        let nodes = Changes::open(api, NODES).await?;
        let pods = Changes::open(api, "/api/v1/pods").await?;
        let at_first = pods.listed.iter().map(|pod| (name(pod), Pod::new(pod, &budgets))).collect();
        Ok(Self { nodes, pods, budgets, at_first, entries: BTreeMap::new() })
    }

    /// Returns only if a watch breaks.
    pub(super) async fn record(&mut self) -> Result<()> {
        loop {
            self.record_one().await?;
        }
    }

    async fn record_one(&mut self) -> Result<()> {
        let (Change { object, is_deletion }, is_node) = tokio::select! {
            change = self.nodes.next() => (change?, true),
            change = self.pods.next() => (change?, false),
        };
        let entry = match (is_node, is_deletion) {
            (true, false) => return Ok(()),
            (true, true) => Entry::NodeRemoved(name(&object)),
            (false, false) => Entry::PodChanged(name(&object), Pod::new(&object, &self.budgets)),
            (false, true) => Entry::PodRemoved(name(&object)),
        };
        self.entries.insert(text(&object["metadata"]["resourceVersion"]).parse()?, entry);
        Ok(())
    }

    /// The watch of pods may lag, so the record is whole only once a pod has changed after the last removal.
    fn is_whole(&self, removals: usize) -> bool {
        let is_removal = |entry: &&Entry| matches!(entry, Entry::NodeRemoved(_));
        self.entries.values().filter(is_removal).count() >= removals
            && self.entries.values().next_back().filter(is_removal).is_none()
    }

    /// Waits until so many nodes are on record as removed. Then it fails if a PodDisruptionBudget was ever breached, or
    /// if a node was removed with a pod that should have left it.
    pub(super) async fn replay(mut self, removals: usize) -> Result<()> {
        while !self.is_whole(removals) {
            timeout(LIMIT, self.record_one()).await.context("the watches did not deliver every removal")??;
        }
        let mut pods = self.at_first;
        let mut removed = BTreeSet::new();
        for (version, entry) in self.entries {
            match entry {
                Entry::PodChanged(name, pod) => drop(pods.insert(name, pod)),
                Entry::PodRemoved(name) => drop(pods.remove(&name)),
                Entry::NodeRemoved(node) => {
                    for (name, pod) in pods.iter().filter(|(_, pod)| pod.node == node && !pod.has_succeeded) {
                        ensure!(MAY_STAY.contains(&pod.app.as_str()), "node {node} was removed with pod {name} on it");
                    }
                    removed.insert(node);
                }
            }
            let mut serving = vec![0; self.budgets.len()];
            for budget in
                pods.values().filter(|pod| pod.is_serving && !removed.contains(&pod.node)).filter_map(|pod| pod.budget)
            {
                serving[budget] += 1;
            }
            for (budget, serving) in self.budgets.iter().zip(serving) {
                let least = budget["status"]["desiredHealthy"].as_u64().context("a budget has no status")?;
                ensure!(
                    serving >= least,
                    "at version {version}, {} had {serving} pods and needed {least}",
                    name(budget)
                );
            }
        }
        ensure!(removed.len() == removals, "{} nodes were removed, and not {removals}", removed.len());
        Ok(())
    }
}
