//! Computes when a simulated wait ends, and when the next heartbeat is sent.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};

/// Returns `time` plus `length`, or `Timestamp::MAX` if that would overflow.
pub(crate) fn plus(time: Timestamp, length: Duration) -> Timestamp {
    nodekeep_api::Duration::from(length).after(time)
}

/// Returns the end of a wait whose start time Kubernetes has rounded down to the second. One second is added, so that
/// the wait is never shorter than was asked.
pub(crate) fn after_waiting(rounded_start: Timestamp, wait: Duration) -> Timestamp {
    if wait.is_zero() { rounded_start } else { plus(rounded_start, wait.saturating_add(Duration::from_secs(1))) }
}

/// Returns the time of a node's next heartbeat, given the time of its last one.
///
/// Each node has a fixed offset within the period, derived from its name, so that the heartbeats of nodes that started
/// together are spread evenly. The result is the first time with that offset that is at least half a period after `last`.
/// So a node's first gap is 0.5 to 1.5 periods, and every later one is one period.
pub(crate) fn next_heartbeat(node: &str, last: Timestamp, period: Duration) -> Timestamp {
    let period_millis = i64::try_from(period.as_millis()).unwrap_or(i64::MAX).max(1);
    let offset = BuildHasherDefault::<DefaultHasher>::default().hash_one(node).cast_signed().rem_euclid(period_millis);
    let earliest = plus(last, period / 2);
    let wait = SignedDuration::from_millis((offset - earliest.as_millisecond()).rem_euclid(period_millis));
    earliest.checked_add(wait).unwrap_or(Timestamp::MAX)
}

/// The longest time between two renewals of a Lease. The controller manager marks a node as unreachable after 40 s
/// without a renewal, or after 50 s since Kubernetes 1.32.
pub(crate) const MAX_RENEWAL_GAP: Duration = Duration::from_secs(30);

/// Returns when a node's Lease must be renewed next.
pub(crate) fn next_renewal(node: &str, last: Timestamp, period: Duration) -> Timestamp {
    next_heartbeat(node, last, period).min(plus(last, MAX_RENEWAL_GAP))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heartbeats_that_start_together_spread_evenly_and_keep_their_period() {
        let start = Timestamp::from_second(1000).unwrap();
        let period = Duration::from_secs(10);
        let mut per_second = [0; 10];
        for node in (0..5000).map(|number| format!("node-{number}")) {
            let first = next_heartbeat(&node, start, period);
            assert!((1005..1015).contains(&first.as_second()));
            assert_eq!(
                next_heartbeat(&node, plus(first, Duration::from_secs(2)), period),
                plus(first, period),
                "a late heartbeat must not delay the next one"
            );
            assert!(next_renewal(&node, start, MAX_RENEWAL_GAP).as_second() <= 1030);
            per_second[usize::try_from(first.as_second() % 10).unwrap()] += 1;
        }
        assert!(per_second.iter().all(|count| (420..580).contains(count)), "{per_second:?}");
    }
}
