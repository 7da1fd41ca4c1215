//! The Fleet as it would be without some nodes and with more pods. It borrows the Fleet and copies no pod.

use std::{
    cell::{OnceCell, RefCell},
    sync::Arc,
};

use hashbrown::HashMap;
use nodekeep_fleet::{
    Catalog, Census, Cohort, Fleet, Host, Labels, Node, Pod, Repeller, ResourceName, Resources, Section, Selector,
    Text, Whereabouts,
};

use super::{
    Workload,
    filters::Filters,
    pod_index::{CohortIndex, RepellingTerm, TermIndex},
    spread::{DrainStage, Layout},
};
use crate::disruption::must_leave;

/// A view to place pods on, one after another. Each counts for the next.
pub struct WhatIf<'a> {
    fleet: &'a Fleet,
    unreadable: &'a [Section],
    /// The nodes that remain, by name.
    pub(super) nodes: Vec<NodeInfo<'a>>,
    /// Where each node is in `nodes`. Only rules about other pods need it.
    positions: OnceCell<HashMap<Text, usize>>,
    left_out: Vec<Host<'a>>,
    placed: Census,
    cohort_index: RefCell<CohortIndex>,
    term_index: RefCell<TermIndex>,
    /// How the drained nodes count for topology spread.
    pub(super) drain_stage: DrainStage,
    /// Where the next sample of nodes begins.
    pub(super) cursor: usize,
    /// Those of the spread constraints met so far.
    pub(super) layouts: RefCell<Vec<Layout>>,
    /// How many more times a workload may be tried again.
    pub(super) retries_left: usize,
}

/// Whether a node is there, and takes pods.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum SchedulingState {
    Open,
    /// The node is being retired, and stands in for its replacement. It takes pods despite our cordon.
    Reopened,
    /// The node's pods count, and it takes no more.
    Closed,
    /// The node is cordoned and its pods have left. The scheduler still counts it as a spread domain.
    Drained,
}

impl SchedulingState {
    pub(super) fn takes_pods(self) -> bool {
        matches!(self, Self::Open | Self::Reopened)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Headroom {
    /// Cpu and memory.
    pub(super) free: [i64; 2],
    /// The free share of its scarcest standard resource.
    share: f32,
}

/// A node with what has been placed on it.
pub(super) struct NodeInfo<'a> {
    pub(super) host: Host<'a>,
    pub(super) state: SchedulingState,
    placed: Vec<Arc<Pod>>,
    taken: Resources,
    headroom: OnceCell<Headroom>,
}

impl<'a> WhatIf<'a> {
    /// The Fleet without the nodes for which `left_out` holds. `unreadable` names the kinds that its catalog lacks.
    pub(crate) fn new(fleet: &'a Fleet, unreadable: &'a [Section], left_out: impl Fn(&Node) -> bool) -> Self {
        let (left_out, kept): (Vec<_>, Vec<_>) = fleet.hosts().partition(|host| left_out(host.node));
        let info = |host| NodeInfo {
            host,
            state: SchedulingState::Open,
            placed: Vec::new(),
            taken: Resources::default(),
            headroom: OnceCell::new(),
        };
        let nodes = kept.into_iter().map(info).collect();
        Self {
            fleet,
            unreadable,
            nodes,
            positions: OnceCell::new(),
            left_out,
            placed: Census::default(),
            cohort_index: RefCell::default(),
            term_index: RefCell::default(),
            drain_stage: DrainStage::AllPodsLeft,
            cursor: 0,
            layouts: RefCell::default(),
            retries_left: usize::MAX,
        }
    }

    /// How many nodes remain, and how many are left out.
    pub fn node_counts(&self) -> (usize, usize) {
        (self.nodes.len(), self.left_out.len())
    }

    /// The pods on the nodes left out that would need another node: the most important first, then the largest.
    pub(crate) fn displaced(&self) -> Vec<Workload> {
        let pods = self.left_out.iter().flat_map(|host| host.pods());
        let mut pods: Vec<_> = pods.filter(|pod| pod.would_move()).cloned().collect();
        sort_by_priority(&mut pods);
        pods.iter().map(Workload::successor_of).collect()
    }

    /// The first pod on a node left out that cannot be read, and so is missing from [`Self::displaced`].
    pub(super) fn unreadable_displaced(&self) -> Option<String> {
        self.left_out.iter().flat_map(|host| host.unreadable_pods()).next().map(|pod| pod.key.to_string())
    }

    /// Of the nodes where one more replica fits, the one with the most room, much as the scheduler would choose.
    pub(super) fn best_position(&self, workload: &Workload) -> Option<usize> {
        let filters = Filters::new(self, workload);
        let mut best: Option<(usize, f32)> = None;
        for (position, info) in self.nodes.iter().enumerate() {
            if best.is_none_or(|(_, most)| info.free_share() > most) && filters.admits(info) {
                best = Some((position, info.free_share()));
            }
        }
        best.map(|(position, _)| position)
    }

    /// Puts a pod on a node, and gives the node's name.
    pub(super) fn put(&mut self, position: usize, pod: &Arc<Pod>) -> Option<Text> {
        let info = self.nodes.get_mut(position)?;
        info.placed.push(Arc::clone(pod));
        info.count(pod, 1);
        self.placed.count(pod, &info.host.node.name, 1);
        self.cohort_index.get_mut().add_placed(self.fleet.census(), pod);
        self.term_index.get_mut().add_placed(self.fleet.census(), pod);
        Some(info.host.node.name.clone())
    }

