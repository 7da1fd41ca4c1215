//! The cached form of an EndpointSlice, and the servers that can be read back from one.

use std::{collections::BTreeMap, net::IpAddr, num::NonZeroU16, sync::Arc};

use k8s_openapi::api::discovery::v1 as discovery;
use nodekeep_api::{Port, Scheme};
use nodekeep_client::Kind;
use nodekeep_fleet::Text;
use serde::{Deserialize, Serialize};

use super::{
    object::{Content, Object, OwnerInName, compact_list},
    port::PortSet,
};
use crate::model::server::{ObjectReference, PodInfo, ServedPorts, Server, ServerInfo};

/// The label that ties a slice to its Service.
pub(crate) const SERVICE_NAME: &str = "kubernetes.io/service-name";
/// The annotation that maps each address to its [`SavedInfo`], as JSON. Addresses with nothing to save are left out.
pub(crate) const SAVED_INFO: &str = "nodekeep.dev/backends";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Slice {
    pub(crate) address_type: Family,
    #[serde(deserialize_with = "compact_list")]
    pub(crate) ports: PortSet,
    #[serde(deserialize_with = "compact_list")]
    pub(crate) endpoints: Vec<SliceEndpoint>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Family {
    #[default]
    IPv4,
    IPv6,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct SliceEndpoint {
    pub(crate) addresses: Box<[IpAddr]>,
    pub(crate) conditions: Conditions,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) hostname: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) node_name: Option<Text>,
    pub(crate) target_ref: Option<ObjectReference>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Conditions {
    pub(crate) ready: Option<bool>,
    pub(crate) serving: Option<bool>,
    pub(crate) terminating: Option<bool>,
}

/// What the controller must know about an endpoint after a restart, and an EndpointSlice has no field for.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SavedInfo {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) name: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) domain: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) scheme: Option<Scheme>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) priority: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) down: Option<Text>,
    /// Whether the endpoint passes its probe. This is saved only when it differs from the endpoint's readiness.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) passes: Option<bool>,
}

impl Content for Slice {
    const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";

    fn kind() -> Kind {
        Kind::of::<discovery::EndpointSlice>()
    }

    /// The controller names its slices `<resource name>-<UID prefix>-<number>`.
    fn owner_in_name(name: &str) -> Option<OwnerInName<'_>> {
        let (stem, _number) = name.rsplit_once('-')?;
        let (name, uid_prefix) = stem.rsplit_once('-')?;
        Some(OwnerInName { name, uid_prefix })
    }
}

impl Slice {
    pub(crate) fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.endpoints.iter().filter_map(|endpoint| endpoint.addresses.first().copied())
    }

    /// Returns the number of addresses times the number of ports.
    pub(crate) fn endpoint_count(&self) -> usize {
        self.endpoints.len() * self.ports.len().max(1)
    }

    /// Returns a server for each address and port, with whether the server is ready. Anyone may have written the slice.
    pub(crate) fn servers(&self) -> impl Iterator<Item = (Server, bool)> {
        let endpoints =
            self.endpoints.iter().filter_map(|endpoint| Some((endpoint.addresses.first()?.to_canonical(), endpoint)));
        endpoints.flat_map(move |(host, endpoint)| {
            let pod = endpoint.target_ref.clone().filter(|reference| *reference.kind == *"Pod");
            let pod = pod.map(|reference| Arc::new(PodInfo { reference, node: endpoint.node_name.clone() }));
            let info = ServerInfo { name: endpoint.hostname.clone(), pod, ..ServerInfo::default() };
            let ready = endpoint.conditions.ready != Some(false);
            self.served_ports().map(move |serves| (Server { host, serves, info: info.clone() }, ready))
        })
    }

    fn served_ports(&self) -> impl Iterator<Item = ServedPorts> {
        let named = self.ports.iter().filter_map(|entry| {
            let number = Port(NonZeroU16::new(entry.port.try_into().ok()?)?);
            Some(ServedPorts::Named { number, name: entry.name.clone(), is_only_port: true })
        });
        // A headless Service may have no ports, and its addresses then serve every port.
        let every = if self.ports.is_empty() { Some(ServedPorts::Every) } else { None };
        named.chain(every)
    }
}

/// An endpoint as the controller last wrote it.
pub(crate) struct Published {
    pub(crate) server: Server,
    pub(crate) ready: bool,
    /// Whether the endpoint passed its probe.
    pub(crate) passes: bool,
}

impl Object<Slice> {
    /// Reads back the endpoints of a slice that this controller wrote, together with their saved information.
    pub(crate) fn published(&self) -> impl Iterator<Item = Published> {
        let saved = self.annotations.value(SAVED_INFO).and_then(|json| serde_json::from_str(json).ok());
        let saved: BTreeMap<IpAddr, SavedInfo> = saved.unwrap_or_default();
        self.content.servers().map(move |(server, ready)| {
            let SavedInfo { name, domain, scheme, priority, down, passes } =
                saved.get(&server.host).cloned().unwrap_or_default();
            let pod = server.info.pod.clone();
            let name = name.or_else(|| Some(pod.as_ref()?.reference.name.clone()));
            let info = ServerInfo { down, priority: priority.unwrap_or_default(), name, scheme, domain, pod };
            Published { server: Server { info, ..server }, ready, passes: passes.unwrap_or(ready) }
        })
    }
}
