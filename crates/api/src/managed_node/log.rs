//! What a disruption has done so far, as its ManagedNode stores it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{DepartedPod, PhaseStart, PodIdentity};

/// What the disruption has done so far. The attempt's NodeDisruption is written from it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DisruptionLog {
    /// Why the node was due when the disruption started.
    pub message: String,
    /// The user who asked for the disruption, if one did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requested_by: Option<String>,
    /// The Node's `spec.providerID`.
    #[serde(rename = "providerID", skip_serializing_if = "String::is_empty")]
    pub provider_id: String,
    /// The phases that the node has entered, in order.
    pub phases: Vec<PhaseStart>,
    /// The pods that have yet to leave the node. They are stored before their eviction, so that a crash loses none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub remaining: Vec<RemainingPod>,
    /// The pods that have left the node or will go down with it, in order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub departed: Vec<DepartedPod>,
}

/// A pod that has yet to leave a node that is being drained.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RemainingPod {
    /// Which pod it is.
    #[serde(flatten)]
    pub pod: PodIdentity,
    /// Whether the pod has been detached from its ReplicaSet, under `drain.replaceFirst`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub detached: bool,
}
