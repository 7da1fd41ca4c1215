//! Chooses nodes for pending pods as kube-scheduler would, for a forecast.

use std::{cmp::Reverse, sync::Arc};

use hashbrown::HashSet;
use nodekeep_fleet::{LabelGroup, Node, Pod, TaintEffect, Text};

use super::{WhatIf, Workload, filters::Filters, what_if::sort_by_priority};

/// How many of the nodes that fit are compared for one pod.
const SAMPLE: usize = 24;

/// The positions of some nodes, which are searched in turn.
struct Tier {
    positions: Vec<usize>,
    next: usize,
}

impl WhatIf<'_> {
    /// Returns each pod with its node, or with `None` if it fits on none.
    ///
    /// Of the scheduler's scores, this follows the three that weigh most, in their order: no `PreferNoSchedule` taint,
    /// few replicas of the same workload, and much free room. A cordoned node gets no pod, even one that tolerates it.
    /// The search begins at a node that `turn` picks, so that one call after another need not fill the same nodes.
    pub(crate) fn schedule(mut self, mut pods: Vec<Arc<Pod>>, turn: usize) -> Vec<(Arc<Pod>, Option<Text>)> {
        let is_avoided = |node: &Node| node.taints.iter().any(|taint| taint.effect == TaintEffect::PreferNoSchedule);
        let mut tiers = [false, true].map(|avoided| {
            let nodes = self.nodes.iter().map(|info| &**info.host.node).enumerate();
            let nodes = nodes.filter(|(_, node)| node.ready && !node.unschedulable && is_avoided(node) == avoided);
            let positions: Vec<_> = nodes.map(|(position, _)| position).collect();
            Tier { next: turn % positions.len().max(1), positions }
        });
        sort_by_priority(&mut pods);
        let mut unschedulable = HashSet::new();
        let place = |pod: Arc<Pod>| {
            let shape = (pod.demand.clone(), pod.placement.clone(), pod.labels.clone());
            if unschedulable.contains(&shape) {
                return (pod, None);
            }
            let node = self.choose(&pod, &mut tiers).and_then(|position| self.put(position, &pod));
            // A pod's own claims may be why it does not fit.
            if node.is_none() && pod.claims.is_none() {
                unschedulable.insert(shape);
            }
            (pod, node)
        };
        pods.into_iter().map(place).collect()
    }

    fn choose(&self, pod: &Arc<Pod>, tiers: &mut [Tier]) -> Option<usize> {
        let workload = Workload::successor_of(pod);
        let filters = Filters::new(self, &workload);
        let group = LabelGroup::of(pod);
        let replicas: Vec<_> = self.pod_counts().filter_map(|counts| counts.nodes_of_cohort(&group)).collect();
        tiers.iter_mut().find_map(|Tier { positions, next }| {
            let (earlier, later) = positions.split_at_checked(*next)?;
            let nodes =
                later.iter().chain(earlier).filter_map(|position| Some((*position, self.nodes.get(*position)?)));
            let mut best = None;
            let mut fitting = 0;
            for (position, info) in nodes {
                *next = (*next + 1) % positions.len();
                let siblings: u32 = replicas.iter().filter_map(|nodes| nodes.get(&info.host.node.name)).sum();
                let score = (Reverse(siblings), info.free_share());
                if best.is_some_and(|(_, best_score)| score <= best_score) {
                    fitting += 1;
                } else if filters.admits(info) {
                    best = Some((position, score));
                    fitting += 1;
                }
                if fitting >= SAMPLE {
                    break;
                }
            }
            best.map(|(position, _)| position)
        })
    }
}
