//! The clock of the probes.
//!
//! Probes start only on whole ticks. Attempts that are due at nearly the same time then run together, which matters
//! because waking the process costs more CPU than an attempt does.

use std::{ops::Add, sync::LazyLock, time::Duration};

use tokio::time::Instant;

pub(super) const TICKS_PER_SECOND: u32 = 10;
const TICK: Duration = Duration::from_millis(1000 / TICKS_PER_SECOND as u64);
static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// A point in time, as the number of ticks since the probes began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Tick(u64);

impl Tick {
    pub(super) fn now() -> Self {
        Self(u64::try_from(EPOCH.elapsed().as_millis() / TICK.as_millis()).unwrap_or_default())
    }

    pub(super) fn next(self) -> Self {
        Self(self.0 + 1)
    }

    /// Returns the time from `earlier` to this tick, or zero if `earlier` is in fact later.
    pub(super) fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0) * u64::from(1000 / TICKS_PER_SECOND))
    }

    pub(super) fn instant(self) -> Instant {
        *EPOCH + self.since(Self(0))
    }
}

impl Add<Duration> for Tick {
    type Output = Self;

    /// Rounds up to a whole tick.
    fn add(self, wait: Duration) -> Self {
        Self(self.0 + u64::try_from(wait.as_nanos().div_ceil(TICK.as_nanos())).unwrap_or_default())
    }
}
