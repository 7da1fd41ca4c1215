//! Places workloads, and reports the results as the API serves them.

use std::collections::{BTreeMap, VecDeque};

use nodekeep_fleet::Text;
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    NodesToAdd, Reason, Replaced, Replicas, Verdict, WhatIf, Workload,
    filters::Filters,
    what_if::{NodeInfo, SchedulingState},
};

/// Which workloads get a verdict for each node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// Every workload.
    Always,
    /// Only the workloads with a pod that does not fit, and the verdicts are for that pod. This is much faster when
    /// there are many workloads.
    OnFailure,
    /// No workload.
    Never,
}

/// The result of placing one workload.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    /// The workload's kind, such as `Deployment`.
    pub kind: Text,
    /// The workload's namespace.
    pub namespace: Text,
    /// The workload's name.
    pub name: Box<str>,
    /// The number of pods that the workload needs.
    pub replicas: usize,
    /// The number of those pods that are known to fit at the same time.
    pub replicas_that_fit: usize,
    /// The running pods that the workload replaces. It is set only if the question is about an upgrade.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaces: Option<Replaced>,
    /// A one-line summary of the nodes' verdicts for the workload's first pod.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub summary: String,
    /// The same summary for the first pod that does not fit. It is set only if some pods fit and others do not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shortfall: Option<String>,
    /// The number of the workload's pods that were placed on each node.
    pub placements: BTreeMap<Text, usize>,
    /// Each node's verdict for the workload's first pod.
    pub nodes: Vec<NodeFit>,
    /// The new nodes that the pods that do not fit would go to. Workloads may share a new node. The list is empty if
    /// all pods fit, or if no new node of an existing shape would help.
    pub nodes_to_add: Vec<NodesToAdd>,
    /// Whether the first pod that is not known to fit has the verdict `Unknown` on some node.
    #[serde(skip)]
    pub may_fit: bool,
}

/// Whether a pod fits on one node.
#[derive(Debug, Serialize, JsonSchema)]
pub struct NodeFit {
    /// The node's name.
    pub name: Text,
    /// Whether the pod fits on the node.
    pub verdict: Verdict,
    /// Every reason why the pod does not fit, or may not.
    pub reasons: Vec<Reason>,
}

impl Outcome {
    /// Whether all of the workload's pods are known to fit.
    pub fn is_complete(&self) -> bool {
        self.replicas_that_fit == self.replicas
    }
}

/// A workload that is waiting for its first attempt, or for a retry.
struct Queued<'w> {
    index: usize,
    workload: &'w Workload,
    /// How many pods had been placed in total when this workload was last tried.
    placed_at_last_try: Option<usize>,
}

