//! Decides which endpoints get traffic, from the source's health data, the probe results, priorities and `whenAllFail`.

use std::collections::BTreeMap;

use nodekeep_api::{EndpointState, WhenAllFail};

use crate::{
    model::{backend::Backend, health::EndpointHealth},
    probe::target::Target,
};

/// A backend that the address policy allows.
pub(crate) struct Endpoint<'a> {
    pub(crate) backend: Backend<'a>,
    /// What the probe dials for this endpoint. This is `None` if no probe runs.
    pub(crate) probe_target: Option<Target>,
    /// This is `None` until the probe has a result. If the spec has no probe, the endpoint counts as passing.
    pub(crate) probe_result: Option<EndpointHealth>,
    /// Whether the endpoint gets traffic. [`set_readiness`] decides this.
    pub(crate) ready: bool,
    /// Whether the previous decision gave the endpoint traffic.
    pub(super) was_ready: bool,
    /// Whether `failback: Manual` keeps traffic from the endpoint.
    pub(super) is_held: bool,
}

impl Endpoint<'_> {
    pub(super) fn is_healthy(&self) -> bool {
        self.backend.info.down.is_none() && self.probe_result == Some(EndpointHealth::READY)
    }

    /// Returns the health of this endpoint alone, without regard to priorities.
    fn health(&self) -> EndpointHealth {
        if let Some(why) = &self.backend.info.down {
            return EndpointHealth::because(
                EndpointState::Unhealthy,
                &format!("the source marks the server as '{why}'"),
            );
        }
        match &self.probe_result {
            Some(result) => result.clone(),
            None => EndpointHealth::because(EndpointState::NotReady, "the probe has no result yet"),
        }
    }
}

/// The lowest priority number in each state, among the endpoints of one port. A lower number is preferred.
#[derive(Default)]
struct LowestPriorities(BTreeMap<EndpointState, u16>);

impl LowestPriorities {
    fn add(&mut self, state: EndpointState, priority: u16) {
        let lowest = self.0.entry(state).or_insert(priority);
        *lowest = priority.min(*lowest);
    }

    fn has_healthy_endpoint(&self) -> bool {
        self.0.contains_key(&EndpointState::Ready)
    }

    /// Returns the priority that is preferred over a healthy endpoint, if that endpoint has to be a standby.
    fn preferred_over(&self, endpoint: &Endpoint<'_>) -> Option<u16> {
        let preferred = |state| self.0.get(&state).copied().filter(|lowest| *lowest < endpoint.backend.info.priority);
        if let Some(healthy) = preferred(EndpointState::Ready) {
            return Some(healthy);
        }
        if endpoint.was_ready || preferred(EndpointState::Unhealthy).is_some() {
            return None;
        }
        // The standby waits for the first probe result of the preferred endpoints. Otherwise it would receive the
        // first writes only because its own probe finished first.
        preferred(EndpointState::NotReady)
    }
}

/// Sets `ready` on each endpoint, and returns the health that the status shows for each, in the same order.
pub(super) fn set_readiness(endpoints: &mut [Endpoint<'_>], when_all_fail: WhenAllFail) -> Vec<EndpointHealth> {
    let mut by_port = BTreeMap::<&str, LowestPriorities>::new();
    for endpoint in endpoints.iter().filter(|endpoint| !endpoint.is_held) {
        let Backend { port, info, .. } = endpoint.backend;
        by_port.entry(&port.name).or_default().add(endpoint.health().state, info.priority);
    }
    let mut healths = Vec::with_capacity(endpoints.len());
    for endpoint in endpoints {
        let priorities = by_port.entry(&endpoint.backend.port.name).or_default();
        let mut health = endpoint.health();
        if health == EndpointHealth::READY && endpoint.is_held {
            let reason = "the endpoint is healthy, but is held until the annotation nodekeep.dev/failback changes";
            health = EndpointHealth::because(EndpointState::NotReady, reason);
        } else if health == EndpointHealth::READY
            && let Some(preferred) = priorities.preferred_over(endpoint)
        {
            let reason = format!("the endpoint is a standby, because priority {preferred} is preferred");
            health = EndpointHealth::because(EndpointState::NotReady, &reason);
        }
        let keeps_last = when_all_fail == WhenAllFail::KeepLast && !priorities.has_healthy_endpoint();
        let is_kept = keeps_last && endpoint.was_ready && !endpoint.is_held;
        endpoint.ready = is_kept || health == EndpointHealth::READY;
        healths.push(health);
    }
    healths
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::server::ServerInfo;

    /// Each word describes one endpoint. It starts with the priority. Then comes `+`, `-` or `?` if the probe passes,
    /// fails or has no result, or `x` if the source marks the server as down. A final `r` means that it was ready.
    /// The result has `r` for each endpoint that is ready now, and `.` for the others.
    fn ready(backends: &str, when_all_fail: WhenAllFail) -> String {
        let port = serde_json::from_value(json!({"port": 1})).unwrap();
        let info = |word: &str| ServerInfo {
            priority: u16::from(word.as_bytes()[0] - b'0'),
            down: word.contains('x').then(|| "down".into()),
            ..ServerInfo::default()
        };
        let all: Vec<_> = backends.split(' ').map(|word| (word, info(word))).collect();
        let endpoints = all.iter().map(|(word, info)| Endpoint {
            backend: Backend { socket: ([192, 0, 2, 1], 1).into(), port: &port, info },
            probe_target: None,
            probe_result: match word.as_bytes()[1] {
                b'?' => None,
                b'-' => Some(EndpointHealth::because(EndpointState::Unhealthy, "down")),
                _ => Some(EndpointHealth::READY),
            },
            ready: false,
            was_ready: word.ends_with('r'),
            is_held: false,
        });
        let mut endpoints: Vec<_> = endpoints.collect();
        set_readiness(&mut endpoints, when_all_fail);
        endpoints.iter().map(|endpoint| if endpoint.ready { 'r' } else { '.' }).collect()
    }

    #[test]
    fn only_the_lowest_healthy_priority_is_ready() {
        for (backends, expected) in [
            ("0+ 0+ 0x 0- 1+r", "rr..."),
            ("0-r 0x 1+ 1? 2+", "..r.."),
            ("0? 1+", ".."),
            ("0? 1+r", ".r"),
            ("0-r 0? 1+", "..r"),
            ("0-r 1-", ".."),
        ] {
            assert_eq!(ready(backends, WhenAllFail::Withdraw), expected, "{backends}");
        }
    }

    #[test]
    fn keep_last_holds_those_that_were_ready_until_one_passes() {
        assert_eq!(["0-r 0- 1xr", "0-r 1+"].map(|backends| ready(backends, WhenAllFail::KeepLast)), ["r.r", ".r"]);
    }
}
