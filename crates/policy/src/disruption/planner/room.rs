//! The free room that all pools share, as the nodes of a plan take it one after another.

use std::sync::Arc;

use hashbrown::HashSet;
use nodekeep_api::{Blocker, BlockerCode, BlockerState, NodePhase};
use nodekeep_fleet::{Host, Node, Pod};

use crate::disruption::{
    ClusterSnapshot, CurrentBlocker, ManagedNodeView, blockers::availability, blockers::pdb::Allowances,
    planner::reservations::awaits_replacement,
};
use crate::fit::{Effort, Evacuation, Move, WhatIf};

/// Saying why a pod has no room takes a verdict from every node, and a plan spends only this many verdicts on that.
const MAX_VERDICTS: usize = 50_000;

/// Whether the pods of a node must fit on the others.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum FitRule {
    /// They need not: the policy does not ask for it, or a surge has yet to add their room.
    NotRequired,
    /// They must fit while the node is cordoned.
    Required,
    /// The same, but as many as their PodDisruptionBudgets allow may wait until the node has been deleted.
    RequiredAfterSurge,
}

pub(crate) struct Room<'a, 's> {
    scene: &'s ClusterSnapshot<'a>,
    view: WhatIf<'a>,
    /// The UIDs of the nodes that were in flight before this plan.
    in_flight: HashSet<&'a str>,
    /// The cluster as it would be with no node in flight. It is made when a node first lacks room.
    view_at_rest: Option<WhatIf<'a>>,
    /// Whether any node has taken room in `view`.
    is_in_use: bool,
    /// Whether some node has been removed, and its replacement has yet to join.
    awaits_machine: bool,
    verdicts_spent: usize,
}

/// The room that one node has taken, or the reasons why its pods do not fit.
pub(crate) struct Attempt {
    evacuation: Evacuation,
    pub(crate) obstacles: Vec<CurrentBlocker>,
}

impl<'a, 's> Room<'a, 's> {
    pub(crate) fn new(scene: &'s ClusterSnapshot<'a>, is_in_flight: impl Fn(&Node) -> bool) -> Self {
        let nodes = scene.fleet.hosts().map(|host| &**host.node);
        let in_flight: HashSet<_> = nodes.filter(|node| is_in_flight(node)).map(|node| &*node.uid).collect();
        let mut view = WhatIf::new(scene.fleet, scene.unreadable, |_| false);
        view.close(|node| in_flight.contains(&*node.uid) || availability::busy(node).is_some());
        view.admit_waiting(pending_pods(scene));
        let awaits_machine = scene.records.values().any(is_without_machine);
        Self {
            scene,
            view,
            is_in_use: !in_flight.is_empty(),
            awaits_machine,
            in_flight,
            view_at_rest: None,
            verdicts_spent: 0,
        }
    }

    /// Gives room to those pods of a node that find some. The node goes in any case.
    pub(crate) fn take(&mut self, host: Host<'a>, pods: Vec<Arc<Pod>>) {
        self.is_in_use = true;
        self.view.evacuate(&host.node.name, pods, Effort::Regardless);
    }

