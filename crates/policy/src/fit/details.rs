//! What admission and upgrades need to know of a workload.

use std::sync::Arc;

use nodekeep_fleet::Pod;

use super::{Replaced, Surge};

/// The facts about a workload that the scheduler does not read.
#[derive(Clone, Default)]
pub struct Details {
    /// The pod's `priorityClassName`, which is empty if it names none.
    pub priority_class: String,
    /// Whether the pod has `activeDeadlineSeconds`.
    pub has_deadline: bool,
    /// Whether the workload has no `replicas`, so that applying it leaves its current scale as it is.
    pub keeps_scale: bool,
    /// The limits of the workload's rolling update, if that can start a new pod before it stops an old one.
    pub surge: Option<Surge>,
    /// What the workload replaces, once [`super::Question::replace_running`] has looked for its running pods.
    pub replaced: Option<Replaced>,
    /// The running pods that were taken away for the workload.
    pub replaced_pods: Vec<Arc<Pod>>,
}
