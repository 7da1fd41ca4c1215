//! How the tasks that resources share reach those resources.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use nodekeep_client::Queue;
use nodekeep_fleet::Key;
use parking_lot::Mutex;

/// One resource.
pub(crate) struct Subscriber {
    key: Key,
    queue: Arc<Queue<Key>>,
    pub(crate) counters: Mutex<Counters>,
}

/// What has been done for a resource in this term.
#[derive(Clone, Copy, Default)]
pub(crate) struct Counters {
    pub(crate) source_errors: u64,
    pub(crate) probes_passed: u64,
    pub(crate) probes_failed: u64,
    pub(crate) probing: Duration,
}

impl Subscriber {
    pub(crate) fn new(key: Key, queue: Arc<Queue<Key>>) -> Arc<Self> {
        Arc::new(Self { key, queue, counters: Mutex::default() })
    }

    pub(crate) fn wake(&self) {
        self.queue.add(self.key.clone());
    }
}

/// The resources that share one task.
#[derive(Default)]
pub(crate) struct Subscribers(Vec<Weak<Subscriber>>);

impl Subscribers {
    pub(crate) fn join(&mut self, subscriber: &Arc<Subscriber>) {
        // Most have only one.
        self.0.reserve_exact(usize::from(self.0.is_empty()));
        self.0.push(Arc::downgrade(subscriber));
    }

    pub(crate) fn leave(&mut self, subscriber: &Arc<Subscriber>) {
        if let Some(place) = self.0.iter().position(|other| other.as_ptr() == Arc::as_ptr(subscriber)) {
            self.0.swap_remove(place);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn each(&self) -> impl Iterator<Item = Arc<Subscriber>> {
        self.0.iter().filter_map(Weak::upgrade)
    }
}
