//! When a wait for the provider, a new node or a workload is late.

use jiff::Timestamp;
use nodekeep_api::Duration;

use super::{Action, Step, Transition};

/// What we get after an outage of ours, to find out what went well meanwhile.
const CATCHING_UP: Duration = Duration::from_secs(60);

impl Transition<'_, '_> {
    /// Of a wait that began at `from`. It does not pass while we are in doubt.
    pub(super) fn deadline(&self, from: Timestamp) -> Timestamp {
        self.deadline_within(self.disruption.provider.timeout, from)
    }

    pub(super) fn deadline_within(&self, timeout: Duration, from: Timestamp) -> Timestamp {
        let sure_since = self.flight.sure_since.unwrap_or(self.flight.clock.now);
        timeout.after(from).max(timeout.after(sure_since).min(CATCHING_UP.after(sure_since)))
    }

    /// Notes when a wait that began at `from` is late. The planner then halts the pool.
    pub(super) fn timed(mut self, act: Action, awaited: String, from: Timestamp) -> Step {
        let (now, deadline) = (self.flight.clock.now, self.deadline(from));
        let noted = self.disruption.late_at.filter(|at| *at >= self.disruption.provider.timeout.after(from));
        self.disruption.late_at = noted.or((now >= deadline).then_some(now));
        self.step(act, awaited).until(Some(deadline).filter(|at| *at > now))
    }

    pub(super) fn resumed_at(&self) -> Option<Timestamp> {
        self.flight.policy?.status.ledger.resumed_at
    }
}
