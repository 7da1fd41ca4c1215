//! Carries out `failback: Manual`: once a priority has served, the lower numbers are held until a person clears them.
//!
//! The hold is stored in the status before the standby gets traffic, so no crash can lose it. A failover therefore takes
//! two reconciles. The first withdraws the primary and stores the hold, and the second routes to the standby.

use nodekeep_api::{EndpointState, FailbackStatus, Finding, Reason, WhenAllFail, marks};

use super::readiness::{Endpoint, set_readiness};
use crate::{
    cache::resource::Resource,
    model::{backend::Backend, health::EndpointHealth},
};

/// The most servers in each list of `status.failback`.
const MAX_LISTED: usize = 100;

/// What a resource says about its holds.
#[derive(Clone, Copy)]
pub(crate) enum StoredHolds<'a> {
    /// The status cannot be read, so any server may be held.
    Unreadable,
    /// `status` is `None` until the first status is written with `failback: Manual`.
    Known { status: Option<&'a FailbackStatus>, annotation: Option<&'a str> },
}

impl<'a> StoredHolds<'a> {
    pub(crate) fn of(resource: &'a Resource) -> Self {
        if resource.status_error.is_some() {
            return Self::Unreadable;
        }
        let annotation = resource.header.annotations.value(marks::FAILBACK);
        Self::Known { status: resource.status.failback.as_ref(), annotation }
    }
}

/// The input of [`set_readiness_with_holds`], apart from the endpoints.
#[derive(Clone, Copy)]
pub(super) struct ManualFailback<'a> {
    pub(super) stored: StoredHolds<'a>,
    pub(super) when_all_fail: WhenAllFail,
    /// Whether the source has yet to answer, so that the endpoints may still be those of an older spec.
    pub(super) awaits_source: bool,
}

