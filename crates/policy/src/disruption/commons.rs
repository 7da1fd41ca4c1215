//! What all pools share: free room, and the allowances of PodDisruptionBudgets.

use std::sync::Arc;

use jiff::Timestamp;
use nodekeep_api::{BlockerCode, Drain, DueReason, LocalData};
use nodekeep_fleet::{Host, Node, Pod, Section};

use super::{
    Obstacle, Scene,
    allowance::Allowances,
    availability,
    local_volumes::LocalVolumes,
    protection::{Contents, may_force},
    roster::earliest,
};
use crate::fit::{Effort, Move, WhatIf};

/// Saying why a pod has no room costs as much as placing hundreds, so only this many nodes are told.
const MAX_EXPLAINED: usize = 10;
/// For a node that something else blocks, fit is only a courtesy, which only this many get.
const MAX_COURTESIES: usize = 100;

pub(super) struct Commons<'a, 's> {
    scene: &'s Scene<'a>,
    view: WhatIf<'a>,
    allowances: Allowances<'a>,
    local_volumes: LocalVolumes<'a>,
    explained: usize,
    courtesies: usize,
    /// When an opt-out that we met lapses.
    pub(super) changes_at: Option<Timestamp>,
}

/// A node that would go, under these rules.
#[derive(Clone, Copy)]
pub(super) struct Departure<'a> {
    pub(super) host: Host<'a>,
    pub(super) drain: &'a Drain,
    pub(super) reason: DueReason,
    /// Whether its pods must fit. Before a surge has added their room, they need not.
    pub(super) requires_fit: bool,
}

impl<'a, 's> Commons<'a, 's> {
    /// Pods that wait already, and those of nodes that others are removing, have first call on the room.
    pub(super) fn new(scene: &'s Scene<'a>, is_going: impl Fn(&Node) -> bool) -> Self {
        let mut view = WhatIf::new(scene.fleet, scene.unreadable, |_| false);
        view.close(|node| is_going(node) || availability::busy(node).is_some());
        view.admit_waiting(scene.fleet.waiting_pods().filter(|pod| pod.needs_a_node()).cloned().collect());
        let mut commons = Self {
            scene,
            view,
            allowances: Allowances::new(scene.budgets),
            local_volumes: LocalVolumes::find(scene.fleet),
            explained: 0,
            courtesies: 0,
            changes_at: None,
        };
        for host in scene.fleet.hosts().filter(|host| availability::is_doomed(host.node) && !is_going(host.node)) {
            commons.commit(host);
        }
        commons
    }

    /// Sets aside what a node needs that goes in any case.
    pub(super) fn commit(&mut self, host: Host<'a>) {
        let charges = self.allowances.charges(host.pods().map(Arc::as_ref));
        self.allowances.reserve(&charges);
        self.view.evacuate(&host.node.name, self.movers(host), Effort::Regardless);
    }

    /// Adds what forbids a departure to `obstacles`. If there are still none, sets aside what it needs.
    pub(super) fn request(&mut self, departure: Departure<'a>, obstacles: &mut Vec<Obstacle>) {
        let Departure { host, drain, reason, requires_fit } = departure;
        let pods = host.pods().map(Arc::as_ref);
        let contents = Contents { node: host.node, pods: pods.clone(), unreadable: host.unreadable_pods().next() };
        obstacles.extend(contents.obstacles(drain, reason, self.scene.clock.now));
        self.changes_at = earliest([self.changes_at, contents.changes_at(self.scene.clock.now)]);
        obstacles.extend(self.stranded_volume(departure));
        let charges = self.allowances.charges(pods);
        obstacles.extend(self.allowances.obstacle(&charges, drain.check_pdbs_first && !may_force(drain, reason)));

        let is_courtesy = !obstacles.is_empty();
        self.courtesies += usize::from(is_courtesy && requires_fit);
        if is_courtesy && (!requires_fit || self.courtesies > MAX_COURTESIES) {
            return;
        }
        let effort = match (requires_fit, self.explained < MAX_EXPLAINED) {
            (false, _) => Effort::Regardless,
            (true, true) => Effort::Explained,
            (true, false) => Effort::Quick,
        };
        let Some(evacuation) = self.view.evacuate(&host.node.name, self.movers(host), effort) else { return };
        if let Some(Move { pod, to: Err(why) }) = evacuation.misfit().filter(|_| requires_fit) {
            self.explained += 1;
            let colon = if why.is_empty() { "" } else { ": " };
            obstacles
                .push(Obstacle::new(BlockerCode::NoRoom, format!("pod {} has nowhere to go{colon}{why}", pod.key())));
        }
        if obstacles.is_empty() { self.allowances.reserve(&charges) } else { self.view.restore(&evacuation) }
    }

    /// Where each pod of a node would go. It sets nothing aside.
    pub(super) fn rehearse(&mut self, host: Host<'a>) -> Vec<Move> {
        // Whoever asks about one node is owed the whole answer.
        (self.explained, self.courtesies) = (0, 0);
        let Some(evacuation) = self.view.evacuate(&host.node.name, self.movers(host), Effort::Complete) else {
            return Vec::new();
        };
        self.view.restore(&evacuation);
        evacuation.moves
    }

    /// A pod that is bound to a local volume can go nowhere, so that is a matter of data and not of room.
    fn movers(&self, host: Host<'a>) -> Vec<Arc<Pod>> {
        host.pods().filter(|pod| pod.needs_a_node() && !self.local_volumes.hold(pod, host.node)).cloned().collect()
    }

    fn stranded_volume(&self, Departure { host, drain, .. }: Departure<'a>) -> Option<Obstacle> {
        let unknown = || {
            let pod =
                host.pods().filter(|pod| pod.needs_a_node() && !pod.volume_claims().is_empty()).map(|pod| pod.key());
            let pod = pod.min().filter(|_| self.scene.unreadable.contains(&Section::PersistentVolume))?;
            Some(format!("pod {pod} has a volume that may be local: no PersistentVolume could be read"))
        };
        let known = self.local_volumes.objection(host.node);
        let message = known.or_else(unknown).filter(|_| !drain.allow_local_data.contains(&LocalData::LocalVolume))?;
        Some(Obstacle::new(BlockerCode::LocalData, message))
    }
}
