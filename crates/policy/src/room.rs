//! Room: each node's capacity, requests and free resources, and their totals for groups of nodes.

mod compat;
mod report;

use std::{collections::BTreeMap, sync::Arc};

use nodekeep_fleet::{Host, Node, Pod, ResourceName, Resources, Text, Unreadable};
use schemars::JsonSchema;
use serde::Serialize;

#[doc(hidden)]
pub use self::compat::*;
pub use self::report::NodeReport;

/// The amounts of one resource: millicores for cpu, and bytes or counts for the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[schemars(rename = "Account")]
pub struct ResourceAmounts {
    /// The total that the machine has.
    pub capacity: i64,
    /// The part of the capacity that pods may use.
    pub allocatable: i64,
    /// The sum of the pods' requests, as the scheduler counts them.
    pub requested: i64,
    /// The sum of the pods' limits.
    pub limits: i64,
    /// Allocatable minus requested. It is negative on an overcommitted node.
    pub free: i64,
}

impl ResourceAmounts {
    fn plus(self, other: Self) -> Self {
        Self {
            capacity: self.capacity.saturating_add(other.capacity),
            allocatable: self.allocatable.saturating_add(other.allocatable),
            requested: self.requested.saturating_add(other.requested),
            limits: self.limits.saturating_add(other.limits),
            free: self.free.saturating_add(other.free),
        }
    }
}

/// A snapshot of one node's room. It is cheap to take, and can be serialized after the Fleet has changed.
pub struct NodeRoom {
    /// The node that was measured.
    pub node: Arc<Node>,
    /// The amounts of cpu, memory, pods and every other resource that the node has or that its pods request.
    pub resources: Resources<ResourceAmounts>,
    unreadable_pods: Vec<Unreadable>,
    pods: Option<Vec<Arc<Pod>>>,
}

impl NodeRoom {
    /// Takes a snapshot of a node's room, without the list of its pods.
    pub fn of(host: Host<'_>) -> Self {
        let mut resources = Resources::default();
        for name in
            [&ResourceName::Cpu, &ResourceName::Memory, &ResourceName::Pods].into_iter().chain(host.resource_names())
        {
            resources.update(name, |_| ResourceAmounts {
                capacity: host.node.capacity.get(name),
                allocatable: host.node.allocatable.get(name),
                requested: host.requested(name),
                limits: host.limits(name),
                free: host.free(name),
            });
        }
        let mut unreadable_pods: Vec<_> = host.unreadable_pods().cloned().collect();
        unreadable_pods.sort_by(|a, b| a.key.cmp(&b.key));
        Self { node: Arc::clone(host.node), resources, unreadable_pods, pods: None }
    }

    /// Takes a snapshot of a node's room, with the list of its unfinished pods.
    pub fn with_pods(host: Host<'_>) -> Self {
        let mut pods: Vec<_> = host.pods().filter(|pod| !pod.phase.is_finished()).cloned().collect();
        pods.sort_by(|a, b| a.key().cmp(&b.key()));
        Self { pods: Some(pods), ..Self::of(host) }
    }

    /// Whether the node is Ready, and neither cordoned nor being deleted.
    fn is_schedulable(&self) -> bool {
        self.node.ready && !self.node.unschedulable && !self.node.terminating
    }

    /// Whether the node would accept one more pod, if the pod tolerated its taints and were small enough.
    fn takes_pods(&self) -> bool {
        self.is_schedulable() && self.unreadable_pods.is_empty() && self.resources.get(&ResourceName::Pods).free > 0
    }
}

/// The totals of the nodes that share a label value.
#[derive(Debug, Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    /// The label's value, or null for the group of nodes that lack the label.
    pub group: Option<Text>,
    /// The number of nodes in the group.
    pub nodes: usize,
    /// The number of those nodes that are Ready.
    pub ready_nodes: usize,
    /// The sums of the nodes' amounts, by resource.
    pub resources: Resources<ResourceAmounts>,
    /// The sums of `free` over only the nodes that are Ready, and neither cordoned nor being deleted.
    pub schedulable_free: Resources,
    /// The largest pod that still fits on one node of the group, or null if no node accepts pods.
    pub largest_pod: Option<LargestPod>,
}

/// The largest pod that still fits. Different nodes may have the most cpu and the most memory, so both are given.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LargestPod {
    /// The free room of the node with the most free cpu.
    pub by_cpu: FreeRoom,
    /// The free room of the node with the most free memory.
    pub by_memory: FreeRoom,
}

/// The free room of one node.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "Gap")]
pub struct FreeRoom {
    /// The node's name.
    pub node: Text,
    /// The free cpu, in millicores.
    pub cpu: i64,
    /// The free memory, in bytes.
    pub memory: i64,
}

