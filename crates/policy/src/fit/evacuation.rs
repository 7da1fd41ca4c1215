//! Taking nodes out of a view one after another, each only if its pods find room on what the earlier ones have left.

use std::sync::Arc;

use hashbrown::HashSet;
use nodekeep_fleet::{Node, Pod, Text};

use super::{
    WhatIf, Workload,
    filters::Filters,
    report::summarize,
    what_if::{Standing, by_weight},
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
    /// Also why, which takes a verdict from every node.
    Explained,
    /// That for each of its pods.
    Complete,
}

/// A node that has been taken out, and can be put back.
pub(crate) struct Evacuation {
    pub(crate) moves: Vec<Move>,
    position: usize,
    standing: Standing,
    /// Pods that earlier evacuations had put on it.
    guests: Vec<Arc<Pod>>,
    destinations: Vec<usize>,
}

impl Evacuation {
    pub(crate) fn misfit(&self) -> Option<&Move> {
        self.moves.iter().find(|next| next.to.is_err())
    }
}

impl WhatIf<'_> {
    /// These nodes keep their pods, and take no more.
    pub(crate) fn close(&mut self, is_closed: impl Fn(&Node) -> bool) {
        for berth in self.berths.iter_mut().filter(|berth| is_closed(berth.host.node)) {
            berth.standing = Standing::Closed;
        }
    }

    /// Gives room to pods that are waiting for it already. Those that find none are not our concern.
    pub(crate) fn admit_waiting(&mut self, mut pods: Vec<Arc<Pod>>) {
        by_weight(&mut pods);
        let mut hopeless = HashSet::new();
        for pod in pods {
            let sort = (pod.demand.clone(), pod.placement.clone(), pod.labels.clone());
            if !hopeless.contains(&sort) && self.settle(&pod).is_none() && pod.claims.is_none() {
                hopeless.insert(sort);
            }
        }
    }

    /// Takes a node out, and places `pods` on the others, along with those that we had placed on it.
    pub(crate) fn evacuate(&mut self, node: &Text, mut pods: Vec<Arc<Pod>>, effort: Effort) -> Option<Evacuation> {
        let position = self.position(node)?;
        let standing = std::mem::replace(&mut self.berths.get_mut(position)?.standing, Standing::Gone);
        let guests: Vec<_> = std::iter::from_fn(|| self.take_last(position)).collect();
        pods.extend(guests.iter().cloned());
        by_weight(&mut pods);

        let (mut moves, mut destinations) = (Vec::new(), Vec::new());
        // As with the scheduler, a pod that depends on where others are gets another try after them.
        while !pods.is_empty() {
            let (before, mut deferred) = (pods.len(), Vec::new());
            for pod in pods {
                match self.settle(&pod) {
                    Some((destination, name)) => {
                        destinations.push(destination);
                        moves.push(Move { pod, to: Ok(name) });
                    }
                    None if pod.placement.affinity.is_empty() && pod.placement.spread.is_empty() => {
                        moves.push(self.failure(pod, effort));
                        if matches!(effort, Effort::Quick | Effort::Explained) {
                            return Some(Evacuation { moves, position, standing, guests, destinations });
                        }
                    }
                    None => deferred.push(pod),
                }
            }
            if deferred.len() == before {
                let wanted = if effort == Effort::Complete { before } else { 1 };
                moves.extend(deferred.drain(..).take(wanted).map(|pod| self.failure(pod, effort)));
            }
            pods = deferred;
        }
        Some(Evacuation { moves, position, standing, guests, destinations })
    }

    /// Undoes the latest evacuation.
    pub(crate) fn restore(&mut self, evacuation: &Evacuation) {
        for destination in evacuation.destinations.iter().rev() {
            self.take_last(*destination);
        }
        for guest in evacuation.guests.iter().rev() {
            self.put(evacuation.position, guest);
        }
        if let Some(berth) = self.berths.get_mut(evacuation.position) {
            berth.standing = evacuation.standing;
        }
    }

    fn failure(&self, pod: Arc<Pod>, effort: Effort) -> Move {
        let summary = matches!(effort, Effort::Explained | Effort::Complete)
            .then(|| summarize(&self.judge(&Workload::successor_of(&pod))));
        Move { to: Err(summary.unwrap_or_default()), pod }
    }

    /// Puts a pod on the roomiest node that admits it, of a sample that begins where the last one ended.
    fn settle(&mut self, pod: &Arc<Pod>) -> Option<(usize, Text)> {
        let (workload, count) = (Workload::successor_of(pod), self.berths.len());
        let filters = Filters::new(self, &workload);
        let mut best: Option<(usize, f32)> = None;
        let first = if count > SAMPLE { self.cursor % count } else { 0 };
        let berths = || self.berths.iter().enumerate();
        for (seen, (position, berth)) in berths().skip(first).chain(berths().take(first)).enumerate() {
            if seen >= SAMPLE && best.is_some() {
                break;
            }
            if best.is_none_or(|(_, most)| berth.roominess() > most) && filters.admits(berth) {
                best = Some((position, berth.roominess()));
            }
        }
        drop(filters);
        let (position, _) = best?;
        self.cursor = first + SAMPLE;
        Some((position, self.put(position, pod)?))
    }
}
