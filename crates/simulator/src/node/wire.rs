//! The fields of a Node that the simulator decodes, from protobuf or JSON.

use nodekeep_fleet::wire::{Amount, Meta, NodeAddress, Time, amounts};
use prost::Message;
use serde::Deserialize;

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Node {
    #[prost(message, required, tag = "1")]
    pub(crate) metadata: Meta,
    #[prost(message, required, tag = "2")]
    pub(crate) spec: Spec,
    #[prost(message, required, tag = "3")]
    pub(crate) status: Status,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    #[prost(bool, tag = "4")]
    pub(crate) unschedulable: bool,
    #[prost(string, repeated, tag = "7")]
    #[serde(rename = "podCIDRs")]
    pub(crate) pod_cidrs: Vec<String>,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    #[prost(message, repeated, tag = "1")]
    #[serde(deserialize_with = "amounts")]
    pub(crate) capacity: Vec<Amount>,
    #[prost(message, repeated, tag = "2")]
    #[serde(deserialize_with = "amounts")]
    pub(crate) allocatable: Vec<Amount>,
    #[prost(message, repeated, tag = "4")]
    pub(crate) conditions: Vec<Condition>,
    #[prost(message, repeated, tag = "5")]
    pub(crate) addresses: Vec<NodeAddress>,
    #[prost(message, required, tag = "7")]
    pub(crate) node_info: Info,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Condition {
    #[prost(string, tag = "1")]
    #[serde(rename = "type")]
    pub(crate) kind: String,
    #[prost(string, tag = "2")]
    pub(crate) status: String,
    #[prost(message, required, tag = "3")]
    pub(crate) last_heartbeat_time: Time,
    #[prost(message, required, tag = "4")]
    pub(crate) last_transition_time: Time,
    #[prost(string, tag = "5")]
    pub(crate) reason: String,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Info {
    #[prost(string, tag = "1")]
    #[serde(rename = "machineID")]
    pub(crate) machine_id: String,
    #[prost(string, tag = "2")]
    #[serde(rename = "systemUUID")]
    pub(crate) system_uuid: String,
    #[prost(string, tag = "3")]
    #[serde(rename = "bootID")]
    pub(crate) boot_id: String,
    #[prost(string, tag = "4")]
    pub(crate) kernel_version: String,
    #[prost(string, tag = "5")]
    pub(crate) os_image: String,
    #[prost(string, tag = "6")]
    pub(crate) container_runtime_version: String,
    #[prost(string, tag = "7")]
    pub(crate) kubelet_version: String,
    #[prost(string, tag = "9")]
    pub(crate) operating_system: String,
    #[prost(string, tag = "10")]
    pub(crate) architecture: String,
}
