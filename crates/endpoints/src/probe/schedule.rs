//! Runs each check periodically against each target, once for all the resources that share it.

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

use super::{check::Check, error::ProbeError, target::Target};
use crate::{
    model::health::EndpointHealth,
    subscriber::{Subscriber, Subscribers},
};

/// The average time between the first attempts of new targets. A few targets are all checked soon, and many targets
/// cause no burst.
const FIRST_ATTEMPT_SPACING: Duration = Duration::from_millis(20);

/// The running probers, keyed by the settings of their check and by their target.
#[derive(Default)]
pub(crate) struct Probers(HashMap<(Text, Target), Prober>);

/// A task that runs one check against one target. A slow target therefore delays no other target.
struct Prober {
    state: Arc<Mutex<ProberState>>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct ProberState {
    result: Option<EndpointHealth>,
    subscribers: Subscribers,
}

/// When a prober makes its first attempt.
#[derive(Clone, Copy)]
pub(super) enum FirstAttempt {
    /// The target has a result from before, so any time within the first period will do.
    WithinPeriod,
    /// The target has no result yet. The first attempts are spread out according to the resource's number of backends.
    Soon { backends: usize },
}

impl Probers {
    /// Subscribes to the prober for this check and target, and starts that prober if it is not running.
    pub(super) fn subscribe(
        &mut self,
        check: &Arc<Check>,
        target: &Target,
        subscriber: &Arc<Subscriber>,
        first_attempt: FirstAttempt,
    ) {
        let key = (check.settings.clone(), target.clone());
        let start = || Prober::start(Arc::clone(check), target.clone(), first_attempt);
        let prober = self.0.entry(key).or_insert_with(start);
        prober.state.lock().subscribers.add(subscriber);
    }

    /// Ends one subscription, and stops the prober if that was its last subscriber.
    pub(super) fn unsubscribe(&mut self, check: &Check, target: Target, subscriber: &Arc<Subscriber>) {
        let key = (check.settings.clone(), target);
        let Some(prober) = self.0.get(&key) else { return };
        prober.state.lock().subscribers.remove(subscriber);
        if prober.state.lock().subscribers.is_empty() {
            self.0.remove(&key);
        }
    }

    /// Returns `None` until enough attempts in a row have passed or failed.
    pub(super) fn result(&self, check: &Check, target: &Target) -> Option<EndpointHealth> {
        self.0.get(&(check.settings.clone(), target.clone()))?.state.lock().result.clone()
    }
}

impl Prober {
    fn start(check: Arc<Check>, target: Target, first_attempt: FirstAttempt) -> Self {
        let first_wait = match first_attempt {
            FirstAttempt::WithinPeriod => check.period.mul_f64(fastrand::f64()),
            FirstAttempt::Soon { backends } => {
                let spread = FIRST_ATTEMPT_SPACING.saturating_mul(backends.try_into().unwrap_or(u32::MAX));
                check.initial_delay + spread.min(check.period).mul_f64(fastrand::f64())
            }
        };
        let state = Arc::<Mutex<ProberState>>::default();
        let task_state = Arc::clone(&state);
        let task = tokio::spawn(async move {
            let mut consecutive = ConsecutiveAttempts::default();
            let mut due = Instant::now() + first_wait;
            // The first interval has a random length, which spreads targets that started together over the period.
            let mut interval = check.period.mul_f64(0.5 + fastrand::f64());
            loop {
                sleep_until(next_tick(due)).await;
                // This future is boxed, so that a sleeping task reserves no memory for a connection.
                Box::pin(run_attempt(&check, &target, &mut consecutive, &task_state)).await;
                due = (due + interval).max(Instant::now());
                interval = check.period;
            }
        });
        Self { state, _task: AbortOnDropHandle::new(task) }
    }
}

/// Rounds `due` up to a shared tick. Attempts that are due at nearly the same time then run together, which matters
/// because waking the process costs more CPU than an attempt does.
fn next_tick(due: Instant) -> Instant {
    const TICK_MILLIS: u64 = 100;
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    let millis = u64::try_from(due.duration_since(*EPOCH).as_millis()).unwrap_or_default();
    *EPOCH + Duration::from_millis(millis.next_multiple_of(TICK_MILLIS))
}

/// Runs one attempt, counts it for each subscriber, and queues the subscribers if the target's result has changed.
async fn run_attempt(
    check: &Check,
    target: &Target,
    consecutive: &mut ConsecutiveAttempts,
    state: &Mutex<ProberState>,
) {
    let started = Instant::now();
    let outcome = check.run(target).await;
    let ProberState { result, subscribers } = &mut *state.lock();
    if outcome != Err(ProbeError::OutOfSockets) {
        for subscriber in subscribers.iter() {
            let mut counters = subscriber.counters.lock();
            if outcome.is_ok() {
                counters.probes_passed += 1;
            } else {
                counters.probes_failed += 1;
            }
            counters.probe_time += started.elapsed();
        }
    }
    if let Some(new) = consecutive.record(check, outcome)
        && result.as_ref() != Some(&new)
    {
        *result = Some(new);
        subscribers.enqueue_all();
    }
}

/// The number of attempts in a row that have passed or failed.
#[derive(Default)]
struct ConsecutiveAttempts {
    passes: u32,
    failures: u32,
}

impl ConsecutiveAttempts {
    /// Counts one attempt, and returns a result if the check's threshold is reached.
    fn record(&mut self, check: &Check, outcome: Result<(), ProbeError>) -> Option<EndpointHealth> {
        match outcome {
            Ok(()) => {
                *self = Self { passes: self.passes.saturating_add(1), failures: 0 };
                if self.passes >= check.success_threshold {
                    return Some(EndpointHealth::READY);
                }
            }
            Err(ProbeError::Target(reason)) => {
                *self = Self { passes: 0, failures: self.failures.saturating_add(1) };
                if self.failures >= check.failure_threshold {
                    return Some(EndpointHealth::because(EndpointState::Unhealthy, reason));
                }
            }
            Err(ProbeError::OutOfSockets) => {
                tracing::warn!("a probe was skipped, because the controller has too many open files");
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_attempts_in_a_row_give_a_result() {
        let check =
            Check::new(&serde_json::from_value(json!({"tcpSocket": {}, "successThreshold": 2})).unwrap()).unwrap();
        let mut consecutive = ConsecutiveAttempts::default();
        let attempt = |symbol| {
            let outcome = match symbol {
                '+' => Ok(()),
                '-' => Err(ProbeError::Target("down".into())),
                _ => Err(ProbeError::OutOfSockets),
            };
            consecutive
                .record(&check, outcome)
                .map_or('.', |result| if result == EndpointHealth::READY { 'R' } else { 'U' })
        };
        assert_eq!("+-++--+--?--++".chars().map(attempt).collect::<String>(), "...R......UU.R");
    }
}
