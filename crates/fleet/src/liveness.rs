//! What tells whether a node or a Job is still at work.

use std::time::Duration;

use jiff::Timestamp;

use crate::{Entry, wire};

/// A node's Lease.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Heartbeat {
    /// Its `resourceVersion`, which changes with each renewal.
    pub version: Box<str>,
    /// When it was renewed. As it is read, that is by the node's clock.
    pub renewed: Timestamp,
    /// How long a renewal holds.
    pub duration: Duration,
}

/// How far a Job has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobState {
    /// It may still count or start pods.
    Unfinished,
    /// It has succeeded.
    Complete,
    /// It has given up.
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
        let ending = |condition: &wire::Condition| match (condition.kind.as_str(), condition.status.as_str()) {
            ("Complete", "True") => Some(Self::Complete),
            ("Failed", "True") => Some(Self::Failed),
            _ => None,
        };
        status.conditions.iter().find_map(ending).unwrap_or(Self::Unfinished)
    }
}

impl From<wire::Job> for Entry<JobState> {
    fn from(job: wire::Job) -> Self {
        Self { key: job.metadata.key().into(), facts: (&job.status).into() }
    }
}
