//! The simulated API server, as the loop calls it.

use std::{cell::RefCell, rc::Rc};

use nodekeep_api::{
    DisruptionPolicyStatus, DueReason, Duration, EvictedWorkload, Gate, Machine, ManagedNodeStatus, NodeDisruption,
    Provider,
};
use nodekeep_fleet::{CatalogKind, Key, Node, Unreadable, wire};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    Sim, SimError, StoredManagedNode, WriteKind,
    cache::{ReadManagedNode, ReadPolicy, SimCache},
};
use crate::disruption::replace_first::{patch_to_detach, patch_to_reattach};
use crate::disruption::{
    Clock, LeaseReading, LivePod, Marking, OperationStatus, Outcome, ProviderReply, ProviderRequest, WantedPods,
    history::RecordChange,
    reconcile::{Backend, ErrorKind, Memory, Notice, PodRemoval},
};

/// The backend for one call of the loop.
pub(super) struct Connection<'s>(RefCell<&'s mut Sim>);

pub(super) struct ReadNode(Node);

impl AsRef<Node> for ReadNode {
    fn as_ref(&self) -> &Node {
        &self.0
    }
}

impl<'s> Connection<'s> {
    pub(super) fn open(sim: &'s mut Sim) -> Self {
        if !sim.faults.is_cache_stale {
            sim.cache.catch_up(&sim.objects, &sim.policies, &sim.managed_nodes);
        }
        Self(RefCell::new(sim))
    }

    /// Makes a change, unless a fault stops it.
    fn write(&self, kind: WriteKind, object: &str, change: impl FnOnce(&mut Sim)) -> Result<(), SimError> {
        let sim = &mut **self.0.borrow_mut();
        sim.faults.admit(kind, object)?;
        sim.history.writes += 1;
        change(sim);
        Ok(())
    }

    /// Changes a ManagedNode, if it is still as it was read.
    fn write_managed_node(
        &self,
        kind: WriteKind,
        read: &ReadManagedNode,
        change: impl FnOnce(&mut Option<StoredManagedNode>),
    ) -> Result<(), SimError> {
        if self.0.borrow().managed_nodes.get(&read.name) != Some(&read.stored) {
            return Err(Self::outdated(format!("ManagedNode {}", read.name)));
        }
        self.write(kind, &read.name, |sim| {
            let mut stored = sim.managed_nodes.remove(&read.name);
            change(&mut stored);
            sim.managed_nodes.extend(stored.map(|stored| (read.name.clone(), stored)));
        })
    }
}

/// A status goes through JSON, so that nothing is kept which an API server would not store.
fn as_stored<T: Serialize + DeserializeOwned>(status: &T) -> T {
    serde_json::from_value(serde_json::to_value(status).unwrap()).unwrap()
}

fn live_pod(object: &Value) -> LivePod {
    let pod = wire::Pod::deserialize(object).unwrap();
    LivePod {
        uid: Default::default(),
        version: Default::default(),
        created: pod.metadata.creation_timestamp.timestamp().unwrap_or_default(),
        deadline: pod.metadata.deletion_timestamp.timestamp(),
        grace_seconds: 30,
        pod: pod.try_into().unwrap(),
    }
}

