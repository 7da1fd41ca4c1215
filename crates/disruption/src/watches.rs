//! Applies the changes that watches deliver to the caches, and enqueues the nodes and plans that depend on them.

use std::sync::Arc;

use nodekeep_api::{BlockerCode, DisruptionPolicy, ManagedNode, NodeBaseline, NodePhase};
use nodekeep_client::{Custom, EachSource, Feed, Source, each_source};
use nodekeep_fleet::{
    CatalogKind, DaemonSet, Deployment, DisruptionBudget, Entry, Key, Node, OwnedPods, Pod, Store, Update, wire,
};
use nodekeep_policy::disruption::{controls, reconcile::PlanIndex};
use nodekeep_state::managed_node_view;

use crate::controller::{Controller, State};

/// Starts a watch for each kind that decides where pods fit.
struct CatalogWatches<'a>(&'a Arc<Controller>);

impl EachSource for CatalogWatches<'_> {
    fn visit<S: Source>(&mut self) {
        let cluster = &self.0.context.cluster;
        let feed = match S::SECTION {
            // These kinds affect only pods that have not been admitted yet.
            None | Some(CatalogKind::RuntimeClass) => return,
            Some(kind) if kind.is_for_admission() => return,
            Some(CatalogKind::ResourceClaim | CatalogKind::DeviceClass | CatalogKind::CSIDriver) => {
                Feed::<S>::new(cluster).optional()
            }
            Some(_) => Feed::new(cluster),
        };
        feed.spawn_for(self.0, |controller, update| {
            let state = &mut *controller.state.lock();
            S::apply(&mut state.caches.cluster.fleet, update);
            controller.replan_if_busy(state);
        });
    }
}

impl Controller {
    pub(crate) fn start_watches(self: &Arc<Self>) {
        let cluster = &self.context.cluster;
        Feed::<wire::Node>::new(cluster).spawn_for(self, Self::node_changed);
        Feed::<wire::Pod>::new(cluster).spawn_for(self, Self::pod_changed);
        Feed::<wire::DisruptionBudget>::new(cluster).spawn_for(self, Self::budget_changed);
        // Without the right to read DaemonSets, a replacement is judged by the DaemonSet pods that it has.
        Feed::<wire::DaemonSet>::new(cluster).optional().spawn_for(self, Self::daemon_set_changed);
        each_source(&mut CatalogWatches(self));
        Feed::<Custom<ManagedNode>>::new(cluster).spawn_for(self, Self::managed_node_changed);
        Feed::<Custom<DisruptionPolicy>>::new(cluster).spawn_for(self, Self::policy_changed);
        Feed::<Custom<NodeBaseline>>::new(cluster).spawn_for(self, Self::baseline_changed);
        let controller = Arc::clone(self);
        tokio::spawn(async move {
            controller.needs_deployments.notified().await;
            let feed = Feed::<wire::Deployment>::new(&controller.context.cluster).optional();
            feed.spawn_for(&controller, Self::deployment_changed);
        });
    }

    fn node_changed(&self, update: Update<'_, Node>) {
        let state = &mut *self.state.lock();
        let mut has_changed = false;
        state.caches.cluster.fleet.update_nodes(update, |name| {
            self.enqueue_node(name);
            has_changed = true;
        });
        if has_changed {
            self.enqueue_plan(state);
        }
    }

    fn pod_changed(&self, update: Update<'_, Pod>) {
        let state = &mut *self.state.lock();
        self.enqueue_nodes_awaiting_owner(state, &update);
        let fleet = &mut state.caches.cluster.fleet;
        // A pod matters to a node that is not in flight only in whether it keeps the node from being empty.
        let may_change_emptiness = match &update {
            Update::Put(pod) => fleet.pod(pod.key()).is_none_or(|old| !occupies_same_node(old, pod)),
            _ => true,
        };
        let is_detached = matches!(&update, Update::Put(pod) if pod.detached_at().is_some());
        let plan = state.memory.plan();
        fleet.update_pods(update, |node| {
            if is_detached || plan.is_some_and(|plan| plan.holds_slot(node)) {
                self.enqueue_node_soon(node);
            } else if may_change_emptiness {
                self.enqueue_node(node);
            }
        });
        self.replan_if_busy(state);
    }

    /// Enqueues the nodes in flight that evict the pod's workload, if the update changes how many of its pods are Ready
    /// or starting.
    fn enqueue_nodes_awaiting_owner(&self, state: &State, update: &Update<'_, Pod>) {
        let Some(plan) = state.memory.plan().filter(|plan| plan.slot_holders().next().is_some()) else { return };
        let cluster = &state.caches.cluster;
        let (old, new) = match update {
            Update::Put(pod) => (cluster.fleet.pod(pod.key()), Some(pod)),
            Update::Remove(key) => (cluster.fleet.pod(*key), None),
            Update::SetAside(_) | Update::KeepOnly(_) => return,
        };
        let Some(pod) = new.or(old).filter(|_| old.map(OwnedPods::of) != new.map(OwnedPods::of)) else { return };
        for node in plan.slot_holders() {
            let disruption = cluster.records.get(&Key::cluster(node)).and_then(|it| it.status.disruption.as_ref());
            if disruption.is_some_and(|it| it.workloads.iter().any(|workload| controls(workload, pod))) {
                self.enqueue_node_soon(node);
            }
        }
    }

