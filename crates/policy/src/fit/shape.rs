//! The shapes of a cluster's nodes, and what a new node of one of those shapes would look like.

use std::sync::Arc;

use hashbrown::HashMap;
use nodekeep_api::marks::{AUTOSCALER_TAINT, DISRUPTED_TAINT};
use nodekeep_fleet::{Host, Node, Pod, ResourceName, Role, Taint, TaintEffect, Text};

use super::{Replicas, WhatIf, Workload, filters::Filters};

const HOSTNAME: &str = "kubernetes.io/hostname";

/// The taints that describe the present state of one node, and that a new node therefore does not keep. Each entry is
/// a key or the prefix of one.
const TRANSIENT_TAINTS: [&str; 5] = [
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "karpenter.sh/disrupted",
    AUTOSCALER_TAINT,
    DISRUPTED_TAINT,
];

/// A set of nodes with the same labels, taints and allocatable resources, for which one of them stands as the example.
pub(super) struct Shape<'a> {
    pub(super) example: Host<'a>,
}

impl<'a> Shape<'a> {
    /// The shapes of the nodes that accept pods, sorted by the names of their examples. A shape's example is the node
    /// whose daemons request the most, because a DaemonSet's pod may be missing from the others.
    pub(super) fn all(view: &WhatIf<'a>) -> Vec<Self> {
        let mut examples = HashMap::new();
        for host in view.nodes.iter().filter(|info| info.state.takes_pods()).map(|info| info.host) {
            let node = &**host.node;
            let labels: Vec<_> = node.labels.iter().filter(|(key, value)| !names_node(node, key, value)).collect();
            let taints: Vec<_> = lasting_taints(node).map(|taint| (&taint.key, &taint.value, taint.effect)).collect();
            let example = examples.entry((labels, taints, &node.allocatable)).or_insert(host);
            if daemon_requests(host) > daemon_requests(*example) {
                *example = host;
            }
        }
        let mut shapes: Vec<_> = examples.into_values().map(|example| Self { example }).collect();
        shapes.sort_by(|a, b| a.example.node.name.cmp(&b.example.node.name));
        shapes
    }

    /// A healthy new node of this shape. Its name cannot be that of a real node, because it has a space.
    pub(super) fn new_node(&self, number: usize) -> Arc<Node> {
        Arc::new(new_node_like(self.example.node, Text::from(&format!("new node {number}"))))
    }

    /// The pods that `node`, which is new, runs from the start: the example's DaemonSet and static pods, and a pod of
    /// each DaemonSet in `daemon_sets` that selects the node.
    pub(super) fn daemons(&self, node: &Node, daemon_sets: &[NewDaemonSet<'_>]) -> Vec<Arc<Pod>> {
        let selecting = daemon_sets.iter().filter(|it| it.filters.node_reasons(node).is_empty());
        running_daemons(self.example).chain(selecting.map(|it| it.pod)).cloned().collect()
    }
}

/// A new node of this name, with the shape of `example` and none of its passing state.
pub(crate) fn new_node_like(example: &Node, name: Text) -> Node {
    let labels = example.labels.iter().map(|(key, value)| {
        (key.as_str(), if names_node(example, key, value) { name.as_str() } else { value.as_str() })
    });
    Node {
        labels: labels.collect(),
        taints: lasting_taints(example).cloned().collect(),
        name,
        unschedulable: false,
        ..example.clone()
    }
}

/// A DaemonSet that is one of the workloads to place.
pub(super) struct NewDaemonSet<'a> {
    pod: &'a Arc<Pod>,
    filters: Filters<'a>,
}

impl<'a> NewDaemonSet<'a> {
    pub(super) fn all(view: &'a WhatIf<'a>, workloads: &'a [Workload]) -> Vec<Self> {
        let daemon_sets = workloads.iter().filter(|workload| workload.replicas == Replicas::PerNode);
        daemon_sets.map(|workload| Self { pod: &workload.pod, filters: Filters::new(view, workload) }).collect()
    }
}

/// Whether a label repeats the node's name or hostname, as those of many CSI drivers do, and so differs on every node.
fn names_node(node: &Node, key: &str, value: &Text) -> bool {
    let is_own_name = *value == node.name || node.labels.value(HOSTNAME) == Some(value.as_str());
    is_own_name && (key.contains("host") || key.contains("node"))
}

fn lasting_taints(node: &Node) -> impl Iterator<Item = &Taint> {
    let is_transient = |taint: &Taint| TRANSIENT_TAINTS.iter().any(|prefix| taint.key.starts_with(prefix));
    node.taints.iter().filter(move |taint| taint.effect != TaintEffect::PreferNoSchedule && !is_transient(taint))
}

fn running_daemons(host: Host<'_>) -> impl Iterator<Item = &Arc<Pod>> {
    host.pods().filter(|pod| (pod.role == Role::Daemon || pod.mirror) && !pod.phase.is_finished())
}

/// The cpu and the memory that a node's daemons request.
fn daemon_requests(host: Host<'_>) -> [i64; 2] {
    [ResourceName::Cpu, ResourceName::Memory]
        .map(|name| running_daemons(host).map(|pod| pod.demand.requests.get(&name)).fold(0, i64::saturating_add))
}
