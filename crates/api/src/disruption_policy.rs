//! DisruptionPolicy: which nodes we look after, and when they should go.

mod drain;
mod pace;
mod provider;
mod status;

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::{drain::*, pace::*, provider::*, status::*};
use crate::{Duration, LabelRequirement, LabelSelector, Period, schema::Time};

/// Which nodes to look after, and when they should go.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "nodekeep.dev",
    version = "v1alpha1",
    kind = "DisruptionPolicy",
    category = "nodekeep",
    status = "DisruptionPolicyStatus",
    doc = "Adopts the nodes that it selects, says when each is due, and in mode Enforce retires it.",
    validation = Rule::new("size(self.metadata.name) <= 63")
        .message("the name becomes a label value: write at most 63 characters"),
    printcolumn(name = "Mode", type_ = "string", json_path = ".spec.mode"),
    printcolumn(name = "Nodes", type_ = "integer", json_path = ".status.nodes"),
    printcolumn(name = "Due", type_ = "integer", json_path = ".status.due"),
    printcolumn(name = "Expired", type_ = "integer", priority = 1, json_path = ".status.expired"),
    printcolumn(name = "Drifted", type_ = "integer", priority = 1, json_path = ".status.drifted"),
    printcolumn(name = "Empty", type_ = "integer", priority = 1, json_path = ".status.empty"),
    printcolumn(name = "In-Flight", type_ = "integer", json_path = ".status.inFlight"),
    printcolumn(name = "Allowed", type_ = "string", json_path = ".status.allowance"),
    printcolumn(name = "Next-Window", type_ = "string", json_path = ".status.nextWindow"),
    printcolumn(name = "Halted", type_ = "string", json_path = ".status.conditions[?(@.type==\"Halted\")].reason"),
    printcolumn(name = "Paused", type_ = "string", json_path = ".status.conditions[?(@.type==\"Paused\")].status"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Message",
        type_ = "string",
        priority = 1,
        json_path = ".status.conditions[?(@.type==\"Ready\")].message"
    )
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.mode != 'Enforce' || has(self.provider)",
    "message": "mode Enforce needs a provider, such as provider: {type: DrainOnly}",
}]))]
pub struct DisruptionPolicySpec {
    /// The nodes to adopt. Control-plane nodes and Karpenter's are never adopted.
    pub node_selector: LabelSelector,
    /// Whether to act.
    #[serde(default)]
    pub mode: Mode,
    /// When a node should go.
    #[serde(default)]
    pub due: Due,
    /// How fast nodes may go.
    #[serde(default)]
    pub pace: Pace,
    /// How a node is emptied.
    #[serde(default)]
    pub drain: Drain,
    /// What removes a drained node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider: Option<Provider>,
}

/// Whether a policy acts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    /// It only says which nodes are due, and what would block them.
    #[default]
    Observe,
    /// It retires them.
    Enforce,
}

/// When a node should go.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Due {
    /// A node has expired this long after its creation, such as `21d`.
    pub expire_after: Period,
    /// Brings each node's expiry forward by a fixed share of this, so that nodes made together do not expire together.
    pub expire_jitter: Duration,
    /// A node is due once it has run no workload for this long, such as `10m`.
    pub empty_after: Period,
    /// Once this time has passed, every node created before it has drifted.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>", extend("x-kubernetes-validations" = [{
        "rule": "self < timestamp('9000-01-01T00:00:00Z')",
        "message": "write a time before the year 9000, or leave it out for never",
    }]))]
    pub rotate_before: Option<Timestamp>,
    /// What a node should look like. One that does not has drifted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expect: Option<Expect>,
}

/// What a node should look like.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Expect {
    /// Labels that it must have, with these values.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 100))]
    pub labels: BTreeMap<String, String>,
    /// Annotations that it must have, with these values.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 100))]
    pub annotations: BTreeMap<String, String>,
    /// Taints that it must have.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub taints: Vec<Taint>,
    /// Tests that its labels must pass.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub requirements: Vec<LabelRequirement>,
    /// The name of the NodeBaseline that its software must match.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub baseline: Option<String>,
}

/// A node's taint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Taint {
    /// Its key.
    #[schemars(length(min = 1, max = 317))]
    pub key: String,
    /// Its value. Leave it out for a taint without one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 63))]
    pub value: String,
    /// Its effect.
    pub effect: TaintEffect,
}

/// How hard a taint pushes pods away.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum TaintEffect {
    /// New pods stay away.
    NoSchedule,
    /// New pods avoid the node if they can.
    PreferNoSchedule,
    /// Running pods leave too.
    NoExecute,
}
