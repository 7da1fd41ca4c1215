//! The parts of a pod's status that say which of its resources come from dynamic resource allocation (DRA).

use prost::Message;
use serde::Deserialize;

use super::{Amount, QuantityText, amounts};

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ExtendedClaimStatus {
    #[prost(message, repeated, tag = "1")]
    pub request_mappings: Vec<ExtendedRequest>,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ExtendedRequest {
    #[prost(string, tag = "2")]
    pub resource_name: String,
}

/// The cpu and memory that a ResourceClaim takes from its node. Kubernetes 1.36 writes `resources`, and later versions
/// write `mapping` and `overhead`. In protobuf, an entry of each is a name followed by a quantity.
#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default)]
pub struct ClaimedResources {
    #[prost(string, repeated, tag = "2")]
    pub containers: Vec<String>,
    #[prost(message, repeated, tag = "3")]
    #[serde(deserialize_with = "amounts")]
    pub resources: Vec<Amount>,
    #[prost(message, repeated, tag = "4")]
    pub mapping: Vec<ClaimedAmount>,
    #[prost(message, repeated, tag = "5")]
    pub overhead: Vec<ClaimedAmount>,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimedAmount {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, optional, tag = "2")]
    #[serde(alias = "quantity")]
    pub per_pod: Option<QuantityText>,
    #[prost(message, optional, tag = "3")]
    pub per_container: Option<QuantityText>,
}
