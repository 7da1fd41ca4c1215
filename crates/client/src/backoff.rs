//! Exponential backoff between retries.

use std::time::Duration;

/// A wait that doubles after each failure, from `first` up to `longest`. Each wait is shortened at random by up to a
/// quarter, so that retries do not all happen at once.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    first: Duration,
    longest: Duration,
    failures: u32,
}

impl Backoff {
    pub(crate) const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, failures: 0 }
    }

    pub(crate) fn next_wait(&mut self) -> Duration {
        let full = self.first.saturating_mul(2_u32.saturating_pow(self.failures)).min(self.longest);
        self.failures = self.failures.saturating_add(1);
        full.mul_f64(1.0 - fastrand::f64() / 4.0)
    }

    pub(crate) fn reset(&mut self) {
        self.failures = 0;
    }
}
