//! How far a pod is on its way out.

use jiff::Timestamp;

use crate::{Phase, wire};

/// The times of a pod that has finished or is being deleted. Most pods have none.
#[derive(Debug, PartialEq, Eq)]
pub struct EndTimes {
    /// If it has finished, the last time that its status tells of.
    pub finished: Option<Timestamp>,
    /// Its `deletionTimestamp`, which is the end of its grace period.
    pub deleted: Option<Timestamp>,
    /// Whether it was deleted with no grace, so that only finalizers hold it.
    pub is_forced: bool,
}

impl EndTimes {
    pub(super) fn new(metadata: &wire::Meta, status: &wire::PodStatus) -> Option<Box<Self>> {
        let last_reported_time = || {
            let containers = status.container_statuses.iter().chain(&status.init_container_statuses);
            let exits = containers.map(|container| container.state.terminated.finished_at);
            let transitions = status.conditions.iter().map(|condition| condition.last_transition_time);
            let times = exits.chain(transitions).chain([status.start_time, metadata.creation_timestamp]);
            times.filter_map(wire::Time::timestamp).max().unwrap_or_default()
        };
        let finished = Phase::from_wire(&status.phase).is_finished().then(last_reported_time);
        let deleted = metadata.deletion_timestamp.timestamp();
        let is_forced = deleted.is_some() && metadata.deletion_grace_period_seconds == 0;
        finished.or(deleted).map(|_| Box::new(Self { finished, deleted, is_forced }))
    }
}
