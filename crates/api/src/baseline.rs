//! NodeBaseline: the software that nodes should run.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Conditions;

/// Patterns that the fields of a node's `status.nodeInfo` must match. In a pattern, `*` matches any text and `?`
/// matches one character. A field that is left out is not checked.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "nodekeep.dev",
    version = "v1alpha1",
    kind = "NodeBaseline",
    category = "nodekeep",
    status = "NodeBaselineStatus",
    doc = "A NodeBaseline describes the software that nodes should run. If a DisruptionPolicy names it in \
           `due.expect.baseline`, each node of that policy that runs other software has drifted.",
    printcolumn(name = "Kubelet", type_ = "string", json_path = ".spec.kubeletVersion"),
    printcolumn(name = "OS", type_ = "string", json_path = ".spec.osImage"),
    printcolumn(name = "Policies", type_ = "string", json_path = ".status.policies"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct NodeBaselineSpec {
    /// The pattern that the node's kubelet version must match, such as `v1.34.*`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    pub kubelet_version: Option<String>,
    /// The pattern that the node's OS image must match, such as `Ubuntu 24.04*`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    pub os_image: Option<String>,
    /// The pattern that the node's kernel version must match, such as `6.12.*`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    pub kernel_version: Option<String>,
    /// The pattern that the node's container runtime and its version must match, such as `containerd://2.*`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    pub container_runtime_version: Option<String>,
}

/// The state of the baseline, as the disruption controller last observed it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeBaselineStatus {
    /// The `metadata.generation` that the controller had seen when it wrote this status.
    pub observed_generation: i64,
    /// The baseline's only condition is `Ready`, which is true while the baseline is valid.
    pub conditions: Conditions,
    /// The DisruptionPolicies that name this baseline.
    pub policies: Vec<String>,
}
