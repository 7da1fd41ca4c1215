//! Lets the bytes of a list, or the events of a busy watch, gather to be handled together.
//!
//! Waking up with cold caches costs several times as much as handling an object. A timer would not help, since each
//! packet still wakes the thread; so the thread itself sleeps, when it has nothing else to do.

use std::{
    sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

const WATCH_SLEEP_MILLIS: u64 = 20;
/// Short enough that the socket's buffer does not fill and hold the API server up.
const LIST_SLEEP_MILLIS: u64 = 4;
const NO_SLEEP: u64 = u64::MAX;

static NEXT_SLEEP_MILLIS: AtomicU64 = AtomicU64::new(NO_SLEEP);
static CALLS_IN_FLIGHT: AtomicUsize = AtomicUsize::new(0);

/// For a single-threaded runtime's `on_thread_park`.
/// An event that comes alone, and the reply to a call, are not delayed.
pub fn let_events_gather() {
    let millis = NEXT_SLEEP_MILLIS.swap(NO_SLEEP, Relaxed);
    if millis != NO_SLEEP && CALLS_IN_FLIGHT.load(Relaxed) == 0 {
        std::thread::sleep(Duration::from_millis(millis));
    }
}

/// Notes an event that came this long after the last of its watch.
pub(crate) fn note_event(gap: Duration) {
    if gap < Duration::from_millis(2 * WATCH_SLEEP_MILLIS) {
        NEXT_SLEEP_MILLIS.fetch_min(WATCH_SLEEP_MILLIS, Relaxed);
    }
}

/// Notes that a list is under way.
pub(crate) fn note_list_chunk() {
    NEXT_SLEEP_MILLIS.store(LIST_SLEEP_MILLIS, Relaxed);
}

/// Keeps the thread awake while a reply is awaited.
pub(crate) struct CallInFlight(());

impl CallInFlight {
    pub(crate) fn begin() -> Self {
        CALLS_IN_FLIGHT.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for CallInFlight {
    fn drop(&mut self) {
        CALLS_IN_FLIGHT.fetch_sub(1, Relaxed);
    }
}
