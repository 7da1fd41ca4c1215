//! A watch that belongs to a source.
//!
//! If such a watch fails, the error is reported as an error of that source, and the process stays ready.

use std::sync::Arc;

use nodekeep_client::{Cluster, Feed, FeedState, Health, Wire};
use nodekeep_fleet::{Entry, Store};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

pub(super) struct Watched<T> {
    store: Arc<watch::Sender<Store<Entry<T>>>>,
    health: Health,
    _tasks: [AbortOnDropHandle<()>; 2],
}

impl<T: PartialEq + Send + Sync + 'static> Watched<T> {
    pub(super) fn start<W: Wire<Record = Entry<T>>>(cluster: &Cluster, feed: impl FnOnce(&Cluster) -> Feed<W>) -> Self {
        let cluster = cluster.aside();
        let health = cluster.health().clone();
        let store = Arc::new(watch::Sender::new(Store::default()));
        let feed_task = feed(&cluster).spawn({
            let store = Arc::clone(&store);
            move |update| store.send_modify(|store| store.update(update, |_, _| ()))
        });
        // A change in the health of the watch also wakes the callers of `until`.
        let health_task = tokio::spawn({
            let store = Arc::clone(&store);
            async move { cluster.health().on_change(|| store.send_modify(|_| ())).await }
        });
        Self { store, health, _tasks: [feed_task, health_task].map(AbortOnDropHandle::new) }
    }

    /// Returns whether the watch has synced at least once.
    pub(super) fn has_listed(&self) -> bool {
        self.health.has_synced()
    }

    /// Returns whether the watch is in sync now.
    pub(super) fn is_current(&self) -> bool {
        self.health.problems().is_empty()
    }

    pub(super) fn is_denied(&self) -> bool {
        self.health.feeds().iter().any(|(_, state)| matches!(state, FeedState::Denied(_)))
    }

    pub(super) fn problem(&self) -> Option<String> {
        self.health.feeds().into_iter().find_map(|(_, state)| match state {
            FeedState::Denied(why) | FeedState::Broken(why) => Some(why),
            FeedState::Starting | FeedState::Synced | FeedState::Forbidden => None,
        })
    }

    pub(super) fn read<R>(&self, read: impl FnOnce(&Store<Entry<T>>) -> R) -> R {
        read(&self.store.borrow())
    }

    /// Waits until `holds` returns true. It is called again after each change.
    pub(super) async fn until(&self, holds: impl Fn(&Self) -> bool) {
        let mut changes = self.store.subscribe();
        // The channel cannot close, because `self` owns the sender.
        while !holds(self) && changes.changed().await.is_ok() {}
    }
}
