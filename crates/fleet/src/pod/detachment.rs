//! The annotation of a pod that has been taken from its ReplicaSet, so that the ReplicaSet starts another.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::wire;

/// Everything that is needed to give a detached pod back. It is stored on users' pods, so its fields never change.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Detachment {
    /// The name of the ReplicaSet that controlled the pod.
    pub replica_set: String,
    /// The UID of that ReplicaSet.
    pub uid: String,
    /// When the pod was detached.
    pub at: Timestamp,
}

impl Detachment {
    /// The key of the annotation, whose value is this struct as JSON.
    pub const ANNOTATION: &str = "nodekeep.dev/detached-from";

    /// The annotation counts only while a Deployment controls the pod, because people copy annotations into templates.
    pub fn of(metadata: &wire::Meta) -> Option<Self> {
        metadata.owner_references.iter().find(|owner| owner.controller && owner.kind == "Deployment")?;
        serde_json::from_str(metadata.annotation(Self::ANNOTATION)?).ok()
    }
}
