//! The objects of the simulated cluster. They are also the loop's cache, which is therefore never out of date.

use std::{collections::BTreeMap, rc::Rc};

use nodekeep_api::{DisruptionPolicySpec, DisruptionPolicyStatus, ManagedNodeStatus, NodePhase, Reservation};
use nodekeep_fleet::{Fleet, Host, Labels, Text};

use super::budgets::Budgets;
use crate::disruption::{
    Adoption, DaemonSets, DisruptionBudgets, ManagedNodeView, PolicyMatch, PolicySet, PolicyView,
    lifecycle::replacement::awaits_replacement,
    reconcile::{Cache, ManagedNodeObject, PolicyObject},
};

pub(crate) struct Cluster {
    pub(crate) fleet: Fleet,
    pub(super) budgets: Budgets,
    /// This stays empty, because a new node gets a copy of each DaemonSet pod of the node that it replaces.
    pub(super) daemon_sets: DaemonSets,
    pub(super) policy_set: PolicySet,
    pub(super) policies: BTreeMap<String, Rc<StoredPolicy>>,
    /// A node gets a ManagedNode only once it is about to start, so that a step has few of them to look through.
    pub(super) managed_nodes: BTreeMap<String, Rc<StoredManagedNode>>,
    /// The names of the nodes to replace, in order.
    pub(crate) selected: Vec<Text>,
}

pub(crate) struct StoredPolicy {
    pub(super) name: String,
    pub(super) spec: DisruptionPolicySpec,
    pub(super) annotations: Labels,
    pub(super) status: DisruptionPolicyStatus,
}

#[derive(Clone)]
pub(crate) struct StoredManagedNode {
    pub(super) name: Text,
    pub(super) node_uid: Box<str>,
    pub(super) policy: String,
    pub(super) status: ManagedNodeStatus,
}

impl Cluster {
    /// The selected nodes that still exist, each with its policy.
    pub(crate) fn selected_hosts(&self) -> impl Iterator<Item = (Host<'_>, PolicyMatch<'_>)> {
        let hosts = self.selected.iter().filter_map(|name| self.fleet.host(name));
        hosts.filter_map(|host| match self.policy_set.adopt(host.node, None) {
            Adoption::By(policy) => Some((host, policy)),
            Adoption::None | Adoption::Undecided => None,
        })
    }

    /// The slots that the nodes in flight hold.
    pub(super) fn slots(&self) -> impl Iterator<Item = &Reservation> {
        self.policies.values().flat_map(|policy| &policy.status.ledger.reservations)
    }

    /// Whether the node of this slot has been removed, and the planner has yet to find its replacement.
    pub(super) fn awaits_machine(&self, slot: &Reservation) -> bool {
        let Some(status) = self.managed_nodes.get(&slot.node).map(|it| &it.status) else { return false };
        let needs_replacement = status.disruption.as_deref().is_some_and(awaits_replacement);
        status.phase == NodePhase::Recovering && needs_replacement && slot.replacement.is_none()
    }
}

impl Cache for Cluster {
    type ManagedNode = Rc<StoredManagedNode>;
    type Policy = Rc<StoredPolicy>;

    fn fleet(&self) -> &Fleet {
        &self.fleet
    }

    fn budgets(&self) -> &DisruptionBudgets {
        self.budgets.store()
    }

    fn daemon_sets(&self) -> &DaemonSets {
        &self.daemon_sets
    }

    fn policy_set(&self) -> &PolicySet {
        &self.policy_set
    }

    fn compile_policies(&self) -> PolicySet {
        let mut policy_set = PolicySet::default();
        policy_set.reach = self.policy_set.reach.clone();
        for policy in self.policies.values() {
            policy_set.add_policy(&policy.name, Ok(&policy.spec));
        }
        policy_set
    }

    fn policy(&self, name: &str) -> Option<Self::Policy> {
        self.policies.get(name).cloned()
    }

    fn policies(&self) -> Vec<Self::Policy> {
        self.policies.values().cloned().collect()
    }

    fn managed_node(&self, name: &str) -> Option<Self::ManagedNode> {
        self.managed_nodes.get(name).cloned()
    }

    fn managed_nodes(&self) -> impl Iterator<Item = (&str, ManagedNodeView<'_>)> {
        self.managed_nodes.values().map(|managed_node| (managed_node.name(), managed_node.view()))
    }
}

impl ManagedNodeObject for Rc<StoredManagedNode> {
    fn name(&self) -> &str {
        &self.name
    }

    fn view(&self) -> ManagedNodeView<'_> {
        let StoredManagedNode { node_uid, policy, status, .. } = &**self;
        ManagedNodeView { node_uid, policy: Some(policy), generation: 1, status, status_error: None }
    }

    fn is_terminating(&self) -> bool {
        false
    }
}

impl PolicyObject for Rc<StoredPolicy> {
    fn name(&self) -> &str {
        &self.name
    }

    fn spec(&self) -> Result<&DisruptionPolicySpec, &String> {
        Ok(&self.spec)
    }

    fn view(&self) -> PolicyView<'_> {
        PolicyView { generation: 1, annotations: &self.annotations, status: &self.status, status_error: None }
    }

    fn is_same_version(&self, other: &Self) -> bool {
        Rc::ptr_eq(self, other)
    }
}
