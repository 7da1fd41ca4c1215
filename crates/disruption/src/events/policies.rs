//! The Events for what changes in a policy's status.

use nodekeep_api::{ConditionType, DisruptionPolicy, DisruptionPolicyStatus, Finding, Truth};
use nodekeep_client::{Custom, Event, Severity};

use crate::controller::Controller;

/// The conditions that get a Warning when they take this status.
const WARNINGS: [(ConditionType, Truth); 3] = [
    (ConditionType::Ready, Truth::False),
    (ConditionType::Unlimited, Truth::True),
    (ConditionType::NoDomains, Truth::True),
];

impl Controller {
    /// `policy` still has the status from before the write.
    pub(crate) fn report_policy_changes(&self, policy: &Custom<DisruptionPolicy>, after: &DisruptionPolicyStatus) {
        self.state.lock().status_warnings.remove(&policy.header.uid);
        let before = &policy.status;
        let publish =
            |severity, reason: &str, note| self.context.events.publish(Event::about(policy, severity, reason, note));
        for slot in after.ledger.reservations_not_in(&before.ledger) {
            // A slot that was restored, for a policy that was created again, is not a start.
            if after.ledger.starts.contains(&slot.started_at) {
                let note = format!("The disruption of node {} starts, with the reason {:?}", slot.node, slot.reason);
                publish(Severity::Normal, "Started", note);
            }
        }
        if before.conditions.holds(ConditionType::Halted) && !after.conditions.holds(ConditionType::Halted) {
            publish(Severity::Normal, "Resumed", "The policy was resumed, and nodes may start again".into());
        }
        for spare in after.spares.iter().filter(|spare| !before.spares.contains(spare)) {
            let note = format!("Node {spare} is kept as a spare, for the next surge in its zone");
            publish(Severity::Normal, "SpareKept", note);
        }
        for (kind, warning_status) in WARNINGS {
            if let Some(condition) = after.conditions.get(kind)
                && condition.status == warning_status
                && before.conditions.get(kind).is_none_or(|earlier| earlier.reason != condition.reason)
            {
                publish(Severity::Warning, &condition.reason.to_string(), condition.message.clone());
            }
        }
    }

    /// When a policy's status cannot be written, an Event is all that can say so on the policy.
    pub(crate) fn report_unwritten_status(&self, policy: &Custom<DisruptionPolicy>, finding: Finding) {
        let earlier = self.state.lock().status_warnings.insert(policy.header.uid.clone(), finding.message.clone());
        if earlier.as_ref() != Some(&finding.message) {
            self.context.events.publish(Event::about(policy, Severity::Warning, finding.reason, finding.message));
        }
    }
}
