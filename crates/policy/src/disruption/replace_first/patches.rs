//! The merge patches that detach a pod from its ReplicaSet and give it back.
//!
//! Each is made from the pod's whole JSON, because it must repeat the other owner references, and is valid only for that
//! `resourceVersion`.

use jiff::Timestamp;
use nodekeep_fleet::{Detachment, wire};
use serde::Deserialize;
use serde_json::{Value, json};

/// Returns `None` unless `replica_set` controls the pod, and a Deployment controls `replica_set`.
pub fn patch_to_detach(pod: &Value, replica_set: &wire::Meta, now: Timestamp) -> Option<Value> {
    let metadata = wire::Meta::deserialize(pod.get("metadata")?).ok()?;
    metadata.owner_references.iter().find(|owner| owner.controller && owner.uid == replica_set.uid)?;
    let deployment =
        replica_set.owner_references.iter().find(|owner| owner.controller && owner.kind == "Deployment")?;
    let detachment = Detachment { replica_set: replica_set.name.clone(), uid: replica_set.uid.clone(), at: now };
    let annotation = serde_json::to_string(&detachment).ok()?;
    Some(with_controller(pod, ["Deployment", &deployment.name, &deployment.uid], &annotation.into()))
}

/// Returns `None` if the pod is not detached, or is being deleted.
pub fn patch_to_reattach(pod: &Value) -> Option<Value> {
    let metadata = wire::Meta::deserialize(pod.get("metadata")?).ok()?;
    let detachment = Detachment::of(&metadata).filter(|_| metadata.deletion_timestamp.timestamp().is_none())?;
    Some(with_controller(pod, ["ReplicaSet", &detachment.replica_set, &detachment.uid], &Value::Null))
}

/// The reference has no `blockOwnerDeletion`, which needs further rights where owner references are enforced.
fn with_controller(pod: &Value, [kind, name, uid]: [&str; 3], annotation: &Value) -> Value {
    let controller = json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": uid, "controller": true});
    let owners = pod.pointer("/metadata/ownerReferences").and_then(Value::as_array).into_iter().flatten();
    let others = owners.filter(|owner| owner.get("controller") != Some(&Value::Bool(true))).cloned();
    let owners: Vec<_> = std::iter::once(controller).chain(others).collect();
    json!({"metadata": {"ownerReferences": owners, "annotations": {Detachment::ANNOTATION: annotation}}})
}
