//! Lets the bytes of a list, or the events of a busy watch, gather to be handled together.
//!
//! Waking up with cold caches costs several times as much as handling an object. A timer would not help, since each
//! packet still wakes the thread; so the thread itself sleeps, when it has nothing else to do.

use std::{
    sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

const WATCH_NAP_MILLIS: u64 = 20;
/// Short enough that the socket's buffer does not fill and hold the API server up.
const LIST_NAP_MILLIS: u64 = 4;
const AWAKE: u64 = u64::MAX;

static NAP_MILLIS: AtomicU64 = AtomicU64::new(AWAKE);
static CALLS: AtomicUsize = AtomicUsize::new(0);

/// For a single-threaded runtime's `on_thread_park`.
/// An event that comes alone, and the reply to a call, are not delayed.
pub fn let_events_gather() {
    let millis = NAP_MILLIS.swap(AWAKE, Relaxed);
    if millis != AWAKE && CALLS.load(Relaxed) == 0 {
        std::thread::sleep(Duration::from_millis(millis));
    }
}

/// Notes an event that came this long after the last of its watch.
pub(crate) fn note_event(gap: Duration) {
    if gap < Duration::from_millis(2 * WATCH_NAP_MILLIS) {
        NAP_MILLIS.fetch_min(WATCH_NAP_MILLIS, Relaxed);
    }
}

/// Notes that a list is under way.
pub(crate) fn note_list_chunk() {
    NAP_MILLIS.store(LIST_NAP_MILLIS, Relaxed);
}

/// Keeps the thread awake while a reply is awaited.
pub(crate) struct Awaiting(());

impl Awaiting {
    pub(crate) fn begin() -> Self {
        CALLS.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for Awaiting {
    fn drop(&mut self) {
        CALLS.fetch_sub(1, Relaxed);
    }
}
