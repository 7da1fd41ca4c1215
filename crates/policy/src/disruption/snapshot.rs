//! Everything that a plan is made from.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use nodekeep_api::{BlockerCode, DisruptionPolicyStatus, ManagedNodeStatus, NodePhase, marks};
use nodekeep_fleet::{CatalogKind, Fleet, Labels, Node};

use crate::disruption::{Clock, CurrentBlocker, DaemonSets, DisruptionBudgets, PolicySet};

/// A snapshot of the cluster.
pub struct ClusterSnapshot<'a> {
    /// The nodes and pods, and the objects that decide where pods fit.
    pub fleet: &'a Fleet,
    /// The kinds that could not be read into the fleet's catalog.
    pub unreadable: &'a [CatalogKind],
    /// The PodDisruptionBudgets.
    pub budgets: &'a DisruptionBudgets,
    /// The DaemonSets.
    pub daemon_sets: &'a DaemonSets,
    /// The compiled specs of the policies and baselines.
    pub pools: &'a PolicySet,
    /// The metadata and status of each policy, by name.
    pub policies: BTreeMap<&'a str, PolicyView<'a>>,
    /// The ManagedNodes, by name.
    pub records: HashMap<&'a str, ManagedNodeView<'a>>,
    /// The time.
    pub clock: Clock,
}

/// The metadata and status of a DisruptionPolicy.
#[derive(Clone, Copy)]
pub struct PolicyView<'a> {
    /// The object's generation.
    pub generation: i64,
    /// The object's annotations.
    pub annotations: &'a Labels,
    /// The object's status.
    pub status: &'a DisruptionPolicyStatus,
    /// Why the stored status cannot be read. `status` is then blank.
    pub status_error: Option<&'a str>,
}

/// The contents of a ManagedNode.
#[derive(Clone, Copy)]
pub struct ManagedNodeView<'a> {
    /// The UID of the Node that the ManagedNode is about.
    pub node_uid: &'a str,
    /// The name of the node's policy.
    pub policy: Option<&'a str>,
    /// The object's generation.
    pub generation: i64,
    /// The object's status.
    pub status: &'a ManagedNodeStatus,
    /// Why the stored status cannot be read. `status` is then blank.
    pub status_error: Option<&'a str>,
}

impl PolicyView<'_> {
    /// Whoever wrote the annotation wanted a pause, so any value but `false` gives one.
    pub(crate) fn is_paused(&self) -> bool {
        self.annotations.value(marks::PAUSED).is_some_and(|value| value != "false")
    }

    /// A sentence that says who has paused the policy of this name and why, if it is paused.
    pub fn pause(&self, name: &str) -> Option<String> {
        if !self.is_paused() {
            return None;
        }
        let by = self.annotations.value(marks::PAUSED_BY).map(|user| format!(" by {user:.200}")).unwrap_or_default();
        let why = self.annotations.value(marks::PAUSE_REASON).map(|why| format!(" ({why:.200})")).unwrap_or_default();
        Some(format!("the policy is paused{by}{why}: run `kubectl nodekeep resume {name}` to go on"))
    }
}

impl ManagedNodeView<'_> {
    /// A node whose status cannot be read may be in any phase, so it counts as in flight.
    pub fn is_in_flight(&self) -> bool {
        self.status.phase != NodePhase::Active || self.status_error.is_some()
    }

    /// Whether this ManagedNode's disruption has removed its Node, and no later Node has taken the name.
    pub(crate) fn has_lost_node(&self, fleet: &Fleet, name: &str) -> bool {
        self.status.phase >= NodePhase::Removing && !fleet.has_node(&name.into())
    }
}

/// The blocker for an object of this kind and name whose status cannot be read.
pub(crate) fn unreadable_status(kind: &str, name: &str, error: &str) -> CurrentBlocker {
    let message = format!(
        "the status of {kind} {name} cannot be read ({error:.200}): run the version of nodekeep that wrote it, or \
         correct that field with `kubectl edit --subresource=status`"
    );
    CurrentBlocker::new(BlockerCode::UnreadableStatus, message).about_named(kind, name)
}

impl<'a> ClusterSnapshot<'a> {
    /// The ManagedNode of this node. That of an earlier Node with the same name does not count.
    pub(crate) fn managed_node_of(&self, node: &Node) -> Option<ManagedNodeView<'a>> {
        self.records.get(node.name.as_str()).copied().filter(|view| *view.node_uid == *node.uid)
    }
}
