//! The Events and counters for a node that becomes due, changes its phase, or meets a failure.

use nodekeep_api::{DisruptionPolicy, ManagedNode, ManagedNodeStatus};
use nodekeep_client::{Custom, Event, Severity};
use nodekeep_fleet::Node;
use nodekeep_policy::disruption::{ManagedNodeView, Outcome};
use nodekeep_state::managed_node_view;

use super::node_of_policy;
use crate::controller::Controller;

const COMPLETED: &str = "Completed";
/// This covers every end of a disruption that did not retire or replace the node.
const BACKED_OUT: &str = "BackedOut";
/// The values of the metric label `outcome`. They are the reasons of the Events too.
pub(crate) const OUTCOME_LABELS: [&str; 2] = [COMPLETED, BACKED_OUT];

impl Controller {
    /// Publishes an Event if the node has become due, or is due for a new reason.
    pub(crate) fn report_due(&self, node: &Node, before: &ManagedNodeStatus, after: &ManagedNodeStatus) {
        if let Some(cause) = after.cause()
            && before.cause().is_none_or(|earlier| earlier.reason != cause.reason)
        {
            let note = format!("Node {} is due, because {}", self.with_policy(&node.name), cause.message);
            self.publish_node_event(&node.name, &node.uid, Severity::Normal, &cause.reason.to_string(), note);
        }
    }

    pub(crate) fn report_refusal(&self, name: &str, node_uid: &str, message: &str) {
        tracing::warn!("{message}");
        let note = format!("The API server refused a write for node {}: {message}", self.with_policy(name));
        self.publish_node_event(name, node_uid, Severity::Warning, "WriteRefused", note);
    }

    /// Reports how one reconcile has changed a node's status. `after` is `None` if the step deleted the ManagedNode.
    pub(crate) fn report_step(
        &self,
        managed_node: &Custom<ManagedNode>,
        policy: Option<&Custom<DisruptionPolicy>>,
        after: Option<&ManagedNodeStatus>,
    ) {
        let before = &managed_node.status;
        let name = &managed_node.header.key.name;
        let ManagedNodeView { node_uid, policy: policy_name, .. } = managed_node_view(managed_node);
        let subject = node_of_policy(name, policy_name);
        if let Some(failure) = after.and_then(|after| after.mishap.as_ref())
            && before.mishap.as_ref() != Some(failure)
        {
            let note = format!("Node {subject}: {}", failure.message);
            self.publish_node_event(name, node_uid, Severity::Warning, &failure.reason.to_string(), note);
        }
        if let Some(outcome) = Outcome::of(before, after) {
            self.observe_phase_duration(before);
            let (severity, label) = match outcome {
                Outcome::Retired | Outcome::ReplacedInPlace | Outcome::Rebooted => (Severity::Normal, COMPLETED),
                Outcome::Aborted | Outcome::Disappeared => (Severity::Warning, BACKED_OUT),
            };
            let note = format!("Node {subject} {}", outcome.describe(after));
            self.counters.outcomes.with_label_values(&[label]).inc();
            self.publish_node_event(name, node_uid, severity, label, note.clone());
            if let Some(policy) = policy {
                self.context.events.publish(Event::about(policy, severity, label, note));
            }
        } else if let Some(ManagedNodeStatus { phase, .. }) = after
            && *phase != before.phase
        {
            self.observe_phase_duration(before);
            let note = format!("Node {subject} has entered the phase {phase:?}");
            self.publish_node_event(name, node_uid, Severity::Normal, &format!("{phase:?}"), note);
        }
    }

    /// `disruption.since` is set again whenever a phase begins.
    fn observe_phase_duration(&self, ending: &ManagedNodeStatus) {
        if let Some(disruption) = &ending.disruption {
            let seconds = self.read_clock().now.duration_since(disruption.since).as_secs_f64();
            self.counters.phase_seconds.with_label_values(&[&format!("{:?}", ending.phase)]).observe(seconds.max(0.0));
        }
    }
}
