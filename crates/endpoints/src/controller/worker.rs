//! The in-memory state of each active ThirdPartyService. Only the leader has this state.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Instant,
};

use ipnet::IpNet;
use nodekeep_client::{Header, Queue};
use nodekeep_fleet::Key;

use crate::{
    decision::{capacity::Capacity, last_known::LastKnownServers},
    guard,
    model::{backend::Backend, health::EndpointHealth},
    probe::{
        check::Check,
        schedule::Scheduler,
        subscription::{ProbeResults, ProbeSubscription, Probers},
        timetable::Pace,
    },
    publish::events::FailingEndpoints,
    source::{context::SourceContext, listing::SourceState, query::Query, subscriptions::Subscriptions},
    subscriber::Subscriber,
};

/// Pairs of an address and the key of a resource that has that address.
type AddressIndex = BTreeSet<(IpAddr, Arc<Key>)>;

pub(super) struct Workers {
    by_resource: BTreeMap<Arc<Key>, Worker>,
    pub(super) shared: Shared,
    /// The addresses in idle slices, which belong to no worker.
    idle_addresses: AddressIndex,
}

/// The state that all workers share.
pub(super) struct Shared {
    /// The addresses that the workers list, allowed or not. When a denied range changes, this index finds the resources
    /// that must be reconciled.
    listed_addresses: AddressIndex,
    sources: Subscriptions,
    probers: Probers,
    pub(super) capacity: Capacity,
}

/// One resource's subscriptions to its source and probes, and what it remembers from one reconcile to the next.
pub(super) struct Worker {
    key: Arc<Key>,
    /// The resource's UID. A later resource with the same name gets a new worker.
    uid: Box<str>,
    pub(super) subscriber: Arc<Subscriber>,
    pub(super) last_known: LastKnownServers,
    /// The number of endpoints in each state, in the order of `EndpointState::ALL`.
    pub(super) counts: [usize; 4],
    /// The sorted addresses that the last decision made ready. This is `None` before the first decision.
    pub(super) ready: Option<Box<[SocketAddr]>>,
    /// The failures that Events have already reported. This is `None` before the first status is written.
    pub(super) reported_failures: Option<FailingEndpoints>,
    /// The number of endpoints that `failback: Manual` holds.
    pub(super) held: usize,
    /// The earliest time for the next reconcile.
    pub(super) rests_until: Instant,
    query: Option<Arc<Query>>,
    listed_addresses: Box<[IpAddr]>,
    probes: ProbeSubscription,
}

/// Mutable access to one worker together with the shared state.
pub(super) struct WorkerHandle<'a> {
    pub(super) worker: &'a mut Worker,
    pub(super) shared: &'a mut Shared,
}

impl Shared {
    pub(super) fn probe_pace(&self, resource: &Key) -> Pace {
        self.probers.scheduler.pace(resource)
    }
}

impl Workers {
    pub(super) fn new(scheduler: Arc<Scheduler>, capacity: Capacity) -> Self {
        let shared = Shared {
            listed_addresses: AddressIndex::new(),
            sources: Subscriptions::default(),
            probers: Probers::new(scheduler),
            capacity,
        };
        Self { by_resource: BTreeMap::new(), shared, idle_addresses: AddressIndex::new() }
    }

    pub(super) fn get_mut(&mut self, resource: &Key) -> Option<&mut Worker> {
        self.by_resource.get_mut(resource)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&Key, &Worker)> {
        self.by_resource.iter().map(|(key, worker)| (&**key, worker))
    }

