//! Builds the status of a ThirdPartyService.

use jiff::Timestamp;
use nodekeep_api::{
    EndpointState, EndpointStatus, Finding, Observed, Readiness, Reason, ServicePhase, SourceStatus,
    ThirdPartyServiceStatus,
};

use crate::{
    cache::resource::{Resource, service_name, service_options},
    decision::report::Report,
};

/// The most endpoints that a status lists.
const MAX_ENTRIES: usize = 100;
/// The most Services that a status names.
const MAX_SERVICES: usize = 10;

pub(crate) fn status(resource: &Resource, report: Report, now: Timestamp) -> ThirdPartyServiceStatus {
    let ready = report.count(EndpointState::Ready);
    let (phase, readiness) = phase_and_readiness(&report, ready);
    let (Ok(finding) | Err(finding)) = &readiness;
    let reason = if phase == ServicePhase::Running { String::new() } else { finding.message.clone() };
    let generation = resource.header.generation;
    let mut conditions = resource.status.conditions.clone();
    conditions.set_ready(readiness, Observed { at: now, generation });

    let Report { mut entries, mut services, source, .. } = report;
    services.truncate(MAX_SERVICES);
    let has_selector = service_options(resource).is_some_and(|options| options.selector.is_some());
    let total = entries.len();
    if total > MAX_ENTRIES {
        // The worst state sorts first, so the failing endpoints are the ones that stay in the list.
        entries.sort_by_key(|entry| entry.status);
        entries.truncate(MAX_ENTRIES);
    }
    ThirdPartyServiceStatus {
        observed_generation: generation,
        conditions,
        phase,
        reason,
        service: if has_selector { services.join(",") } else { service_name(resource).into() },
        source,
        ready_endpoints: ready.try_into().unwrap_or(i32::MAX),
        total_endpoints: total.try_into().unwrap_or(i32::MAX),
        endpoints: entries,
    }
}

fn phase_and_readiness(report: &Report, ready: usize) -> (ServicePhase, Readiness) {
    if let Some(error) = &report.error {
        return (ServicePhase::Failed, Err(error.clone()));
    }
    let (phase, readiness) = summarize_endpoints(&report.entries, ready, report.keeps_last);
    // A problem with the source replaces the message about the endpoints, because it may be what makes them fail.
    match source_problem(&report.source) {
        None => (phase, readiness),
        Some(problem) if readiness.is_ok() => (ServicePhase::Degraded, Ok(problem)),
        Some(problem) => (phase, Err(problem)),
    }
}

fn source_problem(source: &SourceStatus) -> Option<Finding> {
    if let Some(error) = &source.error
        && let Some(since) = source.stale_since
    {
        return Some(Reason::SourceError.because(format!("the source has not been read since {since}: {error}")));
    }
    let since = source.empty_since?;
    Some(Reason::SourceEmpty.because(format!(
        "the source, or a host name that it lists, has had no addresses since {since}; \
         the previous addresses stay published until spec.emptyGrace has passed"
    )))
}

fn summarize_endpoints(entries: &[EndpointStatus], ready: usize, keeps_last: bool) -> (ServicePhase, Readiness) {
    let Some(worst) = entries.iter().min_by_key(|entry| entry.status) else {
        return (ServicePhase::Pending, Err(Reason::NoEndpoints.because("the source lists no addresses")));
    };
    let count = format!("{ready} of {} endpoints are ready", entries.len());
    let kept =
        if keeps_last { "; whenAllFail keeps sending traffic to the endpoints that were last ready" } else { "" };
    let details = format!("{count}; {} is {:?}: {}{kept}", worst.address, worst.status, worst.reason);
    if ready == 0 {
        if entries.iter().any(|entry| entry.status == EndpointState::NotReady) {
            return (ServicePhase::Pending, Err(Reason::Probing.because(details)));
        }
        return (ServicePhase::Failed, Err(Reason::NoneHealthy.because(details)));
    }
    match worst.status {
        EndpointState::Refused | EndpointState::Unhealthy => {
            (ServicePhase::Degraded, Ok(Reason::SomeUnhealthy.because(details)))
        }
        EndpointState::NotReady | EndpointState::Ready => {
            (ServicePhase::Running, Ok(Reason::Reconciled.because(count)))
        }
    }
}

#[cfg(test)]
mod tests {
    use EndpointState::*;
    use nodekeep_api::ConditionType;
    use serde_json::json;

    use super::*;

    fn status_of(states: &[EndpointState]) -> ThirdPartyServiceStatus {
        let resource = serde_json::from_str(&json!({"metadata": {"name": "db"}}).to_string()).unwrap();
        let entry = |status: &EndpointState| EndpointStatus {
            address: String::new(),
            name: None,
            service_port: None,
            target_ref: None,
            status: *status,
            reason: String::new(),
        };
        status(
            &resource,
            Report { entries: states.iter().map(entry).collect(), ..Report::default() },
            Timestamp::UNIX_EPOCH,
        )
    }

    #[test]
    fn the_phase_follows_the_endpoints() {
        for (states, phase, ready) in [
            (&[][..], ServicePhase::Pending, false),
            (&[NotReady, Refused], ServicePhase::Pending, false),
            (&[Ready, NotReady], ServicePhase::Running, true),
            (&[Ready, Unhealthy], ServicePhase::Degraded, true),
            (&[Ready, Refused], ServicePhase::Degraded, true),
            (&[Unhealthy, Refused], ServicePhase::Failed, false),
        ] {
            let status = status_of(states);
            assert_eq!((status.phase, status.conditions.holds(ConditionType::Ready)), (phase, ready), "{states:?}");
        }
    }

    #[test]
    fn a_long_list_shows_its_failing_endpoints_first() {
        let status = status_of(&[vec![Ready; 500], vec![Unhealthy]].concat());
        assert_eq!((status.ready_endpoints, status.total_endpoints, status.endpoints.len()), (500, 501, 100));
        assert_eq!(status.endpoints[0].status, Unhealthy);
    }
}
