//! Runs each check once for all the resources that have it, period after period, and turns its results into a verdict.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
    time::Duration,
};

use nodekeep_api::EndpointState;
use nodekeep_fleet::Text;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::{Check, ProbeError, Target};
use crate::{
    model::backend::EndpointHealth,
    subscriber::{Subscriber, Subscribers},
};

/// New targets get their first check this far apart on average: soon for a few, and no burst for many.
const FIRST_CHECK_SPACING: Duration = Duration::from_millis(20);

/// The checks that are running, by their settings and target. Headers are among the settings.
#[derive(Default)]
pub(crate) struct Probers(HashMap<(Text, Target), Prober>);

/// A task of its own, so that a slow target delays no other.
struct Prober {
    results: Arc<Mutex<Results>>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Results {
    verdict: Option<EndpointHealth>,
    subscribers: Subscribers,
}

/// How soon a target needs its first check.
#[derive(Clone, Copy)]
pub(crate) enum FirstCheck {
    /// It has a verdict from before.
    Known,
    /// It is new, among so many.
    New { crowd: usize },
}

impl Probers {
    pub(crate) fn join(
        &mut self,
        check: &Arc<Check>,
        target: &Target,
        subscriber: &Arc<Subscriber>,
        urgency: FirstCheck,
    ) {
        let prober = self.0.entry((check.settings.clone(), target.clone()));
        prober
            .or_insert_with(|| Prober::start(Arc::clone(check), target.clone(), urgency))
            .results
            .lock()
            .subscribers
            .join(subscriber);
    }

    /// The check stops with its last listener.
    pub(crate) fn leave(&mut self, check: &Check, target: Target, subscriber: &Arc<Subscriber>) {
        let key = (check.settings.clone(), target);
        let is_deserted = |prober: &Prober| {
            let subscribers = &mut prober.results.lock().subscribers;
            subscribers.leave(subscriber);
            subscribers.is_empty()
        };
        if self.0.get(&key).is_some_and(is_deserted) {
            self.0.remove(&key);
        }
    }

    /// `None` until enough results in a row agree.
    pub(crate) fn verdict(&self, check: &Check, target: &Target) -> Option<EndpointHealth> {
        self.0.get(&(check.settings.clone(), target.clone()))?.results.lock().verdict.clone()
    }
}

impl Prober {
    fn start(check: Arc<Check>, target: Target, urgency: FirstCheck) -> Self {
        let first_wait = match urgency {
            FirstCheck::Known => check.period.mul_f64(fastrand::f64()),
            FirstCheck::New { crowd } => {
                let within = FIRST_CHECK_SPACING.saturating_mul(crowd.try_into().unwrap_or(u32::MAX)).min(check.period);
                check.initial_delay + within.mul_f64(fastrand::f64())
            }
        };
        let results = Arc::<Mutex<Results>>::default();
        let shared = Arc::clone(&results);
        let task = tokio::spawn(async move {
            let mut consecutive = ConsecutiveResults::default();
            let mut due = Instant::now() + first_wait;
            // A first gap of random length spreads targets that started together over the period.
            let mut gap = check.period.mul_f64(0.5 + fastrand::f64());
            loop {
                sleep_until(next_tick(due)).await;
                // Boxed, so that a waiting task holds no room for a connection.
                Box::pin(run_once(&check, &target, &mut consecutive, &shared)).await;
                due = (due + std::mem::replace(&mut gap, check.period)).max(Instant::now());
            }
        });
        Self { results, _task: AbortOnDropHandle::new(task) }
    }
}

/// Checks that are due close together run together, since waking up costs more than a check.
fn next_tick(due: Instant) -> Instant {
    const TICK_MILLIS: u64 = 100;
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    let millis = u64::try_from(due.duration_since(*EPOCH).as_millis()).unwrap_or_default();
    *EPOCH + Duration::from_millis(millis.next_multiple_of(TICK_MILLIS))
}

async fn run_once(check: &Check, target: &Target, consecutive: &mut ConsecutiveResults, results: &Mutex<Results>) {
    let started = Instant::now();
    let result = check.run(target).await;
    let Results { verdict, subscribers } = &mut *results.lock();
    for subscriber in subscribers.each().filter(|_| result != Err(ProbeError::OutOfSockets)) {
        let counters = &mut *subscriber.counters.lock();
        *(if result.is_ok() { &mut counters.probes_passed } else { &mut counters.probes_failed }) += 1;
        counters.probing += started.elapsed();
    }
    if let Some(new) = consecutive.record(check, result).filter(|new| verdict.as_ref() != Some(new)) {
        *verdict = Some(new);
        subscribers.each().for_each(|subscriber| subscriber.wake());
    }
}

#[derive(Default)]
struct ConsecutiveResults {
    passes: u32,
    failures: u32,
}

impl ConsecutiveResults {
    /// A verdict, once enough results in a row agree.
    fn record(&mut self, check: &Check, result: Result<(), ProbeError>) -> Option<EndpointHealth> {
        match result {
            Ok(()) => {
                *self = Self { passes: self.passes.saturating_add(1), failures: 0 };
                (self.passes >= check.success_threshold).then_some(EndpointHealth::READY)
            }
            Err(ProbeError::Target(reason)) => {
                *self = Self { passes: 0, failures: self.failures.saturating_add(1) };
                (self.failures >= check.failure_threshold)
                    .then(|| EndpointHealth::because(EndpointState::Unhealthy, reason))
            }
            Err(ProbeError::OutOfSockets) => {
                tracing::warn!("skipped a probe: too many open files");
                None
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_results_in_a_row_make_a_verdict() {
        let check =
            Check::new(&serde_json::from_value(json!({"tcpSocket": {}, "successThreshold": 2})).unwrap()).unwrap();
        let mut consecutive = ConsecutiveResults::default();
        let verdict = |result| {
            let result = match result {
                '+' => Ok(()),
                '-' => Err(ProbeError::Target("down".into())),
                _ => Err(ProbeError::OutOfSockets),
            };
            consecutive
                .record(&check, result)
                .map_or('.', |verdict| if verdict == EndpointHealth::READY { 'R' } else { 'U' })
        };
        assert_eq!("+-++--+--?--++".chars().map(verdict).collect::<String>(), "...R......UU.R");
    }
}
