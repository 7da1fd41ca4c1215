//! The Fleet as it would be without some nodes and with more pods. It borrows the Fleet and copies no pod.

use std::{
    cell::{OnceCell, RefCell},
    sync::Arc,
};

use hashbrown::HashMap;
use nodekeep_fleet::{
    AntiAffinityGroup, Catalog, CatalogKind, Fleet, Host, LabelGroup, Labels, Node, Pod, PodCounts, PodsPerNode,
    ResourceName, Resources, Selector, Text,
};

use super::{
    NotCounted, Workload,
    filters::Filters,
    outage::PodFate,
    pod_index::{AntiAffinityTerm, LabelGroupIndex, TermIndex},
    spread::{DrainStage, Layout},
};
use crate::protection::pods::must_leave;

/// A view of the Fleet in which pods are placed one after another. Each placed pod affects where later pods fit.
#[derive(Clone)]
pub struct WhatIf<'a> {
    pub(super) fleet: &'a Fleet,
    /// The kinds that could not be read into the Fleet's catalog.
    unreadable: &'a [CatalogKind],
    /// The nodes that are not left out, sorted by name, and then those that were added. A node's index in this list is
    /// called its position.
    pub(super) nodes: Vec<NodeInfo<'a>>,
    /// Each node's position, by name. It is built on first use, because many pods have no rule that needs it.
    positions: OnceCell<HashMap<Text, usize>>,
    pub(super) left_out: Vec<Host<'a>>,
    /// The counts of the pods that have been placed in this view.
    placed: PodCounts,
    /// The CSI driver of each claim that a placed pod has created, by the claim's namespace and name.
    pub(super) new_volume_drivers: HashMap<(Text, Text), Text>,
    label_group_index: RefCell<LabelGroupIndex>,
    term_index: RefCell<TermIndex>,
    /// How the drained nodes count for topology spread.
    pub(super) drain_stage: DrainStage,
    /// The position at which the next sample of nodes begins.
    pub(super) cursor: usize,
    /// The cached domains of the spread constraints that have been checked so far.
    pub(super) layouts: RefCell<Vec<Layout>>,
    /// How many more retries [`Self::place_all`] may make.
    pub(super) retries_left: usize,
    /// What the answers from this view leave out.
    pub not_counted: Vec<NotCounted>,
}

/// How a node takes part in the simulation.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum SchedulingState {
    /// The node accepts pods that pass the filters.
    Open,
    /// The node is being disrupted, and stands in for its replacement. It accepts pods despite nodekeep's cordon.
    Reopened,
    /// The node's existing pods count, but it accepts no more pods.
    Closed,
    /// The node is cordoned and its pods have left. The scheduler still counts it as a spread domain.
    Drained,
    /// The node is in an outage. It is unready and tainted, and [`PodFate`] says which of its pods still count.
    Unreachable,
}

impl SchedulingState {
    pub(super) fn takes_pods(self) -> bool {
        matches!(self, Self::Open | Self::Reopened)
    }
}

/// A node's free resources, cached for the quick checks that most nodes fail.
#[derive(Clone, Copy)]
pub(super) struct Headroom {
    /// The free cpu and memory.
    pub(super) free: [i64; 2],
    /// The free fraction of cpu, memory or pod slots, whichever is lowest.
    share: f32,
}

/// A node, with the pods that the view has placed on it. It corresponds to kube-scheduler's `NodeInfo`.
#[derive(Clone)]
pub(super) struct NodeInfo<'a> {
    pub(super) host: Host<'a>,
    pub(super) state: SchedulingState,
    /// The name under which the node's CSINode is found. An added node uses that of the node that it is a copy of.
    pub(super) csi_node: &'a Text,
    placed: Vec<Arc<Pod>>,
    /// The sum of the requests of the pods in `placed`.
    taken: Resources,
    headroom: OnceCell<Headroom>,
}

