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
    /// The least time between a node's leaving load balancers and its removal.
    pub load_balancer_delay: Duration,
    /// A drain that takes longer backs out. That node then waits an hour, and twice as long each further time.
    pub timeout: Duration,
    /// If set, a drain never times out. After this long, its pods are deleted despite their budgets and opt-outs.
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
