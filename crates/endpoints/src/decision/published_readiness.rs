//! What our slices and the status remember of each address, so that a restart changes no readiness.

use std::{collections::BTreeMap, net::SocketAddr};

use nodekeep_api::EndpointState;

use crate::{
    cache::{Cache, Resource},
    model::backend::EndpointHealth,
    source::ServedPorts,
};

/// How an address in our slices was published.
pub(crate) struct PublishedState {
    pub(crate) ready: bool,
    pub(crate) probed: Option<EndpointHealth>,
}

pub(crate) type PublishedReadiness = BTreeMap<SocketAddr, PublishedState>;

/// Everything in our slices.
/// A slice says that a probe does not pass; only the status says whether it has failed, and why.
pub(crate) fn published_readiness(cache: &Cache, resource: &Resource) -> PublishedReadiness {
    let status = &resource.status;
    let unhealthy = status.endpoints.iter().filter(|entry| entry.status == EndpointState::Unhealthy);
    let unhealthy: BTreeMap<SocketAddr, _> =
        unhealthy.filter_map(|entry| Some((entry.address.parse().ok()?, &entry.reason))).collect();
    // A status that is full of troubles has had to leave the rest of them out.
    let is_cut = status.endpoints.last().is_some_and(|last| last.status <= EndpointState::Unhealthy)
        && usize::try_from(status.total_endpoints).is_ok_and(|total| total > status.endpoints.len());
    let slices = cache.slices.of(&resource.header.key).filter(|slice| slice.belongs_to(resource));
    let published_readiness = slices.flat_map(|slice| slice.published()).filter_map(|published| {
        let ServedPorts::Named { number, .. } = published.server.serves else { return None };
        let socket = SocketAddr::new(published.server.host, number.get());
        let reason = unhealthy
            .get(&socket)
            .map(|reason| (*reason).clone())
            .or_else(|| is_cut.then(|| "it failed its probe".into()));
        let failed = reason.filter(|_| published.server.info.down.is_none());
        let probed = published
            .passes
            .then_some(EndpointHealth::READY)
            .or(failed.map(|reason| EndpointHealth::because(EndpointState::Unhealthy, reason)));
        Some((socket, PublishedState { ready: published.ready, probed }))
    });
    published_readiness.collect()
}
