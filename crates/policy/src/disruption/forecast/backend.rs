//! The API server and the provider of a forecast, as the controller's loop calls them.

use std::{cell::RefCell, rc::Rc, sync::Arc};

use hashbrown::HashMap;
use jiff::Timestamp;
use nodekeep_api::{
    DisruptionPolicyStatus, DueReason, Duration, EvictedWorkload, Gate, Machine, ManagedNodeStatus, NodeDisruption,
    NodePhase, Provider,
};
use nodekeep_fleet::{CatalogKind, DisruptionBudget, Key, Node, Pod, Text, Unreadable};

use super::{
    cluster::{Cluster, StoredManagedNode, StoredPolicy},
    journal::Journal,
    world::World,
};
use crate::disruption::{
    Clock, LeaseReading, LivePod, Marking, Operation, OperationStatus, Outcome, PlanMode, ProviderReply,
    ProviderRequest, WantedPods,
    blockers::pdb::BUDGET_REFUSAL,
    history::RecordChange,
    reconcile::{Backend, Cache, ErrorKind, Memory, Notice, PodRemoval},
    refusal_of,
};

pub(super) struct State {
    pub(super) world: World,
    pub(super) memory: Memory,
    pub(super) journal: Journal,
    pub(super) plan_mode: PlanMode,
    /// How many writes have changed an object.
    pub(super) writes: usize,
    /// Whether something has changed that the planner has yet to see.
    pub(super) needs_plan: bool,
    /// Whether a node has given up its slot since the last plan.
    pub(super) has_free_slot: bool,
    /// The operations that the provider has begun, by the name of their node.
    operations: HashMap<String, Vec<BegunOperation>>,
}

struct BegunOperation {
    operation: Operation,
    /// When the attempt started that it belongs to.
    started_at: Timestamp,
    added_provider_id: Option<String>,
}

pub(super) struct Connection(pub(super) RefCell<State>);

impl Connection {
    pub(super) fn new(world: World) -> Self {
        Self(RefCell::new(State {
            journal: Journal::new(world.now),
            world,
            memory: Memory::default(),
            plan_mode: PlanMode::Forecast,
            writes: 0,
            needs_plan: true,
            has_free_slot: false,
            operations: HashMap::new(),
        }))
    }

    fn read<T>(&self, read: impl FnOnce(&Cluster) -> T) -> Result<T, String> {
        Ok(read(&self.0.borrow().world.cluster))
    }

    fn write(&self, change: impl FnOnce(&mut State)) -> Result<(), String> {
        let state = &mut *self.0.borrow_mut();
        state.writes += 1;
        change(state);
        Ok(())
    }

    fn put_managed_node(&self, stored: StoredManagedNode) -> Result<(), String> {
        self.write(|state| drop(state.world.cluster.managed_nodes.insert(stored.name.to_string(), Rc::new(stored))))
    }
}

/// An operator is taken to lift a budget that would never open, since the pod's node has been cordoned.
fn is_eviction_refused(cluster: &Cluster, pod: &Pod) -> bool {
    let Some(refusal) = refusal_of(cluster.budgets(), pod) else { return false };
    let budget = refusal.object.and_then(|object| cluster.budgets().facts(&object.namespace, &object.name));
    !(pod.has_operator() && budget.is_some_and(DisruptionBudget::requires_every_pod))
}

impl Backend for Connection {
    /// The only call that fails is an eviction which a PodDisruptionBudget forbids.
    type Error = String;
    type ManagedNode = Rc<StoredManagedNode>;
    type Policy = Rc<StoredPolicy>;
    type Node = Arc<Node>;
    type Cache = Cluster;
    type RemovalBatch = ();

    const POLLS: bool = false;
    const KEEPS_HISTORY: bool = false;

    fn kind_of(_: &String) -> ErrorKind {
        ErrorKind::ServerError
    }

    fn outdated(object: String) -> String {
        object + " has changed"
    }

    fn clock(&self) -> Clock {
        Clock { now: self.0.borrow().world.now, skewed: false }
    }

    fn is_reliable(&self) -> bool {
        true
    }

    fn plan_mode(&self) -> PlanMode {
        self.0.borrow().plan_mode
    }

    fn unreadable_kinds(&self) -> Vec<CatalogKind> {
        self.0.borrow().world.unreadable.clone()
    }

    fn with_cache<T>(&self, read: impl FnOnce(&Cluster, &mut Memory) -> T) -> T {
        let state = &mut *self.0.borrow_mut();
        read(&state.world.cluster, &mut state.memory)
    }

    async fn get_managed_node(&self, name: &str) -> Result<Option<Self::ManagedNode>, String> {
        self.read(|cluster| cluster.managed_node(name))
    }

    async fn get_policy(&self, name: &str) -> Result<Option<Self::Policy>, String> {
        self.read(|cluster| cluster.policy(name))
    }

    async fn list_policies(&self) -> Result<Vec<Self::Policy>, String> {
        self.read(Cluster::policies)
    }

    async fn get_node(&self, name: &str) -> Result<Option<Arc<Node>>, String> {
        self.read(|cluster| Some(Arc::clone(cluster.fleet.host(&name.into())?.node)))
    }

    async fn list_pods(&self, node: &str) -> Result<(Vec<LivePod>, Vec<Unreadable>), String> {
        self.read(|cluster| match cluster.fleet.host(&node.into()) {
            Some(host) => {
                (host.pods().map(|pod| LivePod::from_cache(pod)).collect(), host.unreadable_pods().cloned().collect())
            }
            None => Default::default(),
        })
    }

    /// The forecast repairs no node, so this is never asked.
    async fn get_node_lease(&self, _: &str) -> LeaseReading {
        LeaseReading::Failed
    }

