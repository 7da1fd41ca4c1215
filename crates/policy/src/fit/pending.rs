//! Explains why a pod is Pending, and draws one conclusion from the verdicts of all nodes.

use std::sync::Arc;

use nodekeep_fleet::{CatalogKind, Fleet, Host, Phase, Pod, ResourceName, Role};
use serde::Serialize;

use super::{NodeFit, Reason, Verdict, WhatIf, Workload, report::summarize};

/// The stable code of the conclusion about a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
enum Conclusion {
    NotPending,
    Terminating,
    Scheduled,
    Nominated,
    Fits,
    SchedulingGated,
    Unknown,
    NoNodes,
    LargerThanAnyNode,
    LargerThanAllowedNodes,
    NoFreeRoom,
    NoNodeSelected,
    RuledOut,
}

/// Why a pod is Pending.
#[derive(Debug, Serialize)]
pub struct PodExplanation {
    code: Conclusion,
    /// The conclusion, as a sentence that says what to do.
    pub message: String,
    /// A one-line summary of the nodes' verdicts. It is empty if the pod does not wait for the scheduler.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub summary: String,
    /// Each node's verdict. The list is empty if the pod does not wait for the scheduler.
    pub nodes: Vec<NodeFit>,
}

impl PodExplanation {
    /// Explains `pod`, which is one of the Fleet's. `unreadable` lists the kinds that could not be read.
    pub fn new(fleet: &Fleet, unreadable: &[CatalogKind], pod: &Arc<Pod>) -> Self {
        if let Some((code, message)) = past_scheduling(pod) {
            return Self { code, message, summary: String::new(), nodes: Vec::new() };
        }
        // The pod keeps its own claims, which a successor would get anew.
        let workload = Workload { is_successor: false, ..Workload::successor_of(pod) };
        let nodes = WhatIf::new(fleet, unreadable, |_| false).judge(&workload);
        let (code, message) = conclude(fleet, pod, &nodes);
        Self { code, message, summary: summarize(&nodes), nodes }
    }

    /// Whether the pod waits for the scheduler, and no node is known to take it.
    pub fn lacks_a_node(&self) -> bool {
        use Conclusion::*;
        !matches!(self.code, NotPending | Terminating | Scheduled | Nominated | Fits)
    }
}

/// Returns the conclusion about a pod that does not wait for the scheduler.
fn past_scheduling(pod: &Pod) -> Option<(Conclusion, String)> {
    if pod.phase != Phase::Pending {
        let place = pod.node.as_ref().map(|node| format!(" on node {node}")).unwrap_or_default();
        return Some((Conclusion::NotPending, format!("the pod is not Pending: its phase is {:?}{place}", pod.phase)));
    }
    if pod.terminating {
        return Some((Conclusion::Terminating, "the pod is being deleted, so it will not start".into()));
    }
    let node = pod.node.as_ref()?;
    let message = format!(
        "the pod is scheduled to node {node}, and its containers have not all started: \
         look at its images, volumes and init containers with kubectl describe pod"
    );
    Some((Conclusion::Scheduled, message))
}

fn conclude(fleet: &Fleet, pod: &Pod, nodes: &[NodeFit]) -> (Conclusion, String) {
    if let Some(gate) = &pod.placement.gate {
        let message = format!("the scheduler ignores the pod until the owner of scheduling gate {gate} removes it");
        return (Conclusion::SchedulingGated, message);
    }
    if let Some(node) = nodes.iter().find(|node| node.verdict == Verdict::Fits) {
        let message =
            format!("the pod fits on node {} now: if it stays Pending, check that its scheduler runs", node.name);
        return (Conclusion::Fits, message);
    }
    if let Some(node) = &pod.nominated_node {
        let message = format!("the pod is nominated to node {node}, and waits for the pods that it preempted to end");
        return (Conclusion::Nominated, message);
    }
    if let Some(node) = nodes.iter().find(|node| node.verdict == Verdict::Unknown) {
        return (Conclusion::Unknown, format!("the pod may fit on node {}, but {}", node.name, reasons_of(node)));
    }
    let Some(closest) = nodes.iter().min_by_key(|node| node.reasons.len()) else {
        return (Conclusion::NoNodes, "the cluster has no node: add one".into());
    };
    let all: Vec<_> = fleet.hosts().collect();
    if let Some(excess) = excess(pod, &all, |host, name| host.node.allocatable.get(name), "allocatable") {
        let message = format!("the pod is larger than any node: {excess}. Lower its requests, or add a larger node");
        return (Conclusion::LargerThanAnyNode, message);
    }
    let allowed = nodes.iter().filter(|node| node.reasons.iter().all(is_about_room));
    let allowed: Vec<_> = allowed.filter_map(|node| fleet.host(&node.name)).collect();
    if !allowed.is_empty() {
        return lack_of_room(pod, &allowed);
    }
    if nodes.iter().all(|node| node.reasons.contains(&Reason::NodeAffinity)) {
        let message = "no node matches the pod's node selector or affinity: correct it, or add a node that matches";
        return (Conclusion::NoNodeSelected, message.into());
    }
    let message = format!(
        "more free room would not help, because another rule excludes every node. Node {} comes closest: {}",
        closest.name,
        reasons_of(closest)
    );
    (Conclusion::RuledOut, message)
}

