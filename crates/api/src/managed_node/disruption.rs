//! How far a node's retirement has come.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Call, DueReason, Machine, Provider, ReplacementNeeds, Surge, schema::Time};

/// Where a node is on its way out. All but Active hold a budget slot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum NodePhase {
    /// It is in service.
    #[default]
    Active,
    /// It is cordoned, and will be checked again.
    Marked,
    /// A machine is being added for it, or removed again.
    Surging,
    /// Its pods are being evicted.
    Draining,
    /// It is drained, and the provider has it.
    Removing,
    /// It is gone. Its replacement and its workloads are awaited.
    Recovering,
}

impl NodePhase {
    /// Those that hold a budget slot.
    pub const IN_FLIGHT: [Self; 5] = [Self::Marked, Self::Surging, Self::Draining, Self::Removing, Self::Recovering];
}

/// A disruption that is under way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Disruption {
    /// Why the node goes.
    pub reason: DueReason,
    /// The `startedAt` of its reservation.
    #[schemars(with = "Time")]
    pub started_at: Timestamp,
    /// When the present phase began.
    #[schemars(with = "Time")]
    pub since: Timestamp,
    /// What it waits for, in words.
    #[serde(default)]
    pub waiting_for: String,
    /// The policy's provider when the node was handed to it.
    pub provider: Provider,
    /// The node, as the provider is told of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine: Option<Machine>,
    /// What the provider has in hand.
    #[serde(default, skip_serializing_if = "is_blank")]
    pub call: Call,
    /// The machine that is added before the drain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub surge: Option<Surge>,
    /// Whether the machine came back under the same Node, and so is its own replacement.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_place: bool,
    /// What a new node must have to count as the replacement.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replacement_needs: Option<ReplacementNeeds>,
    /// The wait for the node's Jobs under `drain.waitForJobs`. It is absent if no Job was running.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job_wait: Option<JobWait>,
    /// When `drain.loadBalancerDelay` had passed and evictions could begin. The drain's timeouts start then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub evicting_since: Option<Timestamp>,
    /// Since when the node has waited for kured before it backs out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub awaiting_kured_since: Option<Timestamp>,
    /// When the newest of the node's pods was created, as the evictions began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub newest_pod: Option<Timestamp>,
    /// The owners of its pods, which must be whole again before the slot is free.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workloads: Vec<EvictedWorkload>,
    /// When its last pod and volume had left.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub drained_at: Option<Timestamp>,
    /// Whether the drain outlasted `forceAfter`, so that pods may have been left on the node.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub forced: bool,
    /// When its replacement was Ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub replaced_at: Option<Timestamp>,
    /// When the wait was found to have outlasted the provider's timeout.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub late_at: Option<Timestamp>,
}

/// A cordoned node's wait for its Jobs to finish.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct JobWait {
    /// When the wait ended. It ends only inside a window.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub ended_at: Option<Timestamp>,
}

fn is_blank(call: &Call) -> bool {
    *call == Call::default()
}

/// The owner of an evicted pod.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EvictedWorkload {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its kind.
    pub kind: String,
    /// Its `apiVersion`.
    pub api_version: String,
    /// How many of its pods were Ready before.
    pub ready: i32,
    /// If its pods tolerate the drain, when the newest was created as their eviction began. A newer one stays on the node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub newest_evicted_pod: Option<Timestamp>,
}

/// A disruption that backed out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    /// The `startedAt` of its reservation.
    #[schemars(with = "Time")]
    pub started_at: Timestamp,
    /// Why it backed out.
    pub message: String,
    /// The node does not start again before this.
    #[schemars(with = "Time")]
    pub retry_at: Timestamp,
    /// How many of the node's drains have failed.
    #[serde(default)]
    pub failures: i32,
    /// The UID of the node that the attempt's surge added, if that node was kept as a spare.
    #[serde(default, rename = "spareUID", skip_serializing_if = "Option::is_none")]
    pub spare_uid: Option<String>,
}
