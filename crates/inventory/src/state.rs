//! The inventory's cache of the cluster. Each update is also recorded in a journal, from which watchers are served.

use std::{
    iter::{once, once_with},
    sync::Arc,
};

use jiff::Timestamp;
use nodekeep_client::Health;
use nodekeep_fleet::{Entry, Fleet, Heartbeat, JobState, Key, Node, Pod, Store, Update};
use nodekeep_policy::{garbage::Finding, offers::Offers};
use parking_lot::RwLock;
use tokio::{net::TcpListener, sync::watch};

use crate::{managed_node::DisruptionView, watch::Journal};

/// The state that the feeds write and the API reads. A benchmark can update and serve it without a cluster.
pub struct Inventory {
    /// Code that needs both locks must take this one before a journal's, or it could deadlock.
    pub(crate) cache: RwLock<Cache>,
    pub(crate) offers: Offers,
    pub(crate) health: Health,
    pub(crate) node_changes: Journal,
    pub(crate) pod_changes: Journal,
    /// The findings of the latest garbage sweep, or `None` before the first sweep.
    pub(crate) garbage: watch::Sender<Option<Arc<[Finding]>>>,
}

#[derive(Default)]
pub(crate) struct Cache {
    pub(crate) fleet: Fleet,
    pub(crate) managed_nodes: Store<Entry<DisruptionView>>,
    /// The nodes' Leases. `renewed` is when the inventory saw the Lease change, because a node's clock may be wrong.
    pub(crate) heartbeats: Store<Entry<Heartbeat>>,
    pub(crate) jobs: Store<Entry<JobState>>,
}

impl Inventory {
    /// Creates an inventory with an empty cache.
    pub fn new(offers: Offers, health: Health) -> Arc<Self> {
        Arc::new(Self {
            cache: RwLock::default(),
            offers,
            health,
            node_changes: Journal::default(),
            pod_changes: Journal::default(),
            garbage: watch::Sender::new(None),
        })
    }

    /// Serves the API without TLS or tokens, and never returns. `listener` must be bound to a loopback address.
    pub async fn serve_locally(self: Arc<Self>, listener: TcpListener) {
        crate::api::serve(&self, listener, None, None).await;
    }

    /// Applies an update to the cached nodes, and notifies the watchers.
    pub fn update_nodes(&self, update: Update<'_, Node>) {
        let fleet = &mut self.cache.write().fleet;
        let mut changed = Vec::new();
        fleet.update_nodes(update, |name| changed.push(name.clone()));
        self.node_changes.record(changed.iter().map(|name| Key::cluster(name)));
        // The API serves a pod with its node's address and attributes, so the node's pods have changed too.
        self.pod_changes.record(changed.iter().flat_map(|name| fleet.pods_on(name)).map(|pod| pod.key().into()));
    }

    /// Applies an update to the cached pods, and notifies the watchers.
    pub fn update_pods(&self, update: Update<'_, Pod>) {
        let fleet = &mut self.cache.write().fleet;
        // The journal gets lazy iterators, so that no pod is compared and no key is copied while nobody watches.
        match &update {
            Update::Put(pod) => {
                let changed = once(pod).filter(|pod| fleet.pod(pod.key()) != Some(pod));
                self.pod_changes.record(changed.map(|pod| pod.key().into()));
            }
            Update::SetAside(pod) => self.pod_changes.record([pod.key.clone()]),
            Update::Remove(key) => self.pod_changes.record(once(*key).map(Key::from)),
            Update::KeepOnly(listed) => {
                self.pod_changes.record(fleet.pods().map(|pod| pod.key()).filter(|key| !listed(*key)).map(Key::from));
            }
        }
        fleet.update_pods(update, |node| self.node_changes.record(once_with(|| Key::cluster(node))));
    }

    pub(crate) fn update_managed_nodes(&self, update: Update<'_, Entry<DisruptionView>>) {
        let managed_nodes = &mut self.cache.write().managed_nodes;
        managed_nodes.update(update, |old, new| self.node_changes.record(new.or(old).map(|entry| entry.key.clone())));
    }

    pub(crate) fn update_heartbeats(&self, mut update: Update<'_, Entry<Heartbeat>>) {
        let heartbeats = &mut self.cache.write().heartbeats;
        if let Update::Put(Entry { key, facts }) = &mut update {
            facts.renewed = match heartbeats.get(key) {
                Some(known) if known.facts.version == facts.version => known.facts.renewed,
                _ => Timestamp::now(),
            };
        }
        match update {
            // A Lease that cannot be decoded was still written by something, so it counts as never expiring.
            Update::SetAside(lease) => {
                let facts = Heartbeat { version: "".into(), renewed: Timestamp::MAX, duration: Default::default() };
                heartbeats.update(Update::Put(Entry { key: lease.key, facts }), |_, _| ());
            }
            update => heartbeats.update(update, |_, _| ()),
        }
    }
}
