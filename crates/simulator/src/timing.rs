//! When things are due.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};

/// `time` plus `length`, or the end of time.
pub(crate) fn plus(time: Timestamp, length: Duration) -> Timestamp {
    nodekeep_api::Duration::from(length).after(time)
}

/// The end of a wait that began at a time which Kubernetes has rounded down to the second. It is never cut short.
pub(crate) fn after_waiting(rounded_start: Timestamp, wait: Duration) -> Timestamp {
    if wait.is_zero() { rounded_start } else { plus(rounded_start, wait.saturating_add(Duration::from_secs(1))) }
}

/// When a node's next beat is due, given its last. Each node has its own place in the period, so that the beats of
/// nodes that started together spread evenly; it reaches that place with one gap of a half to one and a half periods.
pub(crate) fn next_heartbeat(node: &str, last: Timestamp, period: Duration) -> Timestamp {
    let millis = i64::try_from(period.as_millis()).unwrap_or(i64::MAX).max(1);
    let place = BuildHasherDefault::<DefaultHasher>::default().hash_one(node).cast_signed().rem_euclid(millis);
    let earliest = plus(last, period / 2);
    let wait = SignedDuration::from_millis((place - earliest.as_millisecond()).rem_euclid(millis));
    earliest.checked_add(wait).unwrap_or(Timestamp::MAX)
}

/// The controller manager gives a node up after 40 s of silence, or 50 s since Kubernetes 1.32.
pub(crate) const MAX_RENEWAL_GAP: Duration = Duration::from_secs(30);

/// When a node's Lease is due.
pub(crate) fn next_renewal(node: &str, last: Timestamp, period: Duration) -> Timestamp {
    next_heartbeat(node, last, period).min(plus(last, MAX_RENEWAL_GAP))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn beats_that_start_together_spread_evenly_and_keep_their_period() {
        let (start, period) = (Timestamp::from_second(1000).unwrap(), Duration::from_secs(10));
        let mut per_second = [0; 10];
        for node in (0..5000).map(|number| format!("node-{number}")) {
            let first = next_heartbeat(&node, start, period);
            assert!((1005..1015).contains(&first.as_second()));
            assert_eq!(
                next_heartbeat(&node, plus(first, Duration::from_secs(2)), period),
                plus(first, period),
                "lateness adds up"
            );
            assert!(next_renewal(&node, start, MAX_RENEWAL_GAP).as_second() <= 1030);
            per_second[usize::try_from(first.as_second() % 10).unwrap()] += 1;
        }
        assert!(per_second.iter().all(|count| (420..580).contains(count)), "{per_second:?}");
    }
}
