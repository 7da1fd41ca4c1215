//! What has been asked of a provider or a gate on a node's behalf.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Reason, schema::Time};

/// A node as a provider is told of it. It is kept, since the Node may go before the provider is done.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Machine {
    /// The name of the Node.
    pub node: String,
    /// Its UID.
    #[serde(rename = "nodeUID")]
    pub node_uid: String,
    /// Its provider ID.
    #[serde(rename = "providerID")]
    pub provider_id: String,
    /// Its zone.
    pub zone: String,
    /// Its boot ID. With another, the Node stands for a machine that has been replaced in place.
    #[serde(rename = "bootID")]
    pub boot_id: String,
    /// The namespace of the Cluster API Machine that the Node names.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub machine_namespace: String,
    /// The name of that Machine.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub machine_name: String,
}

/// The operation that the provider has in hand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Call {
    /// How often it has begun, failed and been resumed.
    pub retries: i32,
    /// Whether it is known to have begun. It is then only followed.
    pub begun: bool,
}

/// A machine that is added before the drain.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Surge {
    /// The policy's selector, by which the new node is found even if the policy is deleted.
    pub selector: String,
    /// The new node is created after this.
    #[schemars(with = "Time")]
    pub newcomers_after: Timestamp,
    /// Whether the provider has added it.
    #[serde(default)]
    pub added: bool,
    /// Its node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine: Option<Machine>,
    /// Set once the disruption backs out, and the machine is to be removed again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undo: Option<Undo>,
}

/// A surge that is being taken back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Undo {
    /// Why the disruption backs out.
    pub message: String,
    /// Whether that counts as a failed drain.
    #[serde(default)]
    pub failed: bool,
    /// When the new node was found to run no workload. It is cordoned from then on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub idle_since: Option<Timestamp>,
}

/// Something that has gone wrong with a machine. It halts the policy until that is resumed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Mishap")]
pub struct MachineFailure {
    /// When.
    #[schemars(with = "Time")]
    pub at: Timestamp,
    /// What, as a stable code.
    #[schemars(with = "String")]
    pub reason: Reason,
    /// What, in words.
    pub message: String,
}

/// The latest run of a policy's gate for this node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GateRun {
    /// When it was asked for. This tells one run from the next.
    #[schemars(with = "Time")]
    pub started_at: Timestamp,
    /// When it passed or failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub ended_at: Option<Timestamp>,
    /// Why it failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// How many runs in a row have failed.
    #[serde(default)]
    pub failures: i32,
}
