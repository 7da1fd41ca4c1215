//! Why a policy halts. Only what has gone wrong since the last resume counts.

use jiff::Timestamp;
use nodekeep_api::{ConditionType, Finding, Ledger, NodePhase, Reason};

use super::reservations::Reservations;
use crate::disruption::lifecycle::replacement::awaits_replacement;

impl Reservations<'_, '_> {
    /// The halt that the policy's status should show. `stored` is the halt that it has, unless that was just resumed.
    pub(super) fn halt(&self, ledger: &Ledger, stored: Option<Finding>) -> Option<Finding> {
        // A failure replaces a stored halt, because its message says what is left to do by hand.
        if let Some(failure) = self.latest_failure(ledger.resumed_at) {
            return Some(failure);
        }
        if stored.is_some() {
            return stored;
        }
        if let Some(born_drifted) = self.node_born_drifted(ledger.resumed_at) {
            return Some(born_drifted);
        }
        self.late_node(ledger).or_else(|| self.repeated_failure(ledger))
    }

    pub(super) fn advice(&self) -> String {
        format!("fix that, and then run `kubectl nodekeep resume {}`", self.name)
    }

    fn latest_failure(&self, resumed_at: Option<Timestamp>) -> Option<Finding> {
        let own = self.snapshot.records.iter().filter(|(_, view)| view.policy == Some(self.name));
        let failures = own.filter_map(|(node, view)| Some((view.status.mishap.as_ref()?, node)));
        let unresumed = failures.filter(|(failure, _)| Some(failure.at) > resumed_at);
        let (failure, node) = unresumed.max_by_key(|(failure, node)| (failure.at, *node))?;
        Some(failure.reason.because(format!("node {node}: {}; {}", failure.message, self.advice())))
    }

    fn node_born_drifted(&self, resumed_at: Option<Timestamp>) -> Option<Finding> {
        let mut born_drifted = self.nodes.iter().filter(|it| it.status.born_drifted_at > resumed_at);
        let (node, drift) = born_drifted
            .find_map(|it| Some((&it.host.node.name, it.status.conditions.get(ConditionType::Drifted)?)))?;
        let message = format!("the new node {node} has drifted already: {}; {}", drift.message, self.advice());
        Some(Reason::BornDrifted.because(message))
    }

    /// The halt for the first node, by name, whose wait has outlasted `provider.timeout`.
    fn late_node(&self, ledger: &Ledger) -> Option<Finding> {
        let late = self.managed_nodes_in_flight().filter_map(|(node, view)| {
            let disruption = view.status.disruption.as_deref().filter(|it| it.late_at > ledger.resumed_at)?;
            Some((node, view.status.phase, disruption))
        });
        let (node, phase, disruption) = late.min_by_key(|(node, ..)| *node)?;
        let timeout = disruption.provider.timeout;
        let slot = ledger.reservations.iter().find(|slot| slot.node == node);
        if let Some(why) = slot.and_then(|slot| slot.unusable_replacement.as_ref()) {
            return Some(Reason::ReplacementUnusable.because(format!(
                "node {node} has waited over {timeout} for a replacement that can do its work, and {why}; fix that, or \
                 accept the new node as it is, and then run `kubectl nodekeep resume {}`",
                self.name
            )));
        }
        let reason = if phase == NodePhase::Removing {
            Reason::RemovalLate
        } else if awaits_replacement(disruption) && disruption.replaced_at.is_none() {
            Reason::ReplacementLate
        } else {
            Reason::RecoveryLate
        };
        let awaited = &disruption.waiting_for;
        Some(reason.because(format!("node {node} has waited over {timeout} for {awaited}; {}", self.advice())))
    }
}