    /// Every owner goes on wanting as many pods as it has.
    async fn get_wanted_pods(&self, workload: &EvictedWorkload) -> Option<WantedPods> {
        let EvictedWorkload { namespace, kind, name, .. } = workload;
        let pods = self.0.borrow().world.cluster.fleet.pods_of_owner(namespace, kind, name);
        Some(WantedPods::Pods(pods.ready + pods.unready))
    }

    async fn create_managed_node(&self, node: &Node, policy: &str) -> Result<(), String> {
        let (name, node_uid) = (node.name.clone(), node.uid.clone());
        self.put_managed_node(StoredManagedNode { name, node_uid, policy: policy.into(), status: Default::default() })
    }

    async fn set_policy_label(&self, read: &Self::ManagedNode, policy: &str) -> Result<(), String> {
        self.put_managed_node(StoredManagedNode { policy: policy.into(), ..StoredManagedNode::clone(read) })
    }

    async fn set_status(&self, read: &Self::ManagedNode, status: &ManagedNodeStatus) -> Result<(), String> {
        if read.status == *status {
            return Ok(());
        }
        let (name, node_uid, policy) = (read.name.clone(), read.node_uid.clone(), read.policy.clone());
        self.put_managed_node(StoredManagedNode { name, node_uid, policy, status: status.clone() })
    }

    async fn delete_managed_node(&self, read: &Self::ManagedNode) -> Result<(), String> {
        self.write(|state| drop(state.world.cluster.managed_nodes.remove(read.name.as_str())))
    }

    async fn set_policy_status(&self, read: &Self::Policy, status: &DisruptionPolicyStatus) -> Result<(), String> {
        let (name, spec, annotations) = (read.name.clone(), read.spec.clone(), read.annotations.clone());
        let stored = Rc::new(StoredPolicy { name, spec, annotations, status: status.clone() });
        self.write(|state| drop(state.world.cluster.policies.insert(read.name.clone(), stored)))
    }

    async fn mark_node(&self, node: &Arc<Node>, marking: Marking) -> Result<(), String> {
        if marking.is_on(node) {
            return Ok(());
        }
        self.write(|state| {
            state.world.put_node(marking.applied_to(node));
            state.needs_plan |= marking != Marking::Unlisted;
        })
    }

    async fn delete_node(&self, node: &Arc<Node>) -> Result<(), String> {
        self.write(|state| {
            state.world.delete_node(&node.name);
            // A node that the provider was asked about has surged, and so has its replacement already.
            if !state.operations.contains_key(node.name.as_str()) {
                state.world.add_machine(&node.name);
            }
        })
    }

    async fn remove_pod(&self, _: &Node, live: &LivePod, how: PodRemoval, (): &mut ()) -> Result<(), String> {
        if how == PodRemoval::Eviction && self.read(|cluster| is_eviction_refused(cluster, &live.pod))? {
            return Err(BUDGET_REFUSAL.into());
        }
        self.write(|state| state.world.remove_pod(&live.pod))
    }

    async fn detach_pod(&self, _: &Node, live: &LivePod) -> Result<(), String> {
        self.write(|state| state.world.detach_pod(live.pod.clone()))
    }

    async fn reattach_pod(&self, pod: &Key) -> Result<(), String> {
        self.write(|state| state.world.reattach_pod(pod))
    }

    async fn check_provider(&self, _: &Provider, _: &Machine, _: DueReason) -> Result<Option<String>, String> {
        Ok(None)
    }

    /// Only a provider that surges or reboots is called. Each of its operations succeeds at once.
    async fn call_provider(&self, _: &Provider, _: &str, request: &ProviderRequest) -> ProviderReply {
        let State { world, operations, .. } = &mut *self.0.borrow_mut();
        let ProviderRequest { operation, started_at, ref machine, may_begin, .. } = *request;
        let begun = operations.entry(machine.node.clone()).or_default();
        let is_this = |it: &BegunOperation| (it.operation, it.started_at) == (operation, started_at);
        if may_begin && !begun.iter().any(is_this) {
            if operation == Operation::Reboot {
                world.reboot(&Text::from(&machine.node));
            }
            let added_provider_id =
                if operation == Operation::Add { world.add_machine(&Text::from(&machine.node)) } else { None };
            begun.push(BegunOperation { operation, started_at, added_provider_id });
        }
        match begun.iter().find(|it| is_this(it)) {
            Some(it) => ProviderReply {
                added_provider_id: it.added_provider_id.clone(),
                ..OperationStatus::Done(world.now).into()
            },
            None => OperationStatus::Idle("permission to begin".into()).into(),
        }
    }

    async fn run_gate(&self, _: &Gate, _: &str, _: &ProviderRequest, _: Duration) -> OperationStatus {
        OperationStatus::Done(self.clock().now)
    }

    async fn keep_record(&self, _: NodeDisruption, _: RecordChange) {}

    async fn notify(&self, notice: Notice<'_, Self>) {
        let Notice::Stepped { managed_node, after, .. } = notice else { return };
        let state = &mut *self.0.borrow_mut();
        let before = &managed_node.status;
        let is_late = |status: &ManagedNodeStatus| status.disruption.as_ref().is_some_and(|it| it.late_at.is_some());
        // The planner has a part in the steps before a drain, and in a halt.
        let involves_planner = |after: &ManagedNodeStatus| after.phase < NodePhase::Draining || is_late(after);
        state.needs_plan |= after.is_none_or(|after| after != before && involves_planner(after));
        if let Some(outcome) = Outcome::of(before, after) {
            state.has_free_slot = true;
            state.journal.note_end(&managed_node.name, before, outcome, state.world.now);
        }
    }
}
