//! Topology spread constraints.

use hashbrown::HashMap;
use nodekeep_fleet::{Labels, Node, Placement, Pod, Selector, Shared, Spread, Text};

use super::{Reason, WhatIf, what_if::SchedulingState};
use crate::disruption::tolerates_drain;

/// One may hold an entry for every node.
const MAX_LAYOUTS: usize = 16;

/// The moment of a drain at which pods are placed. It decides how the drained nodes count as domains.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum DrainStage {
    /// The drained nodes exist, and hold no pod.
    AllPodsLeft,
    /// The same, but the node at this position of the view still holds one replica of the pod that is placed.
    LastPodRemains(usize),
    /// The drained nodes have been deleted.
    NodesDeleted,
}

pub(super) struct Spreading<'a> {
    pod: &'a Pod,
    constraints: Vec<Domains<'a>>,
}

struct Domains<'a> {
    rule: &'a Spread,
    /// How many matching pods each domain holds.
    counts: HashMap<&'a Text, i64>,
    /// The two lowest of those.
    lowest: [i64; 2],
}

/// For each of a pod's constraints, where the nodes of each domain are in the view. Most pods that spread share one.
pub(super) struct Layout {
    placement: Shared<Placement>,
    constraints: Vec<HashMap<Text, Vec<usize>>>,
}

impl Layout {
    fn new(view: &WhatIf<'_>, pod: &Pod) -> Self {
        let lay_out = |rule| {
            let mut domains = HashMap::<Text, Vec<_>>::new();
            for (position, info) in view.nodes.iter().enumerate() {
                if let Some(domain) = domain(pod, rule, info.host.node) {
                    domains.entry(domain.clone()).or_default().push(position);
                }
            }
            domains
        };
        Self { placement: pod.placement.clone(), constraints: pod.placement.spread.iter().map(lay_out).collect() }
    }

    /// The domains of a pod's constraint that still have a node that counts.
    fn domains<'a>(view: &'a WhatIf<'_>, pod: &Pod, index: usize, rule: &Spread) -> Vec<&'a Text> {
        // The scheduler counts a cordoned node, unless the constraint has `nodeTaintsPolicy: Honor`.
        let counts_drained_nodes =
            view.drain_stage != DrainStage::NodesDeleted && (!rule.honors_taints || tolerates_drain(pod));
        let mut layouts = view.layouts.borrow_mut();
        let known = layouts.iter().position(|layout| layout.placement.has_same_domains(&pod.placement));
        let place = known.unwrap_or_else(|| {
            layouts.truncate(MAX_LAYOUTS - 1);
            layouts.push(Self::new(view, pod));
            layouts.len() - 1
        });
        let domains = layouts.get(place).and_then(|layout| layout.constraints.get(index));
        let present = |positions: &Vec<usize>| {
            let mut nodes = positions.iter().filter_map(|position| view.nodes.get(*position));
            let counted = nodes.find(|info| counts_drained_nodes || info.state != SchedulingState::Drained)?;
            counted.host.node.labels.get(&rule.topology_key)
        };
        domains.into_iter().flat_map(HashMap::values).filter_map(present).collect()
    }
}

impl<'a> Spreading<'a> {
    pub(super) fn new(view: &'a WhatIf<'a>, pod: &'a Pod) -> Self {
        let count = |(index, rule): (usize, &'a Spread)| {
            let domains = Layout::domains(view, pod, index, rule);
            let mut counts: HashMap<_, _> = domains.into_iter().map(|domain| (domain, 0)).collect();
            // To the scheduler an empty selector counts no pod, though it matches the pod itself.
            let counted = rule.selector.as_ref().filter(|selector| **selector != Selector::default());
            let mut cohorts = counted.map(|selector| view.cohorts_matching(selector)).unwrap_or_default();
            cohorts.retain(|cohort| cohort.namespace == pod.namespace && !cohort.terminating);
            let holders = cohorts.iter().flat_map(|cohort| view.nodes_of_cohort(cohort));
            for (node, pods) in holders.chain(last_replica(view, pod, rule)) {
                if let Some(count) = domain(pod, rule, node).and_then(|domain| counts.get_mut(domain)) {
                    *count += i64::from(pods);
                }
            }
            let lowest = counts
                .values()
                .fold([i64::MAX; 2], |[first, second], count| [first.min(*count), second.min(first.max(*count))]);
            let too_few = counts.len() < rule.min_domains.max(1);
            Domains { rule, counts, lowest: if too_few { [0, 0] } else { lowest } }
        };
        Self { pod, constraints: pod.placement.spread.iter().enumerate().map(count).collect() }
    }

    pub(super) fn check(&self, node: &Node, nominated: &[&Pod], reasons: &mut Vec<Reason>) {
        for Domains { rule, counts, lowest: [lowest, next_lowest] } in &self.constraints {
            let key = || rule.topology_key.clone();
            let Some(domain) = node.labels.get(&rule.topology_key) else {
                reasons.push(Reason::SpreadLabelMissing { key: key() });
                continue;
            };
            let here = counts.get(domain).copied().unwrap_or_default();
            let coming =
                nominated.iter().filter(|other| other.namespace == self.pod.namespace && matches(rule, &other.labels));
            let with_nominated = here + coming.map(|_| 1).sum::<i64>();
            let lowest = if here == *lowest { with_nominated.min(*next_lowest) } else { *lowest };
            let skew = with_nominated + i64::from(matches(rule, &self.pod.labels)) - lowest;
            reasons.extend((skew > rule.max_skew).then(|| Reason::Spread {
                key: key(),
                skew,
                max_skew: rule.max_skew,
            }));
        }
    }
}

/// The node that still holds one replica of `pod` at the view's stage, if the constraint counts that replica.
fn last_replica<'a>(view: &WhatIf<'a>, pod: &Pod, rule: &Spread) -> Option<(&'a Node, u32)> {
    let DrainStage::LastPodRemains(position) = view.drain_stage else { return None };
    if rule.honors_taints || !matches(rule, &pod.labels) {
        return None;
    }
    Some((view.nodes.get(position)?.host.node, 1))
}

fn matches(rule: &Spread, labels: &Labels) -> bool {
    rule.selector.as_ref().is_some_and(|selector| selector.matches(labels))
}

/// The domain of a node that takes part: it has the key of every constraint, and passes this one's policies.
fn domain<'n>(pod: &Pod, rule: &Spread, node: &'n Node) -> Option<&'n Text> {
    let placement = &pod.placement;
    let takes_part = placement.spread.iter().all(|any| node.labels.get(&any.topology_key).is_some())
        && (!rule.honors_affinity || placement.selects(node))
        && (!rule.honors_taints || placement.tolerations.uncovered(node).next().is_none());
    node.labels.get(&rule.topology_key).filter(|_| takes_part)
}
