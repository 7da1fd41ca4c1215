//! `core/v1` Pod.

use prost::Message;
use serde::{Deserialize, Serialize};

use super::{
    Affinity, Amount, ClaimedResources, Condition, ExtendedClaimStatus, InlineString, Meta, Pair, Spread, Time,
    Toleration, VolumeSourceSummary, amounts, amounts_as_map, inline, pairs,
};

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Pod {
    #[prost(message, required, tag = "1")]
    pub metadata: Meta,
    #[prost(message, required, tag = "2")]
    pub spec: PodSpec,
    #[prost(message, required, tag = "3")]
    pub status: PodStatus,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    #[prost(message, repeated, tag = "1")]
    pub volumes: Vec<Volume>,
    #[prost(message, repeated, tag = "2")]
    pub containers: Vec<Container>,
    #[prost(int64, tag = "4")]
    pub termination_grace_period_seconds: i64,
    #[prost(message, repeated, tag = "7")]
    #[serde(deserialize_with = "pairs")]
    pub node_selector: Vec<Pair>,
    #[prost(string, tag = "10")]
    pub node_name: String,
    #[prost(bool, tag = "11")]
    pub host_network: bool,
    #[prost(message, required, tag = "18")]
    pub affinity: Affinity,
    #[prost(string, tag = "19")]
    pub scheduler_name: String,
    #[prost(message, repeated, tag = "20")]
    pub init_containers: Vec<Container>,
    #[prost(message, repeated, tag = "22")]
    pub tolerations: Vec<Toleration>,
    #[prost(int32, tag = "25")]
    pub priority: i32,
    #[prost(string, tag = "29")]
    pub runtime_class_name: String,
    #[prost(message, repeated, tag = "32")]
    #[serde(deserialize_with = "amounts")]
    pub overhead: Vec<Amount>,
    #[prost(message, repeated, tag = "33")]
    pub topology_spread_constraints: Vec<Spread>,
    #[prost(bool, optional, tag = "37")]
    pub host_users: Option<bool>,
    #[prost(message, repeated, tag = "38")]
    pub scheduling_gates: Vec<Named>,
    #[prost(message, repeated, tag = "39")]
    pub resource_claims: Vec<DeviceClaim>,
    #[prost(message, optional, tag = "40")]
    pub resources: Option<Requirements>,
    #[prost(message, optional, tag = "43")]
    pub scheduling_group: Option<SchedulingGroup>,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SchedulingGroup {
    #[prost(string, tag = "1")]
    pub pod_group_name: String,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Named {
    #[prost(string, tag = "1")]
    pub name: String,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default)]
#[prost(prost_path = "inline")]
pub struct Volume {
    #[prost(string, tag = "1")]
    pub name: InlineString,
    #[prost(message, required, tag = "2")]
    #[serde(flatten)]
    pub source: VolumeSource,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeSource {
    #[prost(message, optional, tag = "1")]
    pub host_path: Option<VolumeSourceSummary>,
    #[prost(message, optional, tag = "2")]
    pub empty_dir: Option<VolumeSourceSummary>,
    #[prost(message, optional, tag = "10")]
    pub persistent_volume_claim: Option<ClaimSource>,
    #[prost(message, optional, tag = "29")]
    pub ephemeral: Option<VolumeSourceSummary>,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSource {
    #[prost(string, tag = "1")]
    pub claim_name: String,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceClaim {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub resource_claim_name: String,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[prost(prost_path = "inline")]
pub struct Container {
    #[prost(string, tag = "1")]
    pub name: InlineString,
    #[prost(message, repeated, tag = "6")]
    pub ports: Vec<Port>,
    #[prost(message, required, tag = "8")]
    pub resources: Requirements,
    #[prost(message, repeated, tag = "9")]
    pub volume_mounts: Vec<Mount>,
    #[prost(string, tag = "24")]
    pub restart_policy: InlineString,
    #[prost(message, repeated, tag = "25")]
    pub restart_policy_rules: Vec<RestartRule>,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default)]
pub struct RestartRule {
    #[prost(string, tag = "1")]
    pub action: String,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[prost(prost_path = "inline")]
pub struct Mount {
    #[prost(string, tag = "1")]
    pub name: InlineString,
    #[prost(bool, tag = "2")]
    pub read_only: bool,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[prost(prost_path = "inline")]
pub struct Port {
    #[prost(int32, tag = "2")]
    pub host_port: i32,
    #[prost(int32, tag = "3")]
    pub container_port: i32,
    #[prost(string, tag = "4")]
    pub protocol: InlineString,
    #[prost(string, tag = "5")]
    #[serde(rename = "hostIP")]
    pub host_ip: InlineString,
}

#[derive(Clone, PartialEq, Eq, Hash, Message, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Requirements {
    #[prost(message, repeated, tag = "1")]
    #[serde(deserialize_with = "amounts", serialize_with = "amounts_as_map")]
    pub limits: Vec<Amount>,
    #[prost(message, repeated, tag = "2")]
    #[serde(deserialize_with = "amounts", serialize_with = "amounts_as_map")]
    pub requests: Vec<Amount>,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    #[prost(string, tag = "1")]
    pub phase: String,
    #[prost(message, repeated, tag = "2")]
    pub conditions: Vec<Condition>,
    #[prost(message, required, tag = "7")]
    pub start_time: Time,
    #[prost(message, repeated, tag = "8")]
    pub container_statuses: Vec<ContainerStatus>,
    #[prost(message, repeated, tag = "10")]
    pub init_container_statuses: Vec<ContainerStatus>,
    #[prost(string, tag = "11")]
    pub nominated_node_name: String,
    #[prost(message, optional, tag = "18")]
    pub extended_resource_claim_status: Option<ExtendedClaimStatus>,
    #[prost(message, repeated, tag = "19")]
    #[serde(deserialize_with = "amounts")]
    pub allocated_resources: Vec<Amount>,
    #[prost(message, optional, tag = "20")]
    pub resources: Option<Requirements>,
    /// The name of `extraNodeAllocatableResources` in Kubernetes 1.36 and 1.37.
    #[prost(message, repeated, tag = "21")]
    pub node_allocatable_resource_claim_statuses: Vec<ClaimedResources>,
    #[prost(message, repeated, tag = "24")]
    pub extra_node_allocatable_resources: Vec<ClaimedResources>,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[prost(prost_path = "inline")]
pub struct ContainerStatus {
    #[prost(string, tag = "1")]
    pub name: InlineString,
    #[prost(message, required, tag = "2")]
    pub state: ContainerState,
    #[prost(int32, tag = "5")]
    pub restart_count: i32,
    #[prost(message, repeated, tag = "10")]
    #[serde(deserialize_with = "amounts")]
    pub allocated_resources: Vec<Amount>,
    #[prost(message, optional, tag = "11")]
    pub resources: Option<Requirements>,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default)]
pub struct ContainerState {
    #[prost(message, required, tag = "3")]
    pub terminated: Terminated,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Terminated {
    #[prost(message, required, tag = "6")]
    pub finished_at: Time,
}

/// The resources that the kubelet reports in the status of a container or a pod.
pub(crate) struct ReportedResources<'a> {
    /// The requests and limits that are in effect.
    pub(crate) enacted: &'a Requirements,
    /// The requests that the kubelet has admitted.
    pub(crate) allocated: &'a [Amount],
}

impl PodSpec {
    /// The size in bytes of the spec when it is encoded as protobuf. Only the fields in this struct count.
    pub fn protobuf_size(&self) -> usize {
        self.encoded_len()
    }
}

impl Container {
    /// Whether this init container is a sidecar, which keeps running alongside the other containers.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }
}

impl ContainerStatus {
    pub(crate) fn actual(&self) -> Option<ReportedResources<'_>> {
        Some(ReportedResources { enacted: self.resources.as_ref()?, allocated: &self.allocated_resources })
    }
}

impl PodStatus {
    pub(crate) fn pod_level(&self) -> Option<ReportedResources<'_>> {
        Some(ReportedResources { enacted: self.resources.as_ref()?, allocated: &self.allocated_resources })
    }

    pub(crate) fn resize_is_infeasible(&self) -> bool {
        self.conditions.iter().any(|condition| condition.kind == "PodResizePending" && condition.reason == "Infeasible")
    }
}
