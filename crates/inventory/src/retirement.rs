//! What the disruption controller says of a node, where it is installed.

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
    disruption: Progress,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Progress {
    waiting_for: Option<Text>,
}

/// How far a node is on its way out, as its ManagedNode says.
#[derive(Clone, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Retirement {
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
    /// Only where one node was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<Text>,
}

impl Retirement {
    /// Without the words, which may name pods.
    pub(crate) fn in_codes(&self) -> Self {
        let blocked_by = self.blocked_by.iter().map(|blocker| Blocker { message: None, ..blocker.clone() }).collect();
        Self { blocked_by, waiting_for: None, ..self.clone() }
    }
}

impl Wire for ManagedNode {
    type Record = Entry<Retirement>;
    json_kind!(Kind::of::<nodekeep_api::ManagedNode>());

    fn into_record(self) -> Result<Self::Record, String> {
        let Status { phase, due, blocked_by, disruption } = self.status;
        let facts = Retirement {
            node_uid: self.spec.node_uid.into(),
            phase: phase.unwrap_or_else(|| "Active".into()),
            due,
            blocked_by: blocked_by.into(),
            waiting_for: disruption.waiting_for,
        };
        Ok(Entry { key: self.metadata.key().into(), facts })
    }
}
