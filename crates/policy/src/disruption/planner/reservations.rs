//! Brings a policy's record of starts up to date: which slots are still held, who replaced whom, and whether to halt.

use jiff::Timestamp;
use nodekeep_api::{
    ConditionType, Disruption, DueReason, Duration, Finding, Ledger, NodePhase, Probation, ProviderType, Rate,
    Reservation, marks,
};
use nodekeep_fleet::{Labels, Node};

use crate::disruption::{
    ClusterSnapshot, ManagedNodeView, PolicyView, lifecycle::replacement::Requirements,
    planner::pool_nodes::AssessedNode, reasons::empty::is_initialized, spec::compiled::CompiledPolicy,
};

/// So that a rate which is set later counts the starts before it.
const LEAST_HISTORY: Duration = Duration::from_secs(86_400);

pub(crate) fn awaits_replacement(disruption: &Disruption) -> bool {
    let provider = &disruption.provider;
    let has_one = disruption.surge.is_some() || disruption.in_place;
    provider.await_replacement
        && !has_one
        && provider.kind != ProviderType::DrainOnly
        && disruption.reason != DueReason::Empty
}

/// One policy's ledger, and all that it is kept by.
pub(crate) struct Reservations<'a, 'm> {
    pub(crate) scene: &'m ClusterSnapshot<'a>,
    pub(crate) name: &'a str,
    pub(crate) policy: PolicyView<'a>,
    pub(crate) pool: &'a CompiledPolicy,
    pub(crate) members: &'m [AssessedNode<'a>],
}

impl<'a, 'm> Reservations<'a, 'm> {
    /// The ledger before any new start, and why the policy is halted.
    pub(crate) fn balance(&self) -> (Ledger, Option<Finding>) {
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
        let freed: Vec<_> = ledger.reservations.extract_if(.., |reservation| !self.is_held(reservation)).collect();
        self.restore_reservations(&mut ledger);
        self.update_spares(&mut ledger, &freed);
        self.match_replacements(&mut ledger);
        let halt = self.mishap(ledger.resumed_at).or(halt).or_else(|| self.fault(&ledger));
        (ledger, halt)
    }

    pub(crate) fn records_in_flight(&self) -> impl Iterator<Item = (&'a str, ManagedNodeView<'a>)> {
        let ours =
            self.scene.records.iter().filter(|(_, record)| record.is_in_flight() && record.policy == Some(self.name));
        ours.map(|(name, record)| (*name, *record))
    }

