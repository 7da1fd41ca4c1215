//! The `gc` section of the inventory's config file.

use std::fmt;

use nodekeep_api::Duration;
use nodekeep_fleet::{Selector, Text};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use super::DeleteKind;

/// A rule that makes a node or a pod garbage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Rule {
    /// A node that has been unready for `gc.deadNode.after`, or that has one of `gc.deadNode.conditions` True.
    DeadNode,
    /// A pod whose node is gone.
    OrphanedPod,
    /// A pod that has finished, or that the ledger lists as Done.
    TerminalPod,
    /// A pod that still exists `gc.stuckPod.after` past its `deletionTimestamp`.
    StuckPod,
    /// A pod that was deleted while it was Pending, and still exists.
    PendingDeletedPod,
    /// A pod that matches `gc.ledger.selector`, and that the ledger does not list.
    UnknownPod,
    /// A task that the ledger lists as Active, and that has no pod.
    LostTask,
}

impl Rule {
    /// All rules, in the order in which findings are sorted.
    pub const ALL: [Self; 7] = {
        use Rule::*;
        [DeadNode, OrphanedPod, TerminalPod, StuckPod, PendingDeletedPod, UnknownPod, LostTask]
    };
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What to do with a rule's garbage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub enum Action {
    /// Do not look for it.
    Ignore,
    /// List it in the API and count it in the metrics.
    #[default]
    Report,
    /// Report it, and delete it once no guard blocks that.
    Delete,
}

/// The settings of garbage collection: the rules, the ledger and the hourly limits.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GcConfig {
    pub(super) dead_node: NodeRule,
    orphaned_pod: PodRule,
    terminal_pod: PodRule,
    stuck_pod: PodRule,
    pending_deleted_pod: PodRule,
    unknown_pod: PodRule,
    /// The ledger, which is an external system that lists the pods that should exist.
    pub ledger: Option<LedgerSource>,
    max_deletes_per_hour: Limits,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct NodeRule {
    action: Action,
    after: Option<Duration>,
    #[serde(deserialize_with = "selector")]
    pub(super) selector: Selector,
    pub(super) conditions: Vec<Text>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default)]
struct PodRule {
    action: Action,
    after: Option<Duration>,
}

/// The ledger's address, and the selector of the pods that it owns.
#[derive(Debug, Deserialize)]
pub struct LedgerSource {
    /// The URL that returns the ledger's task list.
    pub url: String,
    #[serde(deserialize_with = "selector")]
    pub(super) selector: Selector,
}

#[derive(Debug, Deserialize)]
#[serde(default)]
struct Limits {
    nodes: u32,
    pods: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self { nodes: 10, pods: 1000 }
    }
}

fn selector<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Selector, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
}

impl GcConfig {
    /// Validates the settings against each other. Returns the path of the first invalid field, and how to fix it.
    pub fn contradiction(&self) -> Option<([&'static str; 2], &'static str)> {
        let is_empty = |selector: &Selector| selector.requirements().is_empty();
        if self.dead_node.action == Action::Delete && is_empty(&self.dead_node.selector) {
            Some((["deadNode", "action"], "Delete needs a selector: set gc.deadNode.selector, such as \"pool=batch\""))
        } else if self.dead_node.conditions.iter().any(|condition| **condition == *"Ready") {
            Some((["deadNode", "conditions"], "remove Ready: a node counts as dead while a listed condition is True"))
        } else if self.ledger.as_ref().is_some_and(|ledger| is_empty(&ledger.selector)) {
            Some((["ledger", "selector"], "write the labels of the ledger's pods, or all other pods count as unknown"))
        } else if self.unknown_pod.action == Action::Delete && self.ledger.is_none() {
            Some((["unknownPod", "action"], "Delete needs gc.ledger"))
        } else {
            None
        }
    }

    /// The action for the garbage that `rule` finds.
    pub fn action(&self, rule: Rule) -> Action {
        match rule {
            Rule::DeadNode => self.dead_node.action,
            Rule::OrphanedPod => self.orphaned_pod.action,
            Rule::TerminalPod => self.terminal_pod.action,
            Rule::StuckPod => self.stuck_pod.action,
            Rule::PendingDeletedPod => self.pending_deleted_pod.action,
            Rule::UnknownPod => self.unknown_pod.action,
            Rule::LostTask => Action::Report,
        }
    }

    /// How many objects of this kind may be deleted in any hour.
    pub fn limit(&self, kind: DeleteKind) -> u32 {
        match kind {
            DeleteKind::Nodes => self.max_deletes_per_hour.nodes,
            DeleteKind::Pods => self.max_deletes_per_hour.pods,
        }
    }

    /// How long an object must have matched `rule` before it is garbage.
    pub(super) fn after(&self, rule: Rule) -> Duration {
        let minutes = |count: u64| Duration::from_secs(count * 60);
        match rule {
            Rule::DeadNode => self.dead_node.after.unwrap_or(minutes(60)),
            Rule::OrphanedPod => self.orphaned_pod.after.unwrap_or(minutes(1)),
            Rule::TerminalPod => self.terminal_pod.after.unwrap_or(minutes(24 * 60)),
            Rule::StuckPod => self.stuck_pod.after.unwrap_or(minutes(30)),
            Rule::PendingDeletedPod => self.pending_deleted_pod.after.unwrap_or(minutes(1)),
            Rule::UnknownPod => self.unknown_pod.after.unwrap_or(minutes(5)),
            // A task that was just accepted has no pod yet, so it gets a minute. A shorter `unknownPod.after` means
            // that the ledger and the cluster agree sooner, so that time applies here too.
            Rule::LostTask => self.after(Rule::UnknownPod).min(minutes(1)),
        }
    }
}