    /// Returns the resource's worker. If there is none, starts a worker with the servers that `restore` returns.
    pub(super) fn get_or_start(
        &mut self,
        resource: &Header,
        queue: &Arc<Queue<Key>>,
        restore: impl FnOnce() -> LastKnownServers,
    ) -> WorkerHandle<'_> {
        let Header { key, uid, .. } = resource;
        if self.by_resource.get(key).is_some_and(|worker| *worker.uid != **uid) {
            self.stop(key);
        }
        let worker = self.by_resource.entry(Arc::new(key.clone())).or_insert_with_key(|key| Worker {
            key: Arc::clone(key),
            uid: Box::from(&**uid),
            subscriber: Subscriber::new(Arc::clone(key), Arc::clone(queue)),
            last_known: restore(),
            counts: [0; 4],
            ready: None,
            reported_failures: None,
            held: 0,
            rests_until: Instant::now(),
            query: None,
            listed_addresses: Box::default(),
            probes: ProbeSubscription::default(),
        });
        WorkerHandle { worker, shared: &mut self.shared }
    }

    /// Removes the resource's worker, if it has one, and ends that worker's subscriptions.
    pub(super) fn stop(&mut self, resource: &Key) {
        let Some(mut worker) = self.by_resource.remove(resource) else { return };
        worker.probes.clear(&mut self.shared.probers, &worker.subscriber);
        let mut handle = WorkerHandle { worker: &mut worker, shared: &mut self.shared };
        handle.unsubscribe_from_source();
        handle.set_listed_addresses(std::iter::empty());
    }

    pub(super) fn stop_all(&mut self) {
        while let Some(resource) = self.by_resource.keys().next().cloned() {
            self.stop(&resource);
        }
        self.idle_addresses.clear();
        self.shared.capacity = Capacity::new(self.shared.capacity.limit());
    }

    /// Records the addresses in the resource's idle slices, replacing those that were recorded before.
    pub(super) fn set_idle_addresses(&mut self, resource: &Key, addresses: &[IpAddr]) {
        self.idle_addresses.retain(|(_, other)| **other != *resource);
        if addresses.is_empty() {
            return;
        }
        let key = Arc::new(resource.clone());
        self.idle_addresses.extend(addresses.iter().map(|ip| (guard::destination(*ip), Arc::clone(&key))));
    }

    /// Returns the resources that list an address in `range`, or that have such an address in an idle slice.
    pub(super) fn resources_with_address_in(&self, range: IpNet) -> impl Iterator<Item = &Key> {
        [&self.shared.listed_addresses, &self.idle_addresses].into_iter().flat_map(move |index| {
            let from_first = index.range((range.network(), Arc::new(Key::cluster("")))..);
            from_first.take_while(move |(ip, _)| range.contains(ip)).map(|(_, resource)| &**resource)
        })
    }
}

impl WorkerHandle<'_> {
    /// Subscribes to the source of `query` in place of any other source, and returns the source's latest state.
    /// Without a query, the worker subscribes to nothing.
    pub(super) fn set_source(&mut self, query: Option<&Query>, context: &Arc<SourceContext>) -> SourceState {
        let Some(query) = query else {
            self.unsubscribe_from_source();
            return SourceState::default();
        };
        if self.worker.query.as_deref() != Some(query) {
            self.unsubscribe_from_source();
            let query = Arc::new(query.clone());
            self.shared.sources.subscribe(&query, &self.worker.subscriber, context);
            self.worker.query = Some(query);
        }
        self.shared.sources.state(query)
    }

    fn unsubscribe_from_source(&mut self) {
        if let Some(old) = self.worker.query.take() {
            self.shared.sources.unsubscribe(&old, &self.worker.subscriber);
        }
    }

    /// Records the addresses that the resource lists, replacing those that were recorded before.
    pub(super) fn set_listed_addresses(&mut self, addresses: impl Iterator<Item = IpAddr>) {
        let mut addresses: Vec<_> = addresses.map(guard::destination).collect();
        addresses.dedup();
        if *addresses == *self.worker.listed_addresses {
            return;
        }
        let index = &mut self.shared.listed_addresses;
        for ip in &self.worker.listed_addresses {
            index.remove(&(*ip, Arc::clone(&self.worker.key)));
        }
        index.extend(addresses.iter().map(|ip| (*ip, Arc::clone(&self.worker.key))));
        self.worker.listed_addresses = addresses.into();
    }

    /// Probes exactly these backends from now on, and returns the latest results. Without a check, nothing is probed.
    pub(super) fn set_probes(
        &mut self,
        check: Option<&Arc<Check>>,
        backends: &[Backend<'_>],
        published_result: impl Fn(&Backend<'_>) -> Option<EndpointHealth>,
    ) -> ProbeResults {
        let Worker { probes, subscriber, .. } = &mut *self.worker;
        let probers = &mut self.shared.probers;
        let Some(check) = check else {
            probes.clear(probers, subscriber);
            return ProbeResults::new();
        };
        probes.update(probers, subscriber, check, backends, published_result)
    }
}