/// Returns the conclusion about a pod that only a lack of room keeps off the `allowed` nodes.
fn lack_of_room(pod: &Pod, allowed: &[Host<'_>]) -> (Conclusion, String) {
    if let Some(excess) = excess(pod, allowed, room_when_empty, "beside its DaemonSet and static pods") {
        let message = format!(
            "the pod is larger than any node that it may use: {excess}. Lower its requests, or add a larger node"
        );
        return (Conclusion::LargerThanAllowedNodes, message);
    }
    let message = "the pod would fit on an empty node, but those that it may use are too full: \
                   add a node, or lower the requests of this pod or of others";
    (Conclusion::NoFreeRoom, message.into())
}

/// Says which requests of the pod are too large, if none of `hosts` has the `room` for all of them. `measure` names
/// that room in the message.
fn excess(
    pod: &Pod,
    hosts: &[Host<'_>],
    room: impl Fn(Host<'_>, &ResourceName) -> i64,
    measure: &str,
) -> Option<String> {
    let requests = &pod.demand.requests;
    if hosts.iter().any(|host| requests.iter().all(|(name, wanted)| wanted <= room(*host, name))) {
        return None;
    }
    let mut contested = Vec::new();
    for (name, wanted) in requests.iter() {
        let request = format!("{} {name}", name.unit().exact(wanted));
        let most = hosts.iter().map(|host| room(*host, name)).max()?;
        if most <= 0 {
            return Some(format!("it requests {request}, and no node has any {measure}"));
        }
        if most < wanted {
            return Some(format!("it requests {request}, and the largest has {} {measure}", name.unit().exact(most)));
        }
        if hosts.iter().any(|host| room(*host, name) < wanted) {
            contested.push(request);
        }
    }
    Some(format!("it requests {}, and no one node has all of that {measure}", contested.join(" and ")))
}

/// Returns what the node would have free if only the pods that belong to it remained.
fn room_when_empty(host: Host<'_>, name: &ResourceName) -> i64 {
    let staying = host.pods().filter(|pod| !pod.phase.is_finished() && (pod.mirror || pod.role == Role::Daemon));
    staying.fold(host.node.allocatable.get(name), |room, pod| room.saturating_sub(pod.demand.requests.get(name)))
}

fn is_about_room(reason: &Reason) -> bool {
    matches!(reason, Reason::Insufficient { .. } | Reason::TooManyPods { .. })
}

fn reasons_of(node: &NodeFit) -> String {
    node.reasons.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{Conclusion::*, *};
    use crate::testing::{fleet, merged, node, pod};

    /// Explains a Pending pod. Node `open` has 4 cpu, of which a DaemonSet takes 1 and another pod 1.
    fn explain(requests: &Value, changes: &Value) -> PodExplanation {
        let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "controller": true});
        let tainted = json!({
            "metadata": {"labels": {"pool": "b"}},
            "spec": {"taints": [{"key": "batch", "effect": "NoSchedule"}]},
            "status": {"allocatable": {"cpu": "8", "memory": "2Gi"}},
        });
        let pending =
            json!({"spec": {"containers": [{"resources": {"requests": requests}}]}, "status": {"phase": "Pending"}});
        let fleet = fleet([
            node("open", json!({})),
            node("tainted", tainted),
            pod("agent", "open", json!({"metadata": {"ownerReferences": [owner]}})),
            pod("web", "open", json!({})),
            pod("asked", "", merged(pending, changes)),
        ]);
        PodExplanation::new(&fleet, &[], fleet.pods().find(|pod| &*pod.name == "asked").unwrap())
    }

    #[test]
    fn the_conclusion_says_whether_waiting_or_more_nodes_can_help() {
        for (requests, code, part) in [
            (json!({"cpu": 2}), Fits, "fits on node open"),
            (json!({"cpu": 3}), NoFreeRoom, "too full"),
            (json!({"cpu": 4}), LargerThanAllowedNodes, "requests 4 cpu, and the largest has 3 beside its DaemonSet"),
            (json!({"cpu": 9}), LargerThanAnyNode, "requests 9 cpu, and the largest has 8 allocatable"),
            (json!({"cpu": 5, "memory": "3Gi"}), LargerThanAnyNode, "5 cpu and 3Gi memory, and no one node"),
            (json!({"a.io/gpu": 1}), LargerThanAnyNode, "1 a.io/gpu, and no node has any"),
        ] {
            let found = explain(&requests, &json!({}));
            assert_eq!((found.code, found.lacks_a_node()), (code, code != Fits), "{requests}");
            assert!(found.message.contains(part), "{}", found.message);
        }
    }

    #[test]
    fn the_conclusion_names_what_else_holds_a_pod() {
        for (changes, code, part) in [
            (json!({"spec": {"nodeSelector": {"pool": "typo"}}}), NoNodeSelected, "node selector"),
            (json!({"spec": {"nodeSelector": {"pool": "b"}}}), RuledOut, "tainted comes closest: taint batch"),
            (json!({"spec": {"schedulingGates": [{"name": "quota"}]}}), SchedulingGated, "gate quota"),
            (json!({"spec": {"schedulerName": "other"}}), Unknown, "uses scheduler other"),
            (json!({"status": {"nominatedNodeName": "open"}}), Nominated, "node open"),
            (json!({"spec": {"nodeName": "open"}}), Scheduled, "node open"),
            (json!({"spec": {"nodeName": "open"}, "status": {"phase": "Running"}}), NotPending, "Running on node"),
            (json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}), Terminating, "deleted"),
        ] {
            let found = explain(&json!({"cpu": 3}), &changes);
            assert_eq!(found.code, code, "{changes}");
            assert!(found.message.contains(part), "{}", found.message);
        }
    }
}
