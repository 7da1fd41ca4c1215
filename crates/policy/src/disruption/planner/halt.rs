//! Why a policy must halt.

use jiff::Timestamp;
use nodekeep_api::{ConditionType, Finding, Ledger, NodePhase, Reason};

use crate::disruption::planner::reservations::{Reservations, awaits_replacement};

impl Reservations<'_, '_> {
    fn advice(&self) -> String {
        format!("mend that, then run `kubectl nodekeep resume {}`", self.name)
    }

    /// The latest, since that says what is left to do by hand.
    pub(crate) fn mishap(&self, resumed_at: Option<Timestamp>) -> Option<Finding> {
        let ours = self.scene.records.iter().filter(|(_, record)| record.policy == Some(self.name));
        let mishaps = ours.filter_map(|(node, record)| Some((record.status.mishap.as_ref()?, node)));
        let (mishap, node) =
            mishaps.filter(|(it, _)| Some(it.at) > resumed_at).max_by_key(|(it, node)| (it.at, *node))?;
        Some(mishap.reason.because(format!("node {node}: {}; {}", mishap.message, self.advice())))
    }

    /// The first thing that has gone wrong since the policy was last resumed.
    pub(crate) fn fault(&self, ledger: &Ledger) -> Option<Finding> {
        let resumed_at = ledger.resumed_at;
        let advice = self.advice();
        let born_drifted = self.members.iter().find_map(|member| {
            let is_new = member.status.born_drifted_at > resumed_at;
            let (node, drift) =
                (&member.host.node.name, &member.status.conditions.get(ConditionType::Drifted)?.message);
            is_new.then(|| {
                Reason::BornDrifted.because(format!("the new node {node} has drifted already: {drift}; {advice}"))
            })
        });
        let late = self.records_in_flight().filter_map(|(node, record)| {
            let disruption =
                record.status.disruption.as_deref().filter(|disruption| disruption.late_at > resumed_at)?;
            Some((node, record.status.phase, disruption))
        });
        born_drifted.or_else(|| {
            let (node, phase, disruption) = late.min_by_key(|(node, ..)| *node)?;
            let reservation = ledger.reservations.iter().find(|held| held.node == node);
            if let Some(why) = reservation.and_then(|held| held.unusable_replacement.as_ref()) {
                return Some(Reason::ReplacementUnusable.because(format!(
                    "node {node} has waited over {} for a replacement that can do its work, and {why}; mend that, or \
                     accept the new node as it is, and then run `kubectl nodekeep resume {}`",
                    disruption.provider.timeout, self.name
                )));
            }
            let reason = match phase {
                NodePhase::Removing => Reason::RemovalLate,
                _ if awaits_replacement(disruption) && disruption.replaced_at.is_none() => Reason::ReplacementLate,
                _ => Reason::RecoveryLate,
            };
            let (timeout, waiting_for) = (disruption.provider.timeout, &disruption.waiting_for);
            Some(reason.because(format!("node {node} has waited over {timeout} for {waiting_for}; {advice}")))
        })
    }
}
