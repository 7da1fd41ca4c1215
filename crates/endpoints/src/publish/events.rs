//! The Events of a ThirdPartyService.

use std::collections::BTreeSet;

use nodekeep_api::{EndpointState, EndpointStatus, Finding, ThirdPartyServiceStatus};
use nodekeep_client::Severity;

/// So that one resource cannot fill the queue of Events for all.
const MAX_AT_ONCE: usize = 100;

/// A severity, a reason and a note.
type EventDetails = (Severity, String, String);

/// The endpoints that are refused or unhealthy. A status holds only the first hundred.
pub(crate) type FailingEndpoints = BTreeSet<(String, EndpointState)>;

pub(crate) fn failing_endpoints(entries: &[EndpointStatus]) -> FailingEndpoints {
    let troubled = entries.iter().filter(|entry| entry.status <= EndpointState::Unhealthy);
    troubled.map(|entry| (entry.address.clone(), entry.status)).collect()
}

pub(crate) fn since(told: &FailingEndpoints, entries: &[EndpointStatus]) -> Vec<EventDetails> {
    let events = |EndpointStatus { address, status, reason, .. }: &EndpointStatus| {
        let was = |state| told.contains(&(address.clone(), state));
        let warning = |code: &str| (Severity::Warning, code.into(), format!("{address}: {reason}"));
        match status {
            EndpointState::Refused => (!was(*status)).then(|| warning("EndpointRefused")),
            EndpointState::Unhealthy => (!was(*status)).then(|| warning("EndpointUnhealthy")),
            EndpointState::Ready => was(EndpointState::Unhealthy)
                .then(|| (Severity::Normal, "EndpointHealthy".into(), format!("{address} is healthy again"))),
            EndpointState::NotReady => None,
        }
    };
    entries.iter().filter_map(events).take(MAX_AT_ONCE).collect()
}

pub(crate) fn of_the_whole(
    before: &ThirdPartyServiceStatus,
    after: &ThirdPartyServiceStatus,
    fault: Option<Finding>,
) -> Vec<EventDetails> {
    let fault = fault.filter(|fault| fault.message != before.reason);
    let source = match (&before.source.error, &after.source.error) {
        (old, Some(new)) if old.as_ref() != Some(new) => Some((Severity::Warning, "SourceError".into(), new.clone())),
        (Some(_), None) => Some((Severity::Normal, "SourceRecovered".into(), "The source can be read again".into())),
        _ => None,
    };
    fault.map(|fault| (Severity::Warning, fault.reason.to_string(), fault.message)).into_iter().chain(source).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_change_is_told_once_wherever_it_is_in_a_long_list() {
        let entries = |is_down: fn(usize) -> bool| -> Vec<EndpointStatus> {
            let entry =
                |n| json!({"address": format!("e{n}"), "status": if is_down(n) { "Unhealthy" } else { "Ready" }});
            serde_json::from_value((0..500).map(entry).collect()).unwrap()
        };
        let (before, after) = (entries(|n| n < 300), entries(|n| n < 299 || n == 499));
        let notes: Vec<_> = since(&failing_endpoints(&before), &after).into_iter().map(|(_, code, _)| code).collect();
        assert_eq!(notes, ["EndpointHealthy", "EndpointUnhealthy"]);
        assert_eq!(since(&FailingEndpoints::new(), &before).len(), MAX_AT_ONCE);
    }
}
