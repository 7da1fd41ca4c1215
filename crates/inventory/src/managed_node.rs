//! Reads each node's disruption status from its ManagedNode. ManagedNodes exist only if the disruption controller is
//! installed.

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

/// The status fields that the inventory reads. Codes stay strings, because a newer controller may write unknown ones.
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

/// A node's disruption status, taken from its ManagedNode.
#[derive(Clone, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Retirement")]
pub(crate) struct DisruptionView {
    #[serde(skip)]
    pub(crate) node_uid: Box<str>,
    /// The phase is `Active` if the node is not being disrupted. Otherwise it is the current step, such as `Draining`.
    phase: Text,
    /// The reason why the node is due for disruption, or null if it is not due.
    due: Option<Text>,
    /// The blockers that keep the node from being disrupted now.
    blocked_by: Box<[Blocker]>,
    /// What the disruption is waiting for. It is set only in the reply for a single node.
    #[serde(skip_serializing_if = "Option::is_none")]
    waiting_for: Option<Text>,
}

/// One reason why a node is not disrupted now.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Blocker {
    /// The reason, as a stable code.
    code: Text,
    /// The state is `Waiting` if the blocker will clear by itself, or `Stuck` if someone must act.
    #[serde(skip_serializing_if = "Option::is_none")]
    state: Option<Text>,
    /// The reason, as a sentence for people. It is set only in the reply for a single node.
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<Text>,
    /// The object that causes the blocker, if there is one. It is set only in the reply for a single node.
    #[serde(skip_serializing_if = "Option::is_none")]
    object: Option<Box<BlockingObject>>,
}

impl DisruptionView {
    /// Returns a copy without the messages and objects, which may name pods. Repeated blockers are then merged.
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
        // Earlier versions of the controller write no state, so it is derived from the code.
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
