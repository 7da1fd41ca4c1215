//! The fields of a Node that the simulator caches.

use std::{net::IpAddr, time::Duration};

use ipnet::IpNet;
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use nodekeep_api::marks;
use nodekeep_client::{Preconditions, Wire, protobuf_kind};
use nodekeep_fleet::{Key, Keyed, Labels, Resources, Text};

use super::wire;
use crate::{state::Group, timing::after_waiting};

#[derive(PartialEq)]
pub(crate) struct Node {
    key: Key,
    pub(crate) name: Text,
    pub(crate) uid: Box<str>,
    version: Box<str>,
    pub(crate) created: Timestamp,
    pub(crate) terminating: bool,
    pub(crate) cordoned: bool,
    pub(crate) labels: Labels,
    /// Whether an annotation marks the node as simulated.
    pub(crate) annotated: bool,
    pub(crate) group: Option<GroupOwner>,
    pub(crate) fault: Option<Fault>,
    pub(super) boots_at: Timestamp,
    /// The time in the annotation `nodekeep.dev/rebooted-at`.
    pub(crate) rebooted_at: Option<Timestamp>,
    pub(super) boot_id: Box<str>,
    /// The conditions that the annotation `nodekeep.dev/conditions` sets, and whether each is true.
    pub(super) set_conditions: Vec<(Text, bool)>,
    /// A message for each of the node's annotations that cannot be parsed.
    pub(super) annotation_errors: Vec<String>,
    pub(crate) pod_cidrs: Vec<IpNet>,
    /// The node's addresses of type `InternalIP`.
    pub(crate) ips: Vec<IpAddr>,
    pub(super) capacity: Resources,
    pub(crate) allocatable: Resources,
    pub(super) conditions: Vec<Condition>,
    /// The operating system and architecture in the node's `status.nodeInfo`.
    pub(super) platform: [Option<Text>; 2],
    /// The names of the fields of `status.nodeInfo` that are empty.
    pub(super) blank_info: Vec<&'static str>,
}

/// The SimulatedNodeGroup that owns a node.
#[derive(PartialEq)]
pub(crate) struct GroupOwner {
    pub(crate) name: Text,
    pub(crate) uid: Text,
}

/// A fault that the annotation `nodekeep.dev/fault` injects into a node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    /// The kubelet reports that it cannot run pods.
    NotReady,
    /// The kubelet cannot reach the API server.
    Partition,
}

#[derive(PartialEq)]
pub(super) struct Condition {
    pub(super) kind: Text,
    /// Whether the condition is true. It is `None` if its status is `Unknown`.
    pub(super) holds: Option<bool>,
    pub(super) reason: Text,
    pub(super) heartbeat: Timestamp,
    pub(super) since: Option<Timestamp>,
}

impl Node {
    pub(crate) fn seen(&self) -> Preconditions<'_> {
        Preconditions { key: self.key.borrowed(), uid: &self.uid, version: &self.version }
    }

    pub(super) fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| *condition.kind == *kind)
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.condition("Ready").is_some_and(|ready| ready.holds == Some(true))
    }

    /// Whether the two versions of the node agree on every field that affects its group.
    pub(crate) fn is_unchanged_for_group(&self, other: &Self) -> bool {
        self.is_unchanged_for_pods(other) && self.group == other.group && self.terminating == other.terminating
    }

    /// Whether the two versions of the node agree on every field that affects its pods, as they do after a heartbeat.
    pub(crate) fn is_unchanged_for_pods(&self, other: &Self) -> bool {
        self.annotated == other.annotated
            && self.fault == other.fault
            && self.boot_id == other.boot_id
            && self.is_ready() == other.is_ready()
            && self.labels == other.labels
            && self.pod_cidrs == other.pod_cidrs
            && self.ips == other.ips
    }
}

impl Keyed for Node {
    fn key(&self) -> &Key {
        &self.key
    }
}

