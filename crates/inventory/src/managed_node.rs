//! Reads each node's disruption status from its ManagedNode. ManagedNodes exist only if the disruption controller is
//! installed.

use nodekeep_api::{BlockerCode, BlockerState, BlockingObject, marks};
use nodekeep_client::{Header, Kind, Wire, WireHeader};
use nodekeep_fleet::{Entry, KeyRef, Text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::IgnoredAny};

#[derive(Deserialize)]
pub(crate) struct ManagedNode {
    metadata: WireHeader,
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
    conditions: Vec<Condition>,
    initialized_at: Option<IgnoredAny>,
    mishap: Option<Cause>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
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
    /// Whether the disruption controller has ever seen the node Ready.
    #[serde(skip)]
    pub(crate) has_been_ready: bool,
    /// The name of the DisruptionPolicy that manages the node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) policy: Option<Text>,
    /// The phase is `Active` if the node is not being disrupted. Otherwise it is the current step, such as `Draining`.
    pub(crate) phase: Text,
    /// The reason why the node is due for disruption, or null if it is not due.
    due: Option<Text>,
    /// The blockers that keep the node from being disrupted now.
    blocked_by: Box<[Blocker]>,
    /// What the disruption is waiting for. It is set only in the reply for a single node.
    #[serde(skip_serializing_if = "Option::is_none")]
    waiting_for: Option<Text>,
    /// How the node differs from what its policy expects. It is set only in the reply for a single node.
    #[serde(skip_serializing_if = "Option::is_none")]
    drift: Option<Box<Cause>>,
    /// Why the node is due for repair, or else for a reboot. It is set only in the reply for a single node.
    #[serde(skip_serializing_if = "Option::is_none")]
    problem: Option<Box<Cause>>,
    /// What failed in the node's latest disruption. It is set only in the reply for a single node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) failure: Option<Box<Cause>>,
}

/// Why a node has drifted or needs a repair or a reboot, or why its disruption has failed.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Cause {
    /// The cause, as a stable code.
    reason: Text,
    /// The cause, as a sentence for people.
    message: Text,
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
    /// Whether the node is due, and its disruption has not started.
    pub(crate) fn is_queued(&self) -> bool {
        self.due.is_some() && *self.phase == *"Active"
    }

    /// Whether the node has a blocker that stays until someone acts.
    pub(crate) fn is_stuck(&self) -> bool {
        self.blocked_by.iter().any(|blocker| blocker.state.as_deref() != Some("Waiting"))
    }

    /// Returns a copy without the messages and objects, which may name pods. Repeated blockers are then merged.
    pub(crate) fn without_details(&self) -> Self {
        let without_details =
            |it: &Blocker| Blocker { code: it.code.clone(), state: it.state.clone(), message: None, object: None };
        let mut blocked_by: Vec<_> = self.blocked_by.iter().map(without_details).collect();
        blocked_by.dedup();
        Self {
            blocked_by: blocked_by.into(),
            waiting_for: None,
            drift: None,
            problem: None,
            failure: None,
            ..self.clone()
        }
    }
}

impl Wire for ManagedNode {
    type Record = Entry<DisruptionView>;

    fn kind() -> Kind {
        Kind::of::<nodekeep_api::ManagedNode>()
    }

    fn identity(&self) -> (KeyRef<'_>, &str) {
        self.metadata.identity()
    }

    fn into_record(self) -> Result<Self::Record, String> {
        let Status { phase, due, mut blocked_by, disruption, conditions, initialized_at, mishap } = self.status;
        let header = Header::from(self.metadata);
        // Earlier versions of the controller write no state, so it is derived from the code.
        for blocker in blocked_by.iter_mut().filter(|blocker| blocker.state.is_none()) {
            let code = serde_json::from_value::<BlockerCode>(blocker.code.as_str().into());
            let state = code.map_or(BlockerState::Stuck, BlockerCode::usual_state);
            blocker.state = Some(Text::from(&format!("{state:?}")));
        }
        let cause = |kind: &str| {
            let condition = conditions.iter().find(|it| it.r#type == kind && it.status == "True")?;
            Some(Box::new(Cause { reason: Text::from(&condition.reason), message: Text::from(&condition.message) }))
        };
        let facts = DisruptionView {
            node_uid: self.spec.node_uid.into(),
            has_been_ready: initialized_at.is_some(),
            policy: header.labels.value(marks::POLICY).map(Text::from),
            phase: phase.unwrap_or_else(|| "Active".into()),
            due,
            blocked_by: blocked_by.into(),
            waiting_for: disruption.waiting_for,
            drift: cause("Drifted"),
            problem: cause("Unhealthy").or_else(|| cause("RebootRequired")),
            failure: mishap.map(Box::new),
        };
        Ok(Entry { key: header.key, facts })
    }
}
