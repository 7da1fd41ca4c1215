//! What we tell users of a ThirdPartyService.

use jiff::Timestamp;
use nodekeep_api::{
    EndpointState, EndpointStatus, Finding, Observed, Readiness, Reason, ServicePhase, ThirdPartyServiceStatus,
};

use crate::{
    backend::{Backend, Unusable, Verdict},
    world::{Resource, service_name},
};

const MAX_ENTRIES: usize = 100;

pub(crate) fn entry(backend: &Backend<'_>, verdict: Verdict) -> EndpointStatus {
    EndpointStatus {
        address: backend.socket.to_string(),
        name: backend.name.map(Into::into),
        service_port: Some(backend.port.port),
        status: verdict.state,
        reason: verdict.reason,
    }
}

pub(crate) fn unusable_entry(entry: Unusable<'_>) -> EndpointStatus {
    EndpointStatus {
        address: entry.written.into(),
        name: entry.name.map(Into::into),
        service_port: None,
        status: EndpointState::Refused,
        reason: entry.fault,
    }
}

/// `fault` is what keeps the endpoints from being published as they are.
pub(crate) fn status(
    resource: &Resource,
    mut entries: Vec<EndpointStatus>,
    fault: Option<Finding>,
) -> ThirdPartyServiceStatus {
    let ready = entries.iter().filter(|entry| entry.status == EndpointState::Ready).count();
    let (phase, readiness) =
        fault.map_or_else(|| summarize(&entries, ready), |fault| (ServicePhase::Failed, Err(fault)));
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
        service: service_name(resource).into(),
        ready_endpoints: ready.try_into().unwrap_or(i32::MAX),
        total_endpoints: total.try_into().unwrap_or(i32::MAX),
        endpoints: entries,
    }
}

fn summarize(entries: &[EndpointStatus], ready: usize) -> (ServicePhase, Readiness) {
    let Some(worst) = entries.iter().min_by_key(|entry| entry.status) else {
        return (ServicePhase::Pending, Err(Reason::NoEndpoints.because("the source lists no address")));
    };
    let count = format!("{ready} of {} endpoints are ready", entries.len());
    let why = format!("{count}; {} is {:?}: {}", worst.address, worst.status, worst.reason);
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
            status: *status,
            reason: String::new(),
        };
        status(&resource, states.iter().map(entry).collect(), None)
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
