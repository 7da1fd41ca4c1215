//! One small random cluster, and the writes that a drain makes to it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use fastrand::Rng;
use nodekeep_testkit::{Api, eventually};
use serde_json::{Value, json};

use super::workloads::{self, APPS, HOST, OUR_TAINT, REQUIRED};
use crate::{
    conformance::{
        cluster::{ZONE, one_in, pick},
        extender::{DESTINATION, Extender},
    },
    objects::{merged, node, pod},
    support::{NODES, PODS},
};

/// This label is on a node while it is marked, and on the pod that shows the scheduler to be up to date.
const MARKED: &str = "example.com/marked";

pub(super) struct Scene {
    api: Api,
    number: usize,
    /// No two pods have the same name, so the scheduler's report on one never lands on another.
    pods_made: usize,
    /// Each as it was created.
    nodes: BTreeMap<String, Value>,
    /// Each with the node that it runs on, or is meant for.
    pods: BTreeMap<String, (Value, String)>,
    marked: Option<String>,
}

/// A cordon comes with the taint that the controller manager would add.
fn cordon(mut taints: Vec<Value>) -> Value {
    taints.push(json!({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}));
    json!({"unschedulable": true, "taints": taints})
}

impl Scene {
    pub(super) async fn create(api: &Api, number: usize, rng: &mut Rng) -> Result<Self> {
        let mut scene = Self {
            api: api.clone(),
            number,
            pods_made: 0,
            nodes: BTreeMap::new(),
            pods: BTreeMap::new(),
            marked: None,
        };
        for index in 0..rng.usize(3..=6) {
            scene.create_node(index, rng).await?;
        }
        let nodes: Vec<_> = scene.nodes.keys().cloned().collect();
        let agent = workloads::agent(rng);
        for node in &nodes {
            if !one_in(rng, 3) {
                scene.run(agent.clone(), node).await?;
            }
        }
        for app in APPS {
            let template = workloads::template(app, rng);
            let replicas = workloads::replicas(&template, nodes.len(), rng);
            // The replicas begin evenly spread over the nodes, as most running workloads are.
            for node in nodes.iter().cycle().skip(rng.usize(..nodes.len())).take(replicas) {
                scene.run(template.clone(), node).await?;
            }
        }
        Ok(scene)
    }

    async fn create_node(&mut self, index: usize, rng: &mut Rng) -> Result<()> {
        let name = format!("node-{}-{index}", self.number);
        let mut taints = Vec::new();
        if one_in(rng, 8) {
            taints.push(json!({"key": "dedicated", "effect": "NoSchedule"}));
        }
        let spec = if one_in(rng, 10) { cordon(taints) } else { json!({"taints": taints}) };
        let labels =
            json!({ZONE: pick(rng, &["z1", "z1", "z2", "z2", "z3"]), "pool": pick(rng, &["a", "a", "a", "b"])});
        let node = node(&name, json!({"metadata": {"labels": labels}, "spec": spec}));
        self.api.create(NODES, &node).await?;
        self.nodes.insert(name, node);
        Ok(())
    }

    pub(super) async fn clear(self) -> Result<()> {
        self.api.delete(PODS).await?;
        self.api.delete(NODES).await.map(drop)
    }

    pub(super) fn is_cordoned(&self, node: &str) -> bool {
        self.marked.as_deref() == Some(node) || self.nodes[node]["spec"]["unschedulable"] == true
    }

    pub(super) fn schedulable_nodes(&self) -> Vec<String> {
        self.nodes.keys().filter(|node| !self.is_cordoned(node)).cloned().collect()
    }

    /// The pods of a node that are not a DaemonSet's.
    pub(super) fn movable_pods(&self, node: &str) -> BTreeSet<&str> {
        let is_movable = |pod: &Value| pod["metadata"]["ownerReferences"][0]["kind"] != "DaemonSet";
        self.pods.iter().filter(|(_, (pod, at))| at == node && is_movable(pod)).map(|(name, _)| name.as_str()).collect()
    }

