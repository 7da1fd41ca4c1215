//! Builds the status of a ThirdPartyService.

use jiff::Timestamp;
use nodekeep_api::{
    ConditionType, EndpointState, Finding, Observed, Readiness, Reason, ServicePhase, SourceStatus,
    ThirdPartyServiceStatus,
};

use crate::{
    cache::resource::{Resource, service_name, service_options},
    decision::report::{HealthyCount, Report},
};

/// The most Services that a status names.
const MAX_SERVICES: usize = 10;

pub(crate) fn status(resource: &Resource, mut report: Report, now: Timestamp) -> ThirdPartyServiceStatus {
    report.shorten();
    let ready = report.count(EndpointState::Ready);
    let total = report.total();
    let (phase, readiness) = phase_and_readiness(&report, ready);
    let (Ok(finding) | Err(finding)) = &readiness;
    let reason = if phase == ServicePhase::Running { String::new() } else { finding.message.clone() };
    let observed = Observed { at: now, generation: resource.header.generation };
    let mut conditions = resource.status.conditions.clone();
    conditions.set_ready(readiness, observed);
    conditions.set_or_clear(ConditionType::FailbackHeld, report.held.finding.clone(), observed);
    for (kind, finding) in report.warnings.conditions() {
        conditions.set_or_clear(kind, finding.cloned(), observed);
    }

    let Report { entries, mut services, source, serving, failback, .. } = report;
    services.truncate(MAX_SERVICES);
    let has_selector = service_options(resource).is_some_and(|options| options.selector.is_some());
    ThirdPartyServiceStatus {
        observed_generation: observed.generation,
        conditions,
        phase,
        reason,
        service: if has_selector { services.join(",") } else { service_name(resource).into() },
        source,
        ready_endpoints: ready.try_into().unwrap_or(i32::MAX),
        total_endpoints: total.try_into().unwrap_or(i32::MAX),
        endpoints: entries,
        serving_priority: serving.as_ref().map(|serving| serving.priority).or(resource.status.serving_priority),
        serving: serving.map(|serving| serving.summary).unwrap_or_default(),
        failback,
    }
}

fn phase_and_readiness(report: &Report, ready: usize) -> (ServicePhase, Readiness) {
    if let Some(error) = &report.error {
        return (ServicePhase::Failed, Err(error.clone()));
    }
    if ready == 0
        && let Some(cause) = why_nothing_may_serve(report)
    {
        return (ServicePhase::Failed, Err(cause.clone()));
    }
    let (phase, readiness) = summarize_endpoints(report, ready);
    // A problem with the source replaces the message about the endpoints, because it may be what makes them fail.
    match source_problem(&report.source) {
        Some(problem) if readiness.is_ok() => return (ServicePhase::Degraded, Ok(problem)),
        Some(problem) => return (phase, Err(problem)),
        None => {}
    }
    match report.warnings.conditions().into_iter().find_map(|(_, finding)| finding) {
        Some(warning) if phase == ServicePhase::Running => (ServicePhase::Degraded, Ok(warning.clone())),
        _ => (phase, readiness),
    }
}

/// Returns the cause if no probe result could give the resource a ready endpoint.
fn why_nothing_may_serve(report: &Report) -> Option<&Finding> {
    if report.total() == 0 {
        return report.warnings.over_capacity.as_ref();
    }
    // If the held endpoints are unhealthy too, clearing the hold would not help, so the hold is not the cause.
    let has_healthy_held_endpoint = report.count(EndpointState::NotReady) > 0;
    if has_healthy_held_endpoint && !report.held.has_alternative { report.held.finding.as_ref() } else { None }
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

fn summarize_endpoints(report: &Report, ready: usize) -> (ServicePhase, Readiness) {
    let Some(worst) = report.entries.iter().min_by_key(|entry| entry.status) else {
        return (ServicePhase::Pending, Err(Reason::NoEndpoints.because("the source lists no addresses")));
    };
    let count = format!("{ready} of {} endpoints are ready", report.total());
    let kept = if report.keeps_last {
        "; whenAllFail keeps sending traffic to the endpoints that were last ready"
    } else {
        ""
    };
    let details = format!("{count}; {} is {:?}: {}{kept}", worst.address, worst.status, worst.reason);
    if ready == 0 {
        if report.count(EndpointState::NotReady) > 0 {
            return (ServicePhase::Pending, Err(Reason::Probing.because(details)));
        }
        return (ServicePhase::Failed, Err(Reason::NoneHealthy.because(details)));
    }
    if let Some(HealthyCount { expected, actual }) = report.healthy {
        if actual >= expected {
            return (ServicePhase::Running, Ok(Reason::Reconciled.because(count)));
        }
        let details = if worst.status == EndpointState::Ready { count } else { details };
        let message =
            format!("spec.expectHealthy asks for {expected} healthy addresses, and a port has {actual}; {details}");
        return (ServicePhase::Degraded, Ok(Reason::TooFewHealthy.because(message)));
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
    use nodekeep_api::EndpointStatus;
    use serde_json::json;

    use super::*;

    fn status_of(states: &[EndpointState]) -> ThirdPartyServiceStatus {
        status_with(states, Report::default())
    }

    fn status_with(states: &[EndpointState], report: Report) -> ThirdPartyServiceStatus {
        let resource = serde_json::from_str(&json!({"metadata": {"name": "db"}}).to_string()).unwrap();
        let entry = |status: &EndpointState| EndpointStatus {
            address: String::new(),
            name: None,
            service_port: None,
            target_ref: None,
            status: *status,
            reason: String::new(),
        };
        status(&resource, Report { entries: states.iter().map(entry).collect(), ..report }, Timestamp::UNIX_EPOCH)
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
    fn expect_healthy_decides_between_running_and_degraded() {
        for (states, actual, expected, phase) in [
            ([Ready, Unhealthy], 1, 1, ServicePhase::Running),
            ([Ready, NotReady], 2, 2, ServicePhase::Running),
            ([Ready, Unhealthy], 1, 2, ServicePhase::Degraded),
            ([Ready, Ready], 2, 3, ServicePhase::Degraded),
            ([Unhealthy, Unhealthy], 0, 1, ServicePhase::Failed),
        ] {
            let report = Report { healthy: Some(HealthyCount { expected, actual }), ..Report::default() };
            assert_eq!(status_with(&states, report).phase, phase, "{states:?} of {expected}");
        }
    }

    #[test]
    fn a_long_list_shows_its_failing_endpoints_first() {
        let status = status_of(&[vec![Ready; 500], vec![Unhealthy]].concat());
        assert_eq!((status.ready_endpoints, status.total_endpoints, status.endpoints.len()), (500, 501, 100));
        assert_eq!(status.endpoints[0].status, Unhealthy);
    }
}
