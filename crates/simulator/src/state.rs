//! All that the simulator knows of the cluster.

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
    pub(crate) take_over: Option<Selector>,
    pub(crate) groups: Store<Group>,
    pub(crate) nodes: Store<Node>,
    pub(crate) leases: Store<Lease>,
    pub(crate) pods: Store<Pod>,
    pub(crate) pods_by_node: BTreeMap<Text, Vec<Key>>,
    pub(crate) addresses: Addresses,
    /// The pods that found their range full.
    pub(crate) awaiting_address: BTreeSet<Key>,
    pub(crate) pending_creates: PendingCreates,
    /// The UIDs of the nodes that have had the initialization template.
    pub(crate) initialized: BTreeSet<Box<str>>,
}

impl ClusterState {
    pub(crate) fn node(&self, name: &str) -> Option<&Arc<Node>> {
        self.nodes.get(&Key::cluster(name))
    }

    pub(crate) fn is_marked(&self, node: &Node) -> bool {
        node.annotated || self.take_over.as_ref().is_some_and(|selector| selector.matches(&node.labels))
    }

    /// The node, if it is marked for us and not cut off.
    pub(crate) fn reachable_node(&self, name: &str) -> Option<&Arc<Node>> {
        self.node(name).filter(|node| self.is_marked(node) && node.fault != Some(Fault::Partition))
    }

    /// The node, if we may write to it and its pods: it is reachable, and we were the last to renew its Lease.
    pub(crate) fn controlled_node(&self, name: &str) -> Option<&Arc<Node>> {
        self.reachable_node(name).filter(|_| self.leases.get(&lease_key(name)).is_some_and(|lease| lease.is_ours))
    }

    pub(crate) fn pods_on(&self, node: &Text) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods_by_node.get(node).into_iter().flatten().filter_map(|key| self.pods.get(key))
    }
}
