//! What the disruption controller says of a node, where it is installed.

use nodekeep_api::{BlockerCode, BlockerState, BlockingObject};
use nodekeep_client::{Kind, Wire, json_kind};
use nodekeep_fleet::{Entry, Text, wire::Identity};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
pub(crate) struct ManagedNode {
    metadata: Identity,
    spec: nodekeep_api::ManagedNodeSpec,
    #[serde(default)]
    status: Status,
}

/// Codes are kept as text, since the controller may be newer than we are.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: Option<Text>,
    due: Option<Text>,
    blocked_by: Vec<Blocker>,
    disruption: DisruptionStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DisruptionStatus {
    waiting_for: Option<Text>,
}

/// How far a node is on its way out, as its ManagedNode says.
#[derive(Clone, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Retirement")]
pub(crate) struct DisruptionView {
    #[serde(skip)]
    pub(crate) node_uid: Box<str>,
    /// `Active`, or a step of a disruption, such as `Draining`.
    phase: Text,
    /// Why it should go, if it should.
    due: Option<Text>,
    blocked_by: Box<[Blocker]>,
    /// Only where one node was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    waiting_for: Option<Text>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Blocker {
    code: Text,
    /// `Waiting` if the blocker passes by itself, or `Stuck` if someone must act.
    #[serde(skip_serializing_if = "Option::is_none")]
    state: Option<Text>,
    /// Only where one node was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<Text>,
    /// The object at fault, if there is one. Only where one node was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    object: Option<Box<BlockingObject>>,
}

impl DisruptionView {
    /// Without the messages and objects, which may name pods. Blockers that are then alike are given once.
    pub(crate) fn without_details(&self) -> Self {
        let without_details =
            |it: &Blocker| Blocker { code: it.code.clone(), state: it.state.clone(), message: None, object: None };
        let mut blocked_by: Vec<_> = self.blocked_by.iter().map(without_details).collect();
        blocked_by.dedup();
        Self { blocked_by: blocked_by.into(), waiting_for: None, ..self.clone() }
    }
}

impl Wire for ManagedNode {
    type Record = Entry<DisruptionView>;
    json_kind!(Kind::of::<nodekeep_api::ManagedNode>());

    fn into_record(self) -> Result<Self::Record, String> {
        let Status { phase, due, mut blocked_by, disruption } = self.status;
        // An earlier version of the controller writes no state.
        for blocker in blocked_by.iter_mut().filter(|blocker| blocker.state.is_none()) {
            let code = serde_json::from_value::<BlockerCode>(blocker.code.as_str().into());
            let state = code.map_or(BlockerState::Stuck, BlockerCode::usual_state);
            blocker.state = Some(Text::from(&format!("{state:?}")));
        }
        let facts = DisruptionView {
            node_uid: self.spec.node_uid.into(),
            phase: phase.unwrap_or_else(|| "Active".into()),
            due,
            blocked_by: blocked_by.into(),
            waiting_for: disruption.waiting_for,
        };
        Ok(Entry { key: self.metadata.key().into(), facts })
    }
}
