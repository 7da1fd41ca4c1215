//! What a new node must have to count as the replacement of a node.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::Time;

/// The work that a node was doing before it was cordoned. Its replacement must be able to do the same work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplacementNeeds {
    /// The policy's node selector. It is stored so that the replacement can be found even if the policy is deleted.
    pub selector: String,
    /// Only a node created after this time can be the replacement.
    #[schemars(with = "Time")]
    pub newcomers_after: Timestamp,
    /// The node's labels. If the policy is deleted, a policy that selects these labels counts the node as in flight.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// The node's taints, each as `key:effect`. The replacement may have these taints, and those that the policy
    /// expects.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<String>,
    /// The DaemonSets that had a Ready pod on the node, each as `namespace/name`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub daemon_sets: Vec<String>,
    /// The extended resources that the node's workloads requested, in total.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub resources: BTreeMap<String, i64>,
}
