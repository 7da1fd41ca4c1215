//! What the controller has observed of an unhealthy node, as its ManagedNode stores it.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{DueReason, RepairAction, schema::Time};

/// What the controller has observed of the conditions that `due.unhealthy` lists.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeHealth {
    /// One clock for each rule whose condition is bad, or has been within the last 10 minutes.
    pub clocks: Vec<ConditionClock>,
    /// The node's Lease. It is read only while the node's `Ready` condition is Unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease: Option<ObservedLease>,
    /// How the node would be repaired now. It is absent unless the node is due for repair, and its kubelet is known to be
    /// alive or dead.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair: Option<Repair>,
}

/// How long one condition has been bad, by the controller's own clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConditionClock {
    /// The condition's type and its bad statuses, such as `Ready=False|Unknown`.
    pub rule: String,
    /// The time at which the condition was first seen to be bad.
    #[schemars(with = "Time")]
    pub started_at: Timestamp,
    /// Whether the condition is bad now.
    pub bad: bool,
    /// The time since which the condition has been seen to be bad, or good.
    #[schemars(with = "Time")]
    pub since: Timestamp,
    /// The seconds for which the condition was bad before `since`.
    #[serde(default)]
    pub earlier_seconds: i64,
    /// Whether the condition has turned bad again after a good time. Such a node stays due until the clock is cleared.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub flapping: bool,
}

/// A node's Lease, as the controller has seen it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ObservedLease {
    /// The Lease's `resourceVersion`. It is empty if the node has no Lease.
    pub version: String,
    /// The time at which the controller first saw that version.
    #[schemars(with = "Time")]
    pub since: Timestamp,
    /// What the Lease shows. It is absent until the Lease has changed, or has stayed the same for its whole duration.
    ///
    /// - `Alive`: The kubelet renews the Lease.
    /// - `Dead`: The kubelet has stopped renewing the Lease.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubelet: Option<Kubelet>,
}

/// Whether a node's kubelet still reaches the API server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Kubelet {
    /// The kubelet reports the node's status or renews its Lease, so it can stop pods.
    Alive,
    /// The node's `Ready` condition is Unknown, and its Lease has stopped changing.
    Dead,
}

/// How an unhealthy node is repaired.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Repair {
    /// What is done to the machine: `Replace`, `Reboot`, or `RebootThenReplace` if the node does not come back.
    pub action: RepairAction,
    /// A node whose kubelet is `Alive` is drained first. One whose kubelet is `Dead` is not.
    pub kubelet: Kubelet,
}

impl Repair {
    /// Whether the repair begins with a reboot.
    pub fn reboots(self) -> bool {
        self.action != RepairAction::Replace
    }

    /// Whether both repairs begin in the same way.
    pub fn begins_like(self, other: Self) -> bool {
        (self.reboots(), self.kubelet) == (other.reboots(), other.kubelet)
    }
}

impl DueReason {
    /// The reason whose rules a node is disrupted under. A repair that reboots follows those of `RebootRequired`.
    pub fn treated_as(self, repair: Option<Repair>) -> Self {
        if self == Self::Unhealthy && repair.is_some_and(Repair::reboots) { Self::RebootRequired } else { self }
    }
}
