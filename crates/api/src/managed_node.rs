//! ManagedNode: our record of one adopted node.

mod blocker;
mod disruption;
mod provision;
mod replacement;

use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::{blocker::*, disruption::*, provision::*, replacement::*};
use crate::{Condition, ConditionType, Conditions, Ledger, Reservation, lenient::known_entries, schema::Time};

/// Which node this is about. The controller writes it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "nodekeep.dev",
    version = "v1alpha1",
    kind = "ManagedNode",
    category = "nodekeep",
    status = "ManagedNodeStatus",
    doc = "Says whether the Node of the same name is due to be retired, and how far that has come. \
           Deleting it removes no node.",
    printcolumn(name = "Policy", type_ = "string", json_path = ".metadata.labels.nodekeep\\.dev/policy"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Due", type_ = "string", json_path = ".status.due"),
    printcolumn(name = "Drift", type_ = "string", json_path = ".status.conditions[?(@.type==\"Drifted\")].reason"),
    printcolumn(name = "Blocked", type_ = "string", json_path = ".status.blockedBy[0].code"),
    printcolumn(name = "Expires", type_ = "string", json_path = ".status.expiresAt"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Waiting-For", type_ = "string", priority = 1, json_path = ".status.disruption.waitingFor"),
    printcolumn(name = "Why-Blocked", type_ = "string", priority = 1, json_path = ".status.blockedBy[0].message")
)]
pub struct ManagedNodeSpec {
    /// The UID of the Node. A later Node of the same name is another node.
    #[serde(rename = "nodeUID")]
    #[schemars(length(min = 1, max = 128), extend("x-kubernetes-validations" = [{
        "rule": "self == oldSelf",
        "message": "nodeUID cannot change: delete the ManagedNode, and the controller makes a new one",
    }]))]
    pub node_uid: String,
}

/// What the disruption controller last saw.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ManagedNodeStatus {
    /// The generation that this status describes.
    pub observed_generation: i64,
    /// `Expired`, `Drifted` and `Empty` are true or absent. `Ready` is false while one of them cannot be checked.
    pub conditions: Conditions,
    /// The first reason why the node should go, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub due: Option<DueReason>,
    /// When the node expires.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub expires_at: Option<Timestamp>,
    /// When its machine was last replaced under the same Node. Its age counts from then.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub renewed_at: Option<Timestamp>,
    /// When the node was first seen Ready and without startup taints. Before that it is never empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub initialized_at: Option<Timestamp>,
    /// What stands in the way of retiring the node.
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "known_entries")]
    pub blocked_by: Vec<Blocker>,
    /// Where the node is on its way out.
    pub phase: NodePhase,
    /// The disruption that is under way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disruption: Option<Box<Disruption>>,
    /// The latest disruption that backed out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_attempt: Option<Box<Attempt>>,
    /// What has gone wrong with its machine in the latest disruption.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mishap: Option<Box<MachineFailure>>,
    /// The latest run of the policy's gate for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gate: Option<Box<GateRun>>,
    /// Set on a node that joined after its policy began to retire nodes, until it is seen Ready and as expected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probation: Option<Probation>,
    /// When it failed that probation.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub born_drifted_at: Option<Timestamp>,
}

impl ManagedNodeStatus {
    /// The condition that makes the node due.
    pub fn cause(&self) -> Option<&Condition> {
        self.conditions.get(match self.due? {
            DueReason::Expired => ConditionType::Expired,
            DueReason::Drifted => ConditionType::Drifted,
            DueReason::Empty => ConditionType::Empty,
        })
    }

    /// Whether the node has backed out of the disruption that this slot was for.
    pub fn has_given_up(&self, reservation: &Reservation) -> bool {
        self.last_attempt.as_ref().is_some_and(|attempt| attempt.started_at == reservation.started_at)
    }

    /// The slot in `ledger` of the node with this status and UID, unless it has given that up.
    pub fn slot_in<'a>(&self, ledger: &'a Ledger, node_uid: &str) -> Option<&'a Reservation> {
        ledger.reservations.iter().find(|held| held.node_uid == node_uid).filter(|held| !self.has_given_up(held))
    }
}

/// Whether a new node is as its policy expects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Probation {
    /// Not yet. It is no replacement, and does not start.
    Pending,
    /// It was still drifted five minutes after it was Ready.
    BornDrifted,
}

/// Why a node should go, most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum DueReason {
    /// It has reached `expireAfter`.
    Expired,
    /// It differs from what is expected.
    Drifted,
    /// It has been empty for `emptyAfter`.
    Empty,
}

impl DueReason {
    /// Every reason.
    pub const ALL: [Self; 3] = [Self::Expired, Self::Drifted, Self::Empty];
}
