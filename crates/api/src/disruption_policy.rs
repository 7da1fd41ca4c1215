//! DisruptionPolicy: which nodes nodekeep manages, and when and how it drains and removes them.

mod drain;
mod pace;
mod progress;
mod provider;
mod repair;
mod status;

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::{drain::*, pace::*, progress::*, provider::*, repair::*, status::*};
use crate::{Duration, LabelRequirement, LabelSelector, Period, schema::Time};

/// The nodes that the policy manages, and when and how they are drained and removed.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "nodekeep.dev",
    version = "v1alpha1",
    kind = "DisruptionPolicy",
    category = "nodekeep",
    status = "DisruptionPolicyStatus",
    doc = "A DisruptionPolicy adopts the nodes that it selects, and reports which of them are due because they have \
           expired, drifted, become empty or unhealthy, or need a reboot. In mode Enforce it also disrupts those nodes: it cordons and drains \
           them, and has a provider remove or reboot them.",
    validation = Rule::new("size(self.metadata.name) <= 63")
        .message("a policy's name is used as a label value: write a name of at most 63 characters"),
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
    "message": "mode Enforce needs a provider to remove drained nodes: add one, such as provider: {type: DrainOnly}",
}, {
    "rule": "!has(self.due.unhealthy) || self.due.unhealthy.action == 'Replace' || has(self.provider) && has(self.provider.reboot)",
    "message": "due.unhealthy.action reboots nodes, which needs a Job to do it: add provider: {reboot: {cronJobName: reboot-node}}",
}, {
    "rule": "self.mode != 'Enforce' || !has(self.due.reboot) || !has(self.provider) || has(self.provider.reboot)",
    "message": "due.reboot needs a Job to reboot nodes: add provider: {reboot: {cronJobName: reboot-node}}",
}, {
    "rule": "self.mode != 'Enforce' || !has(self.provider) || has(self.provider.type) || \
             self.due.expireAfter == 'Never' && self.due.emptyAfter == 'Never' && !has(self.due.rotateBefore) && \
             !has(self.due.expect) && (!has(self.due.unhealthy) || self.due.unhealthy.action == 'Reboot')",
    "message": "only a policy that just reboots may leave out provider.type: add it, such as type: DrainOnly",
}]))]
pub struct DisruptionPolicySpec {
    /// Selects the nodes that the policy adopts. The selector must not be empty. Control-plane nodes and nodes that
    /// Karpenter manages are never adopted.
    pub node_selector: LabelSelector,
    /// Whether the policy disrupts nodes or only reports on them.
    ///
    /// - `Observe`: The policy reports which nodes are due and what would block them. It changes no node.
    /// - `Enforce`: The policy cordons, drains and removes the nodes that are due. This mode needs `provider`.
    #[serde(default)]
    pub mode: Mode,
    /// The rules that make a node due, which means that it should be drained and removed.
    #[serde(default)]
    pub due: Due,
    /// Limits on how many nodes are disrupted at a time, and on when disruptions may happen.
    #[serde(default)]
    pub pace: Pace,
    /// The checks that a node must pass before it is drained, and the timing of the drain.
    #[serde(default)]
    pub drain: Drain,
    /// The provider that removes a node once it is drained. It is required in mode Enforce.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider: Option<Provider>,
}

/// Whether a policy disrupts nodes or only reports on them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    /// The policy reports which nodes are due and what would block them. It changes no node.
    #[default]
    Observe,
    /// The policy cordons, drains and removes the nodes that are due.
    Enforce,
}

/// The rules that make a node due, which means that it should be drained and removed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Due {
    /// The age at which a node expires, such as `21d`, or `Never`. The age counts from the Node's creation, or from the
    /// last time that its machine was replaced in place.
    pub expire_after: Period,
    /// The most by which a node's expiry is brought forward, such as `1d`, so that nodes that were created together do
    /// not expire together. Each node's UID determines its share of this duration.
    pub expire_jitter: Duration,
    /// How long a node must run no workload before it is due, such as `10m`, or `Never`. DaemonSet, mirror and finished
    /// pods do not count as workloads.
    pub empty_after: Period,
    /// A time that requests a one-off rotation. Once this time has passed, every node that was created before it counts
    /// as drifted.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>", extend("x-kubernetes-validations" = [{
        "rule": "self < timestamp('9000-01-01T00:00:00Z')",
        "message": "rotateBefore must be before the year 9000: write an earlier time, or leave it out for never",
    }]))]
    pub rotate_before: Option<Timestamp>,
    /// The labels, annotations, taints and software that each node should have. A node that differs has drifted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expect: Option<Expect>,
    /// The conditions that make a node due for repair. The chart's value `disruption.allowRepair` grants the right that this needs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unhealthy: Option<Unhealthy>,
    /// How a node says that it needs a reboot. In mode Enforce this needs `provider.reboot`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reboot: Option<RebootSignal>,
}

impl Due {
    /// Whether any rule makes a healthy node due for removal.
    pub fn retires_nodes(&self) -> bool {
        self.expire_after != Period::Never
            || self.empty_after != Period::Never
            || self.rotate_before.is_some()
            || self.expect.is_some()
    }
}

/// The labels, annotations, taints and software that each node should have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Expect {
    /// The labels that each node must have, with exactly these values.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 100))]
    pub labels: BTreeMap<String, String>,
    /// The annotations that each node must have, with exactly these values.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 100))]
    pub annotations: BTreeMap<String, String>,
    /// The taints that each node must have.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub taints: Vec<Taint>,
    /// The requirements that each node's labels must meet, such as a list of allowed instance types.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub requirements: Vec<LabelRequirement>,
    /// The name of the NodeBaseline that each node's software must match.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub baseline: Option<String>,
}

/// A node's taint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Taint {
    /// The taint's key.
    #[schemars(length(min = 1, max = 317))]
    pub key: String,
    /// The taint's value. Leave it out for a taint that has no value.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 63))]
    pub value: String,
    /// The taint's effect on pods that do not tolerate it.
    ///
    /// - `NoSchedule`: New pods are not scheduled on the node.
    /// - `PreferNoSchedule`: The scheduler avoids the node if it can.
    /// - `NoExecute`: New pods are not scheduled on the node, and running pods are evicted.
    pub effect: TaintEffect,
}

/// The effect of a taint on pods that do not tolerate it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum TaintEffect {
    /// New pods are not scheduled on the node.
    NoSchedule,
    /// The scheduler avoids the node if it can.
    PreferNoSchedule,
    /// New pods are not scheduled on the node, and running pods are evicted.
    NoExecute,
}
