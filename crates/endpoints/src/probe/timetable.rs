//! The times at which one resource's probes are due, and whether the resource gets its probe period.

use std::{
    cmp::{Ordering, Reverse},
    collections::{BinaryHeap, binary_heap::PeekMut},
    time::Duration,
};

use super::tick::Tick;

/// A resource must be late, or on time again, for this long before its status says so.
const SETTLING_TIME: Duration = Duration::from_secs(3);

/// Something that runs periodically. Several timetables may hold the same job.
pub(super) trait Job: Clone {
    /// Starts a run if one is due, and in either case says when to ask again.
    fn claim(&self, now: Tick) -> Claim;
}

pub(super) struct Claim {
    pub(super) has_started: bool,
    /// This must be later than the time of the claim.
    pub(super) ask_again: Tick,
}

/// How well a resource's probes keep their period.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Pace {
    /// Whether the resource's addresses are probed less often than its spec asks.
    pub(crate) is_throttled: bool,
    /// How long the most overdue probe has waited.
    pub(crate) delay: Duration,
}

pub(super) struct Timetable<J> {
    entries: BinaryHeap<Reverse<Entry<J>>>,
    period: Duration,
    pub(super) pace: Pace,
    /// The time since which the delay has contradicted `pace.is_throttled`.
    contradicted_since: Option<Tick>,
}

impl<J: Job> Timetable<J> {
    pub(super) fn new() -> Self {
        Self { entries: BinaryHeap::new(), period: Duration::ZERO, pace: Pace::default(), contradicted_since: None }
    }

    pub(super) fn replace_jobs(&mut self, period: Duration, jobs: impl Iterator<Item = (Tick, J)>) {
        self.period = period;
        self.entries = jobs.map(|(due, job)| Reverse(Entry { due, job })).collect();
    }

    pub(super) fn first_due(&self) -> Option<Tick> {
        self.entries.peek().map(|first| first.0.due)
    }

    /// Starts the job that has been due for longest. Returns `None` if no job is due.
    pub(super) fn start_next(&mut self, now: Tick) -> Option<J> {
        loop {
            let mut first: PeekMut<'_, _> = self.entries.peek_mut().filter(|first| first.0.due <= now)?;
            let Claim { has_started, ask_again } = first.0.job.claim(now);
            first.0.due = ask_again;
            if has_started {
                return Some(first.0.job.clone());
            }
        }
    }

    /// Measures the delay, and returns whether `pace.is_throttled` has changed.
    pub(super) fn update_pace(&mut self, now: Tick) -> bool {
        self.pace.delay = self.first_due().map(|due| now.since(due)).unwrap_or_default();
        // A probe makes up for a delay of up to half a period, so only a longer delay loses probes.
        let is_late = self.pace.delay > self.period / 2;
        if is_late == self.pace.is_throttled {
            self.contradicted_since = None;
            return false;
        }
        if now.since(*self.contradicted_since.get_or_insert(now)) < SETTLING_TIME {
            return false;
        }
        self.pace.is_throttled = is_late;
        self.contradicted_since = None;
        true
    }
}

/// Entries are compared by their time alone.
struct Entry<J> {
    due: Tick,
    job: J,
}

impl<J> Ord for Entry<J> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.due.cmp(&other.due)
    }
}

impl<J> PartialOrd for Entry<J> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<J> PartialEq for Entry<J> {
    fn eq(&self, other: &Self) -> bool {
        self.due == other.due
    }
}

impl<J> Eq for Entry<J> {}
