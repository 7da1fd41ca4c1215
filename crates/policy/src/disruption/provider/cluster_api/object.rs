//! The fields that we read of Cluster API's Machines, MachineSets, MachineDeployments and Clusters, in v1beta2.

use nodekeep_fleet::wire::Meta;
use serde::Deserialize;

/// An object of any of the four kinds.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Object {
    /// The object's metadata.
    pub metadata: Meta,
    pub(super) spec: Spec,
    pub(super) status: Status,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    pub(super) cluster_name: String,
    #[serde(rename = "providerID")]
    pub(super) provider_id: String,
    pub(super) replicas: Option<u32>,
    paused: bool,
    rollout: Rollout,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Rollout {
    strategy: Strategy,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Strategy {
    #[serde(rename = "type")]
    kind: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    pub(super) node_ref: NodeRef,
    replicas: u32,
    conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct NodeRef {
    pub(super) name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Condition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
    message: String,
}

impl Object {
    /// Drops the conditions that we do not read. A Machine has a dozen.
    pub fn slimmed(mut self) -> Self {
        self.status.conditions.retain(|condition| ["UpToDate", "RollingOut"].contains(&&*condition.kind));
        self.status.conditions.shrink_to_fit();
        self
    }

    /// The name of the Cluster that the object belongs to.
    pub(super) fn cluster_name(&self) -> &str {
        &self.spec.cluster_name
    }

    /// Whether the object is being deleted.
    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.timestamp().is_some()
    }

    /// The kind and name of the object's controller.
    pub(super) fn owner(&self) -> Option<(&str, &str)> {
        let owners = &self.metadata.owner_references;
        let owner = owners.iter().find(|owner| owner.controller)?;
        Some((&owner.kind, &owner.name))
    }

    pub(super) fn has_label(&self, key: &str) -> bool {
        self.metadata.labels.iter().any(|label| label.key == key)
    }

    pub(super) fn is_paused(&self) -> bool {
        self.spec.paused || self.metadata.annotation("cluster.x-k8s.io/paused").is_some()
    }

    pub(super) fn has_replicas(&self) -> bool {
        self.spec.replicas.unwrap_or_default() > 0 || self.status.replicas > 0
    }

    pub(super) fn rolls_on_delete(&self) -> bool {
        self.spec.rollout.strategy.kind == "OnDelete"
    }

    /// The message of a condition that has this status.
    pub(super) fn condition(&self, kind: &str, status: &str) -> Option<&str> {
        let found = self.status.conditions.iter().find(|it| it.kind == kind && it.status == status);
        found.map(|condition| condition.message.as_str())
    }
}
