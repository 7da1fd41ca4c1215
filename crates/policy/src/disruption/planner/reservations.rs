//! Brings a policy's ledger up to date: which slots are still held, and whether the policy has been resumed.
//!
//! The reservation of a slot is written before the node's cordon, and removed after its uncordon or its removal.

use nodekeep_api::{ConditionType, Disruption, Duration, Finding, Ledger, NodePhase, Rate, Reservation, marks};
use nodekeep_fleet::Labels;

use super::pool_nodes::AssessedNode;
use crate::disruption::{ClusterSnapshot, ManagedNodeView, PolicyView, spec::compiled::CompiledPolicy};

/// Starts are remembered for at least this long, so that a rate which is added later counts the starts before it.
const SHORTEST_HISTORY: Duration = Duration::from_secs(86_400);

/// The inputs for updating a policy's reservations.
#[derive(Clone, Copy)]
pub(super) struct Reservations<'a, 's> {
    pub(super) snapshot: &'s ClusterSnapshot<'a>,
    /// The name of the policy.
    pub(super) name: &'a str,
    pub(super) view: PolicyView<'a>,
    pub(super) policy: &'a CompiledPolicy,
    /// The nodes of the pool.
    pub(super) nodes: &'s [AssessedNode<'a>],
}

impl<'a, 's> Reservations<'a, 's> {
    /// Returns the ledger before any new start, and why the policy is halted.
    pub(super) fn reconcile(&self) -> (Ledger, Option<Finding>) {
        let mut ledger = self.view.status.ledger.clone();
        let stored_halt = self.halt_unless_resumed(&mut ledger);
        let freed: Vec<_> = ledger.reservations.extract_if(.., |slot| !self.is_held(slot)).collect();
        self.restore_reservations(&mut ledger);
        self.update_spares(&mut ledger, &freed);
        self.match_replacements(&mut ledger);
        self.watch_repairs(&mut ledger, &freed);
        let halt = self.halt(&ledger, stored_halt);
        (ledger, halt)
    }

    /// Returns the stored halt. A new value of the resume annotation clears it instead, and is noted in the ledger.
    fn halt_unless_resumed(&self, ledger: &mut Ledger) -> Option<Finding> {
        let halt =
            self.view.status.conditions.get(ConditionType::Halted).map(|halt| halt.reason.because(&halt.message));
        // The removal of the annotation is not a resume, because GitOps tools remove it unasked.
        let Some(token) = self.view.annotations.value(marks::RESUME) else { return halt };
        if ledger.resume.as_deref() == Some(token) {
            return halt;
        }
        ledger.resume = Some(token.into());
        if halt.is_some() {
            ledger.resumed_at = Some(self.snapshot.clock.now);
        }
        None
    }

    /// The policy's ManagedNodes that are in flight, with their names.
    pub(super) fn managed_nodes_in_flight(&self) -> impl Iterator<Item = (&'a str, ManagedNodeView<'a>)> {
        let all = self.snapshot.records.iter().map(|(name, view)| (*name, *view));
        all.filter(|(_, view)| view.is_in_flight() && view.policy == Some(self.name))
    }

    /// The nodes in flight whose own policy has been deleted, and which this policy would have selected.
    pub(super) fn orphans(&self) -> impl Iterator<Item = (&'a str, ManagedNodeView<'a>)> {
        let is_orphan = |view: &ManagedNodeView<'_>| {
            let Some(needs) = view.status.disruption.as_ref().and_then(|it| it.replacement_needs.as_ref()) else {
                return false;
            };
            let has_policy = view.policy.is_some_and(|policy| self.snapshot.policies.contains_key(policy));
            !has_policy && self.policy.selector.matches(&needs.labels.iter().collect::<Labels>())
        };
        self.snapshot.records.iter().filter(move |(_, view)| is_orphan(view)).map(|(name, view)| (*name, *view))
    }

    /// A policy that was deleted and created again has an empty ledger. The nodes whose disruption can no longer be
    /// aborted get their slots back, from what their ManagedNodes hold.
    fn restore_reservations(&self, ledger: &mut Ledger) {
        let mut in_flight: Vec<_> = self.managed_nodes_in_flight().collect();
        in_flight.sort_by_key(|(name, _)| *name);
        for (name, view) in in_flight {
            let Some(disruption) = &view.status.disruption else { continue };
            let has_slot = ledger.reservations.iter().any(|slot| slot.node_uid == view.node_uid);
            if has_slot || view.status.phase < NodePhase::Removing {
                continue;
            }
            let needs = disruption.replacement_needs.as_ref();
            let newcomers_after = needs.map_or(disruption.started_at, |needs| needs.newcomers_after);
            ledger.newcomers_after.get_or_insert(newcomers_after);
            ledger.reservations.push(Reservation {
                node: name.into(),
                node_uid: view.node_uid.into(),
                reason: disruption.reason,
                started_at: disruption.started_at,
                newcomers_after,
                domain: self.stored_domain(disruption),
                replacement: None,
                spare_uid: None,
                unusable_replacement: None,
            });
        }
    }

    /// The `oneDomainAtATime` domain of a node whose Node may be gone, from the labels that its disruption has stored.
    pub(super) fn stored_domain(&self, disruption: &Disruption) -> Option<String> {
        let label = self.policy.pace.as_ref().ok()?.domain_label.as_ref()?;
        Some(disruption.replacement_needs.as_ref()?.labels.get(label).cloned().unwrap_or_default())
    }

    /// The ManagedNode of the node that holds this slot.
    pub(super) fn holder(&self, slot: &Reservation) -> Option<ManagedNodeView<'a>> {
        self.snapshot.records.get(&*slot.node).copied().filter(|view| view.node_uid == slot.node_uid)
    }

    /// A slot is free once its ManagedNode says that the disruption was aborted, or has been deleted with its Node.
    fn is_held(&self, slot: &Reservation) -> bool {
        match self.holder(slot) {
            Some(view) if view.is_in_flight() => true,
            Some(view) => view.policy == Some(self.name) && !view.status.has_given_up(slot),
            None => self.node(&slot.node_uid).is_some(),
        }
    }

    /// The node of the pool that has this UID.
    pub(super) fn node(&self, uid: &str) -> Option<&'s AssessedNode<'a>> {
        self.nodes.iter().find(|it| *it.host.node.uid == *uid)
    }
}

/// Enters a start in the ledger, and forgets the starts that no rate can count any more.
pub(super) fn enter_start(ledger: &mut Ledger, slot: Reservation, rate: Option<Rate>) {
    let now = slot.started_at;
    let history = rate.map_or(SHORTEST_HISTORY, |rate| rate.per.max(SHORTEST_HISTORY));
    ledger.starts.retain(|start| history.after(*start) > now);
    ledger.starts.push(now);
    ledger.starts.drain(..ledger.starts.len().saturating_sub(Rate::MAX_NODES));
    ledger.newcomers_after.get_or_insert(slot.newcomers_after);
    ledger.domain.clone_from(&slot.domain);
    ledger.reservations.push(slot);
}
