//! The `gc` of the inventory's config.

use std::fmt;

use nodekeep_api::Duration;
use nodekeep_fleet::{Selector, Text};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use super::DeleteKind;

/// A sort of garbage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Rule {
    /// A node that has long been unready, or has a condition that says it has stopped.
    DeadNode,
    /// A pod whose node is gone.
    OrphanedPod,
    /// A pod that has finished, or that the ledger calls Done.
    TerminalPod,
    /// A pod that is long past its `deletionTimestamp`.
    StuckPod,
    /// A pod that was deleted before it started, and is still there.
    PendingDeletedPod,
    /// A pod in the ledger's scope that the ledger does not know.
    UnknownPod,
    /// An Active entry of the ledger that has no pod.
    LostTask,
}

impl Rule {
    /// Every rule.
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
    /// Nothing.
    Ignore,
    /// List and count it.
    #[default]
    Report,
    /// Delete it too.
    Delete,
}

/// The rules, the ledger and the limits.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GcConfig {
    pub(super) dead_node: NodeRule,
    orphaned_pod: PodRule,
    terminal_pod: PodRule,
    stuck_pod: PodRule,
    pending_deleted_pod: PodRule,
    unknown_pod: PodRule,
    /// Who knows which pods should exist.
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

/// Where the ledger is, and which pods it answers for.
#[derive(Debug, Deserialize)]
pub struct LedgerSource {
    /// Its URL.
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
    /// The path to a field that contradicts another, and what to write.
    pub fn contradiction(&self) -> Option<([&'static str; 2], &'static str)> {
        let is_empty = |selector: &Selector| selector.requirements().is_empty();
        if self.dead_node.action == Action::Delete && is_empty(&self.dead_node.selector) {
            Some((["deadNode", "action"], "Delete needs a selector beside it, such as \"pool=batch\""))
        } else if self.dead_node.conditions.iter().any(|condition| **condition == *"Ready") {
            Some((["deadNode", "conditions"], "these are conditions that mean death while True, which Ready does not"))
        } else if self.ledger.as_ref().is_some_and(|ledger| is_empty(&ledger.selector)) {
            Some((["ledger", "selector"], "write the labels of the ledger's pods, or every other pod would be unknown"))
        } else if self.unknown_pod.action == Action::Delete && self.ledger.is_none() {
            Some((["unknownPod", "action"], "Delete needs gc.ledger"))
        } else {
            None
        }
    }

    /// What is done with this rule's garbage.
    pub fn action(&self, rule: Rule) -> Action {
        self.settings(rule).0.action
    }

    /// How many may be deleted in any hour.
    pub fn limit(&self, kind: DeleteKind) -> u32 {
        match kind {
            DeleteKind::Nodes => self.max_deletes_per_hour.nodes,
            DeleteKind::Pods => self.max_deletes_per_hour.pods,
        }
    }

    pub(super) fn after(&self, rule: Rule) -> Duration {
        let (settings, default_minutes) = self.settings(rule);
        settings.after.unwrap_or(Duration::from_secs(default_minutes * 60))
    }

    fn settings(&self, rule: Rule) -> (PodRule, u64) {
        match rule {
            Rule::DeadNode => (PodRule { action: self.dead_node.action, after: self.dead_node.after }, 60),
            Rule::OrphanedPod => (self.orphaned_pod, 1),
            Rule::TerminalPod => (self.terminal_pod, 24 * 60),
            Rule::StuckPod => (self.stuck_pod, 30),
            Rule::PendingDeletedPod => (self.pending_deleted_pod, 1),
            Rule::UnknownPod => (self.unknown_pod, 5),
            // A task that was just accepted has no pod yet. Whoever has shortened the one lag has a quick ledger.
            Rule::LostTask => {
                let after = self.unknown_pod.after.filter(|after| *after < Duration::from_secs(60));
                (PodRule { action: Action::Report, after }, 1)
            }
        }
    }
}
