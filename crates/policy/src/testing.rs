//! Builds Fleets from JSON for this crate's tests.

use nodekeep_fleet::{Fleet, Update, wire};
use serde_json::{Value, json};

/// A Ready node of 4 cores and 8 GiB in pool `a`, created at 2026-01-01, with `changes` merged in.
pub(crate) fn node(name: &str, changes: Value) -> Value {
    let resources = json!({"cpu": "4", "memory": "8Gi", "pods": "10"});
    let node = json!({
        "kind": "Node",
        "metadata": {"name": name, "uid": name, "creationTimestamp": "2026-01-01T00:00:00Z", "labels": {"pool": "a"}},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [{"type": "Ready", "status": "True"}],
            "nodeInfo": {"kubeletVersion": "v1.34.3", "osImage": "Ubuntu 24.04.1 LTS"},
        },
    });
    merged(node, changes)
}

/// A running pod of 1 core and 1 GiB, with `changes` merged in.
pub(crate) fn pod(name: &str, node: &str, changes: Value) -> Value {
    let pod = json!({
        "kind": "Pod",
        "metadata": {"namespace": "ns", "name": name},
        "spec": {"nodeName": node, "containers": [{"resources": {"requests": {"cpu": "1", "memory": "1Gi"}}}]},
        "status": {"phase": "Running"},
    });
    merged(pod, changes)
}

/// A Fleet of the given Node and Pod objects.
pub(crate) fn fleet(objects: impl IntoIterator<Item = Value>) -> Fleet {
    let mut fleet = Fleet::default();
    for object in objects {
        if object["kind"] == "Node" {
            let node: wire::Node = serde_json::from_value(object).unwrap();
            fleet.update_nodes(Update::Put(node.try_into().unwrap()), |_| ());
        } else {
            let pod: wire::Pod = serde_json::from_value(object).unwrap();
            fleet.update_pods(Update::Put(pod.try_into().unwrap()), |_| ());
        }
    }
    fleet
}

/// Returns `base` with the JSON merge patch `changes` applied.
pub(crate) fn merged(mut base: Value, changes: impl std::borrow::Borrow<Value>) -> Value {
    json_patch::merge(&mut base, changes.borrow());
    base
}