    /// All that it takes to follow a disagreement.
    pub(super) fn describe(&self) -> String {
        let nodes = self.nodes.values().map(|node| format!("{} {}", node["metadata"]["labels"], node["spec"]));
        let pods = self.pods.iter().map(|(name, (pod, node))| format!("{name} on {node}: {}", pod["spec"]));
        nodes.chain(pods).collect::<Vec<_>>().join("\n")
    }

    /// Cordons and taints a node, as the controller does.
    pub(super) async fn mark(&mut self, node: &str) -> Result<()> {
        let mut taints = self.nodes[node]["spec"]["taints"].as_array().cloned().unwrap_or_default();
        taints.push(json!({"key": OUR_TAINT, "effect": "NoSchedule"}));
        self.marked = Some(node.into());
        let patch = json!({"metadata": {"labels": {MARKED: node}}, "spec": cordon(taints)});
        self.api.patch(&format!("{NODES}/{node}"), &patch).await.map(drop)
    }

    pub(super) async fn unmark(&mut self, node: &str) -> Result<()> {
        self.marked = None;
        let spec = json!({"unschedulable": null, "taints": self.nodes[node]["spec"]["taints"]});
        let patch = json!({"metadata": {"labels": {MARKED: null}}, "spec": spec});
        self.api.patch(&format!("{NODES}/{node}"), &patch).await.map(drop)
    }

    /// Deletes pods at once, and returns their templates.
    pub(super) async fn remove_pods(&mut self, names: &[&str]) -> Result<Vec<Value>> {
        let mut templates = Vec::new();
        for name in names {
            self.api.delete(&format!("{PODS}/{name}")).await?;
            templates.push(self.pods.remove(*name).context("there is no such pod")?.0);
        }
        Ok(templates)
    }

    /// Deletes a pod that was created here.
    pub(super) async fn withdraw(&mut self, pod: &Value) -> Result<()> {
        self.remove_pods(&[pod["metadata"]["name"].as_str().context("no name")?]).await.map(drop)
    }

    /// Creates a pod that is bound already.
    pub(super) async fn run(&mut self, template: Value, node: &str) -> Result<Value> {
        self.create_pod(template, node, json!({"spec": {"nodeName": node}})).await
    }

    /// Creates a pod for the scheduler to place. The extender lets it go only to `destination`.
    pub(super) async fn create_successor(&mut self, template: &Value, destination: Option<&str>) -> Result<Value> {
        let changes = json!({"metadata": {"annotations": {DESTINATION: destination}}});
        self.create_pod(template.clone(), destination.unwrap_or_default(), changes).await
    }

    async fn create_pod(&mut self, template: Value, node: &str, mut changes: Value) -> Result<Value> {
        self.pods_made += 1;
        let app = template["metadata"]["labels"]["app"].as_str().unwrap_or("probe");
        let name = format!("{app}-{}-{}", self.number, self.pods_made);
        changes["metadata"]["name"] = name.as_str().into();
        let created = self.api.create_pod(&merged(template.clone(), changes)).await?;
        self.pods.insert(name, (template, node.into()));
        Ok(created)
    }

    /// Waits until the scheduler's cache holds every write so far, of which the last to a node has marked `node`.
    ///
    /// The scheduler hears of nodes in order, and of bound pods in order. So it is up to date once it finds a place for a
    /// probe that needs both the mark and a pod that was bound after all other writes.
    pub(super) async fn await_scheduler(&mut self, extender: &Extender, node: &str) -> Result<()> {
        let mark = json!({MARKED: node});
        let anchor = self.run(pod("", "", "0", json!({"metadata": {"labels": mark}})), node).await?;
        let spec = json!({
            "tolerations": [{"operator": "Exists"}],
            "nodeSelector": mark,
            "affinity": {"podAffinity": {REQUIRED: [{"topologyKey": HOST, "labelSelector": {"matchLabels": mark}}]}},
        });
        let probe = self.create_successor(&pod("", "", "0", json!({"spec": spec})), None).await?;
        eventually("the scheduler is up to date", async || extender.take_passed(&probe).context("it is not")).await?;
        self.withdraw(&probe).await?;
        self.withdraw(&anchor).await
    }
}
