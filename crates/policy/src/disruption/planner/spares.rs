//! The nodes by which surges have raised a pool above its size, and the spares among them.
//!
//! An aborted surge removes the machine that it added. If workloads already run there, the node is kept as a spare
//! instead, and the next node that would surge uses it and adds no machine.

use nodekeep_api::{Ledger, Reservation};

use super::{pool_nodes::AssessedNode, reservations::Reservations};
use crate::disruption::{
    blockers::availability,
    lifecycle::replacement::{Requirements, needs_of},
};

impl<'a, 's> Reservations<'a, 's> {
    /// Brings the ledger's spares up to date. `freed` holds the slots that have just ended.
    pub(super) fn update_spares(&self, ledger: &mut Ledger, freed: &[Reservation]) {
        for slot in freed {
            match self.holder(slot).filter(|view| view.status.has_given_up(slot)) {
                Some(aborted) => {
                    ledger.spares.extend(aborted.status.last_attempt.as_ref().and_then(|it| it.spare_uid.clone()))
                }
                None => self.note_retirement(ledger, slot),
            }
        }
        ledger.spares.sort();
        ledger.spares.dedup();
        let Ledger { spares, reservations: slots, .. } = ledger;
        spares.retain(|uid| self.node(uid).is_some() || slots.iter().any(|slot| slot.node_uid == *uid));

        // A node whose spare has gone before it was used adds a machine after all.
        for slot in slots {
            if slot.spare_uid.as_ref().is_some_and(|uid| !spares.contains(uid)) {
                slot.spare_uid = None;
                slot.replacement = None;
            }
        }
    }

    /// Updates the spares for a node that has been retired. The spare that it used is now an ordinary node.
    fn note_retirement(&self, ledger: &mut Ledger, slot: &Reservation) {
        ledger.spares.retain(|uid| Some(uid) != slot.spare_uid.as_ref());
        // If the retired node was itself a spare, the pool still has one node too many, so its replacement is a spare.
        if ledger.spares.contains(&slot.node_uid) {
            let replacement =
                self.nodes.iter().find(|it| Some(it.host.node.name.as_str()) == slot.replacement.as_deref());
            ledger.spares.extend(replacement.map(|it| it.host.node.uid.to_string()));
        }
    }

    /// The spares that are in service, whether or not a node in flight uses them.
    pub(super) fn available_spares(&self, ledger: &Ledger) -> Vec<&'s AssessedNode<'a>> {
        let spares = ledger.spares.iter().filter_map(|uid| self.node(uid));
        spares.filter(|spare| !availability::is_unavailable(spare.host.node)).collect()
    }

    /// Whether `spare` can take the place of the machine that a surge would add for `old`.
    pub(super) fn can_stand_in(&self, spare: &AssessedNode<'_>, old: &AssessedNode<'_>) -> bool {
        let old_node = old.host.node;
        // Many clouds have a group for each zone, and a machine of one must not be traded for a machine of another.
        if spare.host.node.uid == old_node.uid || spare.host.node.zone() != old_node.zone() {
            return false;
        }
        let needs = needs_of(old_node, old.host.pods().map(AsRef::as_ref), self.policy, old_node.created);
        let requirements =
            Requirements { needs: Some(&needs), policy: Some(self.policy), daemon_sets: self.snapshot.daemon_sets };
        requirements.unmet_by(spare.host).is_none()
    }

    /// How many of the pool's nodes are there only because of surges. A percentage budget is taken without them.
    pub(super) fn surplus_nodes(&self, ledger: &Ledger) -> usize {
        let has_replaced_a_node = |spare_uid: &String| {
            let user = ledger.reservations.iter().find(|slot| slot.spare_uid.as_ref() == Some(spare_uid));
            user.is_some_and(|slot| self.node(&slot.node_uid).is_none())
        };
        let spares = ledger.spares.iter().filter(|uid| self.node(uid).is_some() && !has_replaced_a_node(uid)).count();

        // A surge raises the pool's size for as long as its old node is still there.
        let mut surge_starts = Vec::new();
        for (_, view) in self.managed_nodes_in_flight().chain(self.orphans()) {
            let Some(surge) = view.status.disruption.as_ref().and_then(|it| it.surge.as_ref()) else { continue };
            let uses_spare = surge.machine.as_ref().is_some_and(|machine| ledger.spares.contains(&machine.node_uid));
            if !uses_spare && self.node(view.node_uid).is_some() {
                surge_starts.push(surge.newcomers_after);
            }
        }
        let Some(first_start) = surge_starts.iter().min() else { return spares };
        // A new node counts from when it joins, which is before it has been matched to the surge that added it.
        let joined = self.nodes.iter().filter(|it| it.host.node.created > *first_start).count();
        spares + joined.min(surge_starts.len())
    }
}
