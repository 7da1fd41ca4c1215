//! The record of a pod.

mod end_times;
mod eviction;
mod role;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

pub use self::{
    end_times::EndTimes,
    eviction::{EvictionAnnotations, LocalStorage},
    role::Role,
};
use crate::{Claim, Claims, Demand, KeyRef, Labels, Placement, QuantityError, Shared, Text, pooled, wire};

/// What we keep of a Pod. Replicas share everything but their name.
#[derive(Debug, PartialEq, Eq)]
pub struct Pod {
    /// Its namespace.
    pub namespace: Text,
    /// Its name.
    pub name: Box<str>,
    /// The node that it is bound to.
    pub node: Option<Text>,
    /// While it is unbound, the node where the scheduler is making room for it.
    pub nominated_node: Option<Text>,
    /// Its phase.
    pub phase: Phase,
    /// Whether it is being deleted.
    pub terminating: bool,
    /// Whether it only mirrors a static pod, which the kubelet runs from a file.
    pub mirror: bool,
    /// Whether its `Ready` condition is true.
    pub ready: bool,
    /// Whether it is an ordinary workload or belongs to its node.
    pub role: Role,
    /// In seconds, which take half the room of a `Timestamp`.
    created: i64,
    /// When it finished, or was deleted.
    pub ending: Option<Box<EndTimes>>,
    /// Where on its node it can write.
    pub scratch: LocalStorage,
    /// What it says about being evicted.
    pub wishes: Option<Box<EvictionAnnotations>>,
    /// Its labels.
    pub labels: Shared<Labels>,
    /// The object that controls it.
    pub owner: Option<Shared<Owner>>,
    /// What it takes from its node.
    pub demand: Shared<Demand>,
    /// Where it may run.
    pub placement: Shared<Placement>,
    /// Its volumes and devices.
    pub claims: Option<Box<Claims>>,
}

/// Where a pod is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub enum Phase {
    /// Not all of its containers have started.
    Pending,
    /// It has started and not ended.
    Running,
    /// It has ended well.
    Succeeded,
    /// It has ended badly.
    Failed,
    /// Its node does not say.
    Unknown,
}

/// The object that controls a pod.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, JsonSchema)]
pub struct Owner {
    /// Its kind.
    #[schemars(with = "String")]
    pub kind: OwnerKind,
    /// Its name.
    pub name: Box<str>,
    /// Its `apiVersion`.
    #[serde(skip)]
    pub api_version: Text,
}

pooled!(Owner);

impl Owner {
    /// Whether it is a custom resource. The groups of Kubernetes' own workloads have no dot in their names.
    pub fn is_custom_resource(&self) -> bool {
        self.api_version.split_once('/').is_some_and(|(group, _)| group.contains('.'))
    }
}

/// The kinds of owner whose pods we treat apart.
#[derive(Debug, PartialEq, Eq, Hash, Serialize)]
pub enum OwnerKind {
    /// `apps` DaemonSet.
    DaemonSet,
    /// `apps` StatefulSet.
    StatefulSet,
    /// Any other kind, or one of those names in another API group.
    #[serde(untagged)]
    Other(Text),
}

impl OwnerKind {
    /// As an owner reference spells it.
    pub fn name(&self) -> &str {
        match self {
            Self::DaemonSet => "DaemonSet",
            Self::StatefulSet => "StatefulSet",
            Self::Other(name) => name,
        }
    }
}

impl Phase {
    /// Reads `status.phase`. A pod without one has only just been made.
    pub fn from_wire(phase: &str) -> Self {
        match phase {
            "Pending" | "" => Self::Pending,
            "Running" => Self::Running,
            "Succeeded" => Self::Succeeded,
            "Failed" => Self::Failed,
            _ => Self::Unknown,
        }
    }

    /// Whether the pod has ended for good, and so holds no room.
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

impl Pod {
    /// Its namespace and name.
    pub fn key(&self) -> KeyRef<'_> {
        KeyRef { namespace: &self.namespace, name: &self.name }
    }

    /// When it was made.
    pub fn created(&self) -> Timestamp {
        Timestamp::from_second(self.created).unwrap_or_default()
    }

    /// The name of the Job that controls it.
    pub fn job(&self) -> Option<&str> {
        let owner = self.owner.as_ref()?;
        (owner.kind.name() == "Job" && owner.api_version.starts_with("batch/")).then_some(&owner.name)
    }

    /// Whether it has an identity or a volume, so that a second copy must not start while it may still run.
    pub fn holds_state(&self) -> bool {
        self.is_owned_by(&OwnerKind::StatefulSet) || !self.volume_claims().is_empty()
    }

    /// Its PersistentVolumeClaims.
    pub fn volume_claims(&self) -> &[Claim] {
        self.claims.as_ref().map_or(&[], |claims| &claims.volumes)
    }

    /// Whether it is on its way out, and its owner need not wait for that to start a successor, as a StatefulSet must.
    fn has_left(&self) -> bool {
        self.terminating && !self.is_owned_by(&OwnerKind::StatefulSet)
    }

    /// Whether it is a workload that would need another node if its own went.
    pub fn needs_a_node(&self) -> bool {
        !(self.phase.is_finished() || self.mirror || self.role == Role::Daemon || self.has_left())
    }

    /// Whether its owner would start a pod on some other node in its place.
    pub fn would_move(&self) -> bool {
        self.needs_a_node() && self.role == Role::Workload
    }

    /// Whether an owner of this kind controls it.
    pub fn is_owned_by(&self, kind: &OwnerKind) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.kind == *kind)
    }
}

impl From<wire::OwnerReference> for Owner {
    fn from(reference: wire::OwnerReference) -> Self {
        let kind = match (reference.api_version.starts_with("apps/"), reference.kind.as_str()) {
            (true, "DaemonSet") => OwnerKind::DaemonSet,
            (true, "StatefulSet") => OwnerKind::StatefulSet,
            (_, kind) => OwnerKind::Other(kind.into()),
        };
        Self { kind, name: reference.name.into(), api_version: Text::from(&reference.api_version) }
    }
}

impl TryFrom<wire::Pod> for Pod {
    type Error = QuantityError;

    fn try_from(wire::Pod { metadata, spec, status }: wire::Pod) -> Result<Self, QuantityError> {
        let (node, labels) = (Text::non_empty(&spec.node_name), Labels::from(metadata.labels.as_slice()));
        let placement = Placement::new(&spec, &labels);
        let owner = metadata.owner_references.iter().find(|owner| owner.controller).cloned().map(Owner::from);
        Ok(Self {
            role: Role::of(&metadata, &spec, owner.as_ref(), &placement),
            namespace: Text::from(&metadata.namespace),
            nominated_node: Text::non_empty(&status.nominated_node_name).filter(|_| node.is_none()),
            node,
            phase: Phase::from_wire(&status.phase),
            terminating: metadata.deletion_timestamp.timestamp().is_some(),
            mirror: metadata.annotation("kubernetes.io/config.mirror").is_some(),
            ready: wire::Condition::ready(&status.conditions).is_some(),
            created: metadata.creation_timestamp.seconds,
            ending: EndTimes::new(&metadata, &status),
            scratch: LocalStorage::new(&metadata, &spec),
            wishes: EvictionAnnotations::new(&metadata, &status),
            placement: Shared::new(placement),
            claims: Claims::new(&metadata.name, &spec),
            labels: Shared::new(labels),
            owner: owner.map(Shared::new),
            demand: Shared::new(Demand::of(&spec, &status)?),
            name: metadata.name.into(),
        })
    }
}
