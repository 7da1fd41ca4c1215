//! Limits the memory of the fit replies that are still being sent, so that a client that stops reading does not keep
//! others from asking.

use axum::http::StatusCode;
use nodekeep_policy::fit::Outcome;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::Problem;

/// A reply's size is its number of verdicts and reasons. Each reply may have this many by itself, so a small question is
/// answered even while the shared memory is in use.
const OWN_ENTRIES: usize = 200;
/// A larger reply counts as having this size. The limits on a question bound its real size.
const LARGEST_COUNTED: usize = 100_000;

/// The memory that all replies share. Two of the largest replies still leave room for ordinary ones.
static SHARED_ENTRIES: Semaphore = Semaphore::const_new(LARGEST_COUNTED * 5 / 2);

/// One reply's part of the shared memory, which is released when this value is dropped.
pub(super) struct Download {
    _shared: SemaphorePermit<'static>,
}

impl Download {
    pub(super) fn reserve(outcomes: &[Outcome]) -> Result<Self, Problem> {
        Self::of_size(outcomes.iter().flat_map(|outcome| &outcome.nodes).map(|node| 1 + node.reasons.len()).sum())
    }

    fn of_size(entries: usize) -> Result<Self, Problem> {
        let shared = entries.min(LARGEST_COUNTED).saturating_sub(OWN_ENTRIES);
        match SHARED_ENTRIES.try_acquire_many(shared.try_into().unwrap_or(u32::MAX)) {
            Ok(permit) => Ok(Self { _shared: permit }),
            Err(_) => Err(Problem::new(StatusCode::TOO_MANY_REQUESTS, "other large replies are being sent: try again")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stalled_replies_leave_room_for_smaller_ones() {
        let start = |entries| Download::of_size(entries).ok();
        let mut stalled = vec![start(usize::MAX).unwrap(), start(usize::MAX).unwrap()];
        assert!(start(LARGEST_COUNTED).is_none());
        stalled.push(start(LARGEST_COUNTED / 2 + 3 * OWN_ENTRIES).unwrap());
        assert!(start(OWN_ENTRIES + 1).is_none());
        assert!(start(OWN_ENTRIES).is_some());
        stalled.remove(0);
        assert!(start(LARGEST_COUNTED).is_some());
    }
}
