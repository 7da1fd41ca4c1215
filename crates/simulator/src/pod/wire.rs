//! The fields of a Pod that the simulator decodes, from protobuf or JSON. It also writes the status with these types.

use nodekeep_fleet::wire::{Amount, Meta, Requirements, Time, amounts, amounts_as_map};
use prost::Message;
use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Pod {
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
    #[prost(message, repeated, tag = "2")]
    pub(crate) containers: Vec<Container>,
    #[prost(string, tag = "3")]
    pub(crate) restart_policy: String,
    #[prost(string, tag = "10")]
    pub(crate) node_name: String,
    #[prost(bool, tag = "11")]
    pub(crate) host_network: bool,
    #[prost(message, repeated, tag = "20")]
    pub(crate) init_containers: Vec<Container>,
    #[prost(message, repeated, tag = "28")]
    pub(crate) readiness_gates: Vec<Gate>,
    #[prost(message, repeated, tag = "32")]
    #[serde(deserialize_with = "amounts")]
    pub(crate) overhead: Vec<Amount>,
    #[prost(message, optional, tag = "40")]
    pub(crate) resources: Option<Requirements>,
}

#[derive(Clone, PartialEq, Eq, Hash, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Container {
    #[prost(string, tag = "1")]
    pub(crate) name: String,
    #[prost(string, tag = "2")]
    pub(crate) image: String,
    #[prost(message, required, tag = "8")]
    pub(crate) resources: Requirements,
    #[prost(string, tag = "24")]
    pub(crate) restart_policy: String,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Gate {
    #[prost(string, tag = "1")]
    pub(crate) condition_type: String,
}

#[derive(Clone, PartialEq, Hash, Message, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    #[prost(string, tag = "1")]
    pub(crate) phase: String,
    #[prost(message, repeated, tag = "2")]
    pub(crate) conditions: Vec<Condition>,
    #[prost(string, tag = "5")]
    #[serde(rename = "hostIP")]
    pub(crate) host_ip: String,
    #[prost(string, tag = "6")]
    #[serde(rename = "podIP")]
    pub(crate) pod_ip: String,
    #[prost(message, required, tag = "7")]
    pub(crate) start_time: Time,
    #[prost(message, repeated, tag = "8")]
    pub(crate) container_statuses: Vec<ContainerStatus>,
    #[prost(message, repeated, tag = "10")]
    pub(crate) init_container_statuses: Vec<ContainerStatus>,
    #[prost(message, repeated, tag = "12")]
    #[serde(rename = "podIPs")]
    pub(crate) pod_ips: Vec<Ip>,
    #[prost(message, repeated, tag = "16")]
    #[serde(rename = "hostIPs")]
    pub(crate) host_ips: Vec<Ip>,
    #[prost(int64, tag = "17")]
    pub(crate) observed_generation: i64,
}

#[derive(Clone, PartialEq, Hash, Message, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Ip {
    #[prost(string, tag = "1")]
    pub(crate) ip: String,
}

#[derive(Clone, PartialEq, Hash, Message, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Condition {
    #[prost(string, tag = "1")]
    #[serde(rename = "type")]
    pub(crate) kind: String,
    #[prost(string, tag = "2")]
    pub(crate) status: String,
    #[prost(message, required, tag = "4")]
    pub(crate) last_transition_time: Time,
    #[prost(string, tag = "5")]
    pub(crate) reason: String,
    #[prost(string, tag = "6")]
    pub(crate) message: String,
}

#[derive(Clone, PartialEq, Hash, Message, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ContainerStatus {
    #[prost(string, tag = "1")]
    pub(crate) name: String,
    #[prost(message, required, tag = "2")]
    pub(crate) state: State,
    #[prost(message, required, tag = "3")]
    pub(crate) last_state: State,
    #[prost(bool, tag = "4")]
    pub(crate) ready: bool,
    #[prost(int32, tag = "5")]
    pub(crate) restart_count: i32,
    #[prost(string, tag = "6")]
    pub(crate) image: String,
    #[prost(string, tag = "7")]
    #[serde(rename = "imageID")]
    pub(crate) image_id: String,
    #[prost(string, tag = "8")]
    #[serde(rename = "containerID")]
    pub(crate) container_id: String,
    #[prost(bool, tag = "9")]
    pub(crate) started: bool,
    #[prost(message, repeated, tag = "10")]
    #[serde(deserialize_with = "amounts", serialize_with = "amounts_as_map")]
    pub(crate) allocated_resources: Vec<Amount>,
    #[prost(message, optional, tag = "11")]
    pub(crate) resources: Option<Requirements>,
}

#[derive(Clone, PartialEq, Hash, Message, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct State {
    #[prost(message, optional, tag = "1")]
    pub(crate) waiting: Option<Waiting>,
    #[prost(message, optional, tag = "2")]
    pub(crate) running: Option<Running>,
    #[prost(message, optional, tag = "3")]
    pub(crate) terminated: Option<Terminated>,
}

#[derive(Clone, PartialEq, Hash, Message, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Waiting {
    #[prost(string, tag = "1")]
    pub(crate) reason: String,
}

#[derive(Clone, PartialEq, Hash, Message, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Running {
    #[prost(message, required, tag = "1")]
    pub(crate) started_at: Time,
}

#[derive(Clone, PartialEq, Hash, Message, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Terminated {
    #[prost(int32, tag = "1")]
    pub(crate) exit_code: i32,
    #[prost(string, tag = "3")]
    pub(crate) reason: String,
    #[prost(message, required, tag = "5")]
    pub(crate) started_at: Time,
    #[prost(message, required, tag = "6")]
    pub(crate) finished_at: Time,
}
