//! Simulated drains. Nodes are drained one after another in the same view, so the pods of each node can use only the
//! room that earlier drains have left.

use std::sync::Arc;

use hashbrown::HashSet;
use nodekeep_fleet::{Node, Pod, Text};

use super::{
    Reason, WhatIf, Workload,
    filters::Filters,
    report::summarize,
    spread::DrainStage,
    what_if::{SchedulingState, sort_by_priority},
};

/// How many nodes are compared for one pod. In a large cluster, kube-scheduler also scores only a sample of the nodes.
const SAMPLE: usize = 64;

/// The result of placing one pod of a drained node.
#[derive(Debug)]
pub struct Move {
    /// The pod that has to move.
    pub pod: Arc<Pod>,
    /// The pod's new node, or a one-line summary of why no node fits.
    pub to: Result<Text, String>,
}

/// How much work a simulated drain does when some pods do not fit.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Effort {
    /// Place every pod that fits, and give no reasons for the others. It is for a node that is drained in any case.
    PlaceWhatFits,
    /// Stop at the first pod that does not fit, and give no reason.
    Quick,
    /// Try every pod, and give the reasons for each that does not fit. That runs every filter on every node.
    Complete,
}

/// The simulated drain of one node. [`WhatIf::restore`] undoes it.
pub(crate) struct Evacuation {
    pub(crate) moves: Vec<Move>,
    /// The pods that cannot be placed while the node exists and counts as a spread domain. Some may not fit afterwards either.
    pub(crate) delayed: Vec<Arc<Pod>>,
    /// The drained node's position in the view.
    position: usize,
    /// The node's state before the drain.
    state: SchedulingState,
    /// The pods that earlier simulated drains had placed on the node.
    placed_earlier: Vec<Arc<Pod>>,
    /// The position of the node that each placed pod went to, in the order of placement.
    destinations: Vec<usize>,
}

impl Evacuation {
    /// The pods that do not fit, each with the reason. The reason is empty unless the effort was [`Effort::Complete`].
    /// After [`Effort::Quick`], only the first such pod is listed.
    pub(crate) fn misfits(&self) -> impl Iterator<Item = (&Arc<Pod>, &str)> {
        self.moves.iter().filter_map(|next| Some((&next.pod, next.to.as_ref().err()?.as_str())))
    }
}

