//! Counts each change of a node's phase, and tells it in Events.

use nodekeep_api::{ManagedNodeStatus, NodePhase};
use nodekeep_client::{Event, Severity};

use crate::{
    controller::Controller,
    world::{Policy, Record},
};

/// How a disruption ends.
#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    Completed,
    BackedOut,
}

impl Outcome {
    pub(crate) const ALL: [Self; 2] = [Self::Completed, Self::BackedOut];

    /// As a label's value, and as an Event's reason.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Completed => "Completed",
            Self::BackedOut => "BackedOut",
        }
    }

    fn severity(self) -> Severity {
        match self {
            Self::Completed => Severity::Normal,
            Self::BackedOut => Severity::Warning,
        }
    }
}

impl Controller {
    /// `after` is `None` once the ManagedNode is gone.
    pub(crate) fn chronicle(
        &self,
        record: &Record,
        node_uid: &str,
        policy: Option<&Policy>,
        after: Option<&ManagedNodeStatus>,
    ) {
        let (before, name) = (&record.status, &record.header.key.name);
        if let Some(mishap) =
            after.and_then(|after| after.mishap.as_ref()).filter(|it| before.mishap.as_ref() != Some(it))
        {
            let note = format!("Node {name}: {}", mishap.message);
            self.tell_node(name, node_uid, Severity::Warning, &mishap.reason.to_string(), note);
        }
        if after.is_some_and(|after| (after.phase, &after.last_attempt) == (before.phase, &before.last_attempt)) {
            return;
        }
        if let Some(disruption) = &before.disruption {
            let seconds = self.clock().now.duration_since(disruption.since).as_secs_f64();
            self.counters.phase_seconds.with_label_values(&[&format!("{:?}", before.phase)]).observe(seconds.max(0.0));
        }
        let (outcome, note) = match after {
            None => (Outcome::Completed, format!("Node {name} is retired")),
            Some(_) if before.phase == NodePhase::Recovering => {
                (Outcome::Completed, format!("The machine of node {name} was replaced in place"))
            }
            Some(ManagedNodeStatus { phase: NodePhase::Active, last_attempt, .. }) => {
                let why = last_attempt.as_ref().map(|attempt| attempt.message.as_str()).unwrap_or_default();
                (Outcome::BackedOut, format!("Node {name} is back in service, because {why}"))
            }
            Some(ManagedNodeStatus { phase, .. }) => {
                let note = format!("The retirement of node {name} is now {phase:?}");
                return self.tell_node(name, node_uid, Severity::Normal, &format!("{phase:?}"), note);
            }
        };
        let (severity, outcome) = (outcome.severity(), outcome.name());
        self.counters.outcomes.with_label_values(&[outcome]).inc();
        self.tell_node(name, node_uid, severity, outcome, note.clone());
        policy.inspect(|policy| self.shell.events.publish(Event::about(policy, severity, outcome, note)));
    }
}
