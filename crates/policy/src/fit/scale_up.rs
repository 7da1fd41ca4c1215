//! How many more nodes, of which existing shapes, would make room for the pods that do not fit.
//!
//! As with cluster-autoscaler, the pods that fit are placed first, and nodes are added for those that stay Pending.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use nodekeep_fleet::{Host, Node, Pod, ResourceName, Resources, Text};
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    Detail, Outcome, Replicas, WhatIf, Workload,
    filters::Filters,
    shape::{NewDaemonSet, Shape},
    what_if::NodeInfo,
};

/// The most nodes that one answer adds.
pub const MAX_NODES_TO_ADD: usize = 1000;

/// The resources by which shapes are compared.
const SIZES: [ResourceName; 3] = [ResourceName::Cpu, ResourceName::Memory, ResourceName::Pods];

/// A number of new nodes of one existing shape.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodesToAdd {
    /// The number of new nodes.
    pub count: usize,
    /// The existing node whose labels, taints, resources and DaemonSet pods the new nodes have.
    pub like: Text,
    /// That node's instance type, if it has the label.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance_type: Option<Text>,
    /// That node's zone, if it has the label.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<Text>,
    /// That node's allocatable resources, in millicores, bytes and counts.
    pub allocatable: Resources,
}

/// Finds the nodes to add for some workloads. It does no work until a workload turns out not to fit.
pub struct ScaleUp<'a> {
    /// The view before any of the workloads was placed.
    start: WhatIf<'a>,
    workloads: &'a [Workload],
    plan: OnceCell<Plan>,
}

#[derive(Default)]
struct Plan {
    total: Vec<NodesToAdd>,
    /// The new nodes that each workload's pods go to, by the workload's index. A workload that new nodes do not help
    /// has no entry.
    by_workload: BTreeMap<usize, Vec<NodesToAdd>>,
    reached_limit: bool,
}

impl<'a> ScaleUp<'a> {
    /// Copies `view`, in which `workloads` must not have been placed yet.
    pub fn new(view: &WhatIf<'a>, workloads: &'a [Workload]) -> Self {
        Self { start: view.clone(), workloads, plan: OnceCell::new() }
    }

    /// Sets `nodes_to_add` in each of `outcomes`, which [`WhatIf::place_all`] yields for the same workloads.
    pub fn annotate(&self, outcomes: impl Iterator<Item = Outcome>) -> impl Iterator<Item = Outcome> {
        outcomes.enumerate().map(|(index, mut outcome)| {
            if !outcome.is_complete() {
                let plan = self.plan.get_or_init(|| plan(&self.start, self.workloads));
                outcome.nodes_to_add = plan.by_workload.get(&index).cloned().unwrap_or_default();
            }
            outcome
        })
    }

    /// The nodes to add for all the workloads together, once their outcomes have been annotated.
    pub fn total(&self) -> &[NodesToAdd] {
        self.plan.get().map_or(&[], |plan| &plan.total)
    }

    /// Whether the search gave up on some workload because it had added [`MAX_NODES_TO_ADD`] nodes.
    pub fn reached_limit(&self) -> bool {
        self.plan.get().is_some_and(|plan| plan.reached_limit)
    }
}

/// A workload with pods that do not fit on the existing nodes.
struct Pending<'a> {
    index: usize,
    workload: &'a Workload,
    /// The numbers of the replicas that do not fit.
    replicas: std::ops::Range<usize>,
}

fn plan(start: &WhatIf<'_>, workloads: &[Workload]) -> Plan {
    let shapes = Shape::all(start);
    let daemon_sets = NewDaemonSet::all(start, workloads);
    // The view borrows its nodes, so the new ones are kept in slots that outlive it.
    let samples: Vec<_> = shapes.iter().map(|shape| shape.new_node(0)).collect();
    let slots = vec![OnceCell::new(); MAX_NODES_TO_ADD];

    let mut view = start.clone();
    let outcomes = view.place_all(workloads, Detail::Never).zip(workloads).enumerate();
    // New nodes do not help a DaemonSet, whose pods are each meant for one node.
    let misfits = outcomes.filter(|(_, (outcome, it))| !outcome.is_complete() && it.replicas != Replicas::PerNode);
    let mut pending: Vec<_> = misfits
        .map(|(index, (outcome, workload))| Pending {
            index,
            workload,
            replicas: outcome.replicas_that_fit..outcome.replicas,
        })
        .collect();

    let candidates = shapes.iter().zip(&samples).map(|(shape, sample)| {
        let daemons = shape.daemons(sample, &daemon_sets);
        let mut sample = NodeInfo::added(Host::empty(sample), shape.example.node);
        for pod in &daemons {
            sample.hold(pod);
        }
        Candidate { shape, daemons, sample }
    });
    let mut search = Search {
        existing_nodes: view.nodes.len(),
        view,
        candidates: candidates.collect(),
        slots: slots.iter(),
        added: Vec::new(),
        reached_limit: false,
    };

    let mut by_workload = BTreeMap::new();
    // The second round is for a workload whose affinity needs the pods of a later one.
    for _ in 0..2 {
        let mut demand = pending.iter().fold([0; 3], |sum, it| add_demand(sum, it, 1));
        pending.retain(|next| {
            let used = search.place_all_or_none(next, demand);
            demand = add_demand(demand, next, -1);
            let Some(used) = used else { return !next.workload.pod.placement.affinity.is_empty() };
            by_workload.insert(next.index, search.describe(used));
            false
        });
    }
    Plan { total: search.describe(0..search.added.len()), by_workload, reached_limit: search.reached_limit }
}

