//! Matches the pool's new nodes to the nodes in flight that wait for one. A new node replaces only one old node.

use hashbrown::HashSet;
use jiff::Timestamp;
use nodekeep_api::{Disruption, Ledger, ManagedNodeStatus, Probation, Reservation};
use nodekeep_fleet::Node;

use super::{pool_nodes::AssessedNode, reservations::Reservations, surge_nodes::AddedMachines};
use crate::disruption::{
    lifecycle::{
        replacement::{Requirements, awaits_replacement},
        state::{State, SurgeState},
    },
    reasons::empty::is_initialized,
};

/// A Ready node that has joined the pool since the oldest slot was reserved.
#[derive(Clone, Copy)]
struct NewNode<'s, 'a> {
    node: &'s AssessedNode<'a>,
    /// The index of the slot whose old node had the same name. The new node can then replace only that one.
    namesake: Option<usize>,
}

impl<'a, 's> Reservations<'a, 's> {
    /// Gives a new node to each slot that waits for one, or notes why the new node that is there cannot be used.
    pub(super) fn match_replacements(&self, ledger: &mut Ledger) {
        let new_nodes = self.new_nodes(ledger);
        let Ledger { reservations: slots, replacements: taken, resumed_at, .. } = ledger;
        let added_machines = AddedMachines::find(self.snapshot);
        let mut unmatched = Vec::new();
        for (index, slot) in slots.iter_mut().enumerate() {
            slot.unusable_replacement = None;
            let Some(status) = self.holder(slot).map(|view| view.status) else { continue };
            let Some(disruption) = status.disruption.as_deref() else { continue };
            let requirements = self.requirements(disruption);
            if disruption.in_place && disruption.replaced_at.is_none() {
                let itself = self.node(&slot.node_uid).filter(|it| it.host.node.ready);
                slot.unusable_replacement = itself.and_then(|it| requirements.unmet_by(it.host));
            }
            if slot.replacement.is_some() || !needs_new_node(status, disruption) {
                continue;
            }
            let is_eligible = |new: &&NewNode<'_, '_>| {
                let node = new.node.host.node;
                node.created > slot.newcomers_after
                    && new.namesake.is_none_or(|namesake| namesake == index)
                    && added_machines.may_match(disruption, node)
            };
            let eligible: Vec<_> = new_nodes.iter().filter(is_eligible).map(|new| new.node).collect();
            // A resume after the halt says that the user accepts an unusable node as it is.
            let accepts_unusable = disruption.late_at.is_some_and(|late_at| Some(late_at) <= *resumed_at);
            let will_do = |new: &AssessedNode<'_>| match why_unusable(new, requirements) {
                None => has_passed_probation(new, *resumed_at),
                Some(_) => accepts_unusable,
            };
            match eligible.iter().find(|new| !is_taken(new, taken) && will_do(new)) {
                Some(new) => {
                    slot.replacement = Some(new.host.node.name.to_string());
                    taken.push(new.host.node.uid.to_string());
                }
                None => unmatched.push((slot, requirements, eligible)),
            }
        }
        // This comes last, so that no slot complains about a node which a later slot has taken.
        for (slot, requirements, eligible) in unmatched {
            let mut free = eligible.iter().filter(|new| !is_taken(new, taken));
            slot.unusable_replacement = free.find_map(|new| why_unusable(new, requirements));
        }
    }

    /// The nodes that can be matched: first those with the name of an old node, and then the oldest.
    /// It also forgets the taken nodes that no slot could be matched to any more.
    fn new_nodes(&self, ledger: &mut Ledger) -> Vec<NewNode<'s, 'a>> {
        let joined_after = ledger.reservations.iter().map(|slot| slot.newcomers_after).min().unwrap_or(Timestamp::MAX);
        let joined: Vec<_> = self.nodes.iter().filter(|it| it.host.node.created > joined_after).collect();
        let joined_uids: HashSet<_> = joined.iter().map(|it| &*it.host.node.uid).collect();
        ledger.replacements.retain(|uid| joined_uids.contains(uid.as_str()));
        let taken: HashSet<_> = ledger.replacements.iter().chain(&ledger.spares).map(String::as_str).collect();
        let usable = joined.into_iter().filter(|it| it.host.node.ready && !taken.contains(&*it.host.node.uid));
        let mut new_nodes: Vec<_> =
            usable.map(|node| NewNode { node, namesake: namesake(&ledger.reservations, node.host.node) }).collect();
        new_nodes.sort_by_key(|new| (new.namesake.is_none(), new.node.host.node.created));
        new_nodes
    }

    fn requirements(&self, disruption: &'a Disruption) -> Requirements<'a> {
        let needs = disruption.replacement_needs.as_ref();
        Requirements { needs, policy: Some(self.policy), daemon_sets: self.snapshot.daemon_sets }
    }
}

fn namesake(slots: &[Reservation], node: &Node) -> Option<usize> {
    slots.iter().position(|slot| *slot.node == *node.name && *slot.node_uid != *node.uid)
}

/// Whether a node in flight waits for the ledger to name a new node for it.
fn needs_new_node(status: &ManagedNodeStatus, disruption: &Disruption) -> bool {
    let state = State::of(status);
    state == State::Surging(SurgeState::AwaitingNode) || (state == State::Recovering && awaits_replacement(disruption))
}

fn why_unusable(new: &AssessedNode<'_>, requirements: Requirements<'_>) -> Option<String> {
    requirements.unmet_by(new.host).or_else(|| new.why_drift_is_unchecked())
}

fn is_taken(new: &AssessedNode<'_>, uids: &[String]) -> bool {
    uids.iter().any(|uid| **uid == *new.host.node.uid)
}

/// A node that was born drifted passes once someone has resumed the policy. It is then due like any other.
fn has_passed_probation(new: &AssessedNode<'_>, resumed_at: Option<Timestamp>) -> bool {
    if !is_initialized(new.host.node) {
        return false;
    }
    match new.status.probation {
        None => true,
        Some(Probation::Pending) => false,
        Some(Probation::BornDrifted) => new.status.born_drifted_at <= resumed_at,
    }
}
