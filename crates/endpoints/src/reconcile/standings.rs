//! What our slices and the status remember of each address, so that a restart changes no readiness.

use std::{collections::BTreeMap, net::SocketAddr};

use nodekeep_api::EndpointState;

use crate::{
    backend::Verdict,
    source::Serves,
    world::{Resource, World},
};

/// How an address in our slices was published.
pub(super) struct Standing {
    pub(super) ready: bool,
    pub(super) probed: Option<Verdict>,
}

pub(super) type Standings = BTreeMap<SocketAddr, Standing>;

/// Everything in our slices.
/// A slice says that a probe does not pass; only the status says whether it has failed, and why.
pub(super) fn standings(world: &World, resource: &Resource) -> Standings {
    let status = &resource.status;
    let unhealthy = status.endpoints.iter().filter(|entry| entry.status == EndpointState::Unhealthy);
    let unhealthy: BTreeMap<SocketAddr, _> =
        unhealthy.filter_map(|entry| Some((entry.address.parse().ok()?, &entry.reason))).collect();
    // A status that is full of troubles has had to leave the rest of them out.
    let is_cut = status.endpoints.last().is_some_and(|last| last.status <= EndpointState::Unhealthy)
        && usize::try_from(status.total_endpoints).is_ok_and(|total| total > status.endpoints.len());
    let slices = world.slices.of(&resource.header.key).filter(|slice| slice.belongs_to(resource));
    let standings = slices.flat_map(|slice| slice.published()).filter_map(|published| {
        let Serves::Named { number, .. } = published.server.serves else { return None };
        let socket = SocketAddr::new(published.server.host, number.get());
        let reason = unhealthy
            .get(&socket)
            .map(|reason| (*reason).clone())
            .or_else(|| is_cut.then(|| "it failed its probe".into()));
        let failed = reason.filter(|_| published.server.facts.down.is_none());
        let probed = published
            .passes
            .then_some(Verdict::READY)
            .or(failed.map(|reason| Verdict::because(EndpointState::Unhealthy, reason)));
        Some((socket, Standing { ready: published.ready, probed }))
    });
    standings.collect()
}
