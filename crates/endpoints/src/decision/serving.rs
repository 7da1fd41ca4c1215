//! Sums up which servers get traffic, and how many are healthy.

use std::collections::{BTreeMap, BTreeSet};

use super::readiness::Endpoint;

/// The most servers that a summary names.
const MAX_NAMED: usize = 2;

/// The servers that get traffic.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Serving {
    /// The highest priority number that gets traffic on any port.
    pub(crate) priority: u16,
    /// The text for `status.serving`.
    pub(crate) summary: String,
}

/// Returns `None` if no endpoint gets traffic.
pub(super) fn serving(endpoints: &[Endpoint<'_>]) -> Option<Serving> {
    let ready = || endpoints.iter().filter(|endpoint| endpoint.ready).map(|endpoint| &endpoint.backend);
    let priority = ready().map(|backend| backend.info.priority).max()?;
    let servers: BTreeSet<_> = ready()
        .map(|backend| (backend.socket.ip(), backend.info.name.as_ref().or(backend.info.domain.as_ref())))
        .collect();
    let named: Vec<_> = servers
        .iter()
        .take(MAX_NAMED)
        .map(|(ip, name)| name.map_or_else(|| ip.to_string(), |name| format!("{name} ({ip})")))
        .collect();
    let mut summary = named.join(", ");
    if servers.len() > MAX_NAMED {
        summary += &format!(" and {} more", servers.len() - MAX_NAMED);
    }
    if ready().any(|backend| backend.info.priority != priority) {
        summary = format!("priorities up to {priority}: {summary}");
    } else if endpoints.iter().any(|endpoint| endpoint.backend.info.priority != 0) {
        summary = format!("priority {priority}: {summary}");
    }
    Some(Serving { priority, summary })
}

/// Returns the number of healthy addresses on the port that has the fewest. A healthy standby counts.
pub(super) fn fewest_healthy(endpoints: &[Endpoint<'_>]) -> usize {
    let mut by_port = BTreeMap::<&str, usize>::new();
    for endpoint in endpoints {
        *by_port.entry(&endpoint.backend.port.name).or_default() += usize::from(endpoint.is_healthy());
    }
    by_port.into_values().min().unwrap_or_default()
}
