//! The objects that these tests are made of, and shorthands for driving a [`Sim`].

use std::collections::BTreeSet;

use jiff::SignedDuration;
use nodekeep_api::{BlockerCode, ConditionType, ManagedNodeStatus, NodePhase, Reason};
use nodekeep_fleet::Labels;
use serde_json::{Value, json};

pub(super) use crate::disruption::sim::Sim;
use crate::{
    disruption::{
        sim::{StoredManagedNode, StoredPolicy},
        *,
    },
    testing::{self, merged},
};

/// A Ready pod of the ReplicaSet `web`.
pub(super) fn replica(name: &str, node: &str, changes: Value) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "controller": true});
    let replica = json!({
        "metadata": {"labels": {"app": "web"}, "ownerReferences": [owner], "creationTimestamp": "2026-01-01T00:00:00Z"},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    });
    testing::pod(name, node, merged(replica, changes))
}

/// The changes that give a pod this controller.
pub(super) fn owned_by(api_version: &str, kind: &str, name: &str) -> Value {
    let owner = json!({"apiVersion": api_version, "kind": kind, "name": name, "controller": true});
    json!({"metadata": {"ownerReferences": [owner]}})
}

/// A node that no policy selects.
pub(super) fn outsider(name: &str) -> Value {
    testing::node(name, json!({"metadata": {"labels": {"pool": null}}}))
}

/// A PodDisruptionBudget over the pods of `web`.
pub(super) fn budget(name: &str, allowed: usize, changes: Value) -> Value {
    let budget = json!({
        "kind": "PodDisruptionBudget",
        "metadata": {"namespace": "ns", "name": name},
        "spec": {"selector": {"matchLabels": {"app": "web"}}},
        "status": {"disruptionsAllowed": allowed},
    });
    merged(budget, changes)
}

impl Sim {
    /// The nodes `n0`, `n1` and so on, which have expired under the enforcing policy `a`. It is Monday 2026-06-01.
    pub(super) fn new(nodes: usize, spec: Value) -> Self {
        let mut sim = Self::empty("2026-06-01T00:00:00Z".parse().unwrap());
        sim.add((0..nodes).map(|number| testing::node(&format!("n{number}"), json!({}))));
        sim.add_policy("a", spec);
        sim
    }

    /// It selects the pool of its own name.
    pub(super) fn add_policy(&mut self, name: &str, changes: Value) {
        let spec = json!({
            "nodeSelector": {"matchLabels": {"pool": name}},
            "mode": "Enforce",
            "due": {"expireAfter": "30d"},
            "provider": {"type": "DeleteNode"},
        });
        let policy = StoredPolicy {
            spec: merged(spec, changes),
            annotations: Labels::default(),
            status: Default::default(),
            status_error: None,
        };
        self.policies.insert(name.into(), policy);
    }

    pub(super) fn add(&mut self, objects: impl IntoIterator<Item = Value>) {
        self.objects
            .extend(objects.into_iter().map(|object| (object["metadata"]["name"].as_str().unwrap().into(), object)));
    }

    pub(super) fn patch(&mut self, name: &str, patch: &Value) {
        json_patch::merge(self.objects.get_mut(name).unwrap(), patch);
    }

    pub(super) fn policy(&mut self) -> &mut StoredPolicy {
        self.policies.get_mut("a").unwrap()
    }

    pub(super) fn wait(&mut self, seconds: i64) {
        self.now += SignedDuration::from_secs(seconds);
    }

    pub(super) fn plan(&self, mode: PlanMode) -> Plan {
        self.plan_for(mode, None)
    }

    /// Plans, and writes the policies' statuses. Returns that plan.
    pub(super) fn reserve(&mut self) -> Plan {
        let plan = self.plan(PlanMode::Act);
        self.reconcile_policies().unwrap();
        plan
    }

    pub(super) fn starts(&self) -> Vec<String> {
        let verdicts = self.plan(PlanMode::Preview).pools.into_values().flat_map(|pool| pool.verdicts);
        verdicts.filter(|verdict| verdict.starts).map(|verdict| verdict.name.to_string()).collect()
    }

    pub(super) fn blockers(&self, node: &str) -> Vec<BlockerCode> {
        self.blocked_by(node).iter().map(|obstacle| obstacle.code).collect()
    }

    pub(super) fn blocked_by(&self, node: &str) -> Vec<CurrentBlocker> {
        let mut verdicts = self.plan(PlanMode::Act).pools.into_values().flat_map(|pool| pool.verdicts);
        verdicts.find(|verdict| *verdict.name == *node).unwrap().blocked_by
    }

