//! A watch that one source keeps for itself. Its troubles are that source's, and leave the process ready.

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
        let (cluster, store) = (cluster.aside(), Arc::new(watch::Sender::new(Store::default())));
        let (filled, told, health) = (Arc::clone(&store), Arc::clone(&store), cluster.health().clone());
        let filling = feed(&cluster).spawn(move |update| filled.send_modify(|store| store.update(update, |_, _| ())));
        let telling = tokio::spawn(async move { cluster.health().on_change(|| told.send_modify(|_| ())).await });
        Self { store, health, _tasks: [filling, telling].map(AbortOnDropHandle::new) }
    }

    pub(super) fn has_listed(&self) -> bool {
        self.health.has_synced()
    }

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

    /// Waits until `holds`, which is asked after each change.
    pub(super) async fn until(&self, holds: impl Fn(&Self) -> bool) {
        let mut changes = self.store.subscribe();
        // The sender is ours, so the channel cannot close.
        while !holds(self) && changes.changed().await.is_ok() {}
    }
}
