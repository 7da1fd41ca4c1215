//! Places a workload, and tells how it went in the shape that the API gives it.

use std::collections::{BTreeMap, VecDeque};

use nodekeep_fleet::Text;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Reason, Replicas, Verdict, WhatIf, Workload, filters::Filters};

/// Which workloads get a verdict for each node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// All.
    Always,
    /// Those of which a pod does not fit, which is much quicker for many.
    OnFailure,
}

/// How the placing of one workload went.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    /// Its kind.
    pub kind: Text,
    /// Its namespace.
    pub namespace: Text,
    /// Its name.
    pub name: Box<str>,
    /// How many pods it has.
    pub replicas: usize,
    /// How many of them are known to fit together.
    pub replicas_that_fit: usize,
    /// The verdicts for its first pod, in a line.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub summary: String,
    /// If some of its pods fit and others do not, the verdicts for the first of those, in a line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shortfall: Option<String>,
    /// How many of its pods went to each node.
    pub placements: BTreeMap<Text, usize>,
    /// The verdict of each node for its first pod.
    pub nodes: Vec<NodeFit>,
}

/// Whether a pod fits on one node.
#[derive(Debug, Serialize, JsonSchema)]
pub struct NodeFit {
    /// The node.
    pub name: Text,
    /// Whether.
    pub verdict: Verdict,
    /// Every reason why not.
    pub reasons: Vec<Reason>,
}

impl Outcome {
    /// Whether all of its pods are known to fit.
    pub fn is_complete(&self) -> bool {
        self.replicas_that_fit == self.replicas
    }
}

impl WhatIf<'_> {
    /// The verdict of every node for one more pod of `workload`.
    pub fn judge(&self, workload: &Workload) -> Vec<NodeFit> {
        let filters = Filters::new(self, workload);
        let verdicts = self.nodes.iter().filter(|info| info.state.takes_pods());
        let verdicts = verdicts.map(|info| (info.host.node.name.clone(), filters.reasons(info)));
        verdicts.map(|(name, reasons)| NodeFit { name, verdict: Verdict::of(&reasons), reasons }).collect()
    }

    /// Workloads that wait for each other can take as many tries as the square of their number.
    pub fn limit_retries(&mut self, most: usize) {
        self.retries_left = most;
    }

    /// Places workloads in order, and gives their outcomes in that order, or fewer if the retries run out.
    /// As with the scheduler, one that finds no place for want of other pods is tried again after them.
    pub fn place_all(&mut self, workloads: &[Workload], detail: Detail) -> impl Iterator<Item = Outcome> {
        // Each with the number of pods that had been placed when it was last tried.
        let mut queue: VecDeque<_> = workloads.iter().enumerate().map(|entry| (entry, None)).collect();
        let (mut placed, mut settled) = (0, BTreeMap::new());
        (0..workloads.len()).map_while(move |wanted| {
            while !settled.contains_key(&wanted) {
                let ((index, workload), last_tried) = queue.pop_front()?;
                let (outcome, rules) = (self.place(workload, detail), &workload.pod.placement);
                let waits_for_others =
                    outcome.replicas_that_fit == 0 && !(rules.affinity.is_empty() && rules.spread.is_empty());
                placed += outcome.replicas_that_fit;
                if waits_for_others
                    && (last_tried != Some(placed) || queue.iter().any(|(_, tried)| *tried != Some(placed)))
                {
                    self.retries_left = self.retries_left.checked_sub(1)?;
                    queue.push_back(((index, workload), Some(placed)));
                } else {
                    settled.insert(index, outcome);
                }
            }
            settled.remove(&wanted)
        })
    }

    /// The positions of the nodes that a DaemonSet would want a pod on.
    fn eligible_positions(&self, workload: &Workload) -> Vec<usize> {
        let filters = Filters::new(self, workload);
        let eligible_positions =
            self.nodes.iter().enumerate().filter(|(_, info)| filters.node_reasons(info.host.node).is_empty());
        eligible_positions.map(|(position, _)| position).collect()
    }

    /// Places the pods of `workload` one after another, for as long as one fits.
    pub(super) fn place(&mut self, workload: &Workload, detail: Detail) -> Outcome {
        let mut nodes = if detail == Detail::Always { self.judge(workload) } else { Vec::new() };
        let pod = &workload.pod;
        let (replicas, chosen): (_, Vec<_>) = match workload.replicas {
            Replicas::Count(count) => {
                let next = || self.put(self.best_position(workload)?, pod);
                (count as usize, std::iter::from_fn(next).take(count as usize).collect())
            }
            Replicas::PerNode => {
                let eligible_positions = self.eligible_positions(workload);
                let put = |position: &usize| {
                    let fits = Filters::new(self, workload).reasons(self.nodes.get(*position)?).is_empty();
                    self.put(fits.then_some(*position)?, pod)
                };
                (eligible_positions.len(), eligible_positions.iter().filter_map(put).collect())
            }
        };
        let is_partial = (1..replicas).contains(&chosen.len()) && workload.replicas != Replicas::PerNode;
        if nodes.is_empty() && chosen.len() < replicas {
            nodes = self.judge(workload);
        }
        let mut placements = BTreeMap::new();
        chosen.iter().for_each(|node| *placements.entry(node.clone()).or_default() += 1);
        Outcome {
            kind: workload.kind.clone(),
            namespace: pod.namespace.clone(),
            name: pod.name.clone(),
            replicas,
            replicas_that_fit: chosen.len(),
            summary: if nodes.is_empty() && !self.nodes.is_empty() { String::new() } else { summarize(&nodes) },
            shortfall: is_partial.then(|| summarize(&self.judge(workload))),
            placements,
            nodes,
        }
    }
}

/// Such as "3 of 40 nodes fit: 30 lack cpu, 7 have taint x". A node counts under each of its reasons.
pub(super) fn summarize(nodes: &[NodeFit]) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    for node in nodes {
        let mut phrases: Vec<_> = node.reasons.iter().map(Reason::phrase).collect();
        phrases.dedup();
        phrases.into_iter().for_each(|phrase| *counts.entry(phrase).or_default() += 1);
    }
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    let parts = counts
        .into_iter()
        .map(|(([one, several], rest), count)| format!("{count} {} {rest}", if count == 1 { one } else { several }));
    let parts: Vec<_> = parts.collect();

    let with = |verdict| nodes.iter().filter(|node| node.verdict == verdict).count();
    let perhaps = Some(with(Verdict::Unknown))
        .filter(|count| *count > 0)
        .map(|count| format!(" and {count} may"))
        .unwrap_or_default();
    let colon = if parts.is_empty() { "" } else { ": " };
    format!("{} of {} nodes fit{perhaps}{colon}{}", with(Verdict::Fits), nodes.len(), parts.join(", "))
}
