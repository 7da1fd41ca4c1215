//! The controller's caches and objects, in the form that the loop reads.

use std::sync::Arc;

use nodekeep_api::{DisruptionPolicy, DisruptionPolicySpec, ManagedNode};
use nodekeep_client::{Custom, CustomKind};
use nodekeep_fleet::{Fleet, Key};
use nodekeep_policy::disruption::{
    DaemonSets, DisruptionBudgets, ManagedNodeView, PolicySet, PolicyView,
    reconcile::{Cache, ManagedNodeObject, PolicyObject},
};
use nodekeep_state::{ClusterState, managed_node_view, policy_view};

#[derive(Default)]
pub(crate) struct Caches {
    pub(crate) cluster: ClusterState,
    /// This is compiled from `cluster` whenever a spec or a provider's status changes.
    pub(crate) policy_set: PolicySet,
}

/// One version of a custom resource, from a cache or from a live read.
pub(crate) struct Object<K: CustomKind>(pub(crate) Arc<Custom<K>>);

impl<K: CustomKind> From<Custom<K>> for Object<K> {
    fn from(object: Custom<K>) -> Self {
        Self(Arc::new(object))
    }
}

impl ManagedNodeObject for Object<ManagedNode> {
    fn name(&self) -> &str {
        &self.0.header.key.name
    }

    fn view(&self) -> ManagedNodeView<'_> {
        managed_node_view(&self.0)
    }

    fn is_terminating(&self) -> bool {
        self.0.header.terminating
    }
}

impl PolicyObject for Object<DisruptionPolicy> {
    fn name(&self) -> &str {
        &self.0.header.key.name
    }

    fn spec(&self) -> Result<&DisruptionPolicySpec, &String> {
        self.0.spec.as_ref()
    }

    fn view(&self) -> PolicyView<'_> {
        policy_view(&self.0)
    }

    fn is_same_version(&self, other: &Self) -> bool {
        self.0.header == other.0.header
    }
}

impl Cache for Caches {
    type ManagedNode = Object<ManagedNode>;
    type Policy = Object<DisruptionPolicy>;

    fn fleet(&self) -> &Fleet {
        &self.cluster.fleet
    }

    fn budgets(&self) -> &DisruptionBudgets {
        &self.cluster.budgets
    }

    fn daemon_sets(&self) -> &DaemonSets {
        &self.cluster.daemon_sets
    }

    fn policy_set(&self) -> &PolicySet {
        &self.policy_set
    }

    fn compile_policies(&self) -> PolicySet {
        self.cluster.compile_pools()
    }

    fn policy(&self, name: &str) -> Option<Self::Policy> {
        self.cluster.policies.get(&Key::cluster(name)).cloned().map(Object)
    }

    fn policies(&self) -> Vec<Self::Policy> {
        self.cluster.policies.iter().cloned().map(Object).collect()
    }

    fn managed_node(&self, name: &str) -> Option<Self::ManagedNode> {
        self.cluster.records.get(&Key::cluster(name)).cloned().map(Object)
    }

    fn managed_nodes(&self) -> impl Iterator<Item = (&str, ManagedNodeView<'_>)> {
        self.cluster.managed_node_views()
    }
}
