//! SimulatedNodeGroup: a cloud node group without a cloud.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Conditions, Duration, Taint};

/// How many nodes to keep, and what a new one looks like.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "nodekeep.dev",
    version = "v1alpha1",
    kind = "SimulatedNodeGroup",
    category = "nodekeep",
    status = "SimulatedNodeGroupStatus",
    doc = "Keeps a number of simulated nodes. A deleted one comes back under a new name, from the current template.",
    scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    ),
    validation = Rule::new("size(self.metadata.name) <= 54")
        .message("the names of its nodes must fit in a label: write at most 54 characters"),
    printcolumn(name = "Desired", type_ = "integer", json_path = ".spec.replicas"),
    printcolumn(name = "Current", type_ = "integer", json_path = ".status.replicas"),
    printcolumn(name = "Ready", type_ = "integer", json_path = ".status.readyReplicas"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct SimulatedNodeGroupSpec {
    /// How many nodes to keep.
    #[serde(default = "one")]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self >= 0 && self <= 20000",
        "message": "write 0 to 20000 replicas",
    }]))]
    pub replicas: i32,
    /// How long a new node takes to become Ready.
    #[serde(default = "two_seconds")]
    pub boot_time: Duration,
    /// The zones to spread the nodes over.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100), inner(length(min = 1, max = 63)))]
    pub zones: Vec<String>,
    /// What a new node looks like. Editing it changes no node that exists.
    #[serde(default)]
    pub template: NodeTemplate,
}

fn one() -> i32 {
    1
}

fn two_seconds() -> Duration {
    std::time::Duration::from_secs(2).into()
}

/// What a new node looks like.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeTemplate {
    /// Its labels.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Its annotations.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    /// Its taints, beside the simulator's own.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub taints: Vec<Taint>,
    /// Its capacity, all of which is allocatable. Unless given, cpu is 16, memory 64Gi and pods 110.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, crate::schema::IntOrString>")]
    pub capacity: BTreeMap<String, IntOrString>,
    /// What it claims to run.
    pub node_info: NodeInfo,
}

/// What a node claims to run. The simulator makes up what is left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeInfo {
    /// Such as `v1.34.3`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub kubelet_version: String,
    /// Such as `Ubuntu 24.04.3 LTS`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub os_image: String,
    /// Such as `6.12.40`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub kernel_version: String,
    /// Such as `containerd://2.1.4`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub container_runtime_version: String,
    /// Such as `linux`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub operating_system: String,
    /// Such as `arm64`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub architecture: String,
}

/// What the simulator last saw.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SimulatedNodeGroupStatus {
    /// The generation that this status describes.
    pub observed_generation: i64,
    /// `Ready` is true while it has as many nodes as it should, and all are Ready.
    pub conditions: Conditions,
    /// How many nodes it has.
    pub replicas: i32,
    /// How many of them are Ready.
    pub ready_replicas: i32,
    /// The label selector of its nodes.
    pub selector: String,
}
