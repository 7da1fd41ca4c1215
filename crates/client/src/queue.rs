//! A work queue of keys, with timers and per-key backoff.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fmt::Display,
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};
use tracing::{Instrument, Span};

use crate::{Cluster, Error, backoff::Backoff, metrics::Metrics};

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(60));
/// The longest timer. Timers use the monotonic clock but stand for wall-clock times, and the two clocks can drift
/// apart. So a longer timer fires early, and the reconciler sets it again.
const LONGEST_TIMER: Duration = Duration::from_secs(300);

/// When a key should be reconciled again if nothing changes in the meantime.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// The key is reconciled again only when it is added again.
    OnChange,
    /// The key is reconciled again after this delay.
    After(Duration),
}

impl Next {
    /// Requeues the key at a wall-clock time, or only on a change if `time` is `None`.
    pub fn at(time: Option<Timestamp>) -> Self {
        let Some(time) = time else { return Self::OnChange };
        // A time in the past gives a delay of zero.
        Self::After(time.duration_since(Timestamp::now()).try_into().unwrap_or_default())
    }
}

/// A queue of keys to reconcile. A key is queued once however often it is added, and is never reconciled by two workers
/// at once. Keys are dropped while the queue is not running, so a standby replica builds up no backlog.
pub struct Queue<K> {
    controller: &'static str,
    metrics: Arc<Metrics>,
    state: Mutex<Option<State<K>>>,
    wake: Notify,
}

struct State<K> {
    ready: VecDeque<K>,
    /// The keys in `ready`, and the running keys that were added again and so must run once more.
    dirty: BTreeSet<K>,
    running: BTreeSet<K>,
    timers: BTreeSet<(Instant, K)>,
    timer_of: BTreeMap<K, Instant>,
    backoffs: BTreeMap<K, Backoff>,
}

impl<K: Ord + Clone + Display> Queue<K> {
    /// Creates a queue whose metrics have `controller` as their `controller` label.
    pub fn new(controller: &'static str, cluster: &Cluster) -> Self {
        Self { controller, metrics: Arc::clone(&cluster.metrics), state: Mutex::new(None), wake: Notify::new() }
    }

    /// Queues `key` to be reconciled as soon as a worker is free.
    pub fn add(&self, key: K) {
        self.edit(|state| state.add(key));
    }

    /// Queues `key` to be reconciled after at most `delay`. If the key is added again before then, it still runs only
    /// once.
    pub fn add_within(&self, key: K, delay: Duration) {
        self.edit(|state| state.set_timer(key, delay));
    }

    /// Calls `begin`, which should add every key, and then reconciles up to `workers` keys at a time. This function
    /// never returns.
    pub async fn run<F>(&self, workers: usize, begin: impl FnOnce(), reconcile: impl Fn(K) -> F)
    where
        F: Future<Output = Result<Next, Error>>,
    {
        self.run_in_spans(workers, begin, |_| Span::none(), reconcile).await;
    }

    /// Works like [`Self::run`]. Every log line about a key, including that of a failure, has the fields of `span_of(key)`.
    pub async fn run_in_spans<F>(
        &self,
        workers: usize,
        begin: impl FnOnce(),
        span_of: impl Fn(&K) -> Span,
        reconcile: impl Fn(K) -> F,
    ) where
        F: Future<Output = Result<Next, Error>>,
    {
        let _running = Running::start(self);
        begin();
        let mut work = FuturesUnordered::new();
        loop {
            while work.len() < workers
                && let Some(key) = self.state.lock().as_mut().and_then(State::take_ready)
            {
                let reconciling = reconcile(key.clone());
                let span = span_of(&key);
                let task = async move {
                    let started = Instant::now();
                    let outcome = reconciling.await;
                    self.finish(key, &outcome, started.elapsed());
                };
                work.push(task.instrument(span));
            }
            // A timer matters only if a worker is free to take its key.
            let next_timer =
                if work.len() < workers { self.state.lock().as_ref().and_then(State::next_timer) } else { None };
            tokio::select! {
                Some(()) = work.next() => {}
                () = self.wake.notified() => {}
                () = sleep_until(next_timer.unwrap_or_else(Instant::now)), if next_timer.is_some() => {}
            }
            // Yield to other tasks. A reconciler with nothing to do never awaits, so a long queue would starve the
            // feeds.
            tokio::task::consume_budget().await;
        }
    }

    fn finish(&self, key: K, outcome: &Result<Next, Error>, took: Duration) {
        let result = match outcome {
            Ok(_) => "success",
            Err(error) if error.is_stale() => {
                tracing::debug!(%key, %error, "the cache was out of date; will retry");
                "conflict"
            }
            Err(error) => {
                tracing::warn!(%key, %error, "cannot reconcile; will retry");
                "error"
            }
        };
        self.metrics.reconciles.with_label_values(&[self.controller, result]).inc();
        self.metrics.reconcile_seconds.with_label_values(&[self.controller]).observe(took.as_secs_f64());
        self.edit(|state| state.finish(key, outcome));
    }

    fn edit(&self, edit: impl FnOnce(&mut State<K>)) {
        if let Some(state) = self.state.lock().as_mut() {
            edit(state);
            self.wake.notify_one();
        }
    }
}

/// A guard that empties the queue when the future of [`Queue::run`] is dropped.
struct Running<'a, K>(&'a Queue<K>);

