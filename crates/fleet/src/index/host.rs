//! One node with its pods and the running totals of their requests and limits.

use std::sync::{Arc, LazyLock};

use crate::{Node, Pod, ResourceName, Resources, Unreadable, quantity::clamp};

#[derive(Clone, Default, PartialEq)]
pub(super) enum NodeState {
    #[default]
    Absent,
    Known(Arc<Node>),
    Unreadable(Box<Unreadable>),
}

/// Everything that the Fleet holds under one node name.
#[derive(Clone, Default)]
pub(super) struct NodeEntry {
    pub(super) node: NodeState,
    pub(super) unreadable_pods: Vec<Arc<Unreadable>>,
    /// The pods that are bound or nominated to the node.
    pub(super) pods: Vec<Arc<Pod>>,
    // A sum of `i64` values never overflows an `i128`, so removing a pod exactly undoes adding it.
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
            for (name, amount) in amounts.iter().filter(|(name, _)| !pod.has_from_dra(name)) {
                sums.update(name, |sum| sum + sign * i128::from(amount));
            }
        }
    }
}

/// A view of one node in the Fleet with its pods, like the scheduler's `NodeInfo`.
#[derive(Clone, Copy)]
pub struct Host<'a> {
    /// The node's record.
    pub node: &'a Arc<Node>,
    entry: &'a NodeEntry,
}

impl<'a> Host<'a> {
    /// A view of a node that is not in a Fleet, and has no pods.
    pub fn empty(node: &'a Arc<Node>) -> Self {
        static NO_PODS: LazyLock<NodeEntry> = LazyLock::new(NodeEntry::default);
        Self { node, entry: &NO_PODS }
    }

    /// Returns the pods that are bound to the node, including finished ones, in no particular order.
    pub fn pods(self) -> impl Iterator<Item = &'a Arc<Pod>> + Clone {
        self.entry.pods.iter().filter(|pod| pod.node.is_some())
    }

    /// Returns the unbound pods that the scheduler has nominated to the node.
    pub fn nominated_pods(self) -> impl Iterator<Item = &'a Arc<Pod>> + Clone {
        self.entry.pods.iter().filter(|pod| pod.node.is_none())
    }

    /// Returns the pods that are bound to the node but could not be decoded. The totals do not include them.
    pub fn unreadable_pods(self) -> impl Iterator<Item = &'a Unreadable> {
        self.entry.unreadable_pods.iter().map(Arc::as_ref)
    }

    /// Returns every resource that the node has or that its pods ask for. A name may appear more than once.
    pub fn resource_names(self) -> impl Iterator<Item = &'a ResourceName> {
        let offered = self.node.capacity.iter().chain(self.node.allocatable.iter()).map(|(name, _)| name);
        offered.chain(self.entry.requested.iter().chain(self.entry.limits.iter()).map(|(name, _)| name))
    }

    /// Returns the sum of the requests of the node's unfinished pods. For the `pods` resource, this is the number of
    /// those pods.
    pub fn requested(self, name: &ResourceName) -> i64 {
        clamp(self.entry.requested.get(name))
    }

    /// Returns the sum of the limits of the node's unfinished pods.
    pub fn limits(self, name: &ResourceName) -> i64 {
        clamp(self.entry.limits.get(name))
    }

    /// Returns the allocatable amount minus the requested amount. The result is negative if the node is overcommitted.
    pub fn free(self, name: &ResourceName) -> i64 {
        clamp(i128::from(self.node.allocatable.get(name)) - self.entry.requested.get(name))
    }
}
