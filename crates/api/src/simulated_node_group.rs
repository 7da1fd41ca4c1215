//! SimulatedNodeGroup: a group of simulated nodes that behaves like a cloud's node group.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Conditions, Duration, Taint};

/// The number of nodes in the group, and the template for new nodes.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "nodekeep.dev",
    version = "v1alpha1",
    kind = "SimulatedNodeGroup",
    category = "nodekeep",
    status = "SimulatedNodeGroupStatus",
    doc = "A SimulatedNodeGroup keeps a number of simulated nodes in existence, as a cloud's node group does. \
           A deleted node is replaced by one with a new name, which is created from the current template.",
    scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    ),
    validation = Rule::new("size(self.metadata.name) <= 54")
        .message("the group's name is part of its nodes' names, which must fit in a label value: \
                  write a name of at most 54 characters"),
    printcolumn(name = "Desired", type_ = "integer", json_path = ".spec.replicas"),
    printcolumn(name = "Current", type_ = "integer", json_path = ".status.replicas"),
    printcolumn(name = "Ready", type_ = "integer", json_path = ".status.readyReplicas"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct SimulatedNodeGroupSpec {
    /// The number of nodes that the group should have, from 0 to 20000.
    #[serde(default = "one")]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self >= 0 && self <= 20000",
        "message": "the number of replicas is out of range: write 0 to 20000",
    }]))]
    pub replicas: i32,
    /// How long a new node takes to become Ready.
    #[serde(default = "two_seconds")]
    pub boot_time: Duration,
    /// The zones to spread the nodes over. A new node joins the zone that has the fewest nodes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100), inner(length(min = 1, max = 63)))]
    pub zones: Vec<String>,
    /// The template for new nodes. Editing it does not change the nodes that already exist.
    #[serde(default)]
    pub template: NodeTemplate,
}

fn one() -> i32 {
    1
}

fn two_seconds() -> Duration {
    std::time::Duration::from_secs(2).into()
}

/// The template for the new nodes of a group.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeTemplate {
    /// The labels of each new node.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// The annotations of each new node.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    /// The taints of each new node, in addition to the simulator's own taint.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub taints: Vec<Taint>,
    /// The capacity of each new node, all of which is allocatable. The defaults are 16 cpu, 64Gi of memory and 110
    /// pods.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, crate::schema::IntOrString>")]
    pub capacity: BTreeMap<String, IntOrString>,
    /// The software that each new node reports in its `status.nodeInfo`. The simulator fills in the fields that are
    /// left out.
    pub node_info: NodeInfo,
}

/// The software that a simulated node reports. The simulator fills in the fields that are left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeInfo {
    /// The kubelet version that the node reports, such as `v1.34.3`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub kubelet_version: String,
    /// The OS image that the node reports, such as `Ubuntu 24.04.3 LTS`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub os_image: String,
    /// The kernel version that the node reports, such as `6.12.40`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub kernel_version: String,
    /// The container runtime and version that the node reports, such as `containerd://2.1.4`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub container_runtime_version: String,
    /// The operating system that the node reports, such as `linux`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub operating_system: String,
    /// The CPU architecture that the node reports, such as `arm64`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub architecture: String,
}

/// The state of the group, as the simulator last observed it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SimulatedNodeGroupStatus {
    /// The `metadata.generation` that the simulator had seen when it wrote this status.
    pub observed_generation: i64,
    /// The group's conditions. `Ready` is true while the group has `spec.replicas` nodes and all of them are Ready.
    pub conditions: Conditions,
    /// The number of nodes that the group has.
    pub replicas: i32,
    /// The number of the group's nodes that are Ready.
    pub ready_replicas: i32,
    /// The label selector that matches the group's nodes. The scale subresource reports it.
    pub selector: String,
}
