//! EndpointSlices: what we write into one, and what can be read back from it.

use std::{collections::BTreeMap, net::IpAddr, num::NonZeroU16, sync::Arc};

use k8s_openapi::api::discovery::v1 as discovery;
use nodekeep_api::Port;
use nodekeep_client::Kind;
use nodekeep_fleet::Text;
use serde::{Deserialize, Serialize};

use super::{
    Content, Object, Reference,
    converge::{Desired, tags},
    groups::{AddressEntry, Addresses, PortSet, SavedInfo},
    object::exact,
};
use crate::source::{PodInfo, ServedPorts, Server, ServerInfo};

pub(super) const SERVICE_NAME: &str = "kubernetes.io/service-name";
/// The annotation that holds the [`SavedInfo`] of each address that has one, as JSON.
const NOTES: &str = "nodekeep.dev/backends";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Slice {
    pub(super) address_type: Family,
    #[serde(deserialize_with = "exact")]
    pub(super) ports: PortSet,
    #[serde(deserialize_with = "exact")]
    endpoints: Vec<SliceEndpoint>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Family {
    #[default]
    IPv4,
    IPv6,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SliceEndpoint {
    addresses: Box<[IpAddr]>,
    conditions: Conditions,
    #[serde(skip_serializing_if = "Option::is_none")]
    hostname: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    node_name: Option<Text>,
    target_ref: Option<Reference>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Conditions {
    ready: Option<bool>,
    serving: Option<bool>,
    terminating: Option<bool>,
}

impl Content for Slice {
    const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";

    fn kind() -> Kind {
        Kind::of::<discovery::EndpointSlice>()
    }

    fn maker(name: &str) -> Option<(&str, &str)> {
        name.rsplit_once('-')?.0.rsplit_once('-')
    }
}

/// What one slice should hold.
pub(super) struct PackedSlice {
    pub(super) family: Family,
    pub(super) ports: PortSet,
    pub(super) members: Addresses,
}

impl PackedSlice {
    pub(super) fn draft(self, name: String, service: &str, is_headless: bool) -> Desired<Slice> {
        let notes = self
            .members
            .iter()
            .map(|(ip, member)| (ip, &member.note))
            .filter(|(_, note)| **note != SavedInfo::default());
        let notes = Some(notes.collect::<BTreeMap<_, _>>()).filter(|notes| !notes.is_empty());
        let notes = notes.and_then(|notes| serde_json::to_string(&notes).ok());
        let endpoint = |(ip, AddressEntry { ready, hostname, node, reference, .. })| SliceEndpoint {
            addresses: [ip].into(),
            // All three, since an absent `serving` counts as true.
            conditions: Conditions { ready: Some(ready), serving: Some(ready), terminating: Some(false) },
            hostname,
            node_name: node,
            target_ref: Some(reference),
        };
        Desired {
            name,
            // kube-proxy passes over a slice that is labelled headless.
            labels: tags([
                (SERVICE_NAME, Some(service)),
                ("service.kubernetes.io/headless", is_headless.then_some("")),
            ]),
            annotations: tags([(NOTES, notes.as_deref())]),
            content: Slice {
                address_type: self.family,
                ports: self.ports,
                endpoints: self.members.into_iter().map(endpoint).collect(),
            },
        }
    }
}

impl Slice {
    pub(crate) fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.endpoints.iter().filter_map(|endpoint| endpoint.addresses.first().copied())
    }

    /// Each address and port of anybody's slice, and whether it is ready.
    pub(crate) fn servers(&self) -> impl Iterator<Item = (Server, bool)> {
        let ports = || {
            self.ports
                .iter()
                .filter_map(|entry| Some((Port(NonZeroU16::new(entry.port.try_into().ok()?)?), &entry.name)))
        };
        let endpoints =
            self.endpoints.iter().filter_map(|endpoint| Some((endpoint.addresses.first()?.to_canonical(), endpoint)));
        endpoints.flat_map(move |(host, endpoint)| {
            let pod = endpoint.target_ref.clone().filter(|reference| *reference.kind == *"Pod");
            let pod = pod.map(|reference| Arc::new(PodInfo { reference, node: endpoint.node_name.clone() }));
            let info = ServerInfo { name: endpoint.hostname.clone(), pod, ..ServerInfo::default() };
            let named = ports().map(|(number, name)| ServedPorts::Named { number, name: name.clone(), is_only: true });
            // A headless Service may have no ports.
            let serves = named.chain(self.ports.is_empty().then_some(ServedPorts::Every));
            serves.map(move |serves| {
                (Server { host, serves, info: info.clone() }, endpoint.conditions.ready != Some(false))
            })
        })
    }
}

/// An endpoint as we last wrote it.
pub(crate) struct Published {
    pub(crate) server: Server,
    pub(crate) ready: bool,
    /// Whether its probe passed.
    pub(crate) passes: bool,
}

impl Object<Slice> {
    pub(crate) fn published(&self) -> impl Iterator<Item = Published> {
        let notes = self.annotations.value(NOTES).and_then(|notes| serde_json::from_str(notes).ok());
        let notes: BTreeMap<IpAddr, SavedInfo> = notes.unwrap_or_default();
        self.content.servers().map(move |(server, ready)| {
            let SavedInfo { name, domain, scheme, priority, down, passes } =
                notes.get(&server.host).cloned().unwrap_or_default();
            let (pod, priority) = (server.info.pod.clone(), priority.unwrap_or_default());
            let name = name.or_else(|| Some(pod.as_ref()?.reference.name.clone()));
            let server = Server { info: ServerInfo { down, priority, name, scheme, domain, pod }, ..server };
            Published { server, ready, passes: passes.unwrap_or(ready) }
        })
    }
}
