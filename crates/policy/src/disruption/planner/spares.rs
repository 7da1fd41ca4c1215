//! The nodes by which surges have raised a pool above its size, and the spares among them.
//!
//! A surge that backs out removes the machine that it added. If workloads run there already, the node is kept as a
//! spare, and the next node that would surge uses it instead.

use nodekeep_api::{Ledger, Reservation};

use crate::disruption::{
    blockers::availability,
    lifecycle::replacement::{Requirements, needs_of},
    planner::pool_nodes::AssessedNode,
    planner::reservations::Reservations,
};

impl<'a, 'm> Reservations<'a, 'm> {
    /// Brings the ledger's spares up to date. `freed` holds the reservations that have just ended.
    pub(crate) fn update_spares(&self, ledger: &mut Ledger, freed: &[Reservation]) {
        for reservation in freed {
            match self.record(reservation).filter(|record| record.status.has_given_up(reservation)) {
                Some(record) => {
                    ledger.spares.extend(record.status.last_attempt.as_ref().and_then(|it| it.spare_uid.clone()));
                }
                None => self.note_retirement(ledger, reservation),
            }
        }
        ledger.spares.sort();
        ledger.spares.dedup();
        let Ledger { spares, reservations, .. } = ledger;
        spares.retain(|uid| self.member(uid).is_some() || reservations.iter().any(|held| held.node_uid == *uid));

        // A node whose spare has gone before it was used adds a machine after all.
        for held in reservations {
            if held.spare_uid.as_ref().is_some_and(|uid| !spares.contains(uid)) {
                held.spare_uid = None;
                held.replacement = None;
            }
        }
    }

    fn note_retirement(&self, ledger: &mut Ledger, reservation: &Reservation) {
        ledger.spares.retain(|uid| Some(uid) != reservation.spare_uid.as_ref());
        // If a spare is itself replaced, the pool still has one node too many.
        if ledger.spares.contains(&reservation.node_uid) {
            let is_replacement =
                |it: &&AssessedNode<'_>| Some(it.host.node.name.as_str()) == reservation.replacement.as_deref();
            ledger.spares.extend(self.members.iter().find(is_replacement).map(|it| it.host.node.uid.to_string()));
        }
    }

    /// The spares that are in service, whether or not a node in flight uses them.
    pub(crate) fn spares(&self, ledger: &Ledger) -> Vec<&'m AssessedNode<'a>> {
        let spares = ledger.spares.iter().filter_map(|uid| self.member(uid));
        spares.filter(|spare| availability::busy(spare.host.node).is_none()).collect()
    }

    /// Whether `spare` can stand in for the machine that a surge would add for `member`.
    pub(crate) fn can_stand_in(&self, spare: &AssessedNode<'_>, member: &AssessedNode<'_>) -> bool {
        let (spare_node, node) = (spare.host.node, member.host.node);
        // Many clouds have a group for each zone, and a machine of one must not be traded for a machine of another.
        if spare_node.uid == node.uid || spare_node.zone() != node.zone() {
            return false;
        }
        let needs = needs_of(node, member.host.pods().map(AsRef::as_ref), self.pool, node.created);
        let requirements =
            Requirements { needs: Some(&needs), pool: Some(self.pool), daemon_sets: self.scene.daemon_sets };
        requirements.unmet_by(spare.host).is_none()
    }

    /// How many of the pool's nodes are there only because of surges. A percentage is taken without them.
    pub(crate) fn surplus_nodes(&self, ledger: &Ledger) -> usize {
        let has_replaced_a_node = |uid: &String| {
            let user = ledger.reservations.iter().find(|held| held.spare_uid.as_ref() == Some(uid));
            user.is_some_and(|held| self.member(&held.node_uid).is_none())
        };
        let spares = ledger.spares.iter().filter(|uid| self.member(uid).is_some() && !has_replaced_a_node(uid)).count();

        let mut surge_starts = Vec::new();
        for (_, record) in self.records_in_flight().chain(self.orphans()) {
            let Some(surge) = record.status.disruption.as_ref().and_then(|it| it.surge.as_ref()) else { continue };
            let uses_spare = surge.machine.as_ref().is_some_and(|machine| ledger.spares.contains(&machine.node_uid));
            if !uses_spare && self.member(record.node_uid).is_some() {
                surge_starts.push(surge.newcomers_after);
            }
        }
        let Some(earliest) = surge_starts.iter().min() else { return spares };
        // A new node counts from when it joins, which is before anything says which surge added it.
        let joined = self.members.iter().filter(|member| member.host.node.created > *earliest).count();
        spares + joined.min(surge_starts.len())
    }
}
