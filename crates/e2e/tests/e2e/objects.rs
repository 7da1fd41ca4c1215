//! Objects to put in a cluster.

use serde_json::{Value, json};

/// A Ready node of 4 cores and 8 GiB in pool `a`.
pub(crate) fn node(name: &str, changes: Value) -> Value {
    let resources = json!({"cpu": "4", "memory": "8Gi", "pods": "110"});
    let node = json!({
        "metadata": {"name": name, "labels": {"pool": "a", "kubernetes.io/hostname": name}},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [{"type": "Ready", "status": "True"}],
            "nodeInfo": {"kubeletVersion": "v1.34.3", "osImage": "Ubuntu 24.04.1 LTS"},
        },
    });
    merged(node, changes)
}

/// A pod in namespace `default` that asks for `cpu`. With an empty `node` it is unbound.
pub(crate) fn pod(name: &str, node: &str, cpu: &str, changes: Value) -> Value {
    let container = json!({"name": "main", "image": "app", "resources": {"requests": {"cpu": cpu}}});
    merged(
        json!({
            "metadata": {"namespace": "default", "name": name},
            "spec": {"nodeName": node, "containers": [container]},
        }),
        changes,
    )
}

/// One of our custom resources.
pub(crate) fn custom(kind: &str, name: &str, spec: Value) -> Value {
    merged(
        json!({"apiVersion": "nodekeep.dev/v1alpha1", "kind": kind, "metadata": {"name": name}}),
        Value::from_iter([("spec", spec)]),
    )
}

/// `base` with a JSON merge patch applied.
pub(crate) fn merged(mut base: Value, changes: impl std::borrow::Borrow<Value>) -> Value {
    json_patch::merge(&mut base, changes.borrow());
    base
}
