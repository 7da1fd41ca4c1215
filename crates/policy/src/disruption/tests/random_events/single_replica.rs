//! Plays the ReplicaSet of the Deployment `solo`, which has one replica, and checks what `drain.replaceFirst` promises it.

use serde_json::{Value, json};

use super::{Sim, surroundings::emptiest_node};
use crate::{
    disruption::tests::fixtures::{owned_by, replica},
    testing::merged,
};

pub(super) fn owns(pod: &str) -> bool {
    pod.starts_with("solo-")
}

pub(super) fn deploy(sim: &mut Sim) {
    sim.add([json!({"kind": "Deployment", "metadata": {"namespace": "ns", "name": "solo"}})]);
    start_pod(sim, "n0");
}

fn start_pod(sim: &mut Sim, node: &str) {
    let metadata = json!({"labels": {"app": "solo", "pod-template-hash": "abc"}, "creationTimestamp": sim.now});
    let unready = json!({"metadata": metadata, "status": {"conditions": []}});
    let name = format!("solo-{}", sim.now.as_second());
    sim.add([replica(&name, node, merged(owned_by("apps/v1", "ReplicaSet", "solo-abc"), unready))]);
}

fn pods(sim: &Sim) -> impl Iterator<Item = (&String, &Value)> {
    sim.objects.iter().filter(|(name, _)| owns(name))
}

fn is_attached(pod: &Value) -> bool {
    pod["metadata"]["ownerReferences"][0]["kind"] == "ReplicaSet"
}

fn is_ready(pod: &Value) -> bool {
    pod["status"]["conditions"][0]["status"] == "True"
}

/// Makes the pods Ready that were started at the last call, and keeps one pod under the ReplicaSet.
pub(super) fn react(sim: &mut Sim) {
    if !sim.objects.contains_key("solo") {
        return;
    }
    let attached: Vec<_> = pods(sim).filter(|(_, pod)| is_attached(pod)).map(|(name, _)| name.clone()).collect();
    let Some((oldest, surplus)) = attached.split_first() else {
        let node = emptiest_node(sim).to_owned();
        return start_pod(sim, &node);
    };
    sim.patch(oldest, &json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}));
    sim.objects.retain(|name, _| !surplus.contains(name));
}

pub(super) fn check_eviction(sim: &Sim, evicted: &str) {
    if owns(evicted) && is_ready(&sim.objects[evicted]) {
        let has_successor = pods(sim).any(|(name, pod)| name != evicted && is_ready(pod));
        assert!(has_successor, "pod {evicted} was evicted with no Ready successor");
    }
}

pub(super) fn check_owners(sim: &Sim) {
    assert!(pods(sim).all(|(_, pod)| is_attached(pod)), "a pod is still detached");
}
