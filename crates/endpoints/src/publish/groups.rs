//! Sorts backends into sets of ports, which is how both EndpointSlices and Endpoints list them.

use std::{collections::BTreeMap, net::IpAddr};

use nodekeep_api::{Protocol, Scheme, ServicePort};
use nodekeep_client::Owner;
use nodekeep_fleet::Text;
use serde::{Deserialize, Serialize};

use super::service::ServiceLayout;
use crate::{decision::readiness::Endpoint, model::backend::EndpointHealth, source::ServerInfo};

/// The ports on which an address serves, with the number that each has there.
pub(super) type PortSet = Vec<PortEntry>;

/// A port as Services, slices and Endpoints all write it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PortEntry {
    #[serde(default)]
    pub(super) name: Text,
    #[serde(default)]
    pub(super) protocol: Protocol,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) app_protocol: Option<Text>,
    /// A slice's may be absent or out of range.
    #[serde(default)]
    pub(super) port: i32,
}

impl From<&ServicePort> for PortEntry {
    fn from(port: &ServicePort) -> Self {
        let app_protocol = port.app_protocol.as_ref().map(Into::into);
        Self { name: (&port.name).into(), protocol: port.protocol, app_protocol, port: port.port.get().into() }
    }
}

/// A `targetRef`. It has no `resourceVersion`, which would change all the time.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Reference {
    #[serde(skip_serializing_if = "Option::is_none")]
    api_version: Option<Text>,
    pub(crate) kind: Text,
    pub(crate) namespace: Text,
    pub(crate) name: Text,
    pub(crate) uid: Text,
}

/// What a restart must know of an endpoint, and a slice has no field for.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct SavedInfo {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) name: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) domain: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) scheme: Option<Scheme>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) priority: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) down: Option<Text>,
    /// Whether its probe passes, where that is not the same as being ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) passes: Option<bool>,
}

/// All that is published of one address, beside its ports.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct AddressEntry {
    pub(super) ready: bool,
    pub(super) hostname: Option<Text>,
    pub(super) node: Option<Text>,
    pub(super) reference: Reference,
    pub(super) note: SavedInfo,
}

pub(super) type Addresses = BTreeMap<IpAddr, AddressEntry>;
/// For each set of ports, the addresses that serve it.
pub(super) type Groups = BTreeMap<PortSet, Addresses>;

/// Ports of an address go together only if one check decides them all, so no verdict moves an address between sets.
pub(super) fn group(admitted: &[Endpoint<'_>], face: &ServiceLayout, owner: &Owner, namespace: &Text) -> Groups {
    let [api_version, kind, name, uid] = [&owner.api_version, &owner.kind, &owner.name, &owner.uid].map(Text::from);
    let ours = Reference { api_version: Some(api_version), kind, namespace: namespace.clone(), name, uid };
    let mut fates = BTreeMap::<_, PortSet>::new();
    let mut repeats = BTreeMap::<_, usize>::new();
    for each in admitted {
        let (backend, member) = (&each.backend, AddressEntry::new(each, face.is_headless, &ours));
        for port in face.ports_for(backend.port) {
            // A set has each name once, and one address may serve a name on several of its ports.
            let repeat = repeats
                .entry((backend.socket.ip(), &each.target, &port.name))
                .and_modify(|count| *count += 1)
                .or_default();
            let ports = fates.entry((backend.socket.ip(), &each.target, *repeat, member.clone())).or_default();
            ports.push(PortEntry { port: backend.socket.port().into(), ..port.clone() });
        }
    }
    let mut groups = Groups::new();
    for ((ip, .., member), mut ports) in fates {
        ports.sort();
        groups.entry(ports).or_default().insert(ip, member);
    }
    groups
}

impl AddressEntry {
    fn new(admitted: &Endpoint<'_>, is_headless: bool, ours: &Reference) -> Self {
        let (ServerInfo { down, priority, name, scheme, domain, pod }, ready) =
            (admitted.backend.info.clone(), admitted.ready);
        let passes = admitted.probed == Some(EndpointHealth::READY);
        let label = || name.as_deref().and_then(dns_label).or_else(|| dns_label(domain.as_deref()?.split('.').next()?));
        Self {
            ready,
            hostname: is_headless.then(label).flatten(),
            node: pod.as_ref().and_then(|pod| pod.node.clone()),
            reference: pod.as_ref().map_or(ours, |pod| &pod.reference).clone(),
            note: SavedInfo {
                // A pod's is in its reference.
                name: name.clone().filter(|name| pod.as_ref().is_none_or(|pod| pod.reference.name != *name)),
                priority: Some(priority).filter(|priority| *priority > 0),
                passes: Some(passes).filter(|passes| *passes != ready),
                domain,
                scheme,
                down,
            },
        }
    }
}

/// The name as an endpoint's `hostname`, if it can be one.
fn dns_label(name: &str) -> Option<Text> {
    let is_label = name.len() <= 63 && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    Text::non_empty(&name.to_ascii_lowercase()).filter(|_| is_label && name.trim_matches('-') == name)
}
