//! NodeBaseline: the software that nodes should run.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Conditions;

/// Patterns for a node's `status.nodeInfo`, where `*` stands for any text and `?` for one character.
/// A field that is left out is not checked.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "nodekeep.dev",
    version = "v1alpha1",
    kind = "NodeBaseline",
    category = "nodekeep",
    status = "NodeBaselineStatus",
    doc = "The software that nodes should run. A node that differs has drifted, if its DisruptionPolicy names this.",
    printcolumn(name = "Kubelet", type_ = "string", json_path = ".spec.kubeletVersion"),
    printcolumn(name = "OS", type_ = "string", json_path = ".spec.osImage"),
    printcolumn(name = "Policies", type_ = "string", json_path = ".status.policies"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct NodeBaselineSpec {
    /// Such as `v1.34.*`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    pub kubelet_version: Option<String>,
    /// Such as `Ubuntu 24.04*`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    pub os_image: Option<String>,
    /// Such as `6.12.*`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    pub kernel_version: Option<String>,
    /// Such as `containerd://2.*`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    pub container_runtime_version: Option<String>,
}

/// What the disruption controller last saw.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeBaselineStatus {
    /// The generation that this status describes.
    pub observed_generation: i64,
    /// `Ready`.
    pub conditions: Conditions,
    /// The DisruptionPolicies that name this baseline.
    pub policies: Vec<String>,
}