impl Wire for wire::Node {
    type Record = Node;
    protobuf_kind!(core::Node);

    fn into_record(self) -> Result<Node, String> {
        let Self { metadata, spec, status } = self;
        let mut annotation_errors = Vec::new();
        let fault = metadata.annotation(marks::FAULT).and_then(|fault| match fault {
            "NotReady" => Some(Fault::NotReady),
            "Partition" => Some(Fault::Partition),
            other => {
                annotation_errors.push(format!(
                    "the annotation {} is ignored: write NotReady or Partition, not \"{other:.64}\"",
                    marks::FAULT
                ));
                None
            }
        });
        let boot_time =
            crate::annotations::duration(&metadata, marks::BOOT_TIME, &mut annotation_errors).unwrap_or(Duration::ZERO);
        let created = metadata.creation_timestamp.timestamp().unwrap_or_default();
        let rebooted_at = crate::annotations::time(&metadata, marks::REBOOTED_AT, &mut annotation_errors);
        let set_conditions = crate::annotations::conditions(&metadata, marks::CONDITIONS, &mut annotation_errors);
        let group = Group::kind();
        let owner = metadata.owner_references.iter().find(|owner| group.is(&owner.api_version, &owner.kind));
        let internal = status.addresses.iter().filter(|address| address.kind == "InternalIP");
        Ok(Node {
            key: metadata.key().into(),
            name: Text::from(&metadata.name),
            uid: metadata.uid.as_str().into(),
            version: metadata.resource_version.as_str().into(),
            created,
            terminating: metadata.deletion_timestamp.timestamp().is_some(),
            cordoned: spec.unschedulable,
            labels: metadata.labels.as_slice().into(),
            annotated: [(marks::SIMULATED, "true"), marks::KWOK]
                .into_iter()
                .any(|(key, value)| metadata.annotation(key) == Some(value)),
            group: owner.map(|owner| GroupOwner { name: Text::from(&owner.name), uid: Text::from(&owner.uid) }),
            fault,
            boots_at: after_waiting(created.max(rebooted_at.unwrap_or(created)), boot_time),
            rebooted_at,
            boot_id: status.node_info.boot_id.as_str().into(),
            set_conditions,
            annotation_errors,
            pod_cidrs: spec.pod_cidrs.iter().filter_map(|cidr| cidr.parse().ok()).collect(),
            ips: internal.filter_map(|address| address.address.parse().ok()).collect(),
            capacity: Resources::from_wire(&status.capacity).map_err(|error| error.to_string())?,
            allocatable: Resources::from_wire(&status.allocatable).map_err(|error| error.to_string())?,
            conditions: status.conditions.iter().map(Condition::from).collect(),
            platform: [&status.node_info.operating_system, &status.node_info.architecture]
                .map(|value| Text::non_empty(value)),
            blank_info: blank_fields(&status.node_info),
        })
    }
}

impl From<&wire::Condition> for Condition {
    fn from(condition: &wire::Condition) -> Self {
        Self {
            kind: Text::from(&condition.kind),
            holds: condition.status.to_lowercase().parse().ok(),
            reason: Text::from(&condition.reason),
            heartbeat: condition.last_heartbeat_time.timestamp().unwrap_or_default(),
            since: condition.last_transition_time.timestamp(),
        }
    }
}

fn blank_fields(info: &wire::Info) -> Vec<&'static str> {
    let fields = [
        ("machineID", &info.machine_id),
        ("systemUUID", &info.system_uuid),
        ("bootID", &info.boot_id),
        ("kernelVersion", &info.kernel_version),
        ("osImage", &info.os_image),
        ("containerRuntimeVersion", &info.container_runtime_version),
        ("kubeletVersion", &info.kubelet_version),
        ("operatingSystem", &info.operating_system),
        ("architecture", &info.architecture),
    ];
    fields.into_iter().filter(|(_, value)| value.is_empty()).map(|(name, _)| name).collect()
}
