//! Lets a source or probe task, which several resources may share, notify those resources.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use nodekeep_client::Queue;
use nodekeep_fleet::Key;
use parking_lot::Mutex;

/// A task's handle to one resource. The task uses it to queue a reconcile and to count its work.
pub(crate) struct Subscriber {
    pub(crate) key: Arc<Key>,
    queue: Arc<Queue<Key>>,
    pub(crate) counters: Mutex<Counters>,
}

/// The metrics of one resource, counted since this process became the leader.
#[derive(Clone, Copy, Default)]
pub(crate) struct Counters {
    pub(crate) source_errors: u64,
    pub(crate) probes_passed: u64,
    pub(crate) probes_failed: u64,
    pub(crate) probe_time: Duration,
    pub(crate) priority_changes: u64,
}

impl Subscriber {
    pub(crate) fn new(key: Arc<Key>, queue: Arc<Queue<Key>>) -> Arc<Self> {
        Arc::new(Self { key, queue, counters: Mutex::default() })
    }

    /// Queues the resource to be reconciled.
    pub(crate) fn enqueue(&self) {
        self.queue.add(Key::clone(&self.key));
    }
}

/// The resources that share one task.
#[derive(Default)]
pub(crate) struct Subscribers(Vec<Weak<Subscriber>>);

impl Subscribers {
    pub(crate) fn add(&mut self, subscriber: &Arc<Subscriber>) {
        if self.0.is_empty() {
            // Most tasks have a single subscriber, and `push` alone would allocate room for four.
            self.0.reserve_exact(1);
        }
        self.0.push(Arc::downgrade(subscriber));
    }

    pub(crate) fn remove(&mut self, subscriber: &Arc<Subscriber>) {
        if let Some(index) = self.0.iter().position(|other| other.as_ptr() == Arc::as_ptr(subscriber)) {
            self.0.swap_remove(index);
            self.0.shrink_to(1);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Arc<Subscriber>> {
        self.0.iter().filter_map(Weak::upgrade)
    }

    /// Queues every subscribed resource to be reconciled.
    pub(crate) fn enqueue_all(&self) {
        self.iter().for_each(|subscriber| subscriber.enqueue());
    }
}
