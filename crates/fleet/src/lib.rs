//! A compact in-memory index of a cluster's nodes and pods.
//!
//! Objects arrive as slim [`wire`] structs, become [`Node`] and [`Pod`] records, and are indexed by the [`Fleet`].
//! This crate does no I/O and reads no clock.

mod admission;
mod catalog;
mod compat;
mod daemon_set;
mod demand;
mod deployment;
mod disruption_budget;
mod index;
mod job_retries;
mod labels;
mod liveness;
mod node;
mod node_feature;
mod node_selector;
mod placement;
mod pod;
mod quantity;
mod resources;
mod selector;
mod shared;
mod store;
mod toleration;
mod update;
mod webhook;
pub mod wire;
mod workload_object;

pub use admission::{Autoscaler, PriorityClass, Quota};
pub use catalog::{
    Attachment, Catalog, CatalogKind, ClaimAccess, CsiDriver, DeviceClaim, DeviceClass, Entry, RuntimeClass,
    StorageClass, TOPOLOGY_LABELS, Volume, VolumeClaim,
};
pub use compat::*;
pub use daemon_set::DaemonSet;
pub use demand::Demand;
pub use deployment::{Deployment, RolloutStrategy};
pub use disruption_budget::{BudgetRule, DisruptionBudget, PodAmount};
pub use index::{AntiAffinityGroup, Fleet, Host, LabelGroup, OwnedPods, PodCounts, PodsPerNode};
pub use job_retries::JobRetries;
pub use labels::Labels;
pub use liveness::{Heartbeat, JobState};
pub use node::{Node, System, Taint, TaintEffect};
pub use node_feature::NodeFeature;
pub use node_selector::NodeSelector;
pub use placement::{AffinityTerm, Claim, Claims, HostPort, Placement, Spread};
pub use pod::{Detachment, EndTimes, EvictionAnnotations, LocalStorage, Owner, OwnerKind, Phase, Pod, Role};
pub use quantity::{Quantity, QuantityError};
pub use resources::{ResourceName, Resources, Unit};
pub use selector::{Operator, Requirement, Selector, SelectorError, check_label_key, check_label_value};
pub use shared::{InternPool, Pooled, Shared, Text};
pub use store::{Keyed, Store};
pub use toleration::Tolerations;
pub use update::{Key, KeyRef, Unreadable, Update};
pub use webhook::Webhook;
pub use workload_object::WorkloadObject;