    /// The nodes in flight whose policy has been deleted, and which this policy would have selected.
    pub(crate) fn orphans(&self) -> impl Iterator<Item = (&'a str, ManagedNodeView<'a>)> {
        let is_orphan = |record: &ManagedNodeView<'_>| {
            let Some(needs) = record.status.disruption.as_ref().and_then(|it| it.replacement_needs.as_ref()) else {
                return false;
            };
            let has_policy = record.policy.is_some_and(|policy| self.scene.policies.contains_key(policy));
            !has_policy && self.pool.selector.matches(&needs.labels.iter().collect::<Labels>())
        };
        self.scene.records.iter().filter(move |(_, record)| is_orphan(record)).map(|(name, record)| (*name, *record))
    }

    /// A policy that was deleted and created again has an empty ledger. The nodes that can no longer back out get their
    /// slots again, from what their ManagedNodes hold.
    fn restore_reservations(&self, ledger: &mut Ledger) {
        let mut records: Vec<_> = self.records_in_flight().collect();
        records.sort_by_key(|(name, _)| *name);
        for (name, record) in records {
            let Some(disruption) = &record.status.disruption else { continue };
            let is_held = ledger.reservations.iter().any(|held| held.node_uid == record.node_uid);
            if is_held || record.status.phase < NodePhase::Removing {
                continue;
            }
            let needs = disruption.replacement_needs.as_ref();
            let newcomers_after = needs.map_or(disruption.started_at, |needs| needs.newcomers_after);
            ledger.newcomers_after.get_or_insert(newcomers_after);
            ledger.reservations.push(Reservation {
                node: name.into(),
                node_uid: record.node_uid.into(),
                reason: disruption.reason,
                started_at: disruption.started_at,
                newcomers_after,
                domain: self.domain_of_departed(disruption),
                replacement: None,
                spare_uid: None,
                unusable_replacement: None,
            });
        }
    }

    /// The `oneDomainAtATime` domain of a node whose Node may be gone.
    pub(crate) fn domain_of_departed(&self, disruption: &Disruption) -> Option<String> {
        let label = self.pool.pace.as_ref().ok()?.domain_label.as_ref()?;
        Some(disruption.replacement_needs.as_ref()?.labels.get(label).cloned().unwrap_or_default())
    }

    pub(crate) fn record(&self, reservation: &Reservation) -> Option<ManagedNodeView<'a>> {
        self.scene.records.get(&*reservation.node).copied().filter(|record| record.node_uid == reservation.node_uid)
    }

    /// A slot is free only once its ManagedNode says so, or has gone with its Node.
    fn is_held(&self, reservation: &Reservation) -> bool {
        match self.record(reservation) {
            Some(record) if record.is_in_flight() => true,
            Some(record) => record.policy == Some(self.name) && !record.status.has_given_up(reservation),
            None => self.member(&reservation.node_uid).is_some(),
        }
    }

    /// Gives each slot that awaits a replacement a new node, or notes why the new node that is there will not do.
    fn match_replacements(&self, ledger: &mut Ledger) {
        let Ledger { reservations, replacements, spares, resumed_at, .. } = ledger;
        let Some(earliest) = reservations.iter().map(|reservation| reservation.newcomers_after).min() else {
            return replacements.clear();
        };
        let mut newcomers: Vec<_> = self.members.iter().filter(|member| member.host.node.created > earliest).collect();
        replacements.retain(|uid| newcomers.iter().any(|member| *member.host.node.uid == **uid));
        newcomers.retain(|member| member.host.node.ready && !spares.iter().any(|uid| **uid == *member.host.node.uid));
        // A node that is back under its old name is that node's replacement, and no other's.
        let names: Vec<_> = reservations.iter().map(|held| (held.node.clone(), held.node_uid.clone())).collect();
        let heir_of = |node: &Node| names.iter().find(|(name, uid)| **name == *node.name && **uid != *node.uid);
        newcomers.sort_by_key(|member| (heir_of(member.host.node).is_none(), member.host.node.created));

        let mut unmatched = Vec::new();
        for reservation in reservations.iter_mut() {
            reservation.unusable_replacement = None;
            let Some(status) = self.record(reservation).map(|record| record.status) else { continue };
            let Some(disruption) = status.disruption.as_deref() else { continue };
            let requirements = Requirements {
                needs: disruption.replacement_needs.as_ref(),
                pool: Some(self.pool),
                daemon_sets: self.scene.daemon_sets,
            };
            if disruption.in_place && disruption.replaced_at.is_none() {
                let renewed = self.member(&reservation.node_uid).filter(|member| member.host.node.ready);
                reservation.unusable_replacement = renewed.and_then(|member| requirements.unmet_by(member.host));
            }
            if reservation.replacement.is_some() || !needs_new_node(status.phase, disruption) {
                continue;
            }
            let mut candidates = newcomers.clone();
            candidates.retain(|member| {
                let node = member.host.node;
                node.created > reservation.newcomers_after
                    && heir_of(node).is_none_or(|(name, _)| *name == reservation.node)
            });
            // A resume after the halt says that the user accepts the node as it is.
            let is_accepted = disruption.late_at.is_some_and(|late_at| Some(late_at) <= *resumed_at);
            let will_do = |member: &&&AssessedNode<'_>| match why_unusable(member, requirements) {
                None => can_replace(member, *resumed_at),
                Some(_) => is_accepted,
            };
            match candidates.iter().filter(|member| is_free(member, replacements)).find(will_do) {
                Some(member) => {
                    reservation.replacement = Some(member.host.node.name.to_string());
                    replacements.push(member.host.node.uid.to_string());
                }
                None => unmatched.push((reservation, requirements, candidates)),
            }
        }
        for (reservation, requirements, candidates) in unmatched {
            let mut free = candidates.iter().filter(|member| is_free(member, replacements));
            reservation.unusable_replacement = free.find_map(|member| why_unusable(member, requirements));
        }
    }

    pub(crate) fn member(&self, node_uid: &str) -> Option<&'m AssessedNode<'a>> {
        self.members.iter().find(|member| *member.host.node.uid == *node_uid)
    }
}

/// Whether a node in this phase waits for the ledger to name a new node for it.
fn needs_new_node(phase: NodePhase, disruption: &Disruption) -> bool {
    match (phase, &disruption.surge) {
        (NodePhase::Surging, Some(surge)) => surge.added && surge.undo.is_none(),
        _ => phase == NodePhase::Recovering && awaits_replacement(disruption),
    }
}

fn why_unusable(member: &AssessedNode<'_>, requirements: Requirements<'_>) -> Option<String> {
    requirements.unmet_by(member.host).or_else(|| member.unchecked_probation())
}

fn is_free(member: &AssessedNode<'_>, replacements: &[String]) -> bool {
    !replacements.iter().any(|uid| **uid == *member.host.node.uid)
}

/// One that was born drifted will do once someone has resumed the policy. It is then due like any other.
fn can_replace(member: &AssessedNode<'_>, resumed_at: Option<Timestamp>) -> bool {
    is_initialized(member.host.node)
        && match member.status.probation {
            None => true,
            Some(Probation::Pending) => false,
            Some(Probation::BornDrifted) => member.status.born_drifted_at <= resumed_at,
        }
}

/// Enters a start, and forgets those that no rate can count any more.
pub(crate) fn enter(ledger: &mut Ledger, reservation: Reservation, rate: Option<Rate>) {
    let (now, memory) = (reservation.started_at, rate.map_or(LEAST_HISTORY, |rate| rate.per.max(LEAST_HISTORY)));
    ledger.starts.retain(|start| memory.after(*start) > now);
    ledger.starts.push(now);
    ledger.starts.drain(..ledger.starts.len().saturating_sub(Rate::MAX_NODES));
    ledger.newcomers_after.get_or_insert(reservation.newcomers_after);
    ledger.domain.clone_from(&reservation.domain);
    ledger.reservations.push(reservation);
}
