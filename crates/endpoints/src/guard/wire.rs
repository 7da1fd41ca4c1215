//! Decodes pods, nodes and ServiceCIDRs, keeping only their addresses.

use ipnet::IpNet;
use k8s_openapi::api::{core::v1 as core, networking::v1 as networking};
use nodekeep_client::{Wire, protobuf_kind};
use nodekeep_fleet::{
    Phase,
    wire::{Identity, NodeAddress},
};
use prost::Message;
use serde::Deserialize;

use super::denial::{Denial, OwnedRanges, denied_range};

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Pod {
    #[prost(message, required, tag = "1")]
    metadata: Identity,
    #[prost(message, required, tag = "3")]
    status: PodStatus,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    #[prost(string, tag = "1")]
    phase: String,
    #[prost(message, repeated, tag = "12")]
    #[serde(rename = "podIPs")]
    pod_ips: Vec<PodIp>,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodIp {
    #[prost(string, tag = "1")]
    ip: String,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Node {
    #[prost(message, required, tag = "1")]
    metadata: Identity,
    #[prost(message, required, tag = "2")]
    spec: NodeSpec,
    #[prost(message, required, tag = "3")]
    status: NodeStatus,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeSpec {
    #[prost(string, repeated, tag = "7")]
    #[serde(rename = "podCIDRs")]
    pod_cidrs: Vec<String>,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeStatus {
    #[prost(message, repeated, tag = "5")]
    addresses: Vec<NodeAddress>,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ServiceCidr {
    #[prost(message, required, tag = "1")]
    metadata: Identity,
    #[prost(message, required, tag = "2")]
    spec: ServiceCidrSpec,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ServiceCidrSpec {
    #[prost(string, repeated, tag = "1")]
    cidrs: Vec<String>,
}

/// Implements [`Wire`] for a struct with `metadata` and `ranges()`.
macro_rules! impl_wire {
    ($wire:ty, $kind:ty) => {
        impl Wire for $wire {
            type Record = OwnedRanges;
            protobuf_kind!($kind);

            fn into_record(self) -> Result<OwnedRanges, String> {
                Ok(OwnedRanges { key: self.metadata.key().into(), ranges: self.ranges().collect() })
            }
        }
    };
}

impl_wire!(Pod, core::Pod);
impl_wire!(Node, core::Node);
impl_wire!(ServiceCidr, networking::ServiceCIDR);

impl Pod {
    /// A finished pod owns no address, because its address may already have been given to something else.
    fn ranges(&self) -> impl Iterator<Item = (IpNet, Denial)> {
        let is_finished = Phase::from_wire(&self.status.phase).is_finished();
        let ips = if is_finished { &[] } else { self.status.pod_ips.as_slice() };
        ips.iter().filter_map(|entry| denied_range(&entry.ip, Denial::Pod((&self.metadata.namespace).into())))
    }
}

impl Node {
    fn ranges(&self) -> impl Iterator<Item = (IpNet, Denial)> {
        let own = self.status.addresses.iter().filter_map(|entry| denied_range(&entry.address, Denial::Node));
        own.chain(self.spec.pod_cidrs.iter().filter_map(|cidr| denied_range(cidr, Denial::PodNetwork)))
    }
}

impl ServiceCidr {
    fn ranges(&self) -> impl Iterator<Item = (IpNet, Denial)> {
        self.spec.cidrs.iter().filter_map(|cidr| denied_range(cidr, Denial::ServiceNetwork))
    }
}
