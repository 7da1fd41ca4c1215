//! Brings a policy's record of starts up to date: which slots are still held, who replaced whom, and whether to halt.

use jiff::Timestamp;
use nodekeep_api::{
    ConditionType, Disruption, DueReason, Duration, Finding, Ledger, NodePhase, Probation, ProviderType, Rate,
    Reservation, marks,
};
use nodekeep_fleet::Node;

use super::{PolicyState, RecordState, Scene, emptiness::is_initialized, roster::Member};

/// So that a rate which is set later counts the starts before it.
const LEAST_HISTORY: Duration = Duration::from_secs(86_400);

pub(super) fn awaits_replacement(disruption: &Disruption) -> bool {
    let provider = &disruption.provider;
    let has_one = disruption.surge.is_some() || disruption.in_place;
    provider.await_replacement
        && !has_one
        && provider.kind != ProviderType::DrainOnly
        && disruption.reason != DueReason::Empty
}

/// One policy's ledger, and all that it is kept by.
pub(super) struct Books<'a, 'm> {
    pub(super) scene: &'m Scene<'a>,
    pub(super) name: &'a str,
    pub(super) policy: PolicyState<'a>,
    pub(super) members: &'m [Member<'a>],
}

impl<'a> Books<'a, '_> {
    /// The ledger before any new start, and why the policy is halted.
    pub(super) fn balance(&self) -> (Ledger, Option<Finding>) {
        let mut ledger = self.policy.status.ledger.clone();
        let mut halt =
            self.policy.status.conditions.get(ConditionType::Halted).map(|halt| halt.reason.because(&halt.message));
        // Removing the annotation is no change: GitOps tools do that unasked.
        if let Some(token) = self.policy.annotations.value(marks::RESUME)
            && ledger.resume.replace(token.into()).as_deref() != Some(token)
            && halt.take().is_some()
        {
            ledger.resumed_at = Some(self.scene.clock.now);
        }
        ledger.reservations.retain(|reservation| self.is_held(reservation));
        self.match_replacements(&mut ledger);
        let halt = self.mishap(ledger.resumed_at).or(halt).or_else(|| self.fault(ledger.resumed_at));
        (ledger, halt)
    }

    pub(super) fn records_in_flight(&self) -> impl Iterator<Item = (&'a str, RecordState<'a>)> {
        let ours =
            self.scene.records.iter().filter(|(_, record)| record.is_in_flight() && record.policy == Some(self.name));
        ours.map(|(name, record)| (*name, *record))
    }

    fn record(&self, reservation: &Reservation) -> Option<RecordState<'a>> {
        self.scene.records.get(&*reservation.node).copied().filter(|record| record.node_uid == reservation.node_uid)
    }

    /// A slot is free only once its ManagedNode says so, or has gone with its Node.
    fn is_held(&self, reservation: &Reservation) -> bool {
        match self.record(reservation) {
            Some(record) if record.is_in_flight() => true,
            Some(record) => record.policy == Some(self.name) && !record.status.has_given_up(reservation),
            None => self.members.iter().any(|member| *member.host.node.uid == *reservation.node_uid),
        }
    }

    fn match_replacements(&self, ledger: &mut Ledger) {
        let Ledger { reservations, replacements, resumed_at, .. } = ledger;
        let fit: Vec<&Node> = match reservations.iter().map(|reservation| reservation.newcomers_after).min() {
            Some(earliest) => {
                let newcomers: Vec<_> =
                    self.members.iter().filter(|member| member.host.node.created > earliest).collect();
                replacements.retain(|uid| newcomers.iter().any(|member| *member.host.node.uid == **uid));
                let fit = newcomers.into_iter().filter(|member| can_replace(member, *resumed_at));
                fit.map(|member| &**member.host.node).collect()
            }
            None => return replacements.clear(),
        };
        // A node that is back under its old name is that node's replacement, and no other's.
        let names: Vec<_> = reservations.iter().map(|held| (held.node.clone(), held.node_uid.clone())).collect();
        let heir_of = |node: &Node| names.iter().find(|(name, uid)| **name == *node.name && **uid != *node.uid);
        let is_waiting = |reservation: &&mut Reservation| {
            let status = self.record(reservation).map(|record| record.status);
            let is_open = |(phase, disruption): (_, &Disruption)| match (phase, &disruption.surge) {
                (NodePhase::Surging, Some(surge)) => surge.added && surge.undo.is_none(),
                (phase, _) => phase == NodePhase::Recovering && awaits_replacement(disruption),
            };
            reservation.replacement.is_none()
                && status.and_then(|it| Some((it.phase, it.disruption.as_deref()?))).is_some_and(is_open)
        };
        for reservation in reservations.iter_mut().filter(is_waiting) {
            let is_free = |node: &&&Node| {
                node.created > reservation.newcomers_after
                    && !replacements.iter().any(|uid| **uid == *node.uid)
                    && heir_of(node).is_none_or(|(name, _)| *name == reservation.node)
            };
            if let Some(node) = fit.iter().filter(is_free).min_by_key(|node| (heir_of(node).is_none(), node.created)) {
                reservation.replacement = Some(node.name.to_string());
                replacements.push(node.uid.to_string());
            }
        }
    }
}

/// One that was born drifted will do once someone has resumed the policy. It is then due like any other.
fn can_replace(member: &Member<'_>, resumed_at: Option<Timestamp>) -> bool {
    is_initialized(member.host.node)
        && match member.status.probation {
            None => true,
            Some(Probation::Pending) => false,
            Some(Probation::BornDrifted) => member.status.born_drifted_at <= resumed_at,
        }
}

/// Enters a start, and forgets those that no rate can count any more.
pub(super) fn enter(ledger: &mut Ledger, reservation: Reservation, rate: Option<Rate>) {
    let (now, memory) = (reservation.started_at, rate.map_or(LEAST_HISTORY, |rate| rate.per.max(LEAST_HISTORY)));
    ledger.starts.retain(|start| memory.after(*start) > now);
    ledger.starts.push(now);
    ledger.starts.drain(..ledger.starts.len().saturating_sub(Rate::MAX_NODES));
    ledger.newcomers_after.get_or_insert(reservation.newcomers_after);
    ledger.domain.clone_from(&reservation.domain);
    ledger.reservations.push(reservation);
}
