//! How a node is emptied.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Duration;

/// How a node is emptied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.timeout.matches('[1-9]')",
    "message": "timeout must be above zero",
}, {
    "rule": "!has(self.forceAfter) || self.forceAfter.matches('[1-9]')",
    "message": "forceAfter must be above zero: leave it out to force nothing",
}, {
    "rule": "!has(self.waitForJobs) || self.waitForJobs.matches('[1-9]')",
    "message": "waitForJobs must be above zero: leave it out to evict the pods of Jobs without waiting",
}]))]
pub struct Drain {
    /// A node starts only if its pods are known to fit on the others.
    pub require_fit: bool,
    /// A node starts only if its pods' PodDisruptionBudgets allow a disruption. Evictions honour them either way.
    #[serde(rename = "checkPDBsFirst")]
    pub check_pdbs_first: bool,
    /// The kinds of data on a node that may be lost with it.
    #[schemars(length(max = 3))]
    pub allow_local_data: Vec<LocalData>,
    /// How long after marking a node to check it again, before the first eviction.
    pub settle_time: Duration,
    /// If set, a cordoned node waits up to this long for the running pods of Jobs to finish, even those that opted out.
    /// After that, such pods are evicted, and one that opted out makes the node back out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_for_jobs: Option<Duration>,
    /// How long to wait between taking a node out of load balancers and evicting its first pod.
    pub load_balancer_delay: Duration,
    /// A drain that takes longer backs out. That node then waits an hour, and twice as long each further time.
    /// The time starts after `waitForJobs` and `loadBalancerDelay`.
    pub timeout: Duration,
    /// If set, a drain never times out. After this long, its pods are deleted despite their budgets and opt-outs.
    /// The time starts after `waitForJobs` and `loadBalancerDelay`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub force_after: Option<Duration>,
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
        }
    }
}

/// Data that is lost with a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum LocalData {
    /// A workload's writable emptyDir.
    EmptyDir,
    /// A workload's writable hostPath.
    HostPath,
    /// A bound PersistentVolume that no other node can use. Its pods then need no room elsewhere.
    LocalVolume,
}
