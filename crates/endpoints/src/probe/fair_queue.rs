//! Chooses the probe that starts next. Namespaces take turns, and so do the resources within each namespace, so a
//! resource that asks for too much delays only itself.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use nodekeep_fleet::{Key, Text};

use super::{
    limits::{InFlight, ProbeLimits},
    tick::{TICKS_PER_SECOND, Tick},
    timetable::{Job, Pace, Timetable},
};

/// Each resource with a timetable is in either `sleeping` or `turns`.
pub(super) struct FairQueue<J> {
    timetables: HashMap<Arc<Key>, Timetable<J>>,
    /// The resources that have nothing due, each with the time of its next job.
    sleeping: BTreeSet<(Tick, Arc<Key>)>,
    /// The resources that may have a job due. The first resource of the first namespace goes next.
    turns: VecDeque<(Text, VecDeque<Arc<Key>>)>,
    in_flight: InFlight,
    starts_per_second: u32,
    now: Tick,
    /// The starts that the rate still allows in this tick, multiplied by the ticks in a second.
    allowance: u32,
}

impl<J: Job> FairQueue<J> {
    pub(super) fn new(limits: ProbeLimits) -> Self {
        Self {
            timetables: HashMap::new(),
            sleeping: BTreeSet::new(),
            turns: VecDeque::new(),
            in_flight: InFlight::new(limits.in_flight),
            starts_per_second: limits.per_second.get(),
            now: Tick::default(),
            allowance: limits.per_second.get(),
        }
    }

    /// Replaces the resource's jobs.
    pub(super) fn set_jobs(&mut self, resource: &Arc<Key>, period: Duration, jobs: impl Iterator<Item = (Tick, J)>) {
        let mut timetable = self.remove(resource).unwrap_or_else(Timetable::new);
        timetable.replace_jobs(period, jobs);
        if let Some(due) = timetable.first_due() {
            self.sleeping.insert((due, Arc::clone(resource)));
            self.timetables.insert(Arc::clone(resource), timetable);
        }
    }

    /// Removes the resource's jobs. Those in flight still count until they finish.
    pub(super) fn remove(&mut self, resource: &Arc<Key>) -> Option<Timetable<J>> {
        let timetable = self.timetables.remove(resource)?;
        let was_sleeping = timetable.first_due().is_some_and(|due| self.sleeping.remove(&(due, Arc::clone(resource))));
        if !was_sleeping {
            self.turns.retain_mut(|(_, resources)| {
                resources.retain(|other| other != resource);
                !resources.is_empty()
            });
        }
        Some(timetable)
    }

    pub(super) fn pace(&self, resource: &Key) -> Pace {
        self.timetables.get(resource).map(|timetable| timetable.pace).unwrap_or_default()
    }

    /// Moves the clock to `now`, and calls `changed` with each resource that has become or stopped being throttled.
    pub(super) fn advance(&mut self, now: Tick, mut changed: impl FnMut(&Key)) {
        while self.sleeping.first().is_some_and(|(due, _)| *due <= now)
            && let Some((_, resource)) = self.sleeping.pop_first()
        {
            match self.turns.iter_mut().find(|(namespace, _)| *namespace == resource.namespace) {
                Some((_, resources)) => resources.push_back(resource),
                None => self.turns.push_back((resource.namespace.clone(), [resource].into())),
            }
        }
        if now == self.now {
            return;
        }
        self.now = now;
        // Only a fraction of a start is carried over, so an idle time earns no burst.
        self.allowance = (self.allowance % TICKS_PER_SECOND).saturating_add(self.starts_per_second);
        for resource in self.turns.iter().flat_map(|(_, resources)| resources) {
            if self.timetables.get_mut(resource).is_some_and(|timetable| timetable.update_pace(now)) {
                changed(resource);
            }
        }
    }

    /// Starts a job, unless none is due or the limits allow none. The caller must call [`Self::finish`] when it ends.
    pub(super) fn start_next(&mut self) -> Option<(Arc<Key>, J)> {
        if self.allowance < TICKS_PER_SECOND {
            return None;
        }
        for _ in 0..self.turns.len() {
            let (namespace, mut resources) = self.turns.pop_front()?;
            let started = self.start_one_of(&mut resources);
            if !resources.is_empty() {
                self.turns.push_back((namespace, resources));
            }
            if started.is_some() {
                return started;
            }
        }
        None
    }

    fn start_one_of(&mut self, resources: &mut VecDeque<Arc<Key>>) -> Option<(Arc<Key>, J)> {
        for _ in 0..resources.len() {
            let resource = resources.pop_front()?;
            if !self.in_flight.has_room_for(&resource) {
                resources.push_back(resource);
                continue;
            }
            let timetable = self.timetables.get_mut(&resource)?;
            let job = timetable.start_next(self.now);
            match timetable.first_due() {
                Some(due) if due > self.now => drop(self.sleeping.insert((due, Arc::clone(&resource)))),
                _ => resources.push_back(Arc::clone(&resource)),
            }
            if let Some(job) = job {
                self.allowance -= TICKS_PER_SECOND;
                self.in_flight.begin(&resource);
                return Some((resource, job));
            }
        }
        None
    }

