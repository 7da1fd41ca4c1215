//! One piece of garbage, in the shape that the API gives it.

use jiff::Timestamp;
use nodekeep_fleet::{Key, Text};
use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use super::Rule;

/// One piece of garbage.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    /// The rule that found it.
    pub rule: Rule,
    /// What it is.
    pub kind: FindingKind,
    /// Its namespace and name.
    #[serde(flatten, serialize_with = "names")]
    #[schemars(with = "Names")]
    pub key: Key,
    /// Since when the rule has held.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub since: Timestamp,
    /// What makes it garbage.
    pub message: String,
    /// The node of a pod, or of a task whose ledger names one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<Text>,
    /// For a lost task with a node, whether that went too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_gone: Option<bool>,
    /// What keeps it from being deleted. If nothing does, the leader is about to.
    pub blocked_by: Vec<Guard>,
    /// How it would be deleted.
    #[serde(skip)]
    pub manner: Manner,
    /// Tells it from other objects that have had its name.
    #[serde(skip)]
    pub(super) created: Timestamp,
}

#[derive(Serialize, JsonSchema)]
struct Names<'a> {
    /// Empty for a node.
    namespace: &'a str,
    name: &'a str,
}

fn names<S: Serializer>(key: &Key, serializer: S) -> Result<S::Ok, S::Error> {
    Names { namespace: &key.namespace, name: &key.name }.serialize(serializer)
}

/// What a finding is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub enum FindingKind {
    /// A node.
    Node,
    /// A pod, or for a lost task the pod that it lacks.
    Pod,
}

/// How an object is deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Manner {
    /// As by `kubectl delete`. A kubelet stops the pod, and writes its last phase.
    Graceful,
    /// No kubelet will answer: the pod is marked Failed unless it has finished, and is given no grace.
    Forced,
}

/// All that must stay the same from the first sight of a finding until it is deleted.
pub(super) type Fingerprint = (Rule, Key, Timestamp, Timestamp, Manner);

impl Finding {
    pub(super) fn new(rule: Rule, key: Key, since: Timestamp, message: String) -> Self {
        Self {
            rule,
            kind: if rule == Rule::DeadNode { FindingKind::Node } else { FindingKind::Pod },
            key,
            since,
            message,
            node: None,
            node_gone: None,
            blocked_by: Vec::new(),
            manner: Manner::Graceful,
            created: Timestamp::UNIX_EPOCH,
        }
    }

    pub(super) fn fingerprint(&self) -> Fingerprint {
        (self.rule, self.key.clone(), self.created, self.since, self.manner)
    }
}

/// One thing that keeps garbage from being deleted.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Guard {
    /// As a stable code.
    pub code: GuardCode,
    /// In words.
    pub message: String,
}

/// The stable code of a guard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub enum GuardCode {
    /// The node's Lease was renewed lately.
    LiveLease,
    /// The node is of the control plane, or an autoscaler's.
    NotOurs,
    /// The disruption controller has marked the node.
    Disrupting,
    /// The node or a pod has opted out.
    DoNotDisrupt,
    /// A pod with an identity or a volume may still run on the node.
    StatefulPod,
    /// The pod may still run, so only its kubelet may end it.
    MayStillRun,
    /// The pod mirrors a static one.
    MirrorPod,
    /// The pod's Job has not finished.
    UnfinishedJob,
    /// The ledger calls the pod Active.
    LedgerActive,
    /// The ledger has failed, or is empty.
    LedgerUnavailable,
    /// It has been deleted, and finalizers hold it.
    Finalizers,
    /// Something that a guard needs cannot be read.
    Unreadable,
    /// Our caches or clock are in doubt.
    Stale,
    /// At least 55% of the nodes in the object's zone or in the cluster are not Ready, or were so recently.
    Outage,
    /// Its rule does not delete.
    ReportOnly,
    /// Nothing else blocks it, and that must hold for a while.
    Quarantine,
    /// The hour's deletes are used up.
    Budget,
}

impl GuardCode {
    /// A guard with this code.
    pub fn because(self, message: impl Into<String>) -> Guard {
        Guard { code: self, message: message.into() }
    }
}
