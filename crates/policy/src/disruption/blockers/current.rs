//! What stands in the way of retiring a node.

use jiff::Timestamp;
use nodekeep_api::{Blocker, BlockerCode, BlockerState, BlockingObject, whole_second};
use nodekeep_fleet::{KeyRef, Pod};
use serde::Serialize;

/// A [`Blocker`] without its history.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct CurrentBlocker {
    /// What, as a stable code.
    pub code: BlockerCode,
    /// Whether it passes by itself.
    pub state: BlockerState,
    /// What, in words that name the object at fault.
    pub message: String,
    /// The object at fault, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<Box<BlockingObject>>,
}

impl CurrentBlocker {
    /// An obstacle in the usual state of its code, with no object.
    pub fn new(code: BlockerCode, message: impl Into<String>) -> Self {
        Self { code, state: code.usual_state(), message: message.into(), object: None }
    }

    pub(crate) fn in_state(self, state: BlockerState) -> Self {
        Self { state, ..self }
    }

    pub(crate) fn about(self, kind: &str, key: KeyRef<'_>) -> Self {
        let object = BlockingObject { kind: kind.into(), namespace: key.namespace.into(), name: key.name.into() };
        Self { object: Some(object.into()), ..self }
    }

    pub(crate) fn about_pod(self, pod: &Pod) -> Self {
        self.about("Pod", pod.key())
    }

    /// Names a cluster-scoped object as the one at fault.
    pub(crate) fn about_named(self, kind: &str, name: &str) -> Self {
        self.about(kind, KeyRef { namespace: "", name })
    }

    /// Sorts by code, with the stuck ones of a code first, and keeps one obstacle for each code and object.
    pub fn arrange(obstacles: &mut Vec<Self>) {
        obstacles.sort_by(|a, b| (a.code, a.state, &a.object).cmp(&(b.code, b.state, &b.object)));
        obstacles.dedup_by(|a, b| a.code == b.code && a.object == b.object);
    }

    /// The state of a node with these obstacles: stuck if any of them is, and `None` if there are none.
    pub fn state_of(obstacles: &[Self]) -> Option<BlockerState> {
        obstacles.iter().map(|obstacle| obstacle.state).min()
    }

    /// The obstacles as a status holds them. Each dates from when its code first appeared in its state.
    pub fn dated(obstacles: &[Self], previous: &[Blocker], now: Timestamp) -> Vec<Blocker> {
        let date = |obstacle: &Self| {
            let Self { code, state, message, object } = obstacle.clone();
            let is_same = |old: &&Blocker| old.code == code && old.state.is_none_or(|old_state| old_state == state);
            let since = previous.iter().find(is_same).map_or(whole_second(now), |old| old.since);
            Blocker { code, message, state: Some(state), object, since }
        };
        obstacles.iter().map(date).collect()
    }
}

impl From<&Blocker> for CurrentBlocker {
    fn from(blocker: &Blocker) -> Self {
        Self {
            code: blocker.code,
            state: blocker.state.unwrap_or(blocker.code.usual_state()),
            message: blocker.message.clone(),
            object: blocker.object.clone(),
        }
    }
}
