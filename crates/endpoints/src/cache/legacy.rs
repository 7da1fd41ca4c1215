//! The cached form of an Endpoints object, the predecessor of EndpointSlices.

use std::net::IpAddr;

use k8s_openapi::api::core::v1 as core;
use nodekeep_client::Kind;
use nodekeep_fleet::Text;
use serde::{Deserialize, Serialize};

use super::{
    object::{Content, compact_list},
    port::PortSet,
};
use crate::model::server::ObjectReference;

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct LegacyEndpoints {
    #[serde(deserialize_with = "compact_list")]
    pub(crate) subsets: Vec<Subset>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Subset {
    #[serde(deserialize_with = "compact_list")]
    pub(crate) addresses: Vec<SubsetAddress>,
    #[serde(deserialize_with = "compact_list")]
    pub(crate) not_ready_addresses: Vec<SubsetAddress>,
    #[serde(deserialize_with = "compact_list")]
    pub(crate) ports: PortSet,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SubsetAddress {
    pub(crate) ip: IpAddr,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) hostname: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) node_name: Option<Text>,
    pub(crate) target_ref: Option<ObjectReference>,
}

impl Content for LegacyEndpoints {
    fn kind() -> Kind {
        Kind::of::<core::Endpoints>()
    }
}
