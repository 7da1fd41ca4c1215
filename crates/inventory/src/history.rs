//! Summarizes a NodeDisruption, which is the record of one attempt to disrupt a node.

use nodekeep_client::{Kind, Wire, json_kind};
use nodekeep_fleet::wire::Identity;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::IgnoredAny};

/// The fields that the inventory reads. Codes stay strings, because a newer controller may write unknown ones.
#[derive(Deserialize)]
pub(crate) struct NodeDisruption {
    metadata: Identity,
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    node: String,
    policy: String,
    reason: String,
    #[serde(default)]
    message: String,
    requested_by: Option<String>,
    started_at: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    outcome: Option<String>,
    message: Option<String>,
    ended_at: Option<String>,
    replacement: Option<String>,
    pods: Vec<IgnoredAny>,
}

/// The summary of one attempt to disrupt a node.
#[derive(Clone, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Attempt {
    /// The name of the NodeDisruption, which has the full record.
    name: String,
    node: String,
    policy: String,
    /// Why the node was due, as a code such as `Expired`.
    reason: String,
    /// Why the node was due, as a sentence for people.
    message: String,
    /// The user who asked for the disruption, if one did.
    #[serde(skip_serializing_if = "Option::is_none")]
    requested_by: Option<String>,
    started_at: String,
    /// `InProgress`, `Completed`, `BackedOut`, `Failed` or `Unknown`.
    outcome: String,
    /// The explanation of the outcome, if the record has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    outcome_message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ended_at: Option<String>,
    /// The name of the node that has replaced this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    replacement: Option<String>,
    /// The number of pods in the record.
    pods: usize,
}

impl Wire for NodeDisruption {
    type Record = Attempt;
    json_kind!(Kind::of::<nodekeep_api::NodeDisruption>());

    fn into_record(self) -> Result<Attempt, String> {
        let Self { metadata, spec, status } = self;
        Ok(Attempt {
            name: metadata.name,
            node: spec.node,
            policy: spec.policy,
            reason: spec.reason,
            message: spec.message,
            requested_by: spec.requested_by,
            started_at: spec.started_at,
            outcome: status.outcome.unwrap_or_else(|| "InProgress".into()),
            outcome_message: status.message.filter(|message| !message.is_empty()),
            ended_at: status.ended_at,
            replacement: status.replacement,
            pods: status.pods.len(),
        })
    }
}