impl WhatIf<'_> {
    /// The verdict for one more pod of `workload`, from every node that accepts pods or is unreachable.
    pub fn judge(&self, workload: &Workload) -> Vec<NodeFit> {
        self.judge_replica(workload, 0)
    }

    fn judge_replica(&self, workload: &Workload, number: usize) -> Vec<NodeFit> {
        let replica = workload.replica(self, number);
        let filters = Filters::new(self, &replica);
        let node_fit = |info: &NodeInfo<'_>| {
            let reasons = filters.reasons(info);
            NodeFit { name: info.host.node.name.clone(), verdict: Verdict::of(&reasons), reasons }
        };
        let is_listed = |info: &&NodeInfo<'_>| info.state.takes_pods() || info.state == SchedulingState::Unreachable;
        self.nodes.iter().filter(is_listed).map(node_fit).collect()
    }

    /// Limits the total retries of [`Self::place_all`]. Workloads that depend on each other can otherwise need a number
    /// of retries that is quadratic in the number of workloads.
    pub fn limit_retries(&mut self, most: usize) {
        self.retries_left = most;
    }

    /// Places workloads in order, and yields their outcomes in that order. It ends early if the retries run out.
    ///
    /// As in kube-scheduler, a workload with affinity or spread constraints that does not fit is retried after the
    /// others, because their pods may satisfy its constraints.
    pub fn place_all(&mut self, workloads: &[Workload], detail: Detail) -> impl Iterator<Item = Outcome> {
        let queued = |(index, workload)| Queued { index, workload, placed_at_last_try: None };
        let mut queue: VecDeque<_> = workloads.iter().enumerate().map(queued).collect();
        let mut placed = 0;
        let mut finished = BTreeMap::new();
        (0..workloads.len()).map_while(move |wanted| {
            while !finished.contains_key(&wanted) {
                let next = queue.pop_front()?;
                let outcome = self.place(next.workload, detail);
                placed += outcome.replicas_that_fit;

                let placement = &next.workload.pod.placement;
                let depends_on_other_pods = !placement.affinity.is_empty() || !placement.spread.is_empty();
                // A retry can help only while some workload has not been tried since the latest pod was placed.
                let is_untried = |queued: &Queued<'_>| queued.placed_at_last_try != Some(placed);
                let should_retry = outcome.replicas_that_fit == 0
                    && depends_on_other_pods
                    && (is_untried(&next) || queue.iter().any(is_untried));
                if should_retry {
                    self.retries_left = self.retries_left.checked_sub(1)?;
                    queue.push_back(Queued { placed_at_last_try: Some(placed), ..next });
                } else {
                    finished.insert(next.index, outcome);
                }
            }
            finished.remove(&wanted)
        })
    }

    /// Places the pods of `workload` one after another, for as long as they fit.
    pub(super) fn place(&mut self, workload: &Workload, detail: Detail) -> Outcome {
        let is_daemon_set = workload.replicas == Replicas::PerNode;
        // A DaemonSet is judged first, because afterwards its own pods would be in the way.
        let judges_first = detail == Detail::Always || (detail == Detail::OnFailure && is_daemon_set);
        let mut nodes = if judges_first { self.judge(workload) } else { Vec::new() };
        let (replicas, chosen) = match workload.replicas {
            Replicas::Count(count) => (count as usize, self.place_replicas(workload, count)),
            Replicas::PerNode => {
                let eligible = self.eligible_positions(workload);
                (eligible.len(), self.place_on_each(workload, &eligible))
            }
        };
        let mut shortfall = None;
        let mut may_fit = false;
        if chosen.len() < replicas && detail != Detail::Never {
            let is_partial = !chosen.is_empty() && !is_daemon_set;
            if !judges_first {
                nodes = self.judge_replica(workload, chosen.len());
            }
            let judged_again = (is_partial && judges_first).then(|| self.judge_replica(workload, chosen.len()));
            let for_misfit = judged_again.as_ref().unwrap_or(&nodes);
            shortfall = is_partial.then(|| summarize(for_misfit));
            may_fit = for_misfit.iter().any(|node| node.verdict == Verdict::Unknown);
        }
        let skipped_verdicts = nodes.is_empty() && !self.nodes.is_empty();
        let mut placements = BTreeMap::new();
        for node in &chosen {
            *placements.entry(node.clone()).or_default() += 1;
        }
        Outcome {
            kind: workload.kind.clone(),
            namespace: workload.pod.namespace.clone(),
            name: workload.pod.name.clone(),
            replicas,
            replicas_that_fit: chosen.len(),
            replaces: workload.replaced,
            summary: if skipped_verdicts { String::new() } else { summarize(&nodes) },
            shortfall,
            placements,
            nodes,
            nodes_to_add: Vec::new(),
            may_fit,
        }
    }

    /// Places up to `count` pods, and returns the name of each pod's node.
    fn place_replicas(&mut self, workload: &Workload, count: u32) -> Vec<Text> {
        let mut chosen = Vec::new();
        for number in 0..count as usize {
            let replica = workload.replica(self, number);
            let Some(position) = self.best_position(&replica) else { break };
            chosen.extend(self.put_replica(position, &replica));
        }
        chosen
    }

    /// The positions of the nodes for which a DaemonSet would create a pod.
    fn eligible_positions(&self, workload: &Workload) -> Vec<usize> {
        let filters = Filters::new(self, workload);
        let eligible = self.nodes.iter().enumerate().filter(|(_, info)| {
            info.state != SchedulingState::Unreachable && filters.node_reasons(info.host.node).is_empty()
        });
        eligible.map(|(position, _)| position).collect()
    }

    /// Places one pod on each of the given nodes where it fits, and returns the names of those nodes.
    fn place_on_each(&mut self, workload: &Workload, positions: &[usize]) -> Vec<Text> {
        let mut chosen = Vec::new();
        for &position in positions {
            let Some(info) = self.nodes.get(position) else { continue };
            // The filters are rebuilt for each node, because each placed pod counts for affinity and spread.
            let replica = workload.replica(self, position);
            if Filters::new(self, &replica).reasons(info).is_empty() {
                chosen.extend(self.put_replica(position, &replica));
            }
        }
        chosen
    }
}

/// Summarizes verdicts, as in "3 of 40 nodes fit: 30 lack cpu, 7 have taint x". A node counts under each of its
/// reasons.
pub(super) fn summarize(nodes: &[NodeFit]) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    for node in nodes {
        let mut phrases: Vec<_> = node.reasons.iter().map(Reason::phrase).collect();
        phrases.dedup();
        for phrase in phrases {
            *counts.entry(phrase).or_default() += 1;
        }
    }
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));

    let count_of = |verdict| nodes.iter().filter(|node| node.verdict == verdict).count();
    let mut summary = format!("{} of {} nodes fit", count_of(Verdict::Fits), nodes.len());
    let unknown = count_of(Verdict::Unknown);
    if unknown > 0 {
        summary += &format!(" and {unknown} may");
    }
    let mut separator = ":";
    for (([singular, plural], rest), count) in counts {
        let verb = if count == 1 { singular } else { plural };
        summary += &format!("{separator} {count} {verb} {rest}");
        separator = ",";
    }
    summary
}
