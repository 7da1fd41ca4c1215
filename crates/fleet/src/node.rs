//! The record of a node.

use std::{fmt, net::Ipv4Addr};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Labels, QuantityError, Resources, Shared, Text, pooled, wire};

/// What we keep of a Node. A heartbeat changes none of it.
#[derive(Debug, PartialEq, Eq)]
pub struct Node {
    /// Its name.
    pub name: Text,
    /// Tells it from earlier and later nodes of the same name.
    pub uid: Box<str>,
    /// When it joined.
    pub created: Timestamp,
    /// Whether it is being deleted.
    pub terminating: bool,
    /// Its labels.
    pub labels: Labels,
    /// Its annotations.
    pub annotations: Labels,
    /// Its taints.
    pub taints: Box<[Taint]>,
    /// Whether it is cordoned.
    pub unschedulable: bool,
    /// Whether its `Ready` condition is true.
    pub ready: bool,
    /// When it last turned Ready, as far as its status says.
    pub ready_since: Option<Timestamp>,
    /// When it last turned anything else, if it is not Ready.
    pub unready_since: Option<Timestamp>,
    /// Its other conditions that are true.
    pub conditions: Box<[Text]>,
    /// The cloud's name for its machine.
    pub provider_id: Box<str>,
    /// Changes each time that its machine boots.
    pub boot_id: Box<str>,
    /// Its first internal IP, else its first internal DNS name.
    pub internal_address: Option<Box<str>>,
    /// Its first internal IPv4 address.
    pub host_ip: Option<Ipv4Addr>,
    /// Its first external IP, else its first external DNS name.
    pub external_address: Option<Box<str>>,
    /// What the machine has.
    pub capacity: Resources,
    /// What pods may use of that.
    pub allocatable: Resources,
    /// What it runs.
    pub system: Shared<System>,
}

/// The software of a node. A field is empty until the kubelet reports it.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct System {
    /// Such as `v1.34.3`.
    pub kubelet_version: String,
    /// Such as `Ubuntu 24.04.1 LTS`.
    pub os_image: String,
    /// Such as `6.12.40`.
    pub kernel_version: String,
    /// Such as `containerd://2.1.4`.
    pub container_runtime_version: String,
}

pooled!(System);

/// A mark that keeps away the pods that do not tolerate it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Taint {
    /// Its key.
    pub key: Text,
    /// Its value, often empty.
    pub value: Text,
    /// How hard it pushes.
    pub effect: TaintEffect,
}

/// How hard a taint pushes pods away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum TaintEffect {
    /// New pods avoid the node if they can.
    PreferNoSchedule,
    /// New pods stay away.
    NoSchedule,
    /// Running pods leave too.
    NoExecute,
}

impl TaintEffect {
    /// An effect that we do not know is taken to keep pods away.
    pub(crate) fn from_wire(effect: &str) -> Self {
        match effect {
            "PreferNoSchedule" => Self::PreferNoSchedule,
            "NoExecute" => Self::NoExecute,
            _ => Self::NoSchedule,
        }
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{:?}", self.key, self.value, self.effect)
    }
}

impl Node {
    /// The taint with which someone vouches that a machine is off.
    pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

    /// Whether it has a taint with this key.
    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| *taint.key == *key)
    }

    /// Whether nothing can be running on it.
    pub fn is_out_of_service(&self) -> bool {
        !self.ready && self.has_taint(Self::OUT_OF_SERVICE)
    }

    /// Its availability zone.
    pub fn zone(&self) -> Option<&str> {
        let keys = ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"];
        keys.into_iter().find_map(|key| self.labels.value(key))
    }
}

impl TryFrom<wire::Node> for Node {
    type Error = QuantityError;

    fn try_from(wire::Node { metadata, spec, status }: wire::Node) -> Result<Self, QuantityError> {
        let address = |kinds: [&str; 2]| {
            let first = kinds.into_iter().find_map(|kind| status.addresses.iter().find(|entry| entry.kind == kind));
            first.map(|entry| entry.address.as_str().into())
        };
        let taint = |taint: &wire::Taint| Taint {
            key: Text::from(&taint.key),
            value: Text::from(&taint.value),
            effect: TaintEffect::from_wire(&taint.effect),
        };
        let ready = wire::Condition::ready(&status.conditions);
        let unready = status.conditions.iter().find(|condition| condition.kind == "Ready").filter(|_| ready.is_none());
        let others = status.conditions.iter().filter(|other| other.status == "True" && other.kind != "Ready");
        let internal_ips = status.addresses.iter().filter(|entry| entry.kind == "InternalIP");
        let wire::NodeInfo { boot_id, kubelet_version, os_image, kernel_version, container_runtime_version } =
            status.node_info;
        Ok(Self {
            name: Text::from(&metadata.name),
            uid: metadata.uid.into(),
            created: metadata.creation_timestamp.timestamp().unwrap_or_default(),
            terminating: metadata.deletion_timestamp.timestamp().is_some(),
            labels: metadata.labels.as_slice().into(),
            annotations: metadata.annotations.as_slice().into(),
            taints: spec.taints.iter().map(taint).collect(),
            unschedulable: spec.unschedulable,
            ready: ready.is_some(),
            ready_since: ready.and_then(|ready| ready.last_transition_time.timestamp()),
            unready_since: unready.and_then(|unready| unready.last_transition_time.timestamp()),
            conditions: others.map(|condition| Text::from(&condition.kind)).collect(),
            host_ip: internal_ips.into_iter().find_map(|entry| entry.address.parse().ok()),
            provider_id: spec.provider_id.into(),
            boot_id: boot_id.into(),
            internal_address: address(["InternalIP", "InternalDNS"]),
            external_address: address(["ExternalIP", "ExternalDNS"]),
            capacity: Resources::from_wire(&status.capacity)?,
            allocatable: Resources::from_wire(&status.allocatable)?,
            system: Shared::new(System { kubelet_version, os_image, kernel_version, container_runtime_version }),
        })
    }
}
