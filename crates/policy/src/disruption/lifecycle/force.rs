//! When a drain is forced under `drain.forceAfter`.
//!
//! Only time in which the controller could evict pods counts. Otherwise a controller that came back from a long outage
//! would at once delete pods that their PodDisruptionBudgets would have let go one by one.

use jiff::Timestamp;
use nodekeep_api::{Duration, ForceTimer};

use super::Transition;
use crate::disruption::{blockers::pods::may_force, spec::compiled::CompiledPolicy};

/// The timer is stored ten times during `forceAfter`, within these limits. An outage is counted from the last of those
/// writes, so each outage delays the force by up to one interval more than it lasted.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_INTERVAL: Duration = Duration::from_secs(300);

impl Transition<'_, '_> {
    /// The policy's `drain.forceAfter`, if it applies to the reason for this disruption.
    pub(super) fn force_after(&self, policy: &CompiledPolicy) -> Option<Duration> {
        if may_force(&policy.drain, self.disruption.reason) { policy.drain.force_after } else { None }
    }

    /// Brings `forced` and `forceTimer` up to date. Returns when one of them will change next.
    pub(super) fn update_force_timer(
        &mut self,
        policy: &CompiledPolicy,
        evicting_since: Timestamp,
    ) -> Option<Timestamp> {
        let now = self.now();
        let Some(force_after) = self.force_after(policy) else {
            self.disruption.forced = false;
            return None;
        };
        // An outage is going on, and its length is known only when it has ended.
        let reliable_since = self.input.sure_since?;

        let new_timer = ForceTimer { checked_at: evicting_since, downtime_seconds: 0 };
        let mut timer = self.disruption.force_timer.unwrap_or(new_timer);
        if reliable_since > timer.checked_at && !self.disruption.forced {
            let outage = reliable_since.duration_since(timer.checked_at).as_secs();
            timer = ForceTimer {
                checked_at: reliable_since,
                downtime_seconds: timer.downtime_seconds.saturating_add(outage),
            };
        }
        let downtime = Duration::from_secs(timer.downtime_seconds.try_into().unwrap_or_default());
        let forced_at = downtime.after(force_after.after(evicting_since));
        self.disruption.forced = now >= forced_at;
        if self.disruption.forced {
            self.disruption.force_timer = Some(timer);
            return None;
        }

        let interval = Duration::from(force_after.get() / 10).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
        if now >= interval.after(timer.checked_at) {
            timer.checked_at = now;
            self.disruption.force_timer = Some(timer);
        }
        Some(forced_at.min(interval.after(timer.checked_at)))
    }
}
