//! All that the controller knows of the cluster.

use nodekeep_api::{DisruptionPolicy, ManagedNode, NodeBaseline, NodePhase, marks};
use nodekeep_client::Custom;
use nodekeep_fleet::{Fleet, Key, Node, Section, Store};
use nodekeep_policy::disruption::{
    Clock, ClusterSnapshot, DaemonSets, DisruptionBudgets, ManagedNodeView, PolicySet, PolicyView, ProviderStatuses,
};

pub(crate) type Record = Custom<ManagedNode>;
pub(crate) type Policy = Custom<DisruptionPolicy>;

/// The objects that disruption is decided by.
#[derive(Default)]
pub struct World {
    /// Nodes, pods, and what bears on where pods fit.
    pub fleet: Fleet,
    /// PodDisruptionBudgets.
    pub budgets: DisruptionBudgets,
    /// DaemonSets. Only the controller reads them, to judge replacements.
    pub daemon_sets: DaemonSets,
    /// DisruptionPolicies.
    pub policies: Store<Policy>,
    /// NodeBaselines.
    pub baselines: Store<Custom<NodeBaseline>>,
    /// ManagedNodes.
    pub records: Store<Record>,
    /// What is known of the providers. `None` where nobody asks them.
    pub standings: Option<ProviderStatuses>,
}

impl World {
    /// Checks the specs of the policies and baselines.
    pub fn compile_pools(&self) -> PolicySet {
        let mut pools = PolicySet::default();
        pools.standings.clone_from(&self.standings);
        for policy in self.policies.iter() {
            pools.add_policy(&policy.header.key.name, policy.spec.as_ref());
        }
        for baseline in self.baselines.iter() {
            pools.add_baseline(&baseline.header.key.name, baseline.spec.as_ref());
        }
        pools
    }

    /// What the planner takes. `unreadable` names the kinds that the Fleet's catalog lacks.
    pub fn scene<'a>(&'a self, pools: &'a PolicySet, unreadable: &'a [Section], clock: Clock) -> ClusterSnapshot<'a> {
        ClusterSnapshot {
            fleet: &self.fleet,
            unreadable,
            budgets: &self.budgets,
            daemon_sets: &self.daemon_sets,
            pools,
            policies: self.policies.iter().map(|policy| (&*policy.header.key.name, state_of(policy))).collect(),
            records: self.record_states().collect(),
            clock,
        }
    }

    /// Every ManagedNode, with its name.
    pub(crate) fn record_states(&self) -> impl Iterator<Item = (&str, ManagedNodeView<'_>)> {
        self.records.iter().filter_map(|record| {
            let state = ManagedNodeView {
                node_uid: &record.spec.as_ref().ok()?.node_uid,
                policy: policy_of(record),
                generation: record.header.generation,
                status: &record.status,
                status_error: record.status_error.as_deref(),
            };
            Some((&*record.header.key.name, state))
        })
    }

    /// Whether the node of this name holds a slot, or is about to.
    pub(crate) fn is_going(&self, name: &str) -> bool {
        let Some(record) = self.records.get(&Key::cluster(name)) else { return false };
        let policy = policy_of(record).and_then(|policy| self.policies.get(&Key::cluster(policy)));
        let mut reservations = policy.into_iter().flat_map(|policy| &policy.status.ledger.reservations);
        record.status.phase != NodePhase::Active
            || reservations.any(|held| held.node == name && !record.status.has_given_up(held))
    }
}

pub(crate) fn state_of(policy: &Policy) -> PolicyView<'_> {
    PolicyView {
        generation: policy.header.generation,
        annotations: &policy.header.annotations,
        status: &policy.status,
        status_error: policy.status_error.as_deref(),
    }
}

pub(crate) fn is_about(record: &Record, node: &Node) -> bool {
    record.spec.as_ref().is_ok_and(|spec| *spec.node_uid == *node.uid)
}

pub(crate) fn policy_of(record: &Record) -> Option<&str> {
    record.header.labels.value(marks::POLICY)
}
