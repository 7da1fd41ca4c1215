//! `core/v1` Pod.

use prost::Message;
use serde::{Deserialize, Serialize};

use super::{Amount, Condition, Meta, amounts, amounts_as_map};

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
    #[prost(message, repeated, tag = "2")]
    pub containers: Vec<Container>,
    #[prost(string, tag = "10")]
    pub node_name: String,
    #[prost(message, repeated, tag = "20")]
    pub init_containers: Vec<Container>,
    #[prost(message, repeated, tag = "32")]
    #[serde(deserialize_with = "amounts")]
    pub overhead: Vec<Amount>,
    #[prost(message, optional, tag = "40")]
    pub resources: Option<Requirements>,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, required, tag = "8")]
    pub resources: Requirements,
    #[prost(string, tag = "24")]
    pub restart_policy: String,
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
    #[prost(message, repeated, tag = "8")]
    pub container_statuses: Vec<ContainerStatus>,
    #[prost(message, repeated, tag = "10")]
    pub init_container_statuses: Vec<ContainerStatus>,
    #[prost(string, tag = "11")]
    pub nominated_node_name: String,
    #[prost(message, repeated, tag = "19")]
    #[serde(deserialize_with = "amounts")]
    pub allocated_resources: Vec<Amount>,
    #[prost(message, optional, tag = "20")]
    pub resources: Option<Requirements>,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, repeated, tag = "10")]
    #[serde(deserialize_with = "amounts")]
    pub allocated_resources: Vec<Amount>,
    #[prost(message, optional, tag = "11")]
    pub resources: Option<Requirements>,
}

/// The size that the kubelet reports for a container or a pod.
pub(crate) struct Actual<'a> {
    pub(crate) enacted: &'a Requirements,
    pub(crate) allocated: &'a [Amount],
}

impl Container {
    /// Whether this init container keeps running beside the others.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }
}

impl ContainerStatus {
    pub(crate) fn actual(&self) -> Option<Actual<'_>> {
        Some(Actual { enacted: self.resources.as_ref()?, allocated: &self.allocated_resources })
    }
}

impl PodStatus {
    pub(crate) fn pod_level(&self) -> Option<Actual<'_>> {
        Some(Actual { enacted: self.resources.as_ref()?, allocated: &self.allocated_resources })
    }

    pub(crate) fn resize_is_infeasible(&self) -> bool {
        self.conditions.iter().any(|condition| condition.kind == "PodResizePending" && condition.reason == "Infeasible")
    }
}
