//! `spec.drain` of a DisruptionPolicy: the checks before a drain, and the timing of the drain.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Duration;

/// The checks that a node must pass before it is drained, and the timing of the drain.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.timeout.matches('[1-9]')",
    "message": "drain.timeout must be above zero: write a duration such as 1h",
}, {
    "rule": "!has(self.forceAfter) || self.forceAfter.matches('[1-9]')",
    "message": "forceAfter must be above zero: write a duration such as 24h, or leave it out to never force a drain",
}, {
    "rule": "!has(self.waitForJobs) || self.waitForJobs.matches('[1-9]')",
    "message": "waitForJobs must be above zero: leave it out to evict the pods of Jobs without waiting",
}]))]
pub struct Drain {
    /// If true, a node is disrupted only if its pods are known to fit on the other nodes.
    pub require_fit: bool,
    /// If true, a node is cordoned only if the PodDisruptionBudgets of its pods allow a disruption. Evictions respect
    /// PodDisruptionBudgets whatever this is set to.
    #[serde(rename = "checkPDBsFirst")]
    pub check_pdbs_first: bool,
    /// The kinds of local data that may be lost when a node is removed. Any other kind blocks the node.
    ///
    /// - `EmptyDir`: A workload's writable emptyDir volume.
    /// - `HostPath`: A workload's writable hostPath volume.
    /// - `LocalVolume`: A bound PersistentVolume that no other node can use. Its pods need not fit on another node.
    #[schemars(length(max = 3))]
    pub allow_local_data: Vec<LocalData>,
    /// How long to wait after cordoning a node. The node's pods are then checked again, before the first eviction.
    pub settle_time: Duration,
    /// If set, a cordoned node waits up to this long for the running pods of Jobs to finish, even pods that have opted
    /// out of disruption. After that time the remaining pods are evicted, but if one of them has opted out, the
    /// disruption is aborted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_for_jobs: Option<Duration>,
    /// How long to wait between taking a node out of load balancers and evicting its first pod.
    pub load_balancer_delay: Duration,
    /// How long a drain may take before the disruption is aborted. The node is tried again after an hour, and that
    /// delay doubles with each further failure. The time starts after `waitForJobs` and `loadBalancerDelay`.
    pub timeout: Duration,
    /// If set, `timeout` does not abort the drain. Once the drain has taken this long, the pods that cannot be evicted are
    /// deleted, despite their PodDisruptionBudgets and opt-outs. The time starts after `waitForJobs` and
    /// `loadBalancerDelay`, and does not run while the controller is down.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub force_after: Option<Duration>,
    /// If set, a Deployment starts a new pod before its last Ready pod is evicted, or before an eviction that its
    /// PodDisruptionBudget would never allow. The chart's value `disruption.allowReplaceFirst` grants the rights that this needs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replace_first: Option<ReplaceFirst>,
}

/// The settings for starting a Deployment's new pod before the old one is evicted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.timeout.matches('[1-9]')",
    "message": "replaceFirst.timeout must be above zero: write a duration such as 10m",
}]))]
pub struct ReplaceFirst {
    /// How long the new pod may take to be Ready. After that the old pod is kept, and the disruption is aborted.
    pub timeout: Duration,
}

impl Default for ReplaceFirst {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(600) }
    }
}

impl Default for Drain {
    fn default() -> Self {
        Self {
            require_fit: true,
            check_pdbs_first: true,
            allow_local_data: vec![LocalData::EmptyDir],
            settle_time: Duration::from_secs(15),
            wait_for_jobs: None,
            load_balancer_delay: Duration::default(),
            timeout: Duration::from_secs(3600),
            force_after: None,
            replace_first: None,
        }
    }
}

/// A kind of data that is lost when its node is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum LocalData {
    /// A workload's writable emptyDir volume.
    EmptyDir,
    /// A workload's writable hostPath volume.
    HostPath,
    /// A bound PersistentVolume that no other node can use. If its loss is allowed, its pods need not fit elsewhere.
    LocalVolume,
}