    /// Frees the socket of a job, and returns whether another job may be waiting for it.
    pub(super) fn finish(&mut self, resource: &Arc<Key>) -> bool {
        self.in_flight.end(resource);
        !self.turns.is_empty() && self.allowance >= TICKS_PER_SECOND
    }

    /// Returns the next time at which a job may start, or `None` if there are no jobs.
    pub(super) fn next_wake(&self) -> Option<Tick> {
        if !self.turns.is_empty() {
            return Some(self.now.next());
        }
        self.sleeping.first().map(|(due, _)| *due)
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeMap, num::NonZeroU32};

    use super::*;
    use crate::probe::timetable::Claim;

    const SECOND: Duration = Duration::from_secs(1);

    /// A job that is due a second after its last start, and that holds its socket for this long.
    #[derive(Clone)]
    struct Lasting(Duration);

    impl Job for Lasting {
        fn claim(&self, now: Tick) -> Claim {
            Claim { has_started: true, ask_again: now + SECOND }
        }
    }

    struct Run {
        queue: FairQueue<Lasting>,
        now: Tick,
        running: Vec<(Tick, Arc<Key>)>,
        most_running: usize,
    }

    fn key(name: &str) -> Arc<Key> {
        let (namespace, name) = name.split_once('/').unwrap();
        Arc::new(Key::new(namespace, name))
    }

    impl Run {
        fn new(in_flight: usize, per_second: u32) -> Self {
            let queue = FairQueue::new(ProbeLimits { in_flight, per_second: NonZeroU32::new(per_second).unwrap() });
            Self { queue, now: Tick::default(), running: Vec::new(), most_running: 0 }
        }

        fn set(&mut self, name: &str, jobs: usize, lasting: Duration) {
            self.queue.set_jobs(&key(name), SECOND, std::iter::repeat_n((self.now, Lasting(lasting)), jobs));
        }

        /// Runs for ten seconds, and returns the number of starts of each resource.
        fn starts(&mut self) -> BTreeMap<String, usize> {
            let mut starts = BTreeMap::new();
            for _ in 0..10 * TICKS_PER_SECOND {
                self.now = self.now.next();
                self.queue.advance(self.now, |_| ());
                loop {
                    for (_, resource) in self.running.extract_if(.., |(end, _)| *end <= self.now) {
                        self.queue.finish(&resource);
                    }
                    let Some((resource, job)) = self.queue.start_next() else { break };
                    *starts.entry(resource.to_string()).or_default() += 1;
                    self.running.push((self.now + job.0, resource));
                    self.most_running = self.most_running.max(self.running.len());
                }
            }
            starts
        }

        fn is_throttled(&self, name: &str) -> bool {
            self.queue.pace(&key(name)).is_throttled
        }
    }

    #[test]
    fn jobs_that_never_end_leave_sockets_for_those_that_come_later() {
        let mut run = Run::new(512, 10_000);
        for name in ["a/one", "a/two", "b/one"] {
            run.set(name, 10_000, 600 * SECOND);
            run.starts();
        }
        for name in ["b/light", "c/light"] {
            run.set(name, 5, SECOND / 5);
        }
        assert_eq!(run.starts(), [("b/light".into(), 50), ("c/light".into(), 50)].into());
        assert!(run.most_running <= 512);
        let throttled = ["a/one", "a/two", "b/one", "b/light", "c/light"].map(|name| run.is_throttled(name));
        assert_eq!(throttled, [true, true, true, false, false]);
    }

    #[test]
    fn many_resources_whose_jobs_never_end_leave_sockets_in_their_own_namespace() {
        let mut run = Run::new(512, 10_000);
        for number in 0..30 {
            run.set(&format!("a/heavy-{number}"), 1000, 600 * SECOND);
            run.starts();
        }
        for name in ["a/light", "b/light"] {
            run.set(name, 5, SECOND / 5);
        }
        assert_eq!(run.starts(), [("a/light".into(), 50), ("b/light".into(), 50)].into());
    }

    #[test]
    fn the_rate_is_shared_between_namespaces_and_then_between_resources() {
        let mut run = Run::new(512, 1000);
        for name in ["a/one", "a/two", "a/three", "b/one"] {
            run.set(name, 5000, Duration::ZERO);
        }
        run.set("a/light", 5, Duration::ZERO);
        let starts = run.starts();
        let expected = [50, 1650, 1650, 1650, 5000];
        assert_eq!(["a/light", "a/one", "a/two", "a/three", "b/one"].map(|name| starts[name]), expected);
        assert!(run.is_throttled("b/one") && !run.is_throttled("a/light"));

        run.set("b/one", 10, Duration::ZERO);
        run.queue.remove(&key("a/one"));
        let starts = run.starts();
        assert_eq!((starts["b/one"], starts.get("a/one")), (100, None));
        assert!(!run.is_throttled("b/one"));
    }

    #[test]
    fn a_rate_below_one_start_in_a_tick_is_kept() {
        let mut run = Run::new(512, 3);
        run.set("a/one", 100, Duration::ZERO);
        assert_eq!(run.starts()["a/one"], 30);
    }
}
