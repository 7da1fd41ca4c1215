//! The times at which a pod finished or was deleted.

use jiff::Timestamp;

use crate::{Phase, wire};

/// The times of a pod that has finished or is being deleted. Most pods have neither time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EndTimes {
    /// If the pod has finished, the latest time that appears in its status.
    pub finished: Option<Timestamp>,
    /// The pod's `deletionTimestamp`, which is the end of its grace period.
    pub deleted: Option<Timestamp>,
    /// Whether the pod was deleted with no grace period, so that only finalizers keep it.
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
        let finished = if Phase::from_wire(&status.phase).is_finished() { Some(last_reported_time()) } else { None };
        let deleted = metadata.deletion_timestamp.timestamp();
        if finished.is_none() && deleted.is_none() {
            return None;
        }
        let is_forced = deleted.is_some() && metadata.deletion_grace_period_seconds == 0;
        Some(Box::new(Self { finished, deleted, is_forced }))
    }
}