    /// Takes back the pod that was last put on a node.
    pub(super) fn take_last(&mut self, position: usize) -> Option<Arc<Pod>> {
        let info = self.nodes.get_mut(position)?;
        let pod = info.placed.pop()?;
        info.count(&pod, -1);
        self.placed.count(&pod, &info.host.node.name, -1);
        Some(pod)
    }

    pub(super) fn position(&self, node: &Text) -> Option<usize> {
        let by_name = || self.nodes.iter().map(|info| info.host.node.name.clone()).zip(0..).collect();
        self.positions.get_or_init(by_name).get(node).copied()
    }

    pub(super) fn catalog(&self) -> &'a Catalog {
        &self.fleet.catalog
    }

    pub(super) fn can_read(&self, section: Section) -> bool {
        !self.unreadable.contains(&section)
    }

    /// The counts of the pods that run, and of those that we have placed.
    pub(super) fn censuses(&self) -> impl Iterator<Item = &Census> + Clone {
        [self.fleet.census(), &self.placed].into_iter()
    }

    /// The cohorts of running or placed pods whose labels `selector` matches, in any namespace.
    pub(super) fn cohorts_matching(&self, selector: &Selector) -> Vec<Cohort> {
        self.cohort_index.borrow_mut().matching(self.fleet.census(), selector)
    }

    /// The anti-affinity terms of running or placed pods that may match a pod with these labels.
    pub(super) fn anti_affinity_candidates(&self, labels: &Labels) -> Vec<RepellingTerm> {
        self.term_index.borrow_mut().candidates(self.fleet.census(), labels)
    }

    /// The nodes that hold pods of a cohort, each with how many. A node may come twice.
    pub(super) fn nodes_of_cohort(&self, cohort: &Cohort) -> impl Iterator<Item = (&'a Node, u32)> {
        self.censuses().filter_map(|census| census.nodes_of_cohort(cohort)).flat_map(|nodes| self.remaining(nodes))
    }

    /// The nodes that count for anti-affinity to the pods of a cohort. A node may come twice.
    pub(super) fn nodes_to_avoid(&self, cohort: &Cohort) -> impl Iterator<Item = &'a Node> {
        let counts = self.censuses().filter_map(|census| census.nodes_of_cohort(cohort));
        counts.flat_map(|nodes| self.still_holding(nodes, |pod| Cohort::of(pod) == *cohort))
    }

    /// The nodes that hold pods with this namespace and these rules. A node may come twice.
    pub(super) fn nodes_of_repeller(&self, repeller: &Repeller) -> impl Iterator<Item = &'a Node> {
        let counts = self.censuses().filter_map(|census| census.nodes_of_repeller(repeller));
        counts.flat_map(|nodes| {
            self.still_holding(nodes, |pod| pod.namespace == repeller.0 && pod.placement == repeller.1)
        })
    }

    /// The nodes of some counts that still hold a counted pod. A drained node keeps its mirror pods and some of its
    /// DaemonSets' until it is deleted, and their anti-affinity can close its whole zone to the evicted pods.
    fn still_holding(&self, counts: &Whereabouts, is_counted: impl Fn(&Pod) -> bool) -> impl Iterator<Item = &'a Node> {
        counts.iter().filter_map(move |(name, _)| {
            let info = self.nodes.get(self.position(name)?)?;
            if info.state != SchedulingState::Drained {
                return Some(&**info.host.node);
            }
            if self.drain_stage == DrainStage::NodesDeleted {
                return None;
            }
            let keeps_one = info.pods().any(|pod| !must_leave(pod) && is_counted(pod));
            keeps_one.then_some(&**info.host.node)
        })
    }

    /// Those of some counts that are on nodes that remain.
    pub(super) fn remaining(&self, counts: &Whereabouts) -> impl Iterator<Item = (&'a Node, u32)> {
        counts.iter().filter_map(|(name, count)| {
            let info = self.nodes.get(self.position(name)?).filter(|info| info.state != SchedulingState::Drained)?;
            Some((&**info.host.node, *count))
        })
    }
}

/// The most important first, then the largest.
pub(super) fn sort_by_priority(pods: &mut [Arc<Pod>]) {
    let weight = |pod: &Pod| {
        (pod.placement.priority, [ResourceName::Cpu, ResourceName::Memory].map(|name| pod.demand.requests.get(&name)))
    };
    pods.sort_by(|a, b| weight(b).cmp(&weight(a)).then_with(|| a.key().cmp(&b.key())));
}

impl NodeInfo<'_> {
    pub(super) fn free(&self, name: &ResourceName) -> i64 {
        self.host.free(name).saturating_sub(self.taken.get(name))
    }

    /// The pods that hold room on it.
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

    fn count(&mut self, pod: &Pod, sign: i64) {
        for (name, amount) in pod.demand.requests.iter().chain([(&ResourceName::Pods, 1)]) {
            self.taken.update(name, |taken| taken.saturating_add(amount.saturating_mul(sign)));
        }
        self.headroom.take();
    }
}