impl Group {
    fn add(&mut self, room: &NodeRoom) {
        self.nodes += 1;
        self.ready_nodes += usize::from(room.node.ready);
        for (name, amounts) in room.resources.iter() {
            self.resources.update(name, |sum| sum.plus(amounts));
            let free = if room.is_schedulable() { amounts.free } else { 0 };
            self.schedulable_free.update(name, |sum| sum.saturating_add(free));
        }
        if !room.takes_pods() {
            return;
        }
        let free = |name| room.resources.get(name).free.max(0);
        let room_left = FreeRoom {
            node: room.node.name.clone(),
            cpu: free(&ResourceName::Cpu),
            memory: free(&ResourceName::Memory),
        };
        let largest = self
            .largest_pod
            .get_or_insert_with(|| LargestPod { by_cpu: room_left.clone(), by_memory: room_left.clone() });
        if (room_left.cpu, room_left.memory) > (largest.by_cpu.cpu, largest.by_cpu.memory) {
            largest.by_cpu = room_left.clone();
        }
        if (room_left.memory, room_left.cpu) > (largest.by_memory.memory, largest.by_memory.cpu) {
            largest.by_memory = room_left;
        }
    }
}

/// Sums the nodes for each value of `label`, sorted by value. Without a label, all nodes are one group.
pub fn summarize<'a>(rooms: impl IntoIterator<Item = &'a NodeRoom>, label: Option<&Text>) -> Vec<Group> {
    let mut groups = BTreeMap::<_, Group>::new();
    for room in rooms {
        groups.entry(label.and_then(|label| room.node.labels.get(label))).or_default().add(room);
    }
    groups.into_iter().map(|(value, group)| Group { group: value.cloned(), ..group }).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{fleet, node, pod};

    #[test]
    fn a_node_shows_its_first_addresses_and_every_resource() {
        let addresses = [
            ("InternalDNS", "a.internal"),
            ("InternalIP", "fd00::1"),
            ("InternalIP", "10.0.0.1"),
            ("ExternalDNS", "a.example.com"),
        ];
        let addresses = addresses.map(|(kind, address)| json!({"type": kind, "address": address}));
        let gpu = json!({"spec": {"containers": [{"resources": {"requests": {"a.io/gpu": 2}}}]}});
        let fleet = fleet([
            node("a", json!({"status": {"addresses": addresses, "allocatable": {"cpu": "3920m"}}})),
            pod("web", "a", json!({})),
            pod("gpu", "a", gpu),
            pod("done", "a", json!({"status": {"phase": "Succeeded"}})),
        ]);
        let json = serde_json::to_value(NodeRoom::with_pods(fleet.hosts().next().unwrap()).report(&Default::default()))
            .unwrap();
        assert_eq!([&json["internalAddress"], &json["externalAddress"]], ["fd00::1", "a.example.com"]);
        let cpu = json!({"capacity": 4000, "allocatable": 3920, "requested": 1000, "limits": 0, "free": 2920});
        assert_eq!(json["resources"]["cpu"], cpu);
        assert_eq!(json["resources"]["a.io/gpu"]["free"], -2);
        assert_eq!(json["pods"].as_array().unwrap().iter().map(|pod| &pod["name"]).collect::<Vec<_>>(), ["gpu", "web"]);
    }

    #[test]
    fn the_largest_pod_fits_on_one_open_node() {
        let sized = |cpu, memory| json!({"status": {"allocatable": {"cpu": cpu, "memory": memory}}});
        let fleet = fleet([
            node("wide", sized("8", "2")),
            node("deep", sized("2", "8")),
            node("cordoned", json!({"spec": {"unschedulable": true}})),
            node("full", json!({"status": {"allocatable": {"pods": "0"}}})),
            node("down", json!({"metadata": {"labels": {"pool": "b"}}, "status": {"conditions": []}})),
        ]);
        let rooms: Vec<_> = fleet.hosts().map(NodeRoom::of).collect();
        let groups = serde_json::to_value(summarize(&rooms, Some(&"pool".into()))).unwrap();
        assert_eq!(groups[0]["resources"]["cpu"]["free"], 18_000);
        assert_eq!([&groups[0]["schedulableFree"]["cpu"], &groups[1]["schedulableFree"]["cpu"]], [14_000, 0]);
        let expected = json!({
            "byCpu": {"node": "wide", "cpu": 8000, "memory": 2},
            "byMemory": {"node": "deep", "cpu": 2000, "memory": 8},
        });
        assert_eq!(groups[0]["largestPod"], expected);
        assert_eq!(
            json!([groups[1]["group"], groups[1]["readyNodes"], groups[1]["largestPod"]]),
            json!(["b", 0, null])
        );
        assert_eq!(summarize(&rooms, None).len(), 1);
    }
}