/// Adds the requests of the pending pods to `sum` if `sign` is 1, or subtracts them if it is -1.
fn add_demand(mut sum: [i128; 3], pending: &Pending<'_>, sign: i128) -> [i128; 3] {
    for (amount, name) in sum.iter_mut().zip(&SIZES) {
        let each = if *name == ResourceName::Pods { 1 } else { pending.workload.pod.demand.requests.get(name) };
        *amount += sign * i128::from(each) * pending.replicas.len() as i128;
    }
    sum
}

/// A shape of which nodes may be added.
struct Candidate<'a> {
    shape: &'a Shape<'a>,
    daemons: Vec<Arc<Pod>>,
    /// A new node of the shape that runs only its daemons. It is not part of the view.
    sample: NodeInfo<'a>,
}

/// What decides between the shapes that a pod fits on. The fields are compared from top to bottom, and the lowest wins.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ShapeRank {
    is_unused: bool,
    /// An estimate of how many nodes of the shape all the pending pods would fill.
    nodes_needed: u128,
    cpu: i64,
    memory: i64,
}

struct Search<'a> {
    view: WhatIf<'a>,
    existing_nodes: usize,
    candidates: Vec<Candidate<'a>>,
    slots: std::slice::Iter<'a, OnceCell<Arc<Node>>>,
    /// The index in `candidates` of each new node's shape, in the order of the view's nodes.
    added: Vec<usize>,
    reached_limit: bool,
}

impl Search<'_> {
    /// Places all of a workload's pending pods, and returns the indexes in `added` of the nodes that they go to. If
    /// one of them fits on no new node, it takes back the others and the nodes that were added for them.
    fn place_all_or_none(&mut self, pending: &Pending<'_>, demand: [i128; 3]) -> Option<BTreeSet<usize>> {
        let added_before = self.added.len();
        let mut positions = Vec::new();
        for number in pending.replicas.clone() {
            let replica = pending.workload.replica(&self.view, number);
            let Some(position) = self.find_or_add_node(&replica, demand) else {
                for position in positions.into_iter().rev() {
                    self.view.take_last(position);
                }
                self.added.truncate(added_before);
                self.view.truncate_nodes(self.existing_nodes + added_before);
                return None;
            };
            self.view.put_replica(position, &replica);
            positions.push(position);
        }
        Some(positions.into_iter().filter_map(|position| position.checked_sub(self.existing_nodes)).collect())
    }

    /// The position of a node that the pod fits on. The newest nodes are tried first, so that they are packed tightly.
    fn find_or_add_node(&mut self, replica: &Workload, demand: [i128; 3]) -> Option<usize> {
        let filters = Filters::new(&self.view, replica);
        if let Some(position) = self.view.nodes.iter().rposition(|info| filters.admits(info)) {
            return Some(position);
        }
        let fitting = self.candidates.iter().enumerate().filter(|(_, candidate)| filters.admits(&candidate.sample));
        let (chosen, candidate) = fitting.min_by_key(|(index, candidate)| self.rank(*index, candidate, demand))?;
        drop(filters);

        let Some(slot) = self.slots.next() else {
            self.reached_limit = true;
            return None;
        };
        let node = slot.get_or_init(|| candidate.shape.new_node(self.added.len() + 1));
        let position = self.view.push_node(NodeInfo::added(Host::empty(node), candidate.shape.example.node));
        self.added.push(chosen);
        for pod in &candidate.daemons {
            self.view.put(position, pod);
        }
        // The daemons now count for affinity and spread, which they did not on the sample.
        let still_fits = Filters::new(&self.view, replica).admits(self.view.nodes.get(position)?);
        still_fits.then_some(position)
    }

    fn rank(&self, index: usize, candidate: &Candidate<'_>, demand: [i128; 3]) -> ShapeRank {
        let nodes_for = |(name, wanted): (&ResourceName, i128)| {
            wanted.unsigned_abs().div_ceil(candidate.sample.free(name).max(1).unsigned_abs().into())
        };
        let allocatable = &candidate.shape.example.node.allocatable;
        ShapeRank {
            is_unused: !self.added.contains(&index),
            nodes_needed: SIZES.iter().zip(demand).map(nodes_for).max().unwrap_or_default(),
            cpu: allocatable.get(&ResourceName::Cpu),
            memory: allocatable.get(&ResourceName::Memory),
        }
    }

    /// Counts new nodes by shape. `nodes` holds indexes in `added`.
    fn describe(&self, nodes: impl IntoIterator<Item = usize>) -> Vec<NodesToAdd> {
        let mut counts = BTreeMap::<usize, usize>::new();
        for candidate in nodes.into_iter().filter_map(|node| self.added.get(node)) {
            *counts.entry(*candidate).or_default() += 1;
        }
        let entry = |(candidate, count): (usize, usize)| {
            let example = self.candidates.get(candidate)?.shape.example.node;
            Some(NodesToAdd {
                count,
                like: example.name.clone(),
                instance_type: example.labels.value("node.kubernetes.io/instance-type").map(Text::from),
                zone: example.zone().map(Text::from),
                allocatable: example.allocatable.clone(),
            })
        };
        counts.into_iter().filter_map(entry).collect()
    }
}
