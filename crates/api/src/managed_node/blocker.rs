//! What keeps a node from being retired.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use crate::schema::Time;

/// One thing that stands in the way of retiring a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Blocker {
    /// What, as a stable code.
    #[schemars(with = "String")]
    pub code: BlockerCode,
    /// What, in words.
    pub message: String,
    /// Whether the blocker passes by itself. It is absent only where an earlier version wrote the status.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<BlockerState>,
    /// The object that blocks the node, if one does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub object: Option<Box<BlockingObject>>,
    /// Since when the node has had a blocker with this code and state.
    #[schemars(with = "Time")]
    pub since: Timestamp,
}

/// Whether a blocker passes by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum BlockerState {
    /// Someone must act.
    Stuck,
    /// The blocker passes with no one's help.
    Waiting,
}

/// The object that blocks a node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct BlockingObject {
    /// The object's kind, such as `Pod` or `PodDisruptionBudget`.
    pub kind: String,
    /// The object's namespace. It is absent for a cluster-scoped object.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// The object's name.
    pub name: String,
}

impl fmt::Display for BlockingObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {}{separator}{}", self.kind, self.namespace, self.name)
    }
}

/// The stable code of a [`Blocker`]. Those that are least likely to pass by themselves come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, VariantArray)]
pub enum BlockerCode {
    /// The status of the policy, or of one of its ManagedNodes, cannot be read by this version.
    UnreadableStatus,
    /// Two policies select the node.
    Overlap,
    /// Our clock is too far from the API server's.
    ClockSkew,
    /// The policy has halted.
    Halted,
    /// The policy is paused.
    Paused,
    /// The provider cannot be used, or would not take the node.
    Provider,
    /// The node is unready or new, or another tool has it.
    NodeBusy,
    /// The node or one of its pods has opted out.
    DoNotDisrupt,
    /// No controller would recreate one of its pods.
    UnmanagedPod,
    /// Data would be lost with it.
    LocalData,
    /// One of its pods could return after its eviction, and may not go down with the node.
    ToleratesDrain,
    /// One of its pods may not be evicted now.
    PodDisruptionBudget,
    /// Something other than a PodDisruptionBudget, such as a webhook, refuses to let one of its pods be evicted.
    EvictionRefused,
    /// One of its pods is not known to fit elsewhere.
    NoRoom,
    /// The node is cordoned, and waits for the pod of a Job to finish.
    RunningJob,
    /// Its last attempt backed out.
    Backoff,
    /// Too few nodes would be left.
    MinNodes,
    /// A freeze is on.
    Freeze,
    /// No window is open.
    OutsideWindow,
    /// Too many nodes have started lately.
    Rate,
    /// Another domain has a node that is going or unready.
    OtherDomain,
    /// Too many nodes are going or unavailable.
    Budget,
    /// The policy's gate has not passed for it.
    Gate,
    /// The policy only observes.
    ObserveMode,
}

impl BlockerCode {
    /// Every code.
    pub const ALL: &[Self] = <Self as VariantArray>::VARIANTS;

    /// The state that a blocker with this code has, unless whoever reports the blocker knows better.
    pub fn usual_state(self) -> BlockerState {
        match self {
            Self::Paused
            | Self::RunningJob
            | Self::Backoff
            | Self::MinNodes
            | Self::Freeze
            | Self::OutsideWindow
            | Self::Rate
            | Self::OtherDomain
            | Self::Budget
            | Self::Gate
            | Self::ObserveMode => BlockerState::Waiting,
            Self::UnreadableStatus
            | Self::Overlap
            | Self::ClockSkew
            | Self::Halted
            | Self::Provider
            | Self::NodeBusy
            | Self::DoNotDisrupt
            | Self::UnmanagedPod
            | Self::LocalData
            | Self::ToleratesDrain
            | Self::PodDisruptionBudget
            | Self::EvictionRefused
            | Self::NoRoom => BlockerState::Stuck,
        }
    }

    /// Whether the code means that the user has told the whole policy to start no node.
    pub fn holds_policy(self) -> bool {
        matches!(self, Self::ObserveMode | Self::Paused)
    }
}
