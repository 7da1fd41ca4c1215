//! Sorts backends into sets of ports, which is how both EndpointSlices and Endpoints list them.

use std::{collections::BTreeMap, net::IpAddr};

use nodekeep_api::{EndpointState, Protocol, ServicePort};

use crate::{
    backend::{Backend, Verdict},
    probe::Target,
};

/// A backend that may be published.
pub(crate) struct Admitted<'a> {
    pub(crate) backend: Backend<'a>,
    pub(crate) verdict: Verdict,
    pub(crate) target: Option<Target>,
}

/// The ports on which an address serves, with the number that each has there.
pub(super) type PortSet = Vec<(PortName, u16)>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PortName {
    pub(super) name: String,
    protocol: Protocol,
    pub(super) app_protocol: Option<String>,
}

impl From<&ServicePort> for PortName {
    fn from(port: &ServicePort) -> Self {
        Self { name: port.name.clone(), protocol: port.protocol, app_protocol: port.app_protocol.clone() }
    }
}

impl PortName {
    pub(super) fn protocol(&self) -> Option<String> {
        Some(format!("{:?}", self.protocol).to_uppercase())
    }

    pub(super) fn name_if_any(&self) -> Option<String> {
        Some(self.name.clone()).filter(|name| !name.is_empty())
    }
}

/// For each set of ports, the addresses that serve it and whether they are ready.
pub(super) type Groups = BTreeMap<PortSet, BTreeMap<IpAddr, bool>>;

/// Ports of an address go together only if one check decides them all, so no verdict moves an address between sets.
pub(super) fn group(admitted: &[Admitted<'_>]) -> Groups {
    let mut fates = BTreeMap::<_, (PortSet, bool)>::new();
    let mut repeats = BTreeMap::<_, usize>::new();
    for Admitted { backend, verdict, target } in admitted {
        // A set has each name once, and one address may serve a name on several of its ports.
        let repeat = repeats
            .entry((backend.socket.ip(), target, &backend.port.name))
            .and_modify(|count| *count += 1)
            .or_default();
        let (ports, ready) = fates.entry((backend.socket.ip(), target, *repeat)).or_default();
        ports.push((backend.port.into(), backend.socket.port()));
        *ready = verdict.state == EndpointState::Ready;
    }
    let mut groups = Groups::new();
    for ((ip, ..), (mut ports, ready)) in fates {
        ports.sort();
        groups.entry(ports).or_default().insert(ip, ready);
    }
    groups
}
