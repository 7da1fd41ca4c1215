//! Records when nodes start and finish, and what the others wait for meanwhile.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nodekeep_api::{BlockerCode, BlockerState, BlockingObject, ManagedNodeStatus};
use nodekeep_fleet::Text;

use super::{Forecast, PaceLimit, Wave, time_between};
use crate::disruption::{CurrentBlocker, Outcome};

/// The attempts of one node that were aborted.
#[derive(Default)]
pub(super) struct Aborts {
    pub(super) count: usize,
    /// What kept the node stuck when the last attempt was aborted.
    pub(super) blockers: Vec<CurrentBlocker>,
}

pub(super) struct Journal {
    starts_at: Timestamp,
    pub(super) last_finish: Timestamp,
    pub(super) finished: usize,
    /// The nodes that have finished, by the time at which they started.
    waves: BTreeMap<Timestamp, Vec<Text>>,
    pub(super) aborts: BTreeMap<Text, Aborts>,
    /// From each of these times on, nodes waited for this blocker.
    waits: Vec<(Timestamp, Option<CurrentBlocker>)>,
}

impl Journal {
    pub(super) fn new(starts_at: Timestamp) -> Self {
        let (waves, aborts) = Default::default();
        Self { starts_at, last_finish: starts_at, finished: 0, waves, aborts, waits: Vec::new() }
    }

    /// Records the end of an attempt. `status` is the node's last status in flight.
    pub(super) fn note_end(&mut self, node: &Text, status: &ManagedNodeStatus, outcome: Outcome, now: Timestamp) {
        if outcome == Outcome::Aborted {
            let aborts = self.aborts.entry(node.clone()).or_default();
            aborts.count += 1;
            aborts.blockers = status.blocked_by.iter().map(CurrentBlocker::from).collect();
            aborts.blockers.retain(|blocker| blocker.state == BlockerState::Stuck);
            return;
        }
        let started_at = status.disruption.as_ref().map_or(now, |disruption| disruption.started_at);
        self.waves.entry(started_at).or_default().push(node.clone());
        self.aborts.remove(node);
        self.finished += 1;
        self.last_finish = now;
    }

    /// Records what keeps more nodes from starting, from now until the next call.
    pub(super) fn note_wait(&mut self, blocker: Option<&CurrentBlocker>, now: Timestamp) {
        if self.waits.last().is_none_or(|(_, last)| last.as_ref() != blocker) {
            self.waits.push((now, blocker.cloned()));
        }
    }

    /// Whether a blocker with this code keeps more nodes from starting now.
    pub(super) fn waits_for(&self, code: BlockerCode) -> bool {
        self.waits.last().and_then(|(_, blocker)| blocker.as_ref()).is_some_and(|blocker| blocker.code == code)
    }

    pub(super) fn into_forecast(self, selected: &[Text], pods_moved: usize) -> Forecast {
        let finished: hashbrown::HashSet<_> = self.waves.values().flatten().collect();
        let stuck = selected.iter().filter(|node| !finished.contains(node)).cloned().collect();
        drop(finished);
        let limited_by = self.longest_wait();
        let wave = |(starts_at, mut nodes): (_, Vec<_>)| {
            nodes.sort();
            Wave { starts_at, nodes }
        };
        Forecast {
            nodes: selected.len(),
            finished: self.finished,
            stuck,
            starts_at: self.starts_at,
            seconds: time_between(self.starts_at, self.last_finish).get().as_secs(),
            ends_at: self.last_finish,
            pods_moved,
            waves: self.waves.into_iter().map(wave).collect(),
            limited_by,
        }
    }

    /// Waits after the last wave has started do not count, because only stuck nodes are left by then.
    fn longest_wait(&self) -> Option<PaceLimit> {
        let last_start = *self.waves.keys().next_back()?;
        let ends = self.waits.iter().skip(1).map(|(time, _)| *time).chain([last_start]);
        let mut by_code = BTreeMap::<_, Wait<'_>>::new();
        for ((since, blocker), until) in self.waits.iter().zip(ends) {
            let seconds = time_between(*since, until.min(last_start)).get().as_secs();
            if let Some(blocker) = blocker.as_ref().filter(|_| seconds > 0) {
                let wait =
                    by_code.entry(blocker.code).or_insert(Wait { blocker, seconds: 0, by_object: BTreeMap::new() });
                wait.seconds += seconds;
                *wait.by_object.entry(blocker.object.as_deref()).or_default() += seconds;
            }
        }
        let wait = by_code.into_values().max_by_key(|wait| wait.seconds)?;
        Some(PaceLimit { code: wait.blocker.code, message: wait.describe() })
    }
}

/// The time that nodes have waited for the blockers of one code.
struct Wait<'a> {
    blocker: &'a CurrentBlocker,
    seconds: u64,
    by_object: BTreeMap<Option<&'a BlockingObject>, u64>,
}

impl Wait<'_> {
    fn describe(&self) -> String {
        let main_object = self.by_object.iter().find(|(_, seconds)| 2 * **seconds > self.seconds);
        let message = &self.blocker.message;
        match (self.blocker.code, main_object.and_then(|(object, _)| *object)) {
            // The rest of this message is about one moment.
            (BlockerCode::Budget, _) => message.split(", and ").next().unwrap_or(message).into(),
            (BlockerCode::Rate, _) => "spec.pace.rate allows no more starts".into(),
            (BlockerCode::OutsideWindow, _) => "nodes start only within spec.pace.windows".into(),
            (BlockerCode::Freeze, _) => "no node starts during spec.pace.freezes".into(),
            (BlockerCode::OtherDomain, _) => "spec.pace.oneDomainAtATime finishes one domain before the next".into(),
            (BlockerCode::PodDisruptionBudget, Some(BlockingObject { namespace, name, .. })) => {
                format!("PodDisruptionBudget {namespace}/{name} lets few nodes drain at a time")
            }
            (BlockerCode::PodDisruptionBudget, None) => "PodDisruptionBudgets let few nodes drain at a time".into(),
            (BlockerCode::NoRoom, _) => "the other nodes have room for the pods of few nodes at a time".into(),
            _ => message.clone(),
        }
    }
}
