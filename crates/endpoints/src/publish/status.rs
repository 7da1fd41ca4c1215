//! What we tell users of a ThirdPartyService.

use jiff::Timestamp;
use nodekeep_api::{
    EndpointState, EndpointStatus, Observed, Readiness, Reason, ServicePhase, SourceStatus, TargetRef,
    ThirdPartyServiceStatus,
};

use crate::{
    cache::{Resource, service_name},
    decision::decide::Report,
    model::backend::{Backend, EndpointHealth},
    publish::Reference,
    source::InvalidEntry,
};

const MAX_ENTRIES: usize = 100;
const MAX_SERVICES: usize = 10;

pub(crate) fn entry(backend: &Backend<'_>, verdict: EndpointHealth) -> EndpointStatus {
    EndpointStatus {
        address: backend.socket.to_string(),
        name: backend.info.name.as_deref().or(backend.info.domain.as_deref()).map(Into::into),
        target_ref: backend.info.pod.as_ref().map(|pod| {
            let Reference { kind, namespace, name, uid, .. } = &pod.reference;
            let [kind, namespace, name, uid] = [kind, namespace, name, uid].map(ToString::to_string);
            Box::new(TargetRef { kind, namespace, name, uid })
        }),
        service_port: Some(backend.port.port),
        status: verdict.state,
        reason: verdict.reason,
    }
}

pub(crate) fn invalid_entry(entry: &InvalidEntry) -> EndpointStatus {
    EndpointStatus {
        address: entry.written.clone(),
        name: entry.name.as_deref().map(Into::into),
        target_ref: None,
        service_port: None,
        status: EndpointState::Refused,
        reason: entry.fault.clone(),
    }
}

pub(crate) fn status(resource: &Resource, report: Report) -> ThirdPartyServiceStatus {
    let Report { mut entries, mut services, source, keeps_last, fault } = report;
    let ready = entries.iter().filter(|entry| entry.status == EndpointState::Ready).count();
    let (phase, readiness) = match fault {
        Some(fault) => (ServicePhase::Failed, Err(fault)),
        None => with_source(summarize(&entries, ready, keeps_last), &source),
    };
    services.truncate(MAX_SERVICES);
    let is_selecting =
        resource.spec.as_ref().is_ok_and(|spec| spec.service.as_ref().is_some_and(|it| it.selector.is_some()));
    let (Ok(finding) | Err(finding)) = &readiness;
    let reason = if phase == ServicePhase::Running { String::new() } else { finding.message.clone() };

    let generation = resource.header.generation;
    let mut conditions = resource.status.conditions.clone();
    conditions.set_ready(readiness, Observed { at: Timestamp::now(), generation });
    let total = entries.len();
    if total > MAX_ENTRIES {
        entries.sort_by_key(|entry| entry.status);
        entries.truncate(MAX_ENTRIES);
    }
    ThirdPartyServiceStatus {
        observed_generation: generation,
        conditions,
        phase,
        reason,
        service: if is_selecting { services.join(",") } else { service_name(resource).into() },
        source,
        ready_endpoints: ready.try_into().unwrap_or(i32::MAX),
        total_endpoints: total.try_into().unwrap_or(i32::MAX),
        endpoints: entries,
    }
}

/// Trouble with the source is told first, since it may be the cause of the rest.
fn with_source((phase, readiness): (ServicePhase, Readiness), source: &SourceStatus) -> (ServicePhase, Readiness) {
    let finding = match (&source.error, source.stale_since, source.empty_since) {
        (Some(error), Some(since), _) => {
            Reason::SourceError.because(format!("the source has not been read since {since}: {error}"))
        }
        (.., Some(since)) => Reason::SourceEmpty
            .because(format!("the source has lost addresses, which stay for emptyGrace from {since}")),
        _ => return (phase, readiness),
    };
    if readiness.is_ok() { (ServicePhase::Degraded, Ok(finding)) } else { (phase, Err(finding)) }
}

fn summarize(entries: &[EndpointStatus], ready: usize, keeps_last: bool) -> (ServicePhase, Readiness) {
    let Some(worst) = entries.iter().min_by_key(|entry| entry.status) else {
        return (ServicePhase::Pending, Err(Reason::NoEndpoints.because("the source lists no address")));
    };
    let count = format!("{ready} of {} endpoints are ready", entries.len());
    let kept = if keeps_last { "; whenAllFail keeps the last ones in service" } else { "" };
    let why = format!("{count}; {} is {:?}: {}{kept}", worst.address, worst.status, worst.reason);
    let undecided = entries.iter().any(|entry| entry.status == EndpointState::NotReady);
    match (ready, worst.status) {
        (0, _) if undecided => (ServicePhase::Pending, Err(Reason::Probing.because(why))),
        (0, _) => (ServicePhase::Failed, Err(Reason::NoneHealthy.because(why))),
        (_, EndpointState::Refused | EndpointState::Unhealthy) => {
            (ServicePhase::Degraded, Ok(Reason::SomeUnhealthy.because(why)))
        }
        (_, EndpointState::NotReady | EndpointState::Ready) => {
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
        status(&resource, Report { entries: states.iter().map(entry).collect(), ..Report::default() })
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
    fn a_long_list_shows_its_troubles() {
        let status = status_of(&[vec![Ready; 500], vec![Unhealthy]].concat());
        assert_eq!((status.ready_endpoints, status.total_endpoints, status.endpoints.len()), (500, 501, 100));
        assert_eq!(status.endpoints[0].status, Unhealthy);
    }
}
