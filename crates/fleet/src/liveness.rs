//! Records of node Leases and of Jobs, which say whether a node or a Job is still running.

use std::time::Duration;

use jiff::Timestamp;

use crate::{Entry, wire};

/// A node's Lease.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Heartbeat {
    /// The Lease's `resourceVersion`, which changes with each renewal.
    pub version: Box<str>,
    /// When the Lease was renewed. In a freshly decoded Lease, this time comes from the node's clock.
    pub renewed: Timestamp,
    /// How long a renewal is valid.
    pub duration: Duration,
}

/// Whether a Job has finished, and with what result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobState {
    /// The Job has not finished, so its controller may still count or start pods.
    Unfinished,
    /// The Job has the `Complete` condition.
    Complete,
    /// The Job has the `Failed` condition.
    Failed,
}

impl From<wire::Lease> for Entry<Heartbeat> {
    fn from(wire::Lease { metadata, spec }: wire::Lease) -> Self {
        let key = metadata.key().into();
        let facts = Heartbeat {
            version: metadata.resource_version.into(),
            renewed: spec.renew_time.timestamp().unwrap_or_default(),
            duration: Duration::from_secs(spec.lease_duration_seconds.try_into().unwrap_or_default()),
        };
        Self { key, facts }
    }
}

impl From<&wire::JobStatus> for JobState {
    fn from(status: &wire::JobStatus) -> Self {
        let final_state = |condition: &wire::Condition| match (condition.kind.as_str(), condition.status.as_str()) {
            ("Complete", "True") => Some(Self::Complete),
            ("Failed", "True") => Some(Self::Failed),
            _ => None,
        };
        status.conditions.iter().find_map(final_state).unwrap_or(Self::Unfinished)
    }
}

impl From<wire::Job> for Entry<JobState> {
    fn from(job: wire::Job) -> Self {
        Self { key: job.metadata.key().into(), facts: (&job.status).into() }
    }
}
