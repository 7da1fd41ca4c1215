//! Decides when a drain becomes forced, which means that it deletes the pods that it cannot evict (`drain.forceAfter`).
//!
//! Downtime does not count towards `forceAfter`. Downtime is time in which no controller could evict pods, because none was
//! running, or because its caches or its clock were unreliable. If it counted, a controller that came back from a long
//! outage would at once delete pods that their PodDisruptionBudgets would have let go one by one.
//!
//! To measure downtime, the drain stores a heartbeat in `forceTimer.checkedAt`. Downtime is counted from the last
//! heartbeat, so each outage is overestimated by up to one heartbeat interval.

use jiff::Timestamp;
use nodekeep_api::{Duration, ForceTimer};

use super::Transition;
use crate::disruption::{blockers::pods::may_force, spec::compiled::CompiledPolicy};

/// The heartbeat interval is a tenth of `forceAfter`, kept within these limits. After downtime it starts at the minimum and
/// doubles, so that a controller which keeps failing still gets to force.
const MIN_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
const MAX_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(300);

impl Transition<'_, '_> {
    /// The policy's `drain.forceAfter`, if it applies to the reason for this disruption.
    pub(super) fn force_after(&self, policy: &CompiledPolicy) -> Option<Duration> {
        if may_force(&policy.drain, self.disruption.treated_as()) { policy.drain.force_after } else { None }
    }

    /// Brings `forced` and `forceTimer` up to date in the status that this step will store.
    ///
    /// The result is the time of the next heartbeat or of the force, whichever is first. It is `None` if neither is to come,
    /// and also during downtime. The controller steps every node again when that ends.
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
        let Some(can_evict_since) = self.input.sure_since else {
            // The caches or the clock are unreliable right now. That downtime is added once it has ended.
            return None;
        };

        let initial_timer = ForceTimer { checked_at: evicting_since, downtime_seconds: 0 };
        let mut timer = self.disruption.force_timer.unwrap_or(initial_timer);
        // Downtime does not undo a force that has begun. Raising or removing `forceAfter` does.
        if !self.disruption.forced {
            timer = with_downtime_until(timer, can_evict_since);
        }
        let deadline = force_deadline(evicting_since, force_after, timer);
        self.disruption.forced = now >= deadline;
        if self.disruption.forced {
            self.disruption.force_timer = Some(timer);
            return None;
        }

        // To limit status writes, the timer is stored only at a heartbeat. The next step works out the same downtime again.
        let usual_interval =
            Duration::from(force_after.get() / 10).clamp(MIN_HEARTBEAT_INTERVAL, MAX_HEARTBEAT_INTERVAL);
        let heartbeat_after = |last: Timestamp| {
            let uptime =
                Duration::from_secs(last.duration_since(can_evict_since).as_secs().try_into().unwrap_or_default());
            uptime.clamp(MIN_HEARTBEAT_INTERVAL, usual_interval).after(last)
        };
        if now >= heartbeat_after(timer.checked_at) {
            timer.checked_at = now;
            self.disruption.force_timer = Some(timer);
        }
        Some(deadline.min(heartbeat_after(timer.checked_at)))
    }

    /// When the drain became forced, if it has.
    pub(super) fn forced_since(&self, policy: &CompiledPolicy, evicting_since: Timestamp) -> Option<Timestamp> {
        if !self.disruption.forced {
            return None;
        }
        Some(force_deadline(evicting_since, self.force_after(policy)?, self.disruption.force_timer?))
    }
}

/// The sum of `evicting_since`, `force_after` and the downtime.
fn force_deadline(evicting_since: Timestamp, force_after: Duration, timer: ForceTimer) -> Timestamp {
    // A negative downtime can only come from an edit by hand, and counts as zero.
    let downtime = Duration::from_secs(timer.downtime_seconds.try_into().unwrap_or_default());
    downtime.after(force_after.after(evicting_since))
}

/// If the controller became able to evict only after the last heartbeat, the time between the two was downtime.
fn with_downtime_until(timer: ForceTimer, can_evict_since: Timestamp) -> ForceTimer {
    if can_evict_since <= timer.checked_at {
        return timer;
    }
    let new_downtime = can_evict_since.duration_since(timer.checked_at).as_secs();
    ForceTimer { checked_at: can_evict_since, downtime_seconds: timer.downtime_seconds.saturating_add(new_downtime) }
}