    fn budget_changed(&self, update: Update<'_, Entry<DisruptionBudget>>) {
        let state = &mut *self.state.lock();
        let mut allows_more = false;
        state.caches.cluster.budgets.update(update, |old, new| {
            allows_more |= new.is_none_or(|new| old.is_some_and(|old| old.facts.allowed < new.facts.allowed));
        });
        if allows_more {
            for managed_node in state.caches.cluster.records.iter().filter(|it| waits_for_budget(it)) {
                self.enqueue_node_soon(&managed_node.header.key.name);
            }
        }
        self.replan_if_busy(state);
    }

    fn daemon_set_changed(&self, update: Update<'_, Entry<DaemonSet>>) {
        let state = &mut *self.state.lock();
        let mut has_changed = false;
        state.caches.cluster.daemon_sets.update(update, |_, _| has_changed = true);
        if has_changed {
            self.replan_if_busy(state);
        }
    }

    fn deployment_changed(&self, update: Update<'_, Entry<Deployment>>) {
        let state = &mut *self.state.lock();
        let mut has_changed = false;
        state.caches.cluster.fleet.catalog.deployments.update(update, |_, _| has_changed = true);
        if has_changed {
            self.replan_if_busy(state);
        }
    }

    fn managed_node_changed(&self, update: Update<'_, Custom<ManagedNode>>) {
        let state = &mut *self.state.lock();
        let mut has_changed = false;
        state.caches.cluster.records.update(update, |old, new| {
            if let Some(managed_node) = new.or(old) {
                self.enqueue_node(&managed_node.header.key.name);
                has_changed = true;
            }
        });
        if has_changed {
            self.enqueue_plan(state);
        }
    }

    fn policy_changed(&self, update: Update<'_, Custom<DisruptionPolicy>>) {
        let state = &mut *self.state.lock();
        let cluster = &mut state.caches.cluster;
        let mut spec_changed = false;
        cluster.policies.update(update, |old, new| {
            spec_changed |= old.map(|old| &old.spec) != new.map(|new| &new.spec);
            match (old, new) {
                (_, Some(new)) => self.enqueue_nodes_of_policy(&cluster.records, old, new),
                (Some(deleted), None) => drop(state.status_warnings.remove(&deleted.header.uid)),
                (None, None) => {}
            }
        });
        if spec_changed {
            if state.caches.cluster.has_policy_that_replaces_first() {
                self.needs_deployments.notify_one();
            }
            self.recompile_policies(state);
            self.inspect_now.notify_one();
        }
        self.enqueue_plan(state);
    }

    /// Enqueues the nodes whose next step depends on what has changed in the policy's status.
    fn enqueue_nodes_of_policy(
        &self,
        managed_nodes: &Store<Custom<ManagedNode>>,
        old: Option<&Custom<DisruptionPolicy>>,
        new: &Custom<DisruptionPolicy>,
    ) {
        for slot in &new.status.ledger.reservations {
            if old.is_none_or(|old| !old.status.ledger.reservations.contains(slot)) {
                self.enqueue_node(&slot.node);
            }
        }
        let Some(old) = old else { return };
        let has_become_readable = old.status_error.is_some() && new.status_error.is_none();
        let was_resumed = old.status.ledger.resumed_at != new.status.ledger.resumed_at;
        let has_restarted_clocks = old.status.ledger.clocks_restarted_at != new.status.ledger.clocks_restarted_at;
        if has_become_readable || was_resumed || has_restarted_clocks {
            for managed_node in managed_nodes.iter() {
                if managed_node_view(managed_node).policy == Some(&new.header.key.name) {
                    self.enqueue_node(&managed_node.header.key.name);
                }
            }
        }
    }

    fn baseline_changed(&self, update: Update<'_, Custom<NodeBaseline>>) {
        let state = &mut *self.state.lock();
        let mut spec_changed = false;
        state.caches.cluster.baselines.update(update, |old, new| {
            spec_changed |= old.map(|old| &old.spec) != new.map(|new| &new.spec);
        });
        if spec_changed {
            self.recompile_policies(state);
        }
        self.enqueue_plan(state);
    }

    pub(crate) fn recompile_policies(&self, state: &mut State) {
        state.caches.policy_set = state.caches.cluster.compile_pools();
        self.enqueue_all_nodes(&state.caches);
    }

    /// While no node is due or in flight, only a change to a node or a policy can change the plan.
    fn replan_if_busy(&self, state: &State) {
        if state.memory.plan().is_some_and(PlanIndex::is_busy) {
            self.enqueue_plan(state);
        }
    }
}

fn occupies_same_node(old: &Pod, new: &Pod) -> bool {
    old.node == new.node && old.nominated_node == new.nominated_node && old.needs_a_node() == new.needs_a_node()
}

/// Whether a PodDisruptionBudget holds up the node's drain or removal.
fn waits_for_budget(managed_node: &Custom<ManagedNode>) -> bool {
    let status = &managed_node.status;
    let is_of_budget = |code| matches!(code, BlockerCode::PodDisruptionBudget | BlockerCode::ToleratesDrain);
    status.phase >= NodePhase::Draining && status.blocked_by.iter().any(|blocker| is_of_budget(blocker.code))
}
