//! Fit: on which nodes a pod can be scheduled, and why it cannot be scheduled on the others.
//!
//! This module runs kube-scheduler's default filters on a [`WhatIf`], which is a view of the Fleet in which nodes can
//! be removed and pods can be placed without changing the Fleet itself.

mod admission;
mod affinity;
mod claims;
mod companions;
mod compat;
mod defaults;
mod details;
mod drivers;
mod evacuation;
mod filters;
mod new_claims;
#[cfg(test)]
mod newer_kubernetes_tests;
mod not_counted;
mod outage;
mod pending;
mod pod_index;
mod question;
mod reason;
mod replace;
mod report;
mod scale_up;
mod scheduler;
mod shape;
mod spread;
#[cfg(test)]
mod tests;
mod what_if;
mod workload;

pub use companions::Companions;
pub use defaults::default_resources;
pub use details::Details;
pub use evacuation::Move;
pub(crate) use evacuation::{Effort, Evacuation};
pub use new_claims::{ClaimClass, ClaimSource, ClaimSpec};
pub use not_counted::NotCounted;
pub use pending::PodExplanation;
pub use question::{Question, QuestionError};
pub use reason::{Reason, Verdict};
pub use replace::{Portion, Replaced, Surge};
pub use report::{Detail, NodeFit, Outcome};
pub use scale_up::{MAX_NODES_TO_ADD, NodesToAdd, ScaleUp};
pub(crate) use shape::new_node_like;
pub use what_if::WhatIf;
pub use workload::{MAX_REPLICAS, Manifest, Replicas, Workload};
