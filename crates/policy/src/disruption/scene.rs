//! All that a plan is made from.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use nodekeep_api::{DisruptionPolicyStatus, ManagedNodeStatus, NodePhase, marks};
use nodekeep_fleet::{Fleet, Labels, Node, Section};

use super::{Clock, DisruptionBudgets, Pools};

/// A snapshot of the cluster.
pub struct Scene<'a> {
    /// Its nodes and pods.
    pub fleet: &'a Fleet,
    /// The kinds that the Fleet's catalog lacks.
    pub unreadable: &'a [Section],
    /// Its PodDisruptionBudgets.
    pub budgets: &'a DisruptionBudgets,
    /// The specs of its policies and baselines.
    pub pools: &'a Pools,
    /// The rest of each policy, by name.
    pub policies: BTreeMap<&'a str, PolicyState<'a>>,
    /// Its ManagedNodes, by name.
    pub records: HashMap<&'a str, RecordState<'a>>,
    /// The time.
    pub clock: Clock,
}

/// A DisruptionPolicy, but for its spec.
#[derive(Clone, Copy)]
pub struct PolicyState<'a> {
    /// Its generation.
    pub generation: i64,
    /// Its annotations.
    pub annotations: &'a Labels,
    /// Its status.
    pub status: &'a DisruptionPolicyStatus,
}

/// A ManagedNode.
#[derive(Clone, Copy)]
pub struct RecordState<'a> {
    /// The UID of its Node.
    pub node_uid: &'a str,
    /// The name of its policy.
    pub policy: Option<&'a str>,
    /// Its generation.
    pub generation: i64,
    /// Its status.
    pub status: &'a ManagedNodeStatus,
}

impl PolicyState<'_> {
    /// Whoever wrote the annotation wanted a pause, so any value but `false` gives one.
    pub(super) fn is_paused(&self) -> bool {
        self.annotations.value(marks::PAUSED).is_some_and(|value| value != "false")
    }
}

impl RecordState<'_> {
    pub(super) fn is_in_flight(&self) -> bool {
        self.status.phase != NodePhase::Active
    }
}

impl<'a> Scene<'a> {
    /// The ManagedNode of this very node, and not of an earlier one of its name.
    pub(super) fn record_of(&self, node: &Node) -> Option<RecordState<'a>> {
        self.records.get(node.name.as_str()).copied().filter(|record| *record.node_uid == *node.uid)
    }
}
