//! The Events for what changes in a policy's status.

use nodekeep_api::{ConditionType, DisruptionPolicy, DisruptionPolicyStatus, Finding, Truth};
use nodekeep_client::{Custom, CustomKind, Event, Severity};

use super::node_of_policy;
use crate::controller::Controller;

/// The conditions that get a Warning when they take this status.
const WARNINGS: [(ConditionType, Truth); 5] = [
    (ConditionType::ProviderWarning, Truth::True),
    (ConditionType::Ready, Truth::False),
    (ConditionType::Unlimited, Truth::True),
    (ConditionType::NoDomains, Truth::True),
    (ConditionType::HistoryFailing, Truth::True),
];

impl Controller {
    /// `policy` still has the status from before the write.
    pub(crate) fn report_policy_changes(&self, policy: &Custom<DisruptionPolicy>, after: &DisruptionPolicyStatus) {
        self.state.lock().status_warnings.remove(&policy.header.uid);
        let before = &policy.status;
        let of_policy = |node: &str| node_of_policy(node, Some(&policy.header.key.name));
        let publish =
            |severity, reason: &str, note| self.context.events.publish(Event::about(policy, severity, reason, note));
        for slot in after.ledger.reservations_not_in(&before.ledger) {
            // A slot that was restored, for a policy that was created again, is not a start.
            if after.ledger.starts.contains(&slot.started_at) {
                let note = format!(
                    "The disruption of node {} starts, with the reason {:?}",
                    of_policy(&slot.node),
                    slot.reason
                );
                publish(Severity::Normal, "Started", note);
            }
        }
        if before.conditions.holds(ConditionType::Halted) && !after.conditions.holds(ConditionType::Halted) {
            publish(Severity::Normal, "Resumed", "The policy was resumed, and nodes may start again".into());
        }
        for spare in after.spares.iter().filter(|spare| !before.spares.contains(spare)) {
            let note = format!("Node {} is kept as a spare, for the next surge in its zone", of_policy(spare));
            publish(Severity::Normal, "SpareKept", note);
        }
        for (kind, warning_status) in WARNINGS {
            if let Some(condition) = after.conditions.get(kind)
                && condition.status == warning_status
                && before.conditions.get(kind).is_none_or(|earlier| earlier.reason != condition.reason)
            {
                publish(
                    Severity::Warning,
                    &condition.reason.to_string(),
                    format!("Policy {}: {}", policy.header.key.name, condition.message),
                );
            }
        }
    }

    /// When an object's status cannot be written, an Event is all that can say so. It is sent once for each reason.
    pub(crate) fn report_unwritten_status<K: CustomKind>(&self, object: &Custom<K>, finding: Finding) {
        let earlier = self.state.lock().status_warnings.insert(object.header.uid.clone(), finding.reason);
        if earlier != Some(finding.reason) {
            self.context.events.publish(Event::about(object, Severity::Warning, finding.reason, finding.message));
        }
    }
}
