//! What stands in the way of retiring a node.

use jiff::Timestamp;
use nodekeep_api::{Blocker, BlockerCode, whole_second};
use serde::Serialize;

/// A [`Blocker`] without its history.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Obstacle {
    /// What, as a stable code.
    pub code: BlockerCode,
    /// What, in words that name the object at fault.
    pub message: String,
}

impl Obstacle {
    /// Pairs them.
    pub fn new(code: BlockerCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    /// As a status holds them: each since its code first appeared.
    pub fn dated(obstacles: &[Self], previous: &[Blocker], now: Timestamp) -> Vec<Blocker> {
        let date = |Self { code, message }: &Self| {
            let before = previous.iter().find(|blocker| blocker.code == *code);
            let since = before.map_or(whole_second(now), |blocker| blocker.since);
            Blocker { code: *code, message: message.clone(), since }
        };
        obstacles.iter().map(date).collect()
    }
}