    /// Places the pods of a node. The caller must then call [`Self::keep`] or [`Self::give_back`].
    ///
    /// `previous` holds the node's blockers of the last plan.
    pub(crate) fn attempt(
        &mut self,
        host: Host<'a>,
        pods: &[Arc<Pod>],
        rule: FitRule,
        allowances: &mut Allowances<'a>,
        previous: &[Blocker],
    ) -> Option<Attempt> {
        let effort = match rule {
            FitRule::NotRequired => Effort::Regardless,
            _ if self.verdicts_spent < MAX_VERDICTS => Effort::Complete,
            _ => Effort::Quick,
        };
        let evacuation = self.view.evacuate(&host.node.name, pods.to_vec(), effort)?;
        let misfits = evacuation.misfits().count();
        if rule == FitRule::NotRequired || misfits == 0 {
            return Some(Attempt { evacuation, obstacles: Vec::new() });
        }
        self.verdicts_spent += misfits * self.view.node_counts().0;
        let state = self.state_of_shortage(host, pods, previous);
        let obstacles = evacuation.misfits().map(|(pod, why)| no_room(pod, why).in_state(state)).collect();
        if rule == FitRule::Required {
            return Some(Attempt { evacuation, obstacles });
        }
        self.view.restore(&evacuation);
        let evacuation = self.view.evacuate_with_delay(&host.node.name, pods.to_vec())?;
        let delayed = evacuation.delayed.iter().filter_map(|pod| self.scene.fleet.pod(pod.key()));
        let fits = evacuation.misfits().next().is_none() && allowances.allow_losing_all(delayed);
        Some(Attempt { evacuation, obstacles: if fits { Vec::new() } else { obstacles } })
    }

    pub(crate) fn keep(&mut self) {
        self.is_in_use = true;
    }

    pub(crate) fn give_back(&mut self, attempt: &Attempt) {
        self.view.restore(&attempt.evacuation);
    }

    /// Where each of `pods` would go. It takes no room.
    pub(crate) fn simulate(&mut self, host: Host<'a>, pods: Vec<Arc<Pod>>) -> Vec<Move> {
        // Whoever asks about one node is owed the whole answer.
        self.verdicts_spent = 0;
        let Some(evacuation) = self.view.evacuate(&host.node.name, pods, Effort::Complete) else { return Vec::new() };
        self.view.restore(&evacuation);
        evacuation.moves
    }

    /// A lack of room is only a wait if the pods would fit with no node in flight.
    fn state_of_shortage(&mut self, host: Host<'a>, pods: &[Arc<Pod>], previous: &[Blocker]) -> BlockerState {
        if self.is_in_use && self.fits_at_rest(host, pods) {
            return BlockerState::Waiting;
        }
        if !self.awaits_machine {
            return BlockerState::Stuck;
        }
        // We cannot place pods on a replacement that has not joined, so the last answer stands until it has.
        let last_answer = previous.iter().find(|blocker| blocker.code == BlockerCode::NoRoom);
        last_answer.and_then(|blocker| blocker.state).unwrap_or(BlockerState::Waiting)
    }

    fn fits_at_rest(&mut self, host: Host<'a>, pods: &[Arc<Pod>]) -> bool {
        let view = self.view_at_rest.get_or_insert_with(|| {
            let mut view = WhatIf::new(self.scene.fleet, self.scene.unreadable, |_| false);
            view.close(|node| availability::busy(node).is_some());
            view.reopen(|node| self.in_flight.contains(&*node.uid));
            view.admit_waiting(pending_pods(self.scene));
            view
        });
        let Some(evacuation) = view.evacuate(&host.node.name, pods.to_vec(), Effort::Quick) else { return false };
        view.restore(&evacuation);
        evacuation.misfits().next().is_none()
    }
}

/// The pods that are Pending already have first call on the room.
fn pending_pods(scene: &ClusterSnapshot<'_>) -> Vec<Arc<Pod>> {
    scene.fleet.waiting_pods().filter(|pod| pod.needs_a_node()).cloned().collect()
}

/// Whether the node has been removed, and its replacement is still awaited.
fn is_without_machine(record: &ManagedNodeView<'_>) -> bool {
    let Some(disruption) = &record.status.disruption else { return false };
    record.status.phase == NodePhase::Recovering && awaits_replacement(disruption) && disruption.replaced_at.is_none()
}

fn no_room(pod: &Pod, why: &str) -> CurrentBlocker {
    let colon = if why.is_empty() { "" } else { ": " };
    CurrentBlocker::new(BlockerCode::NoRoom, format!("pod {} has nowhere to go{colon}{why}", pod.key())).about_pod(pod)
}