impl Backend for Connection<'_> {
    type Error = SimError;
    type ManagedNode = ReadManagedNode;
    type Policy = Rc<ReadPolicy>;
    type Node = ReadNode;
    type Cache = SimCache;
    type RemovalBatch = ();

    fn kind_of(error: &SimError) -> ErrorKind {
        error.kind
    }

    fn outdated(object: String) -> SimError {
        SimError { kind: ErrorKind::Stale, message: object + " has changed" }
    }

    fn clock(&self) -> Clock {
        self.0.borrow().clock()
    }

    fn is_reliable(&self) -> bool {
        !self.0.borrow().faults.is_unreliable
    }

    fn unreadable_kinds(&self) -> Vec<CatalogKind> {
        Vec::new()
    }

    fn with_cache<T>(&self, read: impl FnOnce(&SimCache, &mut Memory) -> T) -> T {
        let sim = &mut **self.0.borrow_mut();
        read(&sim.cache, &mut sim.memory)
    }

    async fn get_managed_node(&self, name: &str) -> Result<Option<ReadManagedNode>, SimError> {
        let stored = self.0.borrow().managed_nodes.get(name).cloned();
        Ok(stored.map(|stored| ReadManagedNode { name: name.into(), stored }))
    }

    async fn get_policy(&self, name: &str) -> Result<Option<Self::Policy>, SimError> {
        Ok(self.0.borrow().policies.get(name).map(|stored| ReadPolicy::new(name, stored)))
    }

    async fn list_policies(&self) -> Result<Vec<Self::Policy>, SimError> {
        Ok(self.0.borrow().policies.iter().map(|(name, stored)| ReadPolicy::new(name, stored)).collect())
    }

    async fn get_node(&self, name: &str) -> Result<Option<ReadNode>, SimError> {
        let decode = |object| ReadNode(wire::Node::deserialize(object).unwrap().try_into().unwrap());
        Ok(self.0.borrow().objects.get(name).map(decode))
    }

    async fn list_pods(&self, node: &str) -> Result<(Vec<LivePod>, Vec<Unreadable>), SimError> {
        let sim = self.0.borrow();
        let pods = sim.objects.values().filter(|object| object["kind"] == "Pod" && object["spec"]["nodeName"] == node);
        Ok((pods.map(live_pod).collect(), Vec::new()))
    }

    async fn get_node_lease(&self, node: &str) -> LeaseReading {
        self.0.borrow().leases.get(node).cloned().unwrap_or(LeaseReading::Missing)
    }

    async fn get_wanted_pods(&self, workload: &EvictedWorkload) -> Option<WantedPods> {
        self.0.borrow().wanted.get(workload).copied()
    }

    async fn create_managed_node(&self, node: &Node, policy: &str) -> Result<(), SimError> {
        if self.0.borrow().managed_nodes.contains_key(node.name.as_str()) {
            return Err(Self::outdated(format!("ManagedNode {}", node.name)));
        }
        let stored = StoredManagedNode {
            node_uid: node.uid.to_string(),
            policy: policy.into(),
            status: ManagedNodeStatus::default(),
            status_error: None,
        };
        self.write(WriteKind::WriteManagedNode, &node.name, |sim| {
            sim.managed_nodes.insert(node.name.to_string(), stored);
        })
    }

    async fn set_policy_label(&self, read: &ReadManagedNode, policy: &str) -> Result<(), SimError> {
        self.write_managed_node(WriteKind::WriteManagedNode, read, |stored| {
            *stored = Some(StoredManagedNode { policy: policy.into(), ..read.stored.clone() });
        })
    }

    async fn set_status(&self, read: &ReadManagedNode, status: &ManagedNodeStatus) -> Result<(), SimError> {
        if read.stored.status == *status {
            return Ok(());
        }
        self.write_managed_node(WriteKind::WriteManagedNode, read, |stored| {
            *stored = Some(StoredManagedNode { status: as_stored(status), ..read.stored.clone() });
        })
    }

    async fn delete_managed_node(&self, read: &ReadManagedNode) -> Result<(), SimError> {
        self.write_managed_node(WriteKind::DeleteManagedNode, read, |stored| *stored = None)
    }

    async fn set_policy_status(&self, read: &Self::Policy, status: &DisruptionPolicyStatus) -> Result<(), SimError> {
        if read.stored.status == *status {
            return Ok(());
        }
        if self.0.borrow().policies.get(&read.name) != Some(&read.stored) {
            return Err(Self::outdated(format!("DisruptionPolicy {}", read.name)));
        }
        self.write(WriteKind::PolicyStatus, &read.name, |sim| {
            sim.policies.get_mut(&read.name).unwrap().status = as_stored(status);
        })
    }

    async fn mark_node(&self, ReadNode(node): &ReadNode, marking: Marking) -> Result<(), SimError> {
        if marking.is_on(node) {
            return Ok(());
        }
        let kind = match marking {
            Marking::None | Marking::Renewed | Marking::Cordoned => WriteKind::LiftMarks,
            Marking::Repairable | Marking::Due | Marking::Shielded => WriteKind::SoftMark,
            Marking::Disrupted | Marking::Manual | Marking::OutOfService => WriteKind::Cordon,
            Marking::Unlisted => WriteKind::LoadBalancerLabel,
        };
        self.write(kind, &node.name, |sim| {
            let object = sim.objects.get_mut(node.name.as_str()).unwrap();
            let patch = marking.patch(object);
            json_patch::merge(object, &patch);
        })
    }

    async fn delete_node(&self, ReadNode(node): &ReadNode) -> Result<(), SimError> {
        self.write(WriteKind::DeleteNode, &node.name, |sim| drop(sim.objects.remove(node.name.as_str())))
    }

    async fn remove_pod(&self, _: &Node, live: &LivePod, how: PodRemoval, (): &mut ()) -> Result<(), SimError> {
        let kind = match how {
            PodRemoval::Eviction => WriteKind::Eviction,
            PodRemoval::Deletion => WriteKind::DeletePod,
        };
        self.write(kind, &live.pod.name, |sim| sim.history.pod_removals.push((live.pod.name.to_string(), how)))
    }

    async fn detach_pod(&self, _: &Node, live: &LivePod) -> Result<(), SimError> {
        let deployment = json!({"kind": "Deployment", "name": live.pod.deployment(), "controller": true});
        let replica_set = json!({"name": live.pod.owner.as_ref().unwrap().name, "ownerReferences": [deployment]});
        self.write(WriteKind::PatchPod, &live.pod.name, |sim| {
            let pod = sim.objects.get_mut(&*live.pod.name).unwrap();
            let patch = patch_to_detach(pod, &wire::Meta::deserialize(&replica_set).unwrap(), sim.now).unwrap();
            json_patch::merge(pod, &patch);
        })
    }

    async fn reattach_pod(&self, key: &Key) -> Result<(), SimError> {
        let Some(patch) = self.0.borrow().objects.get(&*key.name).and_then(patch_to_reattach) else { return Ok(()) };
        self.write(WriteKind::PatchPod, &key.name, |sim| {
            json_patch::merge(sim.objects.get_mut(&*key.name).unwrap(), &patch)
        })
    }

    async fn check_provider(&self, _: &Provider, _: &Machine, _: DueReason) -> Result<Option<String>, SimError> {
        let provider = &self.0.borrow().provider;
        if provider.is_unreachable {
            return Err(SimError { kind: ErrorKind::Unanswered, message: "no answer came".into() });
        }
        Ok(provider.blocker.map(String::from))
    }

    async fn call_provider(&self, _: &Provider, _: &str, request: &ProviderRequest) -> ProviderReply {
        let sim = &mut **self.0.borrow_mut();
        sim.provider.call(request, &mut sim.faults)
    }

    async fn run_gate(&self, _: &Gate, _: &str, run: &ProviderRequest, _: Duration) -> OperationStatus {
        let sim = &mut **self.0.borrow_mut();
        sim.provider.call(run, &mut sim.faults).status
    }

    async fn keep_record(&self, record: NodeDisruption, _: RecordChange) {
        let sim = &mut **self.0.borrow_mut();
        if !sim.faults.has_crashed() {
            sim.history.records.insert(record.spec.record_name(), as_stored(&record));
        }
    }

    async fn notify(&self, notice: Notice<'_, Self>) {
        if let Notice::Stepped { managed_node, action, after, .. } = notice {
            let history = &mut self.0.borrow_mut().history;
            history.actions.push(action.clone());
            let outcome = Outcome::of(&managed_node.stored.status, after);
            history.outcomes.extend(outcome.map(|outcome| (managed_node.name.clone(), outcome)));
        }
    }
}
