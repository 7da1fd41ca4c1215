//! `spec.due.unhealthy`, `spec.due.reboot` and `spec.provider.reboot` of a DisruptionPolicy.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::provider::OBJECT_NAME;
use crate::Duration;

/// When a node counts as unhealthy, and how it is repaired.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "size(self.conditions) > 0",
    "message": "due.unhealthy with no conditions would repair nothing: list one, \
                such as {type: Ready, statuses: ['False', Unknown], for: 10m}",
}]))]
pub struct Unhealthy {
    /// The node is due for repair once any one of these conditions has been bad for long enough.
    #[schemars(length(max = 32))]
    pub conditions: Vec<ConditionRule>,
    /// How an unhealthy node is repaired.
    ///
    /// - `Replace`: The provider replaces the node's machine.
    /// - `Reboot`: The node is rebooted, at most once a day. This needs `provider.reboot`.
    /// - `RebootThenReplace`: The node is rebooted. It is replaced if it does not come back, or is due for repair again
    ///   within a day. This needs `provider.reboot`.
    #[serde(default)]
    pub action: RepairAction,
}

/// A condition of a Node that makes the node unhealthy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "size(self.statuses) > 0",
    "message": "a condition with no statuses would never match: list its bad statuses, such as ['True']",
}, {
    "rule": "!(self.type == 'Ready' && 'True' in self.statuses)",
    "message": "Ready is True on a healthy node, so this would repair every node: write statuses: ['False', Unknown]",
}, {
    "rule": "!(self.type in ['MemoryPressure', 'DiskPressure', 'PIDPressure', 'NetworkUnavailable'] && 'False' in self.statuses)",
    "message": "this condition is False on a healthy node, so this would repair every node: write statuses: ['True']",
}, {
    "rule": "!('True' in self.statuses && 'False' in self.statuses)",
    "message": "a condition is either True or False on a healthy node, so this would repair every node: list only the bad one",
}, {
    "rule": "!(self.type in ['ready', 'READY', 'NotReady'])",
    "message": "no node has this condition: write type: Ready",
}]))]
pub struct ConditionRule {
    /// The type of the Node's condition, such as `Ready` or `KernelDeadlock`. A node that lacks it is not bad.
    #[serde(rename = "type")]
    #[schemars(length(min = 1, max = 316))]
    pub kind: String,
    /// The statuses of the condition that are bad: `"True"`, `"False"` or `Unknown`. In YAML, quote the first two.
    #[schemars(length(max = 3))]
    pub statuses: Vec<ConditionStatus>,
    /// How long the condition must have been bad, such as `10m`. Bad times are added up until it has been good for 10
    /// minutes.
    #[serde(rename = "for")]
    pub duration: Duration,
}

impl ConditionRule {
    /// Whether the rule is known to match a node that has nothing wrong with it.
    pub fn matches_healthy_node(&self) -> bool {
        match self.kind.as_str() {
            "Ready" => self.statuses.contains(&ConditionStatus::True),
            "MemoryPressure" | "DiskPressure" | "PIDPressure" | "NetworkUnavailable" => {
                self.statuses.contains(&ConditionStatus::False)
            }
            _ => [ConditionStatus::True, ConditionStatus::False].iter().all(|status| self.statuses.contains(status)),
        }
    }
}

/// The status of a Node's condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConditionStatus {
    /// The condition applies to the node.
    True,
    /// The condition does not apply to the node.
    False,
    /// Whoever reports the condition has stopped doing so.
    Unknown,
}

impl ConditionStatus {
    /// The status as a Node has it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::True => "True",
            Self::False => "False",
            Self::Unknown => "Unknown",
        }
    }
}

/// How an unhealthy node is repaired.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RepairAction {
    /// The provider replaces the node's machine.
    #[default]
    Replace,
    /// The node is rebooted.
    Reboot,
    /// The node is rebooted, and is replaced if that does not help.
    RebootThenReplace,
}

/// How a node says that it needs a reboot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.condition) != has(self.label)",
    "message": "due.reboot needs exactly one of condition and label, such as reboot: {condition: RebootRequired}",
}, {
    "rule": "!has(self.condition) || self.condition != 'Ready'",
    "message": "Ready is True on a healthy node, so this would reboot every node: name another condition",
}]))]
pub struct RebootSignal {
    /// The node needs a reboot while its condition of this type is True.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 316))]
    pub condition: Option<String>,
    /// The node needs a reboot while it has the label with this key, with any value but `false`. Whatever sets the label
    /// must remove it after the reboot.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 317))]
    pub label: Option<String>,
}

/// The settings of the Job that reboots a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.timeout.matches('[1-9]')",
    "message": "reboot.timeout must be above zero: write a duration such as 15m",
}]))]
pub struct RebootProvider {
    /// The name of a suspended CronJob. Each Job is created from its template, with the environment variables
    /// `NODEKEEP_ACTION=reboot`, `NODEKEEP_NODE` and `NODEKEEP_BOOT_ID`.
    #[schemars(length(max = 52), pattern(OBJECT_NAME))]
    pub cron_job_name: String,
    /// The namespace of the CronJob and its Jobs. The default is the controller's own. The chart's value
    /// `disruption.providers.reboot.namespaces` grants the rights in another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern(OBJECT_NAME))]
    pub namespace: Option<String>,
    /// If true, the Job's pod runs on the node that it reboots. Otherwise it runs on any other node. Only the latter can
    /// reboot a node whose kubelet is dead.
    #[serde(default)]
    pub on_node: bool,
    /// How long the node may take to be Ready with a new boot ID. It then has as long again for its DaemonSet pods to be
    /// Ready, and to stop asking for a reboot. If it takes longer, the policy halts.
    #[serde(default = "quarter_of_an_hour")]
    pub timeout: Duration,
}

fn quarter_of_an_hour() -> Duration {
    Duration::from_secs(900)
}
