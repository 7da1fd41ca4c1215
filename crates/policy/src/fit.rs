//! Whether a pod will run, where, and if not why: kube-scheduler's filters, on a what-if view of the Fleet.

mod affinity;
mod claims;
mod compat;
mod defaults;
mod evacuation;
mod filters;
mod pod_index;
mod question;
mod reason;
mod report;
mod spread;
#[cfg(test)]
mod tests;
mod what_if;
mod workload;

pub use defaults::default_resources;
pub use evacuation::Move;
pub(crate) use evacuation::{Effort, Evacuation};
pub use question::{Question, QuestionError};
pub use reason::{Reason, Verdict};
pub use report::{Detail, NodeFit, Outcome};
pub use what_if::WhatIf;
pub use workload::{MAX_REPLICAS, Manifest, Replicas, Workload};
