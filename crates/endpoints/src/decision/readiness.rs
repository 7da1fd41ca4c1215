//! Which backends get traffic: the source's word, the probe's, priorities and `whenAllFail` together.

use std::collections::BTreeMap;

use nodekeep_api::{EndpointState, WhenAllFail};

use crate::{
    model::backend::{Backend, EndpointHealth},
    probe::Target,
};

/// A backend that may be published.
pub(crate) struct Endpoint<'a> {
    pub(crate) backend: Backend<'a>,
    pub(crate) target: Option<Target>,
    /// The probe's verdict, if it has one yet. Without a probe it passes.
    pub(crate) probed: Option<EndpointHealth>,
    /// Whether it gets traffic. Until [`decide`], whether it did.
    pub(crate) ready: bool,
}

impl Endpoint<'_> {
    fn health(&self) -> EndpointHealth {
        match (&self.backend.info.down, &self.probed) {
            (Some(why), _) => EndpointHealth::because(EndpointState::Unhealthy, format!("its source says: {why}")),
            (None, Some(verdict)) => verdict.clone(),
            (None, None) => EndpointHealth::because(EndpointState::NotReady, "its probe has no verdict yet".into()),
        }
    }
}

/// The lowest priority in each state, among the backends of one port.
type Lowest = BTreeMap<EndpointState, u16>;

/// Sets `ready` on each, and returns what its status should say.
pub(crate) fn decide(admitted: &mut [Endpoint<'_>], when_all_fail: WhenAllFail) -> Vec<EndpointHealth> {
    let mut ports = BTreeMap::<&str, Lowest>::new();
    for each in admitted.iter() {
        let (Backend { port, info, .. }, state) = (&each.backend, each.health().state);
        let lowest = ports.entry(&port.name).or_default().entry(state).or_insert(info.priority);
        *lowest = info.priority.min(*lowest);
    }
    let judge = |each: &mut Endpoint<'_>| {
        let (health, priority) = (each.health(), each.backend.info.priority);
        let lowest = |state| ports.get(&*each.backend.port.name).and_then(|port| port.get(&state)).copied();
        let better = |state| lowest(state).filter(|lowest| *lowest < priority);
        // A standby must not take the first writes only because its probe came first.
        let undecided =
            better(EndpointState::NotReady).filter(|_| !each.ready && better(EndpointState::Unhealthy).is_none());
        let preferred = better(EndpointState::Ready).or(undecided).filter(|_| health == EndpointHealth::READY);
        let is_kept = each.ready && when_all_fail == WhenAllFail::KeepLast && lowest(EndpointState::Ready).is_none();
        each.ready = is_kept || health == EndpointHealth::READY && preferred.is_none();
        preferred.map_or(health, |first| {
            EndpointHealth::because(EndpointState::NotReady, format!("it stands by for priority {first}"))
        })
    };
    admitted.iter_mut().map(judge).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::source::ServerInfo;

    /// Each backend is its priority, `+`, `-` or `?` from its probe or `x` from its source, and `r` if it is ready.
    fn ready(backends: &str, when_all_fail: WhenAllFail) -> String {
        let port = serde_json::from_value(json!({"port": 1})).unwrap();
        let info = |word: &str| ServerInfo {
            priority: u16::from(word.as_bytes()[0] - b'0'),
            down: word.contains('x').then(|| "down".into()),
            ..ServerInfo::default()
        };
        let all: Vec<_> = backends.split(' ').map(|word| (word, info(word))).collect();
        let admitted = all.iter().map(|(word, info)| Endpoint {
            backend: Backend { socket: ([192, 0, 2, 1], 1).into(), port: &port, info },
            target: None,
            probed: match word.as_bytes()[1] {
                b'?' => None,
                b'-' => Some(EndpointHealth::because(EndpointState::Unhealthy, String::new())),
                _ => Some(EndpointHealth::READY),
            },
            ready: word.ends_with('r'),
        });
        let mut admitted: Vec<_> = admitted.collect();
        decide(&mut admitted, when_all_fail);
        admitted.iter().map(|each| if each.ready { 'r' } else { '.' }).collect()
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
