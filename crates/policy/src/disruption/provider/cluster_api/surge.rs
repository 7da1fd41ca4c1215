//! Adds one Machine to a group at most once, although a write to `replicas` has no token.
//!
//! The old Machine gets an annotation with the group's replicas and generation before they are raised. Comparing those
//! with the group's shows whether the write has happened. A group has one such write open at a time.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{DELETE_FIRST, MAX_SIZE, Object, OwnerChain};
use crate::disruption::{OperationStatus, ProviderReply, UNRELIABLE_STATE};

/// The annotation of a Machine that holds its [`SurgeRecord`].
pub const SURGE: &str = "nodekeep.dev/surge";

/// How far the surge for one Machine has come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SurgeRecord {
    /// When the disruption started. This tells one attempt from the next.
    started_at: Timestamp,
    /// The group's replicas before the surge.
    replicas: u32,
    /// The group's generation before the surge.
    generation: i64,
    /// The creation time of the group's newest Machine before the surge.
    newest: Option<Timestamp>,
    /// The Machines that were created at that time.
    newest_names: Vec<String>,
    /// The Machine that the surge has added.
    added: Option<String>,
    /// Why it is not known whether the replicas were raised.
    failure: Option<String>,
}

/// The next step of a surge.
#[derive(Debug, PartialEq)]
pub enum SurgeStep {
    /// Write this record to the old Machine, or remove its record. Then decide again.
    Record(Option<SurgeRecord>),
    /// Set the group's replicas to this, unless the group has changed since it was read.
    Raise(u32),
    /// Write nothing, and give this reply.
    Reply(ProviderReply),
}

fn record_of(machine: &Object) -> Option<SurgeRecord> {
    serde_json::from_str(machine.metadata.annotation(SURGE)?).ok()
}

impl OwnerChain<'_> {
    pub(super) fn surge_blocker(&self) -> Option<String> {
        let why = if self.is_owned_by_topology() {
            "its Cluster's topology owns its replicas, so switch surge off".into()
        } else if self.maximum().is_err() {
            "its autoscaler annotations are not whole numbers".into()
        } else {
            format!("the Machines of the older MachineSet {} must go first", self.older_set()?.metadata.name)
        };
        Some(format!("{} cannot surge: {why}", self.group()))
    }

    fn maximum(&self) -> Result<Option<u32>, std::num::ParseIntError> {
        self.scaled().metadata.annotation(MAX_SIZE).map(str::parse).transpose()
    }

    pub(super) fn surge_room(&self) -> Option<usize> {
        Some(self.maximum().ok()??.saturating_sub(self.scaled().spec.replicas.unwrap_or_default()) as usize)
    }

    /// What to wait for, if another Machine's surge must not see the replicas change yet.
    pub(super) fn unfinished_surge(&self) -> Option<String> {
        let other = self
            .siblings()
            .find(|other| record_of(other).is_some_and(|record| record.added.is_none() && record.failure.is_none()))?;
        Some(format!(
            "the surge of Machine {} to add its Machine: if its node is no longer in flight, remove its annotation {SURGE}",
            other.metadata.key()
        ))
    }

    /// The objects must hold every Machine of the group, and none may have been read before its owners.
    pub fn surge_step(&self, started_at: Timestamp, may_begin: bool) -> SurgeStep {
        let reply = |status: OperationStatus| SurgeStep::Reply(status.into());
        let Some(record) = record_of(self.machine).filter(|record| record.started_at == started_at) else {
            return if may_begin {
                self.begin_surge(started_at)
            } else {
                reply(OperationStatus::Idle(UNRELIABLE_STATE.into()))
            };
        };
        if let Some(why) = record.failure {
            return reply(OperationStatus::Failed(why));
        }
        if let Some(name) = &record.added {
            return match self.siblings().find(|other| other.metadata.name == *name && !other.is_terminating()) {
                None => {
                    reply(OperationStatus::Failed(format!("Machine {name}, which the surge added, has been deleted")))
                }
                Some(added) if added.spec.provider_id.is_empty() => reply(OperationStatus::Running(format!(
                    "Cluster API to provision Machine {}",
                    added.metadata.key()
                ))),
                Some(added) => SurgeStep::Reply(ProviderReply {
                    added_provider_id: Some(added.spec.provider_id.clone()),
                    ..OperationStatus::Done(started_at).into()
                }),
            };
        }
        let (scaled, target) = (self.scaled(), record.replicas.saturating_add(1));
        if scaled.metadata.generation == record.generation {
            return if may_begin { SurgeStep::Raise(target) } else { SurgeStep::Record(None) };
        }
        if scaled.spec.replicas != Some(target) {
            let failure = Some(format!("something else changed {} while its replicas were being raised", self.group()));
            return SurgeStep::Record(Some(SurgeRecord { failure, ..record }));
        }
        let is_new = |other: &&Object| {
            other.metadata.creation_timestamp.timestamp() >= record.newest
                && !record.newest_names.contains(&other.metadata.name)
        };
        match self.siblings().find(is_new) {
            Some(added) => SurgeStep::Record(Some(SurgeRecord {
                added: Some(added.metadata.name.clone()),
                newest_names: Vec::new(),
                ..record
            })),
            None => reply(OperationStatus::Running(format!("Cluster API to add a Machine to {}", self.group()))),
        }
    }

    fn begin_surge(&self, started_at: Timestamp) -> SurgeStep {
        let wait = |awaited| SurgeStep::Reply(OperationStatus::Idle(awaited).into());
        if let Some(why) = self.blocker().or_else(|| self.rollout()).or_else(|| self.surge_blocker()) {
            return SurgeStep::Reply(OperationStatus::Refused(why).into());
        }
        // A Machine that is leaving still counts as a replica, so no new one would come.
        let is_leaving = |other: &&Object| other.is_terminating() || other.metadata.annotation(DELETE_FIRST).is_some();
        if let Some(other) = self.siblings().find(is_leaving) {
            return wait(format!("Machine {} to go first", other.metadata.key()));
        }
        if let Some(awaited) = self.unfinished_surge() {
            return wait(awaited);
        }
        if !self.is_at_size() || self.surge_room() == Some(0) {
            return wait(format!("{} to be at its size, and below its maximum", self.group()));
        }
        let created = |machine: &Object| machine.metadata.creation_timestamp.timestamp();
        let newest = self.siblings().filter_map(created).max();
        let newest_names =
            self.siblings().filter(|other| created(other) == newest).map(|other| other.metadata.name.clone());
        SurgeStep::Record(Some(SurgeRecord {
            started_at,
            replicas: self.scaled().spec.replicas.unwrap_or_default(),
            generation: self.scaled().metadata.generation,
            newest,
            newest_names: newest_names.collect(),
            added: None,
            failure: None,
        }))
    }
}
