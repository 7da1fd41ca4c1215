//! Reads the readiness of each endpoint back from the slices and the status, so that a restart changes no readiness.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
};

use nodekeep_api::{EndpointState, ThirdPartyServiceStatus};
use nodekeep_fleet::Text;

use crate::cache::slice::SERVICE_NAME;
use crate::{
    cache::{Cache, resource::Resource, slice::Published},
    model::{health::EndpointHealth, server::ServedPorts},
};

/// The state of every address in one resource's slices.
pub(crate) struct PublishedReadiness {
    states: BTreeMap<SocketAddr, PublishedState>,
    /// The number and the name of each port in the slices.
    ports: BTreeSet<(u16, Text)>,
    /// The names of the Services that the slices belong to.
    services: BTreeSet<Text>,
}

struct PublishedState {
    ready: bool,
    probe_result: Option<EndpointHealth>,
}

impl PublishedReadiness {
    pub(crate) fn read(cache: &Cache, resource: &Resource) -> Self {
        let failures = ReportedFailures::new(&resource.status);
        let mut states = BTreeMap::new();
        let mut ports = BTreeSet::new();
        for published in cache.slices_of(resource).flat_map(|slice| slice.published()) {
            let ServedPorts::Named { number, ref name, .. } = published.server.serves else { continue };
            let socket = SocketAddr::new(published.server.host, number.get());
            let probe_result = failures.probe_result(socket, &published);
            ports.insert((number.get(), name.clone()));
            states.insert(socket, PublishedState { ready: published.ready, probe_result });
        }
        let services = cache.slices_of(resource).filter_map(|slice| slice.header.labels.value(SERVICE_NAME));
        Self { states, ports, services: services.map(Text::from).collect() }
    }

    pub(super) fn has_port(&self, number: u16, name: &str) -> bool {
        self.ports.contains(&(number, name.into()))
    }

    pub(super) fn has_service(&self, name: &str) -> bool {
        self.services.contains(&Text::from(name))
    }

    pub(super) fn contains(&self, socket: SocketAddr) -> bool {
        self.states.contains_key(&socket)
    }

    pub(super) fn len(&self) -> usize {
        self.states.len()
    }

    pub(crate) fn is_ready(&self, socket: SocketAddr) -> bool {
        self.states.get(&socket).is_some_and(|state| state.ready)
    }

    /// Returns the probe result that the address was published with, if it had one.
    pub(crate) fn probe_result(&self, socket: SocketAddr) -> Option<EndpointHealth> {
        self.states.get(&socket)?.probe_result.clone()
    }
}

/// The unhealthy endpoints in a status. A slice only records whether a probe passes. The status is needed to tell a
/// probe that has failed from a probe that has no result yet, and to know why it failed.
struct ReportedFailures<'a> {
    reasons: BTreeMap<SocketAddr, &'a str>,
    /// Whether the status had no room for all of the failing endpoints.
    is_truncated: bool,
}

impl<'a> ReportedFailures<'a> {
    fn new(status: &'a ThirdPartyServiceStatus) -> Self {
        let unhealthy = status.endpoints.iter().filter(|entry| entry.status == EndpointState::Unhealthy);
        let reasons = unhealthy.filter_map(|entry| Some((entry.address.parse().ok()?, entry.reason.as_str())));
        // A truncated list has its failing endpoints first. If its last entry fails too, more may have been left out.
        let ends_with_failure = status.endpoints.last().is_some_and(|last| last.status <= EndpointState::Unhealthy);
        let has_more = usize::try_from(status.total_endpoints).is_ok_and(|total| total > status.endpoints.len());
        Self { reasons: reasons.collect(), is_truncated: ends_with_failure && has_more }
    }

    fn probe_result(&self, socket: SocketAddr, published: &Published) -> Option<EndpointHealth> {
        if published.passes {
            return Some(EndpointHealth::READY);
        }
        if published.server.info.down.is_some() {
            // The reason in the status came from the source, and says nothing about the probe.
            return None;
        }
        let reason = match self.reasons.get(&socket) {
            Some(reason) => reason,
            None if self.is_truncated => "the endpoint failed its probe",
            None => return None,
        };
        Some(EndpointHealth::because(EndpointState::Unhealthy, reason))
    }
}
