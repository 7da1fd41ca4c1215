//! Taking nodes out of a view one after another, each only if its pods find room on what the earlier ones have left.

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

/// In a large cluster the scheduler, too, settles for the best of a sample.
const SAMPLE: usize = 64;

/// Where a pod would go.
#[derive(Debug)]
pub struct Move {
    /// The pod.
    pub pod: Arc<Pod>,
    /// Its new node, or in a line why there is none.
    pub to: Result<Text, String>,
}

/// How much to find out about a node whose pods do not all fit.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Effort {
    /// Nothing: the node goes in any case, and those of its pods that find room take it.
    Regardless,
    /// Only which pod is the first without room.
    Quick,
    /// Every pod without room, and why, which takes a verdict from every node.
    Complete,
}

/// A node that has been taken out, and can be put back.
pub(crate) struct Evacuation {
    pub(crate) moves: Vec<Move>,
    /// The pods that stay Pending until the node is deleted, because until then it counts as a spread domain.
    pub(crate) delayed: Vec<Arc<Pod>>,
    position: usize,
    state: SchedulingState,
    /// Pods that earlier evacuations had put on it.
    placed_earlier: Vec<Arc<Pod>>,
    destinations: Vec<usize>,
}

impl Evacuation {
    /// The pods without room, each with the reason if the effort was enough to find that.
    pub(crate) fn misfits(&self) -> impl Iterator<Item = (&Arc<Pod>, &str)> {
        self.moves.iter().filter_map(|next| Some((&next.pod, next.to.as_ref().err()?.as_str())))
    }
}

impl WhatIf<'_> {
    /// These nodes keep their pods, and take no more.
    pub(crate) fn close(&mut self, is_closed: impl Fn(&Node) -> bool) {
        for info in self.nodes.iter_mut().filter(|info| is_closed(info.host.node)) {
            info.state = SchedulingState::Closed;
        }
    }

    /// These nodes take pods again despite our cordon, as their replacements will.
    pub(crate) fn reopen(&mut self, is_reopened: impl Fn(&Node) -> bool) {
        for info in self.nodes.iter_mut().filter(|info| is_reopened(info.host.node)) {
            info.state = SchedulingState::Reopened;
        }
    }

    /// Gives room to pods that are waiting for it already. Those that find none are not our concern.
    pub(crate) fn admit_waiting(&mut self, mut pods: Vec<Arc<Pod>>) {
        sort_by_priority(&mut pods);
        let mut hopeless = HashSet::new();
        for pod in pods {
            let sort = (pod.demand.clone(), pod.placement.clone(), pod.labels.clone());
            if !hopeless.contains(&sort) && self.place_on_sample(&pod).is_none() && pod.claims.is_none() {
                hopeless.insert(sort);
            }
        }
    }

    /// Drains a node, and places `pods` on the others, along with those that we had placed on it.
    pub(crate) fn evacuate(&mut self, node: &Text, pods: Vec<Arc<Pod>>, effort: Effort) -> Option<Evacuation> {
        let (mut evacuation, pods) = self.take_out(node, pods)?;
        self.place_evacuated(&mut evacuation, pods, effort);
        Some(evacuation)
    }

    /// The same as [`Self::evacuate`], but pods may also wait for a place until the node has been deleted.
    ///
    /// Evictions go on while some pods wait, and a pod that is still on the node counts for its domain. The hardest
    /// moment is when one pod is left, so the pods that find no place at that moment are the delayed ones.
    pub(crate) fn evacuate_with_delay(&mut self, node: &Text, pods: Vec<Arc<Pod>>) -> Option<Evacuation> {
        let (mut evacuation, pods) = self.take_out(node, pods)?;
        self.drain_stage = DrainStage::LastPodRemains(evacuation.position);
        self.place_evacuated(&mut evacuation, pods, Effort::Regardless);
        evacuation.delayed = evacuation.moves.extract_if(.., |next| next.to.is_err()).map(|next| next.pod).collect();

        self.drain_stage = DrainStage::NodesDeleted;
        let delayed = evacuation.delayed.clone();
        self.place_evacuated(&mut evacuation, delayed, Effort::Quick);
        self.drain_stage = DrainStage::AllPodsLeft;
        Some(evacuation)
    }

    /// Marks a node as drained. Also returns all the pods to place, the most important first.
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
        // As with the scheduler, a pod that depends on where others are gets another try after them.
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
                let wanted = if effort == Effort::Quick { 1 } else { before };
                evacuation.moves.extend(deferred.drain(..).take(wanted).map(|pod| self.failure(pod, effort)));
            }
            pods = deferred;
        }
    }

    /// Undoes the latest evacuation.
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
                 topology spread constraint, raise its maxSkew, or add a node first, as surge does",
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

    /// Puts a pod on the roomiest node that admits it, of a sample that begins where the last one ended.
    fn place_on_sample(&mut self, pod: &Arc<Pod>) -> Option<(usize, Text)> {
        let (workload, count) = (Workload::successor_of(pod), self.nodes.len());
        let filters = Filters::new(self, &workload);
        let mut best: Option<(usize, f32)> = None;
        let first = if count > SAMPLE { self.cursor % count } else { 0 };
        let nodes = || self.nodes.iter().enumerate();
        for (seen, (position, info)) in nodes().skip(first).chain(nodes().take(first)).enumerate() {
            if seen >= SAMPLE && best.is_some() {
                break;
            }
            if best.is_none_or(|(_, most)| info.free_share() > most) && filters.admits(info) {
                best = Some((position, info.free_share()));
            }
        }
        drop(filters);
        let (position, _) = best?;
        self.cursor = first + SAMPLE;
        Some((position, self.put(position, pod)?))
    }
}
