//! When a wait for the provider, a new node or a workload has taken too long.

use jiff::Timestamp;
use nodekeep_api::Duration;

use super::{Action, Step, StepInput, Transition};

/// After an outage of the controller, a wait gets this long to find out what succeeded in the meantime.
const TIME_TO_CATCH_UP: Duration = Duration::from_secs(60);

impl StepInput<'_> {
    /// The deadline of a wait that began at `began_at`. It is extended while the caches or the clock are unreliable.
    pub(super) fn deadline(&self, began_at: Timestamp, timeout: Duration) -> Timestamp {
        let reliable_since = self.sure_since.unwrap_or(self.clock.now);
        let caught_up_at = timeout.min(TIME_TO_CATCH_UP).after(reliable_since);
        timeout.after(began_at).max(caught_up_at)
    }
}

impl Transition<'_, '_> {
    /// The deadline of a wait that `provider.timeout` limits.
    pub(super) fn provider_deadline(&self, began_at: Timestamp) -> Timestamp {
        self.input.deadline(began_at, self.disruption.provider.timeout)
    }

    /// Waits, and sets `lateAt` once `provider.timeout` has passed since `began_at`. The planner then halts the policy.
    pub(super) fn wait_or_halt(mut self, action: Action, awaited: String, began_at: Timestamp) -> Step {
        let now = self.now();
        let deadline = self.provider_deadline(began_at);
        // A `lateAt` from before this wait could have timed out belongs to an earlier wait.
        let earliest_late_at = self.disruption.provider.timeout.after(began_at);
        self.disruption.late_at.take_if(|late_at| *late_at < earliest_late_at);
        if now < deadline {
            return self.step(action, awaited).until(deadline);
        }
        self.disruption.late_at.get_or_insert(now);
        self.step(action, awaited)
    }
}
