//! Works out which Events to record for a ThirdPartyService.

use std::collections::BTreeSet;

use nodekeep_api::{EndpointState, EndpointStatus, Finding, ThirdPartyServiceStatus};
use nodekeep_client::Severity;

/// The most endpoint Events from one reconcile, so that one resource cannot fill the queue that all resources share.
const MAX_AT_ONCE: usize = 100;

/// The type, reason and note of one Event.
pub(crate) struct EventDetails {
    pub(crate) severity: Severity,
    pub(crate) reason: String,
    pub(crate) note: String,
}

impl EventDetails {
    fn normal(reason: &str, note: String) -> Self {
        Self { severity: Severity::Normal, reason: reason.into(), note }
    }

    fn warning(reason: &str, note: String) -> Self {
        Self { severity: Severity::Warning, reason: reason.into(), note }
    }
}

/// The address and state of each endpoint that is refused or unhealthy. The controller keeps this set in memory,
/// because a status lists only 100 endpoints.
pub(crate) type FailingEndpoints = BTreeSet<(String, EndpointState)>;

pub(crate) fn failing_endpoints(entries: &[EndpointStatus]) -> FailingEndpoints {
    let failing =
        entries.iter().filter(|entry| matches!(entry.status, EndpointState::Refused | EndpointState::Unhealthy));
    failing.map(|entry| (entry.address.clone(), entry.status)).collect()
}

/// Returns an Event for each endpoint that has started to fail, or has recovered, since `reported` was computed.
pub(crate) fn about_endpoints(reported: &FailingEndpoints, entries: &[EndpointStatus]) -> Vec<EventDetails> {
    let event = |EndpointStatus { address, status, reason, .. }: &EndpointStatus| {
        let was = |state| reported.contains(&(address.clone(), state));
        match status {
            EndpointState::Refused if !was(EndpointState::Refused) => {
                Some(EventDetails::warning("EndpointRefused", format!("Endpoint {address} is refused: {reason}")))
            }
            EndpointState::Unhealthy if !was(EndpointState::Unhealthy) => {
                Some(EventDetails::warning("EndpointUnhealthy", format!("Endpoint {address} is unhealthy: {reason}")))
            }
            EndpointState::Ready if was(EndpointState::Unhealthy) => {
                Some(EventDetails::normal("EndpointHealthy", format!("Endpoint {address} is healthy again")))
            }
            _ => None,
        }
    };
    entries.iter().filter_map(event).take(MAX_AT_ONCE).collect()
}

/// Returns the Events about the resource as a whole: a new `error`, and a source that fails or recovers.
pub(crate) fn about_resource(
    before: &ThirdPartyServiceStatus,
    after: &ThirdPartyServiceStatus,
    error: Option<Finding>,
) -> Vec<EventDetails> {
    let mut events = Vec::new();
    if let Some(error) = error
        && error.message != before.reason
    {
        events.push(EventDetails::warning(&error.reason.to_string(), error.message));
    }
    if before.source.error != after.source.error {
        events.push(match &after.source.error {
            Some(error) => EventDetails::warning("SourceError", format!("The source cannot be read: {error}")),
            None => EventDetails::normal("SourceRecovered", "The source can be read again".into()),
        });
    }
    events
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_change_is_reported_once_wherever_it_is_in_a_long_list() {
        let entries = |is_down: fn(usize) -> bool| -> Vec<EndpointStatus> {
            let entry =
                |n| json!({"address": format!("e{n}"), "status": if is_down(n) { "Unhealthy" } else { "Ready" }});
            serde_json::from_value((0..500).map(entry).collect()).unwrap()
        };
        let before = entries(|n| n < 300);
        let after = entries(|n| n < 299 || n == 499);
        let reasons: Vec<_> =
            about_endpoints(&failing_endpoints(&before), &after).into_iter().map(|event| event.reason).collect();
        assert_eq!(reasons, ["EndpointHealthy", "EndpointUnhealthy"]);
        assert_eq!(about_endpoints(&FailingEndpoints::new(), &before).len(), MAX_AT_ONCE);
    }
}
