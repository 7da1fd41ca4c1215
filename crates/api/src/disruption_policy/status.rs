//! What a policy's nodes are doing, and what it has promised them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Conditions, DueReason, schema::Time};

/// What the disruption controller last saw, and its record of starts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DisruptionPolicyStatus {
    /// The generation that this status describes.
    pub observed_generation: i64,
    /// `Ready` is always present. `Halted`, `Paused`, and the warnings `Unlimited` and `NoDomains` are true or absent.
    pub conditions: Conditions,
    /// How many nodes it has adopted.
    pub nodes: i32,
    /// How many of them should go, for any reason.
    pub due: i32,
    /// How many have expired.
    pub expired: i32,
    /// How many have drifted.
    pub drifted: i32,
    /// How many are empty, whether or not `emptyAfter` has passed.
    pub empty: i32,
    /// How many disruptions are under way.
    pub in_flight: i32,
    /// How many more nodes the budgets would let start now, by reason. A reason that is absent has no limit.
    #[schemars(with = "BTreeMap<String, i32>")]
    pub allowed: BTreeMap<DueReason, i32>,
    /// The same in short: one number, or one each for Expired, Drifted and Empty.
    pub allowance: String,
    /// `open`, or when windows and freezes next let a node start. Absent without either.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_window: Option<String>,
    /// The nodes that a surge added and that were kept when it backed out.
    /// The next node of the same zone uses one of them instead of adding a machine.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub spares: Vec<String>,
    /// The controller's own record. A node starts only once it is written here.
    pub ledger: Ledger,
}

/// What must hold across restarts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Ledger {
    /// The budget slots that are taken.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reservations: Vec<Reservation>,
    /// When the latest nodes started, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<Time>")]
    pub starts: Vec<Timestamp>,
    /// The domain of the latest start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domain: Option<String>,
    /// Nodes created after this joined since the policy first started a node.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub newcomers_after: Option<Timestamp>,
    /// The UIDs of new nodes that have replaced one, for as long as they could be taken for another's replacement.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub replacements: Vec<String>,
    /// The UIDs of the nodes in `status.spares`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub spares: Vec<String>,
    /// The value of the resume annotation when last seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resume: Option<String>,
    /// When a halt was last cleared. What went wrong before that halts nothing again.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub resumed_at: Option<Timestamp>,
}

/// One node's budget slot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Reservation {
    /// The node's name.
    pub node: String,
    /// Its UID.
    #[serde(rename = "nodeUID")]
    pub node_uid: String,
    /// Why it goes.
    pub reason: DueReason,
    /// When it started. This tells one attempt from the next.
    #[schemars(with = "Time")]
    pub started_at: Timestamp,
    /// Only a node created after this can replace it.
    #[schemars(with = "Time")]
    pub newcomers_after: Timestamp,
    /// Its value of the label `oneDomainAtATime`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub domain: Option<String>,
    /// The name of the Ready node that has replaced it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replacement: Option<String>,
    /// The UID of the replacement, if that is a spare and no machine is added for this node.
    #[serde(default, rename = "spareUID", skip_serializing_if = "Option::is_none")]
    pub spare_uid: Option<String>,
    /// While the node has no replacement, this says why a new node that is Ready cannot be one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unusable_replacement: Option<String>,
}