impl<'a, K> Running<'a, K> {
    fn start(queue: &'a Queue<K>) -> Self {
        *queue.state.lock() = Some(State {
            ready: VecDeque::new(),
            dirty: BTreeSet::new(),
            running: BTreeSet::new(),
            timers: BTreeSet::new(),
            timer_of: BTreeMap::new(),
            backoffs: BTreeMap::new(),
        });
        Self(queue)
    }
}

impl<K> Drop for Running<'_, K> {
    fn drop(&mut self) {
        *self.0.state.lock() = None;
    }
}

impl<K: Ord + Clone> State<K> {
    fn add(&mut self, key: K) {
        if self.dirty.insert(key.clone()) && !self.running.contains(&key) {
            self.ready.push_back(key);
        }
    }

    /// Sets the timer of `key`, unless the key already has an earlier one.
    fn set_timer(&mut self, key: K, delay: Duration) {
        let at = Instant::now() + delay.min(LONGEST_TIMER);
        if self.timer_of.get(&key).is_none_or(|set| at < *set) {
            self.clear_timer(&key);
            self.timer_of.insert(key.clone(), at);
            self.timers.insert((at, key));
        }
    }

    fn clear_timer(&mut self, key: &K) {
        if let Some((key, at)) = self.timer_of.remove_entry(key) {
            self.timers.remove(&(at, key));
        }
    }

    fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(at, _)| *at)
    }

    /// Queues the keys whose timers have expired, then takes the first queued key and marks it as running.
    fn take_ready(&mut self) -> Option<K> {
        while let Some((_, key)) = self.timers.first().filter(|(at, _)| *at <= Instant::now()).cloned() {
            self.clear_timer(&key);
            self.add(key);
        }
        let key = self.ready.pop_front()?;
        self.dirty.remove(&key);
        self.clear_timer(&key);
        self.running.insert(key.clone());
        Some(key)
    }

    fn finish(&mut self, key: K, outcome: &Result<Next, Error>) {
        self.running.remove(&key);
        if self.dirty.contains(&key) {
            self.ready.push_back(key.clone());
        }
        match outcome {
            Ok(next) => {
                self.backoffs.remove(&key);
                if let Next::After(delay) = next {
                    self.set_timer(key, *delay);
                }
            }
            Err(error) => {
                let wait = self.backoffs.entry(key.clone()).or_insert(BACKOFF).next_wait();
                self.set_timer(key, wait.max(error.retry_after()));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    const MS: Duration = Duration::from_millis(1);

    /// Runs a queue for ten seconds of paused time, and gives each key with the millisecond at which it started.
    async fn starts(
        workers: usize,
        drive: impl AsyncFnOnce(&Queue<char>),
        reconcile: impl AsyncFn(char) -> Result<Next, Error>,
    ) -> Vec<(char, u128)> {
        let metrics = Arc::new(Metrics::new().unwrap());
        let queue = Queue { controller: "test", metrics, state: Mutex::new(None), wake: Notify::new() };
        queue.add('x');
        let start = Instant::now();
        let starts = Mutex::new(Vec::new());
        let run = queue.run(
            workers,
            || queue.add('a'),
            |key| {
                starts.lock().push((key, start.elapsed().as_millis()));
                reconcile(key)
            },
        );
        tokio::select! {
            biased;
            () = run => {}
            () = async { drive(&queue).await; sleep_until(start + 10_000 * MS).await } => {}
        }
        assert!(queue.state.lock().is_none());
        starts.into_inner()
    }

    async fn take_100ms(_: char) -> Result<Next, Error> {
        sleep(100 * MS).await;
        Ok(Next::OnChange)
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_added_while_running_runs_once_more_afterwards() {
        let drive = async |queue: &Queue<char>| "aaabbc".chars().for_each(|key| queue.add(key));
        assert_eq!(starts(2, drive, take_100ms).await, [('a', 0), ('b', 0), ('c', 100), ('a', 100)]);
    }

    #[tokio::test(start_paused = true)]
    async fn the_soonest_timer_serves_all() {
        let drive =
            async |queue: &Queue<char>| [500, 200, 900].into_iter().for_each(|delay| queue.add_within('b', delay * MS));
        assert_eq!(starts(1, drive, take_100ms).await, [('a', 0), ('b', 200)]);
        let again = async |_| Ok(Next::After(4000 * MS));
        assert_eq!(starts(1, async |_| (), again).await, [('a', 0), ('a', 4000), ('a', 8000)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_refusal_is_retried_no_sooner_than_it_asks() {
        let code = http::StatusCode::TOO_MANY_REQUESTS;
        let retry_after = Some(7000 * MS);
        let refused =
            async |_| Err(crate::Refusal { code, message: String::new(), names_an_object: false, retry_after }.into());
        assert_eq!(starts(1, async |_| (), refused).await, [('a', 0), ('a', 7000)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_failing_key_backs_off_alone() {
        let drive = async |queue: &Queue<char>| queue.add_within('b', 5000 * MS);
        let reconcile = async |key| if key == 'a' { Err(Error::timed_out(MS)) } else { Ok(Next::OnChange) };
        let (failing, other): (Vec<_>, Vec<_>) =
            starts(1, drive, reconcile).await.into_iter().partition(|(key, _)| *key == 'a');
        assert_eq!(other, [('b', 5000)]);
        assert!((7..=8).contains(&failing.len()), "{failing:?}");
        for (doublings, pair) in failing.windows(2).enumerate() {
            assert!((75 << doublings..=101 << doublings).contains(&(pair[1].1 - pair[0].1)), "{failing:?}");
        }
    }
}
