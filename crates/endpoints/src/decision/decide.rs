//! Decides what one ThirdPartyService publishes and reports.

use std::net::SocketAddr;

use nodekeep_api::{SourceStatus, WhenAllFail};

use super::{
    outcome::{Action, Decision, Publication},
    published_readiness::PublishedReadiness,
    readiness::{Endpoint, set_readiness},
    report::{Report, backend_status},
    screening::Screened,
    spec::{CheckedSpec, Inactive},
};
use crate::{
    model::{backend::Backend, health::EndpointHealth},
    probe::subscription::ProbeResults,
    source::query::Query,
};

/// Everything that the decision about one resource depends on.
pub(crate) struct DecisionInput<'a, 'b> {
    pub(crate) checked: &'a CheckedSpec<'a>,
    pub(crate) source: &'b SourceStatus,
    pub(crate) screened: &'b Screened<'a>,
    pub(crate) probe_results: &'b ProbeResults,
    pub(crate) published: &'b PublishedReadiness,
    /// The sorted addresses that the previous decision made ready. This is `None` for the first decision after a
    /// start, which uses `published` instead.
    pub(crate) previously_ready: Option<&'b [SocketAddr]>,
}

/// Decides for a resource that has a Service to fill.
pub(crate) fn decide<'a>(input: &DecisionInput<'a, '_>) -> Decision<'a> {
    let DecisionInput { checked, screened, .. } = *input;
    let when_all_fail = checked.spec.probe.as_ref().map_or(WhenAllFail::Withdraw, |probe| probe.when_all_fail);
    let mut endpoints: Vec<_> = screened.allowed.iter().map(|backend| input.endpoint(backend)).collect();
    let healths = set_readiness(&mut endpoints, when_all_fail);

    let mut report = Report {
        entries: screened.rejections(),
        services: checked.services.filled.clone(),
        source: input.source.clone(),
        keeps_last: false,
        error: checked.first_error().or(screened.limit_error.as_ref()).cloned(),
    };
    for (endpoint, health) in endpoints.iter().zip(healths) {
        if endpoint.ready && health != EndpointHealth::READY {
            report.keeps_last = true;
        }
        report.entries.push(backend_status(&endpoint.backend, health));
    }
    let domain = checked.query.as_ref().ok().and_then(Query::domain);
    let publication = Publication { spec: checked.spec, services: &checked.services, endpoints, domain };
    Decision { action: Action::Publish(publication), report }
}

/// Decides for a resource that has no Service to fill.
pub(crate) fn decide_inactive(inactive: Inactive) -> Decision<'static> {
    let (action, error) = match inactive {
        Inactive::InvalidSpec(error) => (Action::LeaveUnchanged, Some(error)),
        Inactive::NoService(error) => (Action::Withdraw, error),
    };
    Decision { action, report: Report { error, ..Report::default() } }
}

