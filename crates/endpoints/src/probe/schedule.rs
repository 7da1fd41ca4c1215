//! Runs a check on one target, period after period, and turns its results into a verdict.

use std::{sync::Arc, time::Duration};

use nodekeep_api::EndpointState;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::{Check, Failure, Target};
use crate::backend::Verdict;

/// New targets get their first check this far apart on average: soon for a few, and no burst for many.
const FIRST_CHECK_SPACING: Duration = Duration::from_millis(20);

/// A task of its own, so that a slow target delays no other. It stops when dropped.
pub(crate) struct Prober {
    verdict: Arc<Mutex<Verdict>>,
    _task: AbortOnDropHandle<()>,
}

impl Prober {
    /// `known` is how the target was last judged, if it was. `crowd` is the number of targets that start with it.
    pub(crate) fn start(
        check: Arc<Check>,
        target: Target,
        known: Option<Verdict>,
        crowd: usize,
        changed: impl Fn() + Send + 'static,
    ) -> Self {
        let first_within = FIRST_CHECK_SPACING.saturating_mul(crowd.try_into().unwrap_or(u32::MAX)).min(check.period);
        let first_wait = match known {
            Some(_) => check.period.mul_f64(fastrand::f64()),
            None => check.initial_delay + first_within.mul_f64(fastrand::f64()),
        };
        let undecided = || Verdict::because(EndpointState::NotReady, "its probe has no verdict yet".into());
        let verdict = Arc::new(Mutex::new(known.unwrap_or_else(undecided)));
        let shared = Arc::clone(&verdict);
        let task = tokio::spawn(async move {
            let mut streak = Streak::default();
            let mut due = Instant::now() + first_wait;
            // A first gap of random length spreads targets that started together over the period.
            let mut gap = check.period.mul_f64(0.5 + fastrand::f64());
            loop {
                sleep_until(due).await;
                if let Some(verdict) = streak.record(&check, check.run(target).await)
                    && std::mem::replace(&mut *shared.lock(), verdict.clone()) != verdict
                {
                    changed();
                }
                due = (due + std::mem::replace(&mut gap, check.period)).max(Instant::now());
            }
        });
        Self { verdict, _task: AbortOnDropHandle::new(task) }
    }

    pub(crate) fn verdict(&self) -> Verdict {
        self.verdict.lock().clone()
    }
}

#[derive(Default)]
struct Streak {
    passes: u32,
    failures: u32,
}

impl Streak {
    /// A verdict, once enough results in a row agree.
    fn record(&mut self, check: &Check, result: Result<(), Failure>) -> Option<Verdict> {
        match result {
            Ok(()) => {
                *self = Self { passes: self.passes.saturating_add(1), failures: 0 };
                (self.passes >= check.success_threshold).then_some(Verdict::READY)
            }
            Err(Failure::Theirs(reason)) => {
                *self = Self { passes: 0, failures: self.failures.saturating_add(1) };
                (self.failures >= check.failure_threshold).then(|| Verdict::because(EndpointState::Unhealthy, reason))
            }
            Err(Failure::Ours) => {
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
        let mut streak = Streak::default();
        let verdict = |result| {
            let result = match result {
                '+' => Ok(()),
                '-' => Err(Failure::Theirs("down".into())),
                _ => Err(Failure::Ours),
            };
            streak.record(&check, result).map_or('.', |verdict| if verdict == Verdict::READY { 'R' } else { 'U' })
        };
        assert_eq!("+-++--+--?--++".chars().map(verdict).collect::<String>(), "...R......UU.R");
    }
}