/// Works like [`set_readiness`], and also returns the holds to store.
pub(super) fn set_readiness_with_holds(
    endpoints: &mut [Endpoint<'_>],
    input: ManualFailback<'_>,
) -> (Vec<EndpointHealth>, Option<FailbackStatus>) {
    let StoredHolds::Known { status, annotation } = input.stored else {
        for endpoint in endpoints.iter_mut() {
            endpoint.is_held = !endpoint.was_ready;
        }
        return (set_readiness(endpoints, input.when_all_fail), None);
    };
    // Removing the annotation, or restoring its old value, clears nothing. `kubectl replace` and GitOps tools do both unasked.
    let is_cleared = status.is_some_and(|status| annotation.is_some() && annotation != status.annotation.as_deref());
    let mut holds = match status {
        Some(_) if is_cleared => FailbackStatus::default(),
        Some(status) => status.clone(),
        None => FailbackStatus { held_below: highest_priority(endpoints, |it| it.was_ready), ..Default::default() },
    };
    holds.annotation = annotation.map(Into::into).or(holds.annotation);
    for endpoint in endpoints.iter_mut() {
        endpoint.is_held = is_held(&endpoint.backend, &holds);
    }
    let mut healths = set_readiness(endpoints, input.when_all_fail);

    let serving = highest_priority(endpoints, |endpoint| endpoint.ready);
    // A standby may begin to serve only at a priority that the stored status already covers.
    let stored_priority = if status.is_some() { holds.held_below } else { 0 };
    let awaits_hold = delay_until_stored(endpoints, &mut healths, stored_priority);
    if is_cleared && !awaits_hold && (input.awaits_source || has_unprobed_endpoint_before(endpoints, serving)) {
        // The person may have added the server that they want in the same edit. Storing the holds now would hold it.
        return (healths, status.cloned());
    }
    if serving > holds.held_below {
        holds.held_below = serving;
        holds.served_by.clear();
    }
    record_servers(endpoints, &mut holds);
    (healths, Some(holds))
}

fn highest_priority(endpoints: &[Endpoint<'_>], counts: impl Fn(&Endpoint<'_>) -> bool) -> u16 {
    let counted = endpoints.iter().filter(|endpoint| counts(endpoint));
    counted.map(|endpoint| endpoint.backend.info.priority).max().unwrap_or_default()
}

/// The name under which a status lists a server. A host name stands for its server even if its address changes.
fn listed_name(backend: &Backend<'_>) -> String {
    match &backend.info.domain {
        Some(domain) => format!("{domain}:{}", backend.socket.port()),
        None => backend.socket.to_string(),
    }
}

fn is_held(backend: &Backend<'_>, holds: &FailbackStatus) -> bool {
    if holds.held_below == 0 {
        return false;
    }
    let name = listed_name(backend);
    let is_listed = holds.held.contains(&name) || holds.held.contains(&backend.socket.to_string());
    !holds.served_by.contains(&name) && (is_listed || backend.info.priority < holds.held_below)
}

/// Keeps traffic from the endpoints that would begin to serve at a priority whose hold is not stored yet. Returns whether
/// there were any.
fn delay_until_stored(endpoints: &mut [Endpoint<'_>], healths: &mut [EndpointHealth], stored_priority: u16) -> bool {
    let mut is_any_delayed = false;
    for (endpoint, health) in endpoints.iter_mut().zip(healths) {
        if endpoint.ready && !endpoint.was_ready && endpoint.backend.info.priority > stored_priority {
            endpoint.ready = false;
            let reason = "the endpoint gets traffic as soon as the hold on the priorities before it is stored";
            *health = EndpointHealth::because(EndpointState::NotReady, reason);
            is_any_delayed = true;
        }
    }
    is_any_delayed
}

fn has_unprobed_endpoint_before(endpoints: &[Endpoint<'_>], priority: u16) -> bool {
    endpoints.iter().any(|endpoint| endpoint.backend.info.priority < priority && endpoint.probe_result.is_none())
}

/// Adds the servers to the lists of the status, so that no later edit of their priorities changes which are held.
fn record_servers(endpoints: &[Endpoint<'_>], holds: &mut FailbackStatus) {
    for Endpoint { backend, .. } in endpoints {
        let list = if is_held(backend, holds) {
            &mut holds.held
        } else if holds.held_below > 0 && backend.info.priority == holds.held_below {
            &mut holds.served_by
        } else {
            continue;
        };
        let name = listed_name(backend);
        if list.len() < MAX_LISTED && !list.contains(&name) {
            list.push(name);
        }
    }
}

/// Says which servers are held and how to clear the hold. Returns `None` if none is held.
pub(super) fn describe_holds(endpoints: &[Endpoint<'_>]) -> Option<Finding> {
    let first = &endpoints.iter().find(|endpoint| endpoint.is_held)?.backend;
    Some(Reason::FailbackHeld.because(format!(
        "priority {} ({}) gets no traffic, because a standby has served in its place; once it has the current data, \
         give the annotation {} a new value",
        first.info.priority,
        first.socket.ip(),
        marks::FAILBACK
    )))
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use serde_json::json;

    use super::*;
    use crate::model::server::ServerInfo;

    /// A resource whose status is stored after each decision.
    #[derive(Default)]
    struct Stored {
        status: Option<FailbackStatus>,
        annotation: Option<&'static str>,
        when_all_fail: WhenAllFail,
        /// Each server's letter if it is ready, and `.` if it is not.
        ready: String,
    }

    impl Stored {
        /// Decides once. Each word describes one server: its priority, and then `+`, `-` or `?` if its probe passes,
        /// fails or has no result.
        fn decide(&mut self, servers: &str) -> Option<FailbackStatus> {
            let stored = StoredHolds::Known { status: self.status.as_ref(), annotation: self.annotation };
            let (ready, holds) = decide(servers, &self.ready, stored, self.when_all_fail);
            self.ready = ready;
            holds
        }

        /// Reconciles twice, as the status write makes the controller do, and returns the ready servers.
        fn settle(&mut self, servers: &str) -> &str {
            for _ in 0..2 {
                self.status = self.decide(servers);
            }
            &self.ready
        }

        fn check(&mut self, steps: &[(&str, &str)]) {
            for (servers, expected) in steps {
                assert_eq!(self.settle(servers), *expected, "{servers} in {steps:?}");
            }
        }
    }

    fn decide(
        servers: &str,
        was_ready: &str,
        stored: StoredHolds<'_>,
        when_all_fail: WhenAllFail,
    ) -> (String, Option<FailbackStatus>) {
        let port = serde_json::from_value(json!({"port": 1})).unwrap();
        let info = |word: &str| ServerInfo { priority: u16::from(word.as_bytes()[0] - b'0'), ..ServerInfo::default() };
        let all: Vec<_> = servers.split(' ').map(|word| (word, info(word))).collect();
        let endpoints = all.iter().zip(b'a'..).map(|((word, info), letter)| Endpoint {
            backend: Backend { socket: SocketAddr::from(([192, 0, 2, letter], 1)), port: &port, info },
            probe_target: None,
            probe_result: match word.as_bytes()[1] {
                b'?' => None,
                b'-' => Some(EndpointHealth::because(EndpointState::Unhealthy, "down")),
                _ => Some(EndpointHealth::READY),
            },
            ready: false,
            was_ready: was_ready.contains(char::from(letter)),
            is_held: false,
        });
        let mut endpoints: Vec<_> = endpoints.collect();
        let input = ManualFailback { stored, when_all_fail, awaits_source: false };
        let (_, holds) = set_readiness_with_holds(&mut endpoints, input);
        let letters = endpoints.iter().zip('a'..).map(|(endpoint, letter)| if endpoint.ready { letter } else { '.' });
        (letters.collect(), holds)
    }

    fn failed_over() -> Stored {
        let mut stored = Stored::default();
        stored.check(&[("0+ 1+", "a."), ("0- 1+", ".b"), ("0+ 1+", ".b")]);
        stored
    }

    #[test]
    fn a_held_priority_gets_no_traffic_even_if_the_standby_fails() {
        failed_over().check(&[("0+ 1-", ".."), ("0+ 1+", ".b"), ("0+ 1- 2+", "..c"), ("0+ 1+ 2-", "...")]);
    }

    #[test]
    fn a_blip_in_which_no_standby_served_holds_nothing() {
        Stored::default().check(&[("0? 1+", ".."), ("0+ 1-", "a."), ("0- 1-", ".."), ("0+ 1+", "a.")]);
    }

    #[test]
    fn a_standby_gets_no_traffic_until_the_hold_is_stored() {
        let mut stored = Stored::default();
        stored.settle("0+ 1+");
        for _ in 0..2 {
            assert_eq!(stored.decide("0- 1+").unwrap().held_below, 1);
            assert_eq!(stored.ready, "..");
        }
        assert_eq!(stored.settle("0+ 1+"), "a.");
    }

    #[test]
    fn a_new_value_of_the_annotation_clears_the_holds_once() {
        let mut stored = Stored { annotation: Some("1"), ..failed_over() };
        stored.check(&[("0+ 1+", "a."), ("0- 1+", ".b"), ("0+ 1+", ".b")]);
        stored.annotation = None;
        assert_eq!(stored.settle("0+ 1+"), ".b");
        stored.annotation = Some("1");
        assert_eq!(stored.settle("0+ 1+"), ".b");
        stored.annotation = Some("2");
        assert_eq!(stored.settle("0+ 1+"), "a.");
    }

    #[test]
    fn a_primary_that_is_still_down_when_the_holds_are_cleared_is_held_again() {
        Stored { annotation: Some("1"), ..failed_over() }.check(&[("0- 1+", ".b"), ("0+ 1+", ".b")]);
    }

    #[test]
    fn clearing_waits_for_the_first_probe_of_a_new_primary() {
        Stored { annotation: Some("1"), ..failed_over() }.check(&[("0? 1+", ".b"), ("0+ 1+", "a.")]);
    }

    #[test]
    fn swapping_the_priorities_does_not_release_the_old_primary() {
        failed_over().check(&[("0+ 0+", ".b"), ("1+ 0+", ".b"), ("1+ 0-", "..")]);
        let mut stored = failed_over();
        stored.check(&[("0+ 1-", ".."), ("1+ 0-", ".."), ("1+ 0+", ".b")]);
        stored.annotation = Some("1");
        stored.check(&[("1+ 0+", ".b"), ("1+ 0-", "a."), ("1+ 0+", "a.")]);
    }

    #[test]
    fn no_edit_of_the_priorities_or_the_list_releases_a_held_server() {
        failed_over().check(&[("4+ 8+", ".b"), ("4+ 8-", "..")]);
        failed_over().check(&[("1+ 1+", ".b"), ("2+ 1+", ".b"), ("2+ 1-", "..")]);
        failed_over().check(&[("1+ 0+", ".b"), ("1+", "."), ("1+ 0+", ".b"), ("1+ 0- 2+", "..c"), ("1+ 0+ 2-", "...")]);
    }

    #[test]
    fn a_standby_that_serves_when_failback_becomes_manual_keeps_its_traffic() {
        let mut stored = Stored { ready: ".b".into(), ..Stored::default() };
        stored.status = stored.decide("0+ 1+");
        assert_eq!(stored.ready, ".b");
        assert_eq!(stored.settle("0+ 1-"), "..");
    }

    #[test]
    fn keep_last_keeps_the_standby_and_not_the_held_primary() {
        Stored { when_all_fail: WhenAllFail::KeepLast, ..failed_over() }.check(&[("0+ 1-", ".b"), ("0- 1-", ".b")]);
    }

    #[test]
    fn no_traffic_moves_while_the_status_cannot_be_read() {
        let ready = |servers| decide(servers, ".b", StoredHolds::Unreadable, WhenAllFail::Withdraw).0;
        assert_eq!(["0+ 1+", "0+ 1-"].map(ready), [".b", ".."]);
    }
}
