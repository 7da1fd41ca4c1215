//! The simulator's cache of the cluster, and the state that it keeps in memory.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use nodekeep_api::SimulatedNodeGroup;
use nodekeep_client::Custom;
use nodekeep_fleet::{Key, Selector, Store, Text};

use crate::{
    addresses::Addresses,
    group::PendingCreates,
    lease::{Lease, lease_key},
    node::{Fault, Node},
    pod::Pod,
};

pub(crate) type Group = Custom<SimulatedNodeGroup>;

#[derive(Default)]
pub(crate) struct ClusterState {
    /// The value of `--take-over-selector`.
    pub(crate) take_over: Option<Selector>,
    pub(crate) groups: Store<Group>,
    pub(crate) nodes: Store<Node>,
    pub(crate) leases: Store<Lease>,
    pub(crate) pods: Store<Pod>,
    pub(crate) pods_by_node: BTreeMap<Text, Vec<Key>>,
    pub(crate) addresses: Addresses,
    /// The pods that have no address because their range is full. They are requeued when an address is freed.
    pub(crate) awaiting_address: BTreeSet<Key>,
    pub(crate) pending_creates: PendingCreates,
    /// The UIDs of the nodes to which this process has applied the initialization template.
    pub(crate) initialized: BTreeSet<Box<str>>,
}

impl ClusterState {
    pub(crate) fn node(&self, name: &str) -> Option<&Arc<Node>> {
        self.nodes.get(&Key::cluster(name))
    }

    /// Whether the node is marked as simulated, by an annotation or by `--take-over-selector`.
    pub(crate) fn is_marked(&self, node: &Node) -> bool {
        node.annotated || self.take_over.as_ref().is_some_and(|selector| selector.matches(&node.labels))
    }

    /// Returns the node if it is marked as simulated and does not have the fault `Partition`.
    pub(crate) fn reachable_node(&self, name: &str) -> Option<&Arc<Node>> {
        self.node(name).filter(|node| self.is_marked(node) && node.fault != Some(Fault::Partition))
    }

    /// Returns the node if the simulator may write to it and its pods. That requires that the node is reachable, and
    /// that the simulator was the last to renew its Lease.
    pub(crate) fn controlled_node(&self, name: &str) -> Option<&Arc<Node>> {
        let node = self.reachable_node(name)?;
        let lease = self.leases.get(&lease_key(name))?;
        if lease.is_ours { Some(node) } else { None }
    }

    pub(crate) fn pods_on(&self, node: &Text) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods_by_node.get(node).into_iter().flatten().filter_map(|key| self.pods.get(key))
    }
}
