//! Applies the address policy and the size limits to a resource's servers, before any of them is probed.

use nodekeep_api::{EndpointState, EndpointStatus, Finding};

use super::{
    capacity::Allowance,
    last_known::LastKnownServers,
    published_readiness::PublishedReadiness,
    report::{backend_status, invalid_entry_status},
    services::TargetServices,
    snapshot::Snapshot,
    spec::CheckedSpec,
};
use crate::{
    model::{
        backend::{self, Backend},
        health::EndpointHealth,
    },
    source::query::Query,
};

/// A resource's backends, divided into those that may be probed and published, and those that may not.
pub(crate) struct Screened<'a> {
    /// The Services that the resource has room to fill.
    pub(super) services: TargetServices,
    pub(crate) allowed: Vec<Backend<'a>>,
    /// The backends that the address policy denies or cannot check yet, each with the reason.
    rejected: Vec<(Backend<'a>, EndpointHealth)>,
    /// The status of each entry that is not a valid address, or that matches no port.
    invalid: Vec<EndpointStatus>,
    /// This error is set if the resource has more endpoints than the limit allows.
    pub(super) limit_error: Option<Finding>,
    /// The resource's share of the limit on all endpoints.
    pub(crate) allowance: Allowance,
}

pub(crate) fn screen<'a>(
    snapshot: &Snapshot<'_>,
    checked: &CheckedSpec<'a>,
    last_known: &'a LastKnownServers,
    published: &PublishedReadiness,
    allowance_for: impl FnOnce(usize) -> Allowance,
) -> Screened<'a> {
    let (mut backends, unmatched) = backend::match_ports(&last_known.servers, &checked.spec.ports);
    let services = checked.services.filled.len().max(1);
    let limit_error = backend::truncate(&mut backends, services);
    let allowance = allowance_for(backends.len() * services);
    let mut targets = checked.services.clone();
    if allowance.refusal.is_some() {
        // A Service that is new to the resource would get a copy of every endpoint, so it waits for room too.
        if targets.filled.iter().any(|name| published.has_service(name)) {
            targets.filled.retain(|name| published.has_service(name) || targets.owned.contains(name));
        }
        keep_published_first(&mut backends, allowance.endpoints / targets.filled.len().max(1), published);
    }
    let invalid = last_known.invalid.iter().chain(&unmatched).map(invalid_entry_status).collect();
    let source_namespace = match &checked.query {
        Ok(Query::Service(service)) => Some(&service.namespace),
        _ => None,
    };

    let mut allowed = Vec::new();
    let mut rejected = Vec::new();
    for backend in backends {
        if let Err(denial) = snapshot.guard.check_endpoint(backend.socket.ip(), source_namespace) {
            rejected.push((backend, EndpointHealth::because(EndpointState::Refused, &denial.to_string())));
        } else if let Some(why) = snapshot.why_ranges_are_incomplete
            && !published.contains(backend.socket)
        {
            // The guard may be missing ranges, so published addresses stay but no new address is added.
            let reason = format!("the address cannot be checked against the address policy while {why}");
            rejected.push((backend, EndpointHealth::because(EndpointState::NotReady, &reason)));
        } else {
            allowed.push(backend);
        }
    }
    Screened { services: targets, allowed, rejected, invalid, limit_error, allowance }
}

/// Keeps the published backends, and others only while there are fewer than `room`. A new address can thus take the place
/// of one that has gone.
fn keep_published_first(backends: &mut Vec<Backend<'_>>, room: usize, published: &PublishedReadiness) {
    let is_published = |backend: &Backend<'_>| published.contains(backend.socket);
    backends.sort_by_key(|backend| {
        (!is_published(backend), !published.has_port(backend.socket.port(), &backend.port.name))
    });
    let published_count = backends.partition_point(is_published);
    // A new port may aim at an address that is already published, and must not be let in for that reason.
    backends.truncate(room.max(published_count.min(published.len())));
    backends.sort_by_key(|backend| (backend.socket, &backend.port.name));
}

impl<'a> Screened<'a> {
    /// Returns every backend, whether or not it is allowed.
    pub(crate) fn backends(&self) -> impl Iterator<Item = &Backend<'a>> {
        self.allowed.iter().chain(self.rejected.iter().map(|(backend, _)| backend))
    }

    /// Returns a status entry for everything that is listed but not allowed.
    pub(super) fn rejections(&self) -> Vec<EndpointStatus> {
        let rejected = self.rejected.iter().map(|(backend, health)| backend_status(backend, health));
        self.invalid.iter().cloned().chain(rejected).collect()
    }
}
