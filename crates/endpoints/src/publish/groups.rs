//! Groups endpoints by the set of ports that they serve, which is how EndpointSlices and Endpoints both list them.

use std::{collections::BTreeMap, net::IpAddr};

use nodekeep_client::Owner;
use nodekeep_fleet::Text;

use super::service::ServiceLayout;
use crate::{
    cache::{
        port::{PortEntry, PortSet},
        resource::Resource,
        slice::SavedInfo,
    },
    decision::readiness::Endpoint,
    model::{
        health::EndpointHealth,
        server::{ObjectReference, ServerInfo},
    },
    probe::target::Target,
};

/// Everything that is published about one address, apart from its ports.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct AddressEntry {
    pub(super) ready: bool,
    pub(super) hostname: Option<Text>,
    pub(super) node: Option<Text>,
    pub(super) reference: ObjectReference,
    pub(super) saved: SavedInfo,
}

pub(super) type Addresses = BTreeMap<IpAddr, AddressEntry>;
/// The addresses that serve each set of ports.
pub(super) type Groups = BTreeMap<PortSet, Addresses>;

/// Endpoints with equal keys have their ports in the same set.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PortSetKey<'a> {
    ip: IpAddr,
    /// Ports share a set only if one check decides them all, so a probe result never moves an address between sets.
    probe_target: &'a Option<Target>,
    /// The number of earlier endpoints with the same address, probe target and port name. A set can hold each port
    /// name only once, but one address may serve a name on several of its ports.
    repeat: usize,
    entry: AddressEntry,
}

pub(super) fn group_by_ports(endpoints: &[Endpoint<'_>], layout: &ServiceLayout, resource: &Resource) -> Groups {
    let resource_reference = reference_to(resource);
    let mut port_sets = BTreeMap::<PortSetKey<'_>, PortSet>::new();
    let mut repeats = BTreeMap::<_, usize>::new();
    for endpoint in endpoints {
        let ip = endpoint.backend.socket.ip();
        let probe_target = &endpoint.probe_target;
        let entry = AddressEntry::new(endpoint, layout.is_headless, &resource_reference);
        for port in layout.ports_for(endpoint.backend.port) {
            let repeat = repeats.entry((ip, probe_target, &port.name)).or_default();
            let key = PortSetKey { ip, probe_target, repeat: *repeat, entry: entry.clone() };
            *repeat += 1;
            port_sets
                .entry(key)
                .or_default()
                .push(PortEntry { port: endpoint.backend.socket.port().into(), ..port.clone() });
        }
    }
    let mut groups = Groups::new();
    for (key, mut ports) in port_sets {
        ports.sort();
        groups.entry(ports).or_default().insert(key.ip, key.entry);
    }
    groups
}

/// Returns the `targetRef` of the endpoints that have no pod, which points to the resource itself.
fn reference_to(resource: &Resource) -> ObjectReference {
    let Owner { api_version, kind, name, uid, .. } = &resource.as_owner();
    ObjectReference {
        api_version: Some(api_version.into()),
        kind: kind.into(),
        namespace: resource.header.key.namespace.clone(),
        name: name.into(),
        uid: uid.into(),
    }
}

impl AddressEntry {
    fn new(endpoint: &Endpoint<'_>, is_headless: bool, resource_reference: &ObjectReference) -> Self {
        let ServerInfo { down, priority, name, scheme, domain, pod } = endpoint.backend.info.clone();
        let passes = endpoint.probe_result == Some(EndpointHealth::READY);
        // A pod's name is already in the `targetRef`, so it is not saved a second time.
        let is_pod_name = pod.as_ref().is_some_and(|pod| Some(&pod.reference.name) == name.as_ref());
        Self {
            ready: endpoint.ready,
            hostname: if is_headless { hostname(endpoint.backend.info) } else { None },
            node: pod.as_ref().and_then(|pod| pod.node.clone()),
            reference: pod.as_ref().map_or(resource_reference, |pod| &pod.reference).clone(),
            saved: SavedInfo {
                name: if is_pod_name { None } else { name },
                priority: if priority == 0 { None } else { Some(priority) },
                passes: if passes == endpoint.ready { None } else { Some(passes) },
                domain,
                scheme,
                down,
            },
        }
    }
}

/// Returns an endpoint's `hostname`: the server's name if that is a DNS label, or else the first label of its domain.
fn hostname(info: &ServerInfo) -> Option<Text> {
    if let Some(label) = info.name.as_deref().and_then(dns_label) {
        return Some(label);
    }
    dns_label(info.domain.as_deref()?.split('.').next()?)
}

/// Returns `name` in lower case, if it is a valid DNS label.
fn dns_label(name: &str) -> Option<Text> {
    let has_valid_characters = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    if name.len() > 63 || !has_valid_characters || name.starts_with('-') || name.ends_with('-') {
        return None;
    }
    Text::non_empty(&name.to_ascii_lowercase())
}
