//! ManagedNode: our record of one adopted node.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Conditions;

/// Which node this is about. The controller writes it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "nodekeep.dev",
    version = "v1alpha1",
    kind = "ManagedNode",
    category = "nodekeep",
    status = "ManagedNodeStatus",
    doc = "Says whether the Node of the same name is due to be retired, and why. Deleting it removes no node.",
    printcolumn(name = "Policy", type_ = "string", json_path = ".metadata.labels.nodekeep\\.dev/policy"),
    printcolumn(name = "Due", type_ = "string", json_path = ".status.due"),
    printcolumn(name = "Drift", type_ = "string", json_path = ".status.conditions[?(@.type==\"Drifted\")].reason"),
    printcolumn(name = "Blocked", type_ = "string", json_path = ".status.blockedBy[0].code"),
    printcolumn(name = "Expires", type_ = "string", json_path = ".status.expiresAt"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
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
    /// When the node was first seen Ready and without startup taints. Before that it is never empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub initialized_at: Option<Timestamp>,
    /// What stands in the way of retiring the node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub blocked_by: Vec<Blocker>,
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

/// One thing that stands in the way of retiring a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Blocker {
    /// What, as a stable code.
    #[schemars(with = "String")]
    pub code: BlockerCode,
    /// What, in words.
    pub message: String,
    /// Since when.
    #[schemars(with = "Time")]
    pub since: Timestamp,
}

/// The stable code of a [`Blocker`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum BlockerCode {
    /// Two policies select the node.
    Overlap,
    /// Our clock is too far from the API server's.
    ClockSkew,
}
