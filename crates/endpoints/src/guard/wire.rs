//! The addresses of pods, nodes and ServiceCIDRs, and nothing else of them.

use std::net::IpAddr;

use ipnet::IpNet;
use k8s_openapi::api::{core::v1 as core, networking::v1 as networking};
use nodekeep_client::{Wire, protobuf_kind};
use nodekeep_fleet::{
    Phase,
    wire::{Identity, NodeAddress},
};
use prost::Message;
use serde::Deserialize;

use super::{Denial, OwnedRanges};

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
macro_rules! holder {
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

holder!(Pod, core::Pod);
holder!(Node, core::Node);
holder!(ServiceCidr, networking::ServiceCIDR);

impl Pod {
    fn ranges(&self) -> impl Iterator<Item = (IpNet, Denial)> {
        let live = !Phase::from_wire(&self.status.phase).is_finished();
        self.status
            .pod_ips
            .iter()
            .filter(move |_| live)
            .filter_map(|entry| range(&entry.ip, Denial::Pod((&self.metadata.namespace).into())))
    }
}

impl Node {
    fn ranges(&self) -> impl Iterator<Item = (IpNet, Denial)> {
        let own = self.status.addresses.iter().filter_map(|entry| range(&entry.address, Denial::Node));
        own.chain(self.spec.pod_cidrs.iter().filter_map(|cidr| range(cidr, Denial::PodNetwork)))
    }
}

impl ServiceCidr {
    fn ranges(&self) -> impl Iterator<Item = (IpNet, Denial)> {
        self.spec.cidrs.iter().filter_map(|cidr| range(cidr, Denial::ServiceNetwork))
    }
}

/// A single address or a CIDR. Anything else, such as a host name, holds no range.
pub(crate) fn range(text: &str, denial: Denial) -> Option<(IpNet, Denial)> {
    let single = text.parse().ok().map(|ip: IpAddr| ip.to_canonical().into());
    Some((single.or_else(|| text.parse().ok().as_ref().map(IpNet::trunc))?, denial))
}
