//! How far a policy's rotation has come, and the one word that sums up the policy.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ConditionType, DisruptionPolicyStatus, Mode, Reason, schema::Time};

/// How far a rotation has come. A rotation lasts for as long as any node of the policy is due or in flight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    /// The time at which the first node of the rotation was found to be due.
    #[schemars(with = "Time")]
    pub started_at: Timestamp,
    /// How many nodes have finished since then.
    pub done: i32,
    /// How many nodes have finished, are in flight or are due.
    pub total: i32,
    /// When the last node that can start is expected to finish, at the pace so far and within the policy's windows and
    /// rate. It is absent until a first node has finished, and while no node can start without someone's help.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub ends_at: Option<Timestamp>,
    /// The seconds that the finished nodes were in flight, added up. `endsAt` is estimated from it.
    pub node_seconds: i64,
    /// The most nodes that have been in flight at the same time. `endsAt` is estimated from it.
    pub most_in_flight: i32,
}

/// What a policy is doing. If several states apply, it is the first of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub enum PolicyState {
    /// The spec has an error.
    Invalid,
    /// A failure has stopped the policy until someone resumes it.
    Halted,
    /// Someone has paused the policy.
    Paused,
    /// The policy's mode is Observe.
    Observing,
    /// No window is open, or a freeze is in effect, and no node is in flight.
    OutsideWindow,
    /// Some nodes are due or in flight.
    Running,
    /// No node is due or in flight.
    Idle,
}

impl DisruptionPolicyStatus {
    /// What the conditions warn of. `shown` is the message of the policy's state, which no warning repeats.
    pub fn warnings(&self, generation: i64, shown: &str) -> Vec<String> {
        use ConditionType::{HistoryFailing, NoDomains, ProviderWarning, Ready, Unlimited};
        let unready = self.conditions.get(Ready).filter(|ready| ready.status == crate::Truth::False);
        let others = [HistoryFailing, Unlimited, NoDomains, ProviderWarning]
            .into_iter()
            .filter_map(|kind| self.conditions.get(kind));
        let messages = unready.into_iter().chain(others).map(|condition| condition.message.clone());
        let mut warnings: Vec<_> = messages.filter(|message| message != shown).collect();
        if self.observed_generation != generation {
            warnings
                .push("the controller has not seen the policy's latest spec: if that lasts, check that it runs".into());
        }
        warnings
    }
}

impl PolicyState {
    /// The state of a policy that has this mode and this status.
    pub fn of(mode: Mode, status: &DisruptionPolicyStatus) -> Self {
        let conditions = &status.conditions;
        if conditions.get(ConditionType::Ready).is_some_and(|ready| ready.reason == Reason::InvalidSpec) {
            Self::Invalid
        } else if conditions.holds(ConditionType::Halted) {
            Self::Halted
        } else if conditions.holds(ConditionType::Paused) {
            Self::Paused
        } else if mode == Mode::Observe {
            Self::Observing
        } else if status.in_flight > 0 {
            Self::Running
        } else if status.next_window.as_deref().is_some_and(|next| next != "open") {
            Self::OutsideWindow
        } else if status.due > 0 {
            Self::Running
        } else {
            Self::Idle
        }
    }
}
