//! One node with its pods and their running totals.

use std::sync::Arc;

use crate::{Node, Pod, ResourceName, Resources, Unreadable, quantity::clamp};

#[derive(Default, PartialEq)]
pub(super) enum NodeState {
    #[default]
    Absent,
    Known(Arc<Node>),
    Unreadable(Box<Unreadable>),
}

#[derive(Default)]
pub(super) struct NodeEntry {
    pub(super) node: NodeState,
    pub(super) unreadable_pods: Vec<Arc<Unreadable>>,
    /// Bound and nominated pods.
    pub(super) pods: Vec<Arc<Pod>>,
    // Sums of `i64` never saturate an `i128`, so taking a pod away undoes adding it exactly.
    requested: Resources<i128>,
    limits: Resources<i128>,
}

impl NodeEntry {
    pub(super) fn host(&self) -> Option<Host<'_>> {
        match &self.node {
            NodeState::Known(node) => Some(Host { node, entry: self }),
            NodeState::Absent | NodeState::Unreadable(_) => None,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.node == NodeState::Absent && self.pods.is_empty() && self.unreadable_pods.is_empty()
    }

    pub(super) fn add_pod(&mut self, pod: &Arc<Pod>) {
        self.pods.push(Arc::clone(pod));
        self.count(pod, 1);
    }

    pub(super) fn remove_pod(&mut self, pod: &Arc<Pod>) {
        self.pods.retain(|other| !Arc::ptr_eq(other, pod));
        self.count(pod, -1);
        self.requested.drop_zeros();
        self.limits.drop_zeros();
    }

    fn count(&mut self, pod: &Pod, sign: i128) {
        if pod.node.is_none() || pod.phase.is_finished() {
            return;
        }
        self.requested.update(&ResourceName::Pods, |sum| sum + sign);
        for (sums, amounts) in [(&mut self.requested, &pod.demand.requests), (&mut self.limits, &pod.demand.limits)] {
            for (name, amount) in amounts.iter() {
                sums.update(name, |sum| sum + sign * i128::from(amount));
            }
        }
    }
}

/// A node in the Fleet.
#[derive(Clone, Copy)]
pub struct Host<'a> {
    /// Its record.
    pub node: &'a Arc<Node>,
    entry: &'a NodeEntry,
}

impl<'a> Host<'a> {
    /// The pods bound to it, finished ones too, in no order.
    pub fn pods(self) -> impl Iterator<Item = &'a Arc<Pod>> + Clone {
        self.entry.pods.iter().filter(|pod| pod.node.is_some())
    }

    /// The unbound pods that the scheduler is making room for here.
    pub fn nominated_pods(self) -> impl Iterator<Item = &'a Arc<Pod>> + Clone {
        self.entry.pods.iter().filter(|pod| pod.node.is_none())
    }

    /// The pods bound to it that could not be decoded. The totals leave them out.
    pub fn unreadable_pods(self) -> impl Iterator<Item = &'a Unreadable> {
        self.entry.unreadable_pods.iter().map(Arc::as_ref)
    }

    /// Every resource that the node has or its pods ask for. A name may come more than once.
    pub fn resource_names(self) -> impl Iterator<Item = &'a ResourceName> {
        let offered = self.node.capacity.iter().chain(self.node.allocatable.iter()).map(|(name, _)| name);
        offered.chain(self.entry.requested.iter().chain(self.entry.limits.iter()).map(|(name, _)| name))
    }

    /// The sum of its unfinished pods' requests. For `pods`, their number.
    pub fn requested(self, name: &ResourceName) -> i64 {
        clamp(self.entry.requested.get(name))
    }

    /// The sum of its unfinished pods' limits.
    pub fn limits(self, name: &ResourceName) -> i64 {
        clamp(self.entry.limits.get(name))
    }

    /// Allocatable less requested. Negative when the node is overcommitted.
    pub fn free(self, name: &ResourceName) -> i64 {
        clamp(i128::from(self.node.allocatable.get(name)) - self.entry.requested.get(name))
    }
}
