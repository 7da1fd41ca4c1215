//! The objects that disruption is decided from.

use nodekeep_api::{DisruptionPolicy, ManagedNode, NodeBaseline, marks};
use nodekeep_client::Custom;
use nodekeep_fleet::{CatalogKind, Fleet, Store};
use nodekeep_policy::disruption::{
    Clock, ClusterSnapshot, DaemonSets, DisruptionBudgets, ManagedNodeView, PolicySet, PolicyView, ProviderStatuses,
};

/// The objects that disruption is decided from. The controller fills it from watches, and the plugin from one read.
#[derive(Default)]
pub struct ClusterState {
    /// The nodes and pods, and the objects that decide where pods fit.
    pub fleet: Fleet,
    /// The PodDisruptionBudgets.
    pub budgets: DisruptionBudgets,
    /// The DaemonSets. Only the controller reads them, to judge replacements.
    pub daemon_sets: DaemonSets,
    /// The DisruptionPolicies.
    pub policies: Store<Custom<DisruptionPolicy>>,
    /// The NodeBaselines.
    pub baselines: Store<Custom<NodeBaseline>>,
    /// The ManagedNodes.
    pub records: Store<Custom<ManagedNode>>,
    /// The latest inspection of each policy's provider. It is `None` in the plugin, which inspects none.
    pub standings: Option<ProviderStatuses>,
}

impl ClusterState {
    /// Validates and compiles the specs of the policies and baselines.
    pub fn compile_pools(&self) -> PolicySet {
        let mut policy_set = PolicySet::default();
        policy_set.standings.clone_from(&self.standings);
        for policy in self.policies.iter() {
            policy_set.add_policy(&policy.header.key.name, policy.spec.as_ref());
        }
        for baseline in self.baselines.iter() {
            policy_set.add_baseline(&baseline.header.key.name, baseline.spec.as_ref());
        }
        policy_set
    }

    /// Whether any policy has `drain.replaceFirst`, so that the Deployments must be read.
    pub fn has_policy_that_replaces_first(&self) -> bool {
        self.policies.iter().any(|policy| policy.spec.as_ref().is_ok_and(|spec| spec.drain.replace_first.is_some()))
    }

    /// The input of the planner. `unreadable` names the kinds that could not be read into the fleet's catalog.
    pub fn snapshot<'a>(
        &'a self,
        policy_set: &'a PolicySet,
        unreadable: &'a [CatalogKind],
        clock: Clock,
    ) -> ClusterSnapshot<'a> {
        ClusterSnapshot {
            fleet: &self.fleet,
            unreadable,
            budgets: &self.budgets,
            daemon_sets: &self.daemon_sets,
            pools: policy_set,
            policies: self.policies.iter().map(|policy| (&*policy.header.key.name, policy_view(policy))).collect(),
            records: self.managed_node_views().collect(),
            clock,
        }
    }

    /// The released name of [`Self::snapshot`].
    #[doc(hidden)]
    pub fn scene<'a>(
        &'a self,
        policy_set: &'a PolicySet,
        unreadable: &'a [CatalogKind],
        clock: Clock,
    ) -> ClusterSnapshot<'a> {
        self.snapshot(policy_set, unreadable, clock)
    }

    /// Every ManagedNode whose spec can be decoded, with its name.
    pub fn managed_node_views(&self) -> impl Iterator<Item = (&str, ManagedNodeView<'_>)> {
        let decoded = self.records.iter().filter(|managed_node| managed_node.spec.is_ok());
        decoded.map(|managed_node| (&*managed_node.header.key.name, managed_node_view(managed_node)))
    }
}

/// A policy as the decisions read it.
pub fn policy_view(policy: &Custom<DisruptionPolicy>) -> PolicyView<'_> {
    PolicyView {
        generation: policy.header.generation,
        annotations: &policy.header.annotations,
        status: &policy.status,
        status_error: policy.status_error.as_deref(),
    }
}

/// A ManagedNode as the decisions read it. Its `node_uid` is empty if the spec cannot be decoded.
pub fn managed_node_view(managed_node: &Custom<ManagedNode>) -> ManagedNodeView<'_> {
    ManagedNodeView {
        node_uid: managed_node.spec.as_ref().map_or("", |spec| &spec.node_uid),
        policy: managed_node.header.labels.value(marks::POLICY),
        generation: managed_node.header.generation,
        status: &managed_node.status,
        status_error: managed_node.status_error.as_deref(),
    }
}