    /// The status of a node's ManagedNode, which is created under policy `a` if there is none.
    pub(super) fn status(&mut self, name: &str) -> &mut ManagedNodeStatus {
        let uid = self.objects.get(name).and_then(|node| node["metadata"]["uid"].as_str()).unwrap_or_default();
        let new = StoredManagedNode {
            node_uid: uid.into(),
            policy: "a".into(),
            status: Default::default(),
            status_error: None,
        };
        &mut self.managed_nodes.entry(name.into()).or_insert(new).status
    }

    /// Plans, and takes one step of a node that holds a slot. Returns what the step did. Evicted pods stay where they are.
    pub(super) fn step(&mut self, name: &str) -> Action {
        let plan = self.reserve();
        self.status(name);
        self.history.actions.clear();
        self.reconcile_node(name).unwrap();
        let action = self.history.actions.pop().unwrap_or_else(|| panic!("node {name} holds no slot"));
        // A surge node is marked by its own reconciler, which may have to adopt it first.
        for surge_node in plan.surges.markings.keys().flat_map(|name| [name, name]) {
            let _ = self.reconcile_node(surge_node);
        }
        action
    }

    pub(super) fn halt(&mut self) -> Option<(Reason, String)> {
        self.reserve();
        self.policy().status.conditions.get(ConditionType::Halted).map(|halt| (halt.reason, halt.message.clone()))
    }

    pub(super) fn resume(&mut self, token: &str) {
        self.policy().annotations = [("nodekeep.dev/resume", token)].into_iter().collect();
    }

    /// Adds a node that was created just now.
    pub(super) fn join_as(&mut self, name: &str, changes: Value) {
        let new = json!({"metadata": {"creationTimestamp": self.now}});
        self.add([testing::node(name, merged(new, changes))]);
    }

    pub(super) fn waiting_for(&self, node: &str) -> &str {
        &self.managed_nodes[node].status.disruption.as_ref().unwrap().waiting_for
    }

    /// The names of the pods that the node's next few steps try to evict. They stay on the node.
    pub(super) fn evictions(&mut self, node: &str) -> Vec<String> {
        self.history.pod_removals.clear();
        for _ in 0..4 {
            if let Action::Evict(_) = self.step(node) {
                break;
            }
        }
        self.history.pod_removals.drain(..).map(|(pod, _)| pod).collect()
    }

    /// Runs the whole loop every 5 s for this long. Evicted pods leave at once.
    pub(super) fn run_for(&mut self, seconds: i64) {
        for _ in 0..seconds / 5 {
            self.wait(5);
            let nodes = self.objects.iter().filter(|(_, object)| object["kind"] == "Node").map(|(name, _)| name);
            let names: BTreeSet<_> = nodes.chain(self.managed_nodes.keys()).cloned().collect();
            let removals = self.history.pod_removals.len();
            self.reconcile_policies().unwrap();
            for name in names {
                self.reconcile_node(&name).unwrap();
            }
            for (pod, _) in &self.history.pod_removals[removals..] {
                self.objects.remove(pod);
            }
        }
    }

    /// Sets one condition of a node or a pod, and keeps the others.
    pub(super) fn set_condition(&mut self, name: &str, kind: &str, status: &str) {
        let conditions = self.objects.get_mut(name).unwrap()["status"]["conditions"].as_array_mut().unwrap();
        conditions.retain(|condition| condition["type"] != kind);
        conditions.push(json!({"type": kind, "status": status, "lastTransitionTime": self.now}));
    }

    pub(super) fn set_boot_id(&mut self, node: &str, boot_id: &str) {
        self.patch(node, &json!({"status": {"nodeInfo": {"bootID": boot_id}}}));
    }

    pub(super) fn is_cordoned(&self, node: &str) -> bool {
        self.objects[node]["spec"]["unschedulable"] == true
    }

    pub(super) fn has_taint(&self, node: &str, key: &str) -> bool {
        self.objects[node]["spec"]["taints"].as_array().into_iter().flatten().any(|taint| taint["key"] == key)
    }

    /// Steps a node until it has this phase, as its pods leave and time passes.
    pub(super) fn advance(&mut self, name: &str, phase: NodePhase) {
        for _ in 0..20 {
            if let Action::Evict(_) = self.step(name) {
                self.objects.retain(|_, object| object["kind"] != "Pod" || object["spec"]["nodeName"] != name);
            }
            if self.managed_nodes[name].status.phase == phase {
                return;
            }
            self.wait(5);
        }
        panic!("{:?}", self.managed_nodes[name].status);
    }
}
