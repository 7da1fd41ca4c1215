//! The filter for topology spread constraints.

use hashbrown::HashMap;
use nodekeep_fleet::{Labels, Node, Placement, Pod, Selector, Shared, Spread, Text};

use super::{Reason, WhatIf, outage, what_if::SchedulingState};
use crate::protection::pods::tolerates_drain;

/// The most layouts that a view caches. Each can hold an entry for every node.
const MAX_LAYOUTS: usize = 16;

/// The moment of a drain at which pods are placed. It decides how the drained nodes count as domains.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum DrainStage {
    /// The drained nodes exist, and hold no pod.
    AllPodsGone,
    /// The drained nodes exist, and the node at this position still holds one replica of the pod that is being placed.
    LastPodRemains(usize),
    /// The drained nodes have been deleted.
    NodesDeleted,
}

/// The pod counts for each of one pod's spread constraints, computed once and then checked against each node.
pub(super) struct Spreading<'a> {
    pod: &'a Pod,
    constraints: Vec<Domains<'a>>,
}

/// The domains of one constraint.
struct Domains<'a> {
    rule: &'a Spread,
    /// How many matching pods each domain holds.
    counts: HashMap<&'a Text, i64>,
    /// The lowest and the second lowest of those counts.
    lowest: [i64; 2],
}

/// For each of a pod's constraints, the positions in the view of each domain's nodes. A view caches its layouts,
/// because most pods with spread constraints have the same domains.
#[derive(Clone)]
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

    /// The domains of the pod's constraint number `index`, without those whose nodes all no longer count.
    fn domains<'a>(view: &'a WhatIf<'_>, pod: &Pod, index: usize, rule: &Spread) -> Vec<&'a Text> {
        // The scheduler counts a cordoned node, unless the constraint has `nodeTaintsPolicy: Honor`.
        let counts_drained_nodes =
            view.drain_stage != DrainStage::NodesDeleted && (!rule.honors_taints || tolerates_drain(pod));
        let counts_unreachable = counts_unreachable_nodes(pod, rule);
        let mut layouts = view.layouts.borrow_mut();
        let known = layouts.iter().position(|layout| layout.placement.has_same_domains(&pod.placement));
        let cached = known.unwrap_or_else(|| {
            layouts.truncate(MAX_LAYOUTS - 1);
            layouts.push(Self::new(view, pod));
            layouts.len() - 1
        });
        let domains = layouts.get(cached).and_then(|layout| layout.constraints.get(index));
        let present = |positions: &Vec<usize>| {
            let mut nodes = positions.iter().filter_map(|position| view.nodes.get(*position));
            let counted = nodes.find(|info| match info.state {
                SchedulingState::Drained => counts_drained_nodes,
                SchedulingState::Unreachable => counts_unreachable,
                SchedulingState::Open | SchedulingState::Reopened | SchedulingState::Closed => true,
            })?;
            counted.host.node.labels.get(&rule.topology_key)
        };
        domains.into_iter().flat_map(HashMap::values).filter_map(present).collect()
    }
}

impl<'a> Domains<'a> {
    /// Counts the matching pods in each domain of the pod's constraint number `index`.
    fn count(view: &'a WhatIf<'a>, pod: &Pod, index: usize, rule: &'a Spread) -> Self {
        let domains = Layout::domains(view, pod, index, rule);
        let mut counts: HashMap<_, _> = domains.into_iter().map(|domain| (domain, 0)).collect();
        let mut groups = match &rule.selector {
            Some(selector) if *selector != Selector::default() => view.groups_matching(selector),
            // In kube-scheduler, an empty selector counts no existing pod, though it matches the new pod itself.
            _ => Vec::new(),
        };
        groups.retain(|group| group.namespace == pod.namespace && !group.terminating);
        let counts_unreachable = counts_unreachable_nodes(pod, rule);
        let nodes = groups.iter().flat_map(|group| view.nodes_for_spread(group, counts_unreachable));
        for (node, pods) in nodes.chain(last_replica(view, pod, rule)) {
            if let Some(count) = domain(pod, rule, node).and_then(|domain| counts.get_mut(domain)) {
                *count += i64::from(pods);
            }
        }
        // With fewer domains than `minDomains`, the global minimum is zero.
        let lowest = if counts.len() < rule.min_domains.max(1) { [0, 0] } else { two_lowest(counts.values().copied()) };
        Self { rule, counts, lowest }
    }
}

/// Whether the constraint counts an unreachable node. It does unless it honours a taint of that node.
fn counts_unreachable_nodes(pod: &Pod, rule: &Spread) -> bool {
    !rule.honors_taints || outage::untolerated_taint(pod).is_none()
}

fn two_lowest(counts: impl Iterator<Item = i64>) -> [i64; 2] {
    counts.fold([i64::MAX; 2], |[lowest, second], count| [lowest.min(count), second.min(lowest.max(count))])
}

impl<'a> Spreading<'a> {
    pub(super) fn new(view: &'a WhatIf<'a>, pod: &'a Pod) -> Self {
        let rules = pod.placement.spread.iter().enumerate();
        Self { pod, constraints: rules.map(|(index, rule)| Domains::count(view, pod, index, rule)).collect() }
    }

    /// Adds a reason for each constraint that rejects `node`. `nominated` holds the pods nominated to that node.
    pub(super) fn check(&self, node: &Node, nominated: &[&Pod], reasons: &mut Vec<Reason>) {
        for Domains { rule, counts, lowest: [lowest, second_lowest] } in &self.constraints {
            let Some(domain) = node.labels.get(&rule.topology_key) else {
                reasons.push(Reason::SpreadLabelMissing { key: rule.topology_key.clone() });
                continue;
            };
            let in_domain = counts.get(domain).copied().unwrap_or_default();
            let matching_nominated =
                nominated.iter().filter(|other| other.namespace == self.pod.namespace && matches(rule, &other.labels));
            let with_nominated = in_domain + matching_nominated.count() as i64;
            // If this domain has the lowest count, its nominated pods can raise the global minimum.
            let minimum = if in_domain == *lowest { with_nominated.min(*second_lowest) } else { *lowest };
            let skew = with_nominated + i64::from(matches(rule, &self.pod.labels)) - minimum;
            if skew > rule.max_skew {
                reasons.push(Reason::Spread { key: rule.topology_key.clone(), skew, max_skew: rule.max_skew });
            }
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

/// The node's domain, if the node is eligible for the constraint. An eligible node has the topology key of each of the
/// pod's constraints, and passes this constraint's `nodeAffinityPolicy` and `nodeTaintsPolicy`.
fn domain<'n>(pod: &Pod, rule: &Spread, node: &'n Node) -> Option<&'n Text> {
    let placement = &pod.placement;
    let is_eligible = placement.spread.iter().all(|any| node.labels.get(&any.topology_key).is_some())
        && (!rule.honors_affinity || placement.selects(node))
        && (!rule.honors_taints || placement.tolerations.uncovered(node).next().is_none());
    if is_eligible { node.labels.get(&rule.topology_key) } else { None }
}