impl<'a> DecisionInput<'a, '_> {
    /// Pairs an allowed backend with its probe result and its previous readiness.
    fn endpoint(&self, backend: &Backend<'a>) -> Endpoint<'a> {
        let (probe_target, probe_result) = match &self.checked.check {
            Ok(Some(check)) => {
                let target = check.target(backend);
                let result = self.probe_results.get(&target).cloned();
                (Some(target), result)
            }
            Ok(None) => (None, Some(EndpointHealth::READY)),
            // An invalid probe cannot run, so each endpoint keeps the result that it was published with.
            Err(_) => (None, self.published.probe_result(backend.socket)),
        };
        let ready = match self.previously_ready {
            Some(ready) => ready.binary_search(&backend.socket).is_ok(),
            None => self.published.is_ready(backend.socket),
        };
        Endpoint { backend: backend.clone(), probe_target, probe_result, ready }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use jiff::Timestamp;
    use nodekeep_api::{EndpointState, Reason};
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        cache::{Cache, resource::Resource},
        decision::{last_known::LastKnownServers, screening::screen, snapshot::Snapshot},
        guard::Guard,
        model::server::{ServedPorts, Server, ServerInfo},
        source::listing::{Listing, SourceState},
    };

    const PASSING: &str = "192.0.2.1";
    const NOT_PROBED_YET: &str = "192.0.2.2";
    const DENIED: &str = "198.51.100.1";

    /// Runs every step of the decision for a source that lists the three addresses above. Returns the addresses that
    /// get traffic, and the report.
    fn decide_with(probe: &Value, why_ranges_are_incomplete: Option<&'static str>) -> (Vec<String>, Report) {
        let spec = json!({"ports": [{"port": 80}], "endpointSource": {"dns": {"name": "db.example"}}, "probe": probe});
        let resource = json!({"metadata": {"namespace": "a", "name": "db"}, "spec": spec});
        let resource: Resource = serde_json::from_str(&resource.to_string()).unwrap();
        let cache = Cache::default();
        let guard = Guard::new(Vec::new(), &["198.51.100.0/24".parse().unwrap()]);
        let snapshot = Snapshot { cache: &cache, guard: &guard, why_ranges_are_incomplete, now: Timestamp::UNIX_EPOCH };
        let server =
            |ip: &str| Server { host: ip.parse().unwrap(), serves: ServedPorts::Every, info: ServerInfo::default() };
        let listing = Listing { servers: [PASSING, NOT_PROBED_YET, DENIED].map(server).into(), ..Listing::default() };
        let source = SourceState { listing: Some(Arc::new(listing)), ..SourceState::default() };

        let checked = CheckedSpec::new(&cache, &resource).ok().unwrap();
        let last_known = LastKnownServers::default().next(&checked, &source, snapshot.now);
        let published = PublishedReadiness::read(&cache, &resource);
        let screened = screen(&snapshot, &checked, &last_known, &published);
        let mut probe_results = ProbeResults::new();
        if let (Ok(Some(check)), Some(first)) = (&checked.check, screened.allowed.first()) {
            probe_results.insert(check.target(first), EndpointHealth::READY);
        }
        let Decision { action, report } = decide(&DecisionInput {
            checked: &checked,
            source: &last_known.status,
            screened: &screened,
            probe_results: &probe_results,
            published: &published,
            previously_ready: None,
        });
        let Action::Publish(publication) = action else { panic!("nothing is published") };
        (publication.ready_sockets().map(|socket| socket.ip().to_string()).collect(), report)
    }

    fn states(report: &Report) -> Vec<EndpointState> {
        report.entries.iter().map(|entry| entry.status).collect()
    }

    #[test]
    fn an_address_gets_traffic_if_the_guard_allows_it_and_its_probe_passes() {
        let (ready, report) = decide_with(&json!({"tcpSocket": {}}), None);
        assert_eq!(ready, [PASSING]);
        assert_eq!(states(&report), [EndpointState::Refused, EndpointState::Ready, EndpointState::NotReady]);
    }

    #[test]
    fn without_a_probe_every_allowed_address_gets_traffic() {
        assert_eq!(decide_with(&Value::Null, None).0, [PASSING, NOT_PROBED_YET]);
    }

    #[test]
    fn no_address_is_added_while_the_guard_may_be_missing_ranges() {
        let (ready, report) = decide_with(&Value::Null, Some("a watch is broken"));
        assert!(ready.is_empty());
        assert_eq!(states(&report), [EndpointState::NotReady, EndpointState::NotReady, EndpointState::Refused]);
    }

    #[test]
    fn an_invalid_probe_is_reported_and_makes_no_new_address_ready() {
        let probe = json!({"httpGet": {"httpHeaders": [{"name": "A", "value": "two\nlines"}]}});
        let (ready, report) = decide_with(&probe, None);
        assert!(ready.is_empty());
        assert_eq!(report.error.unwrap().reason, Reason::InvalidSpec);
    }
}
