//! Watches the objects that a drain is decided from.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, bail};
use nodekeep_client::{Cluster, EachSource, Feed, FeedState, Source, each_source, unreadable_sections};
use nodekeep_fleet::{CatalogKind, Text, wire};
use nodekeep_policy::disruption::manual::Cached;
use nodekeep_state::ClusterState;
use parking_lot::Mutex;

use crate::output::warn;

pub(super) struct Cache<'a> {
    cluster: &'a Cluster,
    state: Arc<Mutex<ClusterState>>,
}

impl EachSource for Cache<'_> {
    fn visit<S: Source>(&mut self) {
        let feed = match S::SECTION {
            None => Feed::<S>::new(self.cluster),
            Some(kind) if kind.is_for_admission() || kind == CatalogKind::RuntimeClass => return,
            Some(_) => Feed::new(self.cluster).optional(),
        };
        feed.spawn_for(&self.state, |state, update| S::apply(&mut state.lock().fleet, update));
    }
}

impl<'a> Cache<'a> {
    /// Returns once every kind has been listed.
    pub(super) async fn fill(cluster: &'a Cluster, scheduler_names: &[Text]) -> Result<Self> {
        let mut cache = Self { cluster, state: Arc::default() };
        cache.state.lock().fleet.catalog.scheduler_names = scheduler_names.to_vec();
        each_source(&mut cache);
        Feed::<wire::DisruptionBudget>::new(cluster)
            .spawn_for(&cache.state, |state, update| state.lock().budgets.update(update, |_, _| ()));
        Feed::<wire::Deployment>::new(cluster)
            .spawn_for(&cache.state, |state, update| state.lock().fleet.catalog.deployments.update(update, |_, _| ()));
        while cluster.health().feeds().iter().any(|(_, state)| *state == FeedState::Starting) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        for (kind, state) in cluster.health().feeds() {
            match state {
                FeedState::Starting | FeedState::Synced => {}
                FeedState::Forbidden => {
                    warn(&format!("warning: you may not watch the kind {kind}, so it is not checked"))
                }
                FeedState::Denied(why) | FeedState::Broken(why) => bail!("cannot watch the kind {kind}: {why}"),
            }
        }
        Ok(cache)
    }

    pub(super) fn read<T>(&self, read: impl FnOnce(Cached<'_>) -> T) -> T {
        let unreadable = unreadable_sections(self.cluster.health());
        let state = self.state.lock();
        read(Cached { fleet: &state.fleet, budgets: &state.budgets, unreadable: &unreadable })
    }
}