impl<'a> WhatIf<'a> {
    /// A view without the nodes that `left_out` matches. `unreadable` lists the kinds that could not be read.
    pub(crate) fn new(fleet: &'a Fleet, unreadable: &'a [CatalogKind], left_out: impl Fn(&Node) -> bool) -> Self {
        let (left_out, kept): (Vec<_>, Vec<_>) = fleet.hosts().partition(|host| left_out(host.node));
        let nodes = kept.into_iter().map(|host| NodeInfo::new(host, SchedulingState::Open)).collect();
        Self {
            fleet,
            unreadable,
            nodes,
            positions: OnceCell::new(),
            left_out,
            placed: PodCounts::default(),
            new_volume_drivers: HashMap::new(),
            label_group_index: RefCell::default(),
            term_index: RefCell::default(),
            drain_stage: DrainStage::AllPodsGone,
            cursor: 0,
            layouts: RefCell::default(),
            retries_left: usize::MAX,
            not_counted: Vec::new(),
        }
    }

    /// How many nodes remain, and how many are left out.
    pub fn node_counts(&self) -> (usize, usize) {
        (self.nodes.len(), self.left_out.len())
    }

    /// The pods on the left-out nodes that would need another node, highest priority first and then largest first.
    pub(crate) fn displaced(&self) -> Vec<Workload> {
        let pods = self.left_out.iter().flat_map(|host| host.pods());
        let mut pods: Vec<_> = pods.filter(|pod| pod.would_move()).cloned().collect();
        sort_by_priority(&mut pods);
        pods.iter().map(Workload::successor_of).collect()
    }

    /// The first pod on a left-out node that cannot be decoded, and so is missing from [`Self::displaced`].
    pub(super) fn unreadable_displaced(&self) -> Option<String> {
        self.left_out.iter().flat_map(|host| host.unreadable_pods()).next().map(|pod| pod.key.to_string())
    }

    /// The position of the fitting node with the most free room, which approximates kube-scheduler's choice.
    pub(super) fn best_position(&self, workload: &Workload) -> Option<usize> {
        let filters = Filters::new(self, workload);
        let mut best: Option<(usize, f32)> = None;
        for (position, info) in self.nodes.iter().enumerate() {
            if best.is_none_or(|(_, best_share)| info.free_share() > best_share) && filters.admits(info) {
                best = Some((position, info.free_share()));
            }
        }
        best.map(|(position, _)| position)
    }

    /// Places a pod on a node without running the filters, and returns the node's name.
    pub(super) fn put(&mut self, position: usize, pod: &Arc<Pod>) -> Option<Text> {
        let info = self.nodes.get_mut(position)?;
        info.hold(pod);
        self.placed.count(pod, &info.host.node.name, 1);
        self.label_group_index.get_mut().add_placed(self.fleet.census(), pod);
        self.term_index.get_mut().add_placed(self.fleet.census(), pod);
        Some(info.host.node.name.clone())
    }

    /// Removes and returns the pod that was last placed on a node.
    pub(super) fn take_last(&mut self, position: usize) -> Option<Arc<Pod>> {
        let info = self.nodes.get_mut(position)?;
        let pod = info.placed.pop()?;
        info.count(&pod, -1);
        self.placed.count(&pod, &info.host.node.name, -1);
        Some(pod)
    }

    /// Adds a node, and returns its position.
    pub(super) fn push_node(&mut self, info: NodeInfo<'a>) -> usize {
        let position = self.nodes.len();
        if let Some(positions) = self.positions.get_mut() {
            positions.insert(info.host.node.name.clone(), position);
        }
        self.layouts.get_mut().clear();
        self.nodes.push(info);
        position
    }

    /// Removes the nodes from position `count` on, with the pods that were placed on them.
    pub(super) fn truncate_nodes(&mut self, count: usize) {
        if count == self.nodes.len() {
            return;
        }
        for position in count..self.nodes.len() {
            while self.take_last(position).is_some() {}
        }
        self.nodes.truncate(count);
        self.positions.take();
        self.layouts.get_mut().clear();
    }

    pub(super) fn position(&self, node: &Text) -> Option<usize> {
        let by_name = || self.nodes.iter().map(|info| info.host.node.name.clone()).zip(0..).collect();
        self.positions.get_or_init(by_name).get(node).copied()
    }

