//! All that a plan is made from.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use nodekeep_api::{BlockerCode, DisruptionPolicyStatus, ManagedNodeStatus, NodePhase, marks};
use nodekeep_fleet::{Fleet, Labels, Node, Section};

use crate::disruption::{Clock, CurrentBlocker, DaemonSets, DisruptionBudgets, PolicySet};

/// A snapshot of the cluster.
pub struct ClusterSnapshot<'a> {
    /// Its nodes and pods.
    pub fleet: &'a Fleet,
    /// The kinds that the Fleet's catalog lacks.
    pub unreadable: &'a [Section],
    /// Its PodDisruptionBudgets.
    pub budgets: &'a DisruptionBudgets,
    /// Its DaemonSets.
    pub daemon_sets: &'a DaemonSets,
    /// The specs of its policies and baselines.
    pub pools: &'a PolicySet,
    /// The rest of each policy, by name.
    pub policies: BTreeMap<&'a str, PolicyView<'a>>,
    /// Its ManagedNodes, by name.
    pub records: HashMap<&'a str, ManagedNodeView<'a>>,
    /// The time.
    pub clock: Clock,
}

/// A DisruptionPolicy, but for its spec.
#[derive(Clone, Copy)]
pub struct PolicyView<'a> {
    /// Its generation.
    pub generation: i64,
    /// Its annotations.
    pub annotations: &'a Labels,
    /// Its status.
    pub status: &'a DisruptionPolicyStatus,
    /// Why its stored status cannot be read. `status` is then blank.
    pub status_error: Option<&'a str>,
}

/// A ManagedNode.
#[derive(Clone, Copy)]
pub struct ManagedNodeView<'a> {
    /// The UID of its Node.
    pub node_uid: &'a str,
    /// The name of its policy.
    pub policy: Option<&'a str>,
    /// Its generation.
    pub generation: i64,
    /// Its status.
    pub status: &'a ManagedNodeStatus,
    /// Why its stored status cannot be read. `status` is then blank.
    pub status_error: Option<&'a str>,
}

impl PolicyView<'_> {
    /// Whoever wrote the annotation wanted a pause, so any value but `false` gives one.
    pub(crate) fn is_paused(&self) -> bool {
        self.annotations.value(marks::PAUSED).is_some_and(|value| value != "false")
    }
}

impl ManagedNodeView<'_> {
    /// A node whose status cannot be read may be in any phase, so it counts as in flight.
    pub fn is_in_flight(&self) -> bool {
        self.status.phase != NodePhase::Active || self.status_error.is_some()
    }
}

/// The obstacle for an object of this kind and name whose status cannot be read.
pub(crate) fn unreadable_status(kind: &str, name: &str, error: &str) -> CurrentBlocker {
    let message = format!(
        "the status of {kind} {name} cannot be read ({error:.200}): run the version of nodekeep that wrote it, or \
         correct that field with `kubectl edit --subresource=status`"
    );
    CurrentBlocker::new(BlockerCode::UnreadableStatus, message).about_named(kind, name)
}

impl<'a> ClusterSnapshot<'a> {
    /// The ManagedNode of this very node, and not of an earlier one of its name.
    pub(crate) fn record_of(&self, node: &Node) -> Option<ManagedNodeView<'a>> {
        self.records.get(node.name.as_str()).copied().filter(|record| *record.node_uid == *node.uid)
    }
}