impl WhatIf<'_> {
    /// Makes the matching nodes accept no more pods. Their existing pods still count.
    pub(crate) fn close(&mut self, is_closed: impl Fn(&Node) -> bool) {
        for info in self.nodes.iter_mut().filter(|info| is_closed(info.host.node)) {
            info.state = SchedulingState::Closed;
        }
    }

    /// Ignores our cordon on the matching nodes, so that each stands in for its future replacement.
    pub(crate) fn reopen(&mut self, is_reopened: impl Fn(&Node) -> bool) {
        for info in self.nodes.iter_mut().filter(|info| is_reopened(info.host.node)) {
            info.state = SchedulingState::Reopened;
        }
    }

    /// Places pods that are already Pending, so that a drain cannot count on their room. Pods that do not fit are
    /// ignored.
    pub(crate) fn admit_waiting(&mut self, mut pods: Vec<Arc<Pod>>) {
        sort_by_priority(&mut pods);
        // Once a pod does not fit, identical pods are skipped. The failure of a pod with volume or device claims is not
        // remembered, since its own claims may be the cause.
        let mut unschedulable = HashSet::new();
        for pod in pods {
            let shape = (pod.demand.clone(), pod.placement.clone(), pod.labels.clone());
            if unschedulable.contains(&shape) {
                continue;
            }
            let is_placed = self.place_on_sample(&pod).is_some();
            if !is_placed && pod.claims.is_none() {
                unschedulable.insert(shape);
            }
        }
    }

    /// Whether a second copy of `pod` fits on another node while `pod` still runs, and so counts for affinity and spread.
    pub(crate) fn fits_beside_itself(&self, pod: &Arc<Pod>) -> bool {
        let Some(own) = pod.node.as_ref().and_then(|node| self.position(node)) else { return false };
        let workload = Workload::successor_of(pod);
        let filters = Filters::new(self, &workload);
        self.nodes.iter().enumerate().any(|(position, info)| position != own && filters.admits(info))
    }

    /// Drains a node: places `pods`, and the pods that this view had placed on the node, on the other nodes.
    /// Returns `None` if the node is not in the view.
    pub(crate) fn evacuate(&mut self, node: &Text, pods: Vec<Arc<Pod>>, effort: Effort) -> Option<Evacuation> {
        let (mut evacuation, pods) = self.take_out(node, pods)?;
        self.place_evacuated(&mut evacuation, pods, effort);
        Some(evacuation)
    }

    /// The same as [`Self::evacuate`], but pods may also wait for a place until the node has been deleted.
    ///
    /// While the drained node exists, it counts as a spread domain, and the emptier it is, the more `maxSkew` blocks
    /// placement elsewhere. So this first places the pods as if one replica were still on that node. Those that do not
    /// fit are the delayed ones, and are tried again as if the node had been deleted.
    pub(crate) fn evacuate_with_delay(&mut self, node: &Text, pods: Vec<Arc<Pod>>) -> Option<Evacuation> {
        let (mut evacuation, pods) = self.take_out(node, pods)?;
        self.drain_stage = DrainStage::LastPodRemains(evacuation.position);
        self.place_evacuated(&mut evacuation, pods, Effort::PlaceWhatFits);
        evacuation.delayed = evacuation.moves.extract_if(.., |next| next.to.is_err()).map(|next| next.pod).collect();

        self.drain_stage = DrainStage::NodesDeleted;
        let delayed = evacuation.delayed.clone();
        self.place_evacuated(&mut evacuation, delayed, Effort::Quick);
        // This restores the default stage, which all other fit checks assume.
        self.drain_stage = DrainStage::AllPodsGone;
        Some(evacuation)
    }

    /// Marks a node as drained. Also returns all the pods to place, highest priority first.
    fn take_out(&mut self, node: &Text, mut pods: Vec<Arc<Pod>>) -> Option<(Evacuation, Vec<Arc<Pod>>)> {
        let position = self.position(node)?;
        let state = std::mem::replace(&mut self.nodes.get_mut(position)?.state, SchedulingState::Drained);
        let placed_earlier: Vec<_> = std::iter::from_fn(|| self.take_last(position)).collect();
        pods.extend(placed_earlier.iter().cloned());
        sort_by_priority(&mut pods);
        let evacuation = Evacuation {
            moves: Vec::new(),
            delayed: Vec::new(),
            position,
            state,
            placed_earlier,
            destinations: Vec::new(),
        };
        Some((evacuation, pods))
    }

    fn place_evacuated(&mut self, evacuation: &mut Evacuation, mut pods: Vec<Arc<Pod>>, effort: Effort) {
        // As in kube-scheduler, a pod with affinity or spread constraints is retried after the other pods are placed.
        while !pods.is_empty() {
            let before = pods.len();
            let mut deferred = Vec::new();
            for pod in pods {
                match self.place_on_sample(&pod) {
                    Some((destination, name)) => {
                        evacuation.destinations.push(destination);
                        evacuation.moves.push(Move { pod, to: Ok(name) });
                    }
                    None if pod.placement.affinity.is_empty() && pod.placement.spread.is_empty() => {
                        evacuation.moves.push(self.failure(pod, effort));
                        if effort == Effort::Quick {
                            return;
                        }
                    }
                    None => deferred.push(pod),
                }
            }
            if deferred.len() == before {
                // This pass placed no pod, so the deferred ones do not fit.
                let failures_to_report = if effort == Effort::Quick { 1 } else { before };
                evacuation
                    .moves
                    .extend(deferred.drain(..).take(failures_to_report).map(|pod| self.failure(pod, effort)));
            }
            pods = deferred;
        }
    }

    /// Undoes `evacuation`, which must be the view's latest one.
    pub(crate) fn restore(&mut self, evacuation: &Evacuation) {
        for destination in evacuation.destinations.iter().rev() {
            self.take_last(*destination);
        }
        for pod in evacuation.placed_earlier.iter().rev() {
            self.put(evacuation.position, pod);
        }
        if let Some(info) = self.nodes.get_mut(evacuation.position) {
            info.state = evacuation.state;
        }
    }

    /// The move of a pod that fits on no node.
    fn failure(&mut self, pod: Arc<Pod>, effort: Effort) -> Move {
        if effort != Effort::Complete {
            return Move { pod, to: Err(String::new()) };
        }
        let workload = Workload::successor_of(&pod);
        let verdicts = self.judge(&workload);
        let mut why = summarize(&verdicts);
        let breaks_spread =
            verdicts.iter().flat_map(|node| &node.reasons).any(|it| matches!(it, Reason::Spread { .. }));
        if breaks_spread && self.fits_once_nodes_are_deleted(&workload) {
            why.push_str(
                "; the scheduler still counts a cordoned node as a domain, so set nodeTaintsPolicy: Honor on the pod's \
                 topology spread constraint, raise its maxSkew, or add a node before the drain, as provider.job.surge does",
            );
        }
        Move { pod, to: Err(why) }
    }

    fn fits_once_nodes_are_deleted(&mut self, workload: &Workload) -> bool {
        let stage = std::mem::replace(&mut self.drain_stage, DrainStage::NodesDeleted);
        let fits = self.best_position(workload).is_some();
        self.drain_stage = stage;
        fits
    }

    /// Places a pod on the fitting node with the most free room, and returns that node's position and name.
    ///
    /// Only a sample of the nodes is compared, and it grows until a node fits. Each sample starts [`SAMPLE`] nodes after
    /// the start of the last one.
    fn place_on_sample(&mut self, pod: &Arc<Pod>) -> Option<(usize, Text)> {
        let workload = Workload::successor_of(pod);
        let filters = Filters::new(self, &workload);
        let mut best: Option<(usize, f32)> = None;
        let first = if self.nodes.len() > SAMPLE { self.cursor % self.nodes.len() } else { 0 };
        let nodes = || self.nodes.iter().enumerate();
        for (seen, (position, info)) in nodes().skip(first).chain(nodes().take(first)).enumerate() {
            if seen >= SAMPLE && best.is_some() {
                break;
            }
            if best.is_none_or(|(_, best_share)| info.free_share() > best_share) && filters.admits(info) {
                best = Some((position, info.free_share()));
            }
        }
        drop(filters);
        let (position, _) = best?;
        self.cursor = first + SAMPLE;
        Some((position, self.put(position, pod)?))
    }
}
