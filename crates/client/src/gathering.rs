//! Lets the events of a busy watch gather, to be handled together.
//!
//! Waking up with cold caches costs several times as much as handling an event. A timer would not help, since each packet
//! still wakes the thread; so the thread itself sleeps, when it has nothing else to do.

use std::{
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

const NAP: Duration = Duration::from_millis(20);

static IS_BUSY: AtomicBool = AtomicBool::new(false);
static CALLS: AtomicUsize = AtomicUsize::new(0);

/// For a single-threaded runtime's `on_thread_park`. An event that comes alone, and the reply to a call, are not delayed.
pub fn let_events_gather() {
    if IS_BUSY.swap(false, Relaxed) && CALLS.load(Relaxed) == 0 {
        std::thread::sleep(NAP);
    }
}

/// Notes an event that came this long after the last of its watch.
pub(crate) fn note_event(gap: Duration) {
    if gap < 2 * NAP {
        IS_BUSY.store(true, Relaxed);
    }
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