    /// The number of pods of `workload` that have been placed.
    pub(super) fn placed_of(&self, workload: &Workload) -> usize {
        // A replica with claims of its own is a copy of the workload's pod, and keeps its name.
        let is_replica = |pod: &&Arc<Pod>| {
            Arc::ptr_eq(pod, &workload.pod) || (pod.claims.is_some() && pod.key() == workload.pod.key())
        };
        self.nodes.iter().flat_map(|info| &info.placed).filter(is_replica).count()
    }

    pub(super) fn catalog(&self) -> &'a Catalog {
        &self.fleet.catalog
    }

    pub(super) fn is_at_least_1_37(&self) -> bool {
        self.fleet.is_at_least_1_37()
    }

    pub(super) fn can_read(&self, kind: CatalogKind) -> bool {
        !self.unreadable.contains(&kind)
    }

    /// The counts of the running pods, and the counts of the pods that this view has placed.
    pub(super) fn pod_counts(&self) -> impl Iterator<Item = &PodCounts> + Clone {
        [self.fleet.census(), &self.placed].into_iter()
    }

    /// The label groups of running or placed pods whose labels `selector` matches, in any namespace.
    pub(super) fn groups_matching(&self, selector: &Selector) -> Vec<LabelGroup> {
        self.label_group_index.borrow_mut().matching(self.fleet.census(), selector)
    }

    /// The anti-affinity terms of running or placed pods that may match a pod with these labels.
    pub(super) fn anti_affinity_candidates(&self, labels: &Labels) -> Vec<AntiAffinityTerm> {
        self.term_index.borrow_mut().candidates(self.fleet.census(), labels)
    }

    /// The nodes that hold pods of a label group, each with the number of those pods. A node may appear twice.
    pub(super) fn nodes_of_label_group(&self, group: &LabelGroup) -> impl Iterator<Item = (&'a Node, u32)> {
        let counts = self.pod_counts().filter_map(|counts| counts.nodes_of_cohort(group));
        counts.flat_map(|nodes| self.remaining(nodes, |pod| LabelGroup::of(pod) == *group))
    }

    /// The same for topology spread, which counts no Terminating pod. With `counts_unreachable`, it still counts the
    /// pods that are never evicted from an unreachable node.
    pub(super) fn nodes_for_spread(
        &self,
        group: &LabelGroup,
        counts_unreachable: bool,
    ) -> impl Iterator<Item = (&'a Node, u32)> {
        let is_counted =
            move |pod: &Pod| counts_unreachable && PodFate::of(pod) == PodFate::Stays && LabelGroup::of(pod) == *group;
        let counts = self.pod_counts().filter_map(|counts| counts.nodes_of_cohort(group));
        counts.flat_map(move |nodes| self.remaining(nodes, is_counted))
    }

    /// The nodes that count for anti-affinity to the pods of a label group. A node may appear twice.
    pub(super) fn nodes_to_avoid(&self, group: &LabelGroup) -> impl Iterator<Item = &'a Node> {
        let counts = self.pod_counts().filter_map(|counts| counts.nodes_of_cohort(group));
        counts.flat_map(|nodes| self.still_holding(nodes, |pod| LabelGroup::of(pod) == *group))
    }

    /// The nodes that hold pods with the anti-affinity group's namespace and scheduling rules. A node may appear twice.
    pub(super) fn nodes_of_anti_affinity_group(&self, group: &AntiAffinityGroup) -> impl Iterator<Item = &'a Node> {
        let counts = self.pod_counts().filter_map(|counts| counts.nodes_of_repeller(group));
        counts.flat_map(|nodes| self.still_holding(nodes, |pod| pod.namespace == group.0 && pod.placement == group.1))
    }

    /// The nodes in `counts` that still hold a counted pod. A drained node keeps its mirror pods and some DaemonSet
    /// pods until it is deleted, and their anti-affinity can keep the evicted pods out of its whole zone.
    fn still_holding(&self, counts: &PodsPerNode, is_counted: impl Fn(&Pod) -> bool) -> impl Iterator<Item = &'a Node> {
        counts.iter().filter_map(move |(name, _)| {
            let info = self.nodes.get(self.position(name)?)?;
            if info.state == SchedulingState::Unreachable && !info.pods_in_outage().any(&is_counted) {
                return None;
            }
            if info.state != SchedulingState::Drained {
                return Some(&**info.host.node);
            }
            if self.drain_stage == DrainStage::NodesDeleted {
                return None;
            }
            let keeps_one = info.pods().any(|pod| !must_leave(pod) && is_counted(pod));
            if keeps_one { Some(&**info.host.node) } else { None }
        })
    }

    /// The entries of `counts` whose nodes are neither left out nor drained. An unreachable node loses some of its
    /// pods, so those that `is_counted` matches are counted again there.
    pub(super) fn remaining(
        &self,
        counts: &PodsPerNode,
        is_counted: impl Fn(&Pod) -> bool,
    ) -> impl Iterator<Item = (&'a Node, u32)> {
        counts.iter().filter_map(move |(name, count)| {
            let info = self.nodes.get(self.position(name)?).filter(|info| info.state != SchedulingState::Drained)?;
            if info.state != SchedulingState::Unreachable {
                return Some((&**info.host.node, *count));
            }
            let count = info.pods_in_outage().filter(|pod| is_counted(pod)).count() as u32;
            (count > 0).then_some((&**info.host.node, count))
        })
    }
}

