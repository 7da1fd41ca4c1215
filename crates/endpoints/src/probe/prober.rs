//! Runs one check against one target, once for all the resources that share it.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use nodekeep_api::EndpointState;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    check::Check,
    error::ProbeError,
    target::Target,
    tick::Tick,
    timetable::{Claim, Job},
};
use crate::{model::health::EndpointHealth, subscriber::Subscribers};

/// The average time between the first attempts of new targets. A few targets are all checked soon, and many targets
/// cause no burst.
const FIRST_ATTEMPT_SPACING: Duration = Duration::from_millis(20);

/// Two probers are equal if they have the same settings and the same target.
pub(super) struct Prober {
    check: Arc<Check>,
    pub(super) target: Target,
    pub(super) state: Mutex<ProberState>,
}

pub(super) struct ProberState {
    /// This is `None` until enough attempts in a row have passed or failed.
    pub(super) result: Option<EndpointHealth>,
    pub(super) subscribers: Subscribers,
    pub(super) due: Tick,
    consecutive: ConsecutiveAttempts,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    BeforeFirstAttempt,
    Running,
    Waiting,
}

/// When a prober makes its first attempt.
#[derive(Clone, Copy)]
pub(super) enum FirstAttempt {
    /// The target has a result from before, so any time within the first period will do.
    WithinPeriod,
    /// The target has no result yet. The first attempts are spread out according to the resource's number of backends.
    Soon { backends: usize },
}

impl Prober {
    pub(super) fn new(check: Arc<Check>, target: Target, first_attempt: FirstAttempt) -> Self {
        let first_wait = match first_attempt {
            FirstAttempt::WithinPeriod => check.period.mul_f64(fastrand::f64()),
            FirstAttempt::Soon { backends } => {
                let spread = FIRST_ATTEMPT_SPACING.saturating_mul(backends.try_into().unwrap_or(u32::MAX));
                check.initial_delay + spread.min(check.period).mul_f64(fastrand::f64())
            }
        };
        let state = ProberState {
            result: None,
            subscribers: Subscribers::default(),
            // The current tick has already begun, so counting from it would shorten `initialDelaySeconds`.
            due: Tick::now().next() + first_wait,
            consecutive: ConsecutiveAttempts::default(),
            stage: Stage::BeforeFirstAttempt,
        };
        Self { check, target, state: Mutex::new(state) }
    }

    /// Runs the attempt that [`Job::claim`] has started, counts it for each subscriber, and queues the subscribers if
    /// the target's result has changed.
    pub(super) async fn run_attempt(&self) {
        let started = Instant::now();
        let outcome = self.check.run(&self.target).await;
        let ProberState { result, subscribers, consecutive, stage, .. } = &mut *self.state.lock();
        *stage = Stage::Waiting;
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
        if let Some(new) = consecutive.record(&self.check, outcome)
            && result.as_ref() != Some(&new)
        {
            *result = Some(new);
            subscribers.enqueue_all();
        }
    }
}

impl Job for Arc<Prober> {
    fn claim(&self, now: Tick) -> Claim {
        let mut state = self.state.lock();
        let period = self.check.period;
        let interval = match state.stage {
            Stage::Running => return Claim { has_started: false, ask_again: state.due.max(now.next()) },
            // Another resource that shares this prober has already had its turn.
            _ if state.due > now => return Claim { has_started: false, ask_again: state.due },
            // The first interval has a random length, which spreads targets that started together over the period.
            Stage::BeforeFirstAttempt => period.mul_f64(0.5 + fastrand::f64()),
            Stage::Waiting => period,
        };
        state.stage = Stage::Running;
        state.due = (state.due + interval).max(now + period / 2);
        Claim { has_started: true, ask_again: state.due }
    }
}

impl PartialEq for Prober {
    fn eq(&self, other: &Self) -> bool {
        self.check.settings == other.check.settings && self.target == other.target
    }
}

impl Eq for Prober {}

impl Hash for Prober {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (&self.check.settings, &self.target).hash(hasher);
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
                    return Some(EndpointHealth::because(EndpointState::Unhealthy, &reason));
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