/// What decides the order in which pods are placed. The fields are compared from top to bottom.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PlacementRank {
    priority: i32,
    cpu: i64,
    memory: i64,
}

/// Sorts pods into the order of placement: highest priority first, then largest first, then by name.
pub(super) fn sort_by_priority(pods: &mut [Arc<Pod>]) {
    let rank = |pod: &Pod| PlacementRank {
        priority: pod.placement.priority,
        cpu: pod.demand.requests.get(&ResourceName::Cpu),
        memory: pod.demand.requests.get(&ResourceName::Memory),
    };
    pods.sort_by(|a, b| rank(b).cmp(&rank(a)).then_with(|| a.key().cmp(&b.key())));
}

impl<'a> NodeInfo<'a> {
    pub(super) fn new(host: Host<'a>, state: SchedulingState) -> Self {
        Self {
            host,
            state,
            csi_node: &host.node.name,
            placed: Vec::new(),
            taken: Resources::default(),
            headroom: OnceCell::new(),
        }
    }

    /// A node that does not exist yet, and is a copy of `example`.
    pub(super) fn added(host: Host<'a>, example: &'a Node) -> Self {
        Self { csi_node: &example.name, ..Self::new(host, SchedulingState::Open) }
    }

    /// Adds a pod to this node alone. [`WhatIf::put`] also counts it for the rules of other pods.
    pub(super) fn hold(&mut self, pod: &Arc<Pod>) {
        self.placed.push(Arc::clone(pod));
        self.count(pod, 1);
    }

    /// The pods that the scheduler still sees on the node while it is unreachable.
    fn pods_in_outage(&self) -> impl Iterator<Item = &Pod> {
        self.pods().filter(|pod| PodFate::of(pod) != PodFate::ForceDeleted)
    }

    /// The free amount of a resource, after the requests of the placed pods.
    pub(super) fn free(&self, name: &ResourceName) -> i64 {
        self.host.free(name).saturating_sub(self.taken.get(name))
    }

    /// The node's unfinished pods, and the pods that have been placed on it.
    pub(super) fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.host.pods().filter(|pod| !pod.phase.is_finished()).chain(&self.placed).map(Arc::as_ref)
    }

    pub(super) fn free_share(&self) -> f32 {
        self.headroom().share
    }

    pub(super) fn headroom(&self) -> Headroom {
        let share = |name| self.free(name) as f32 / self.host.node.allocatable.get(name).max(1) as f32;
        *self.headroom.get_or_init(|| Headroom {
            free: [ResourceName::Cpu, ResourceName::Memory].map(|name| self.free(&name)),
            share: share(&ResourceName::Cpu).min(share(&ResourceName::Memory)).min(share(&ResourceName::Pods)),
        })
    }

    /// Adds a pod's requests to `taken` if `sign` is 1, or subtracts them if it is -1.
    fn count(&mut self, pod: &Pod, sign: i64) {
        for (name, amount) in pod.demand.requests.iter().chain([(&ResourceName::Pods, 1)]) {
            self.taken.update(name, |taken| taken.saturating_add(amount.saturating_mul(sign)));
        }
        self.headroom.take();
    }
}
