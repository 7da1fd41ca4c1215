//! What runs for each ThirdPartyService while we lead.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use ipnet::IpNet;
use nodekeep_client::Queue;
use nodekeep_fleet::Key;

use crate::{
    decision::last_known::LastKnownServers,
    guard,
    model::backend::{Backend, EndpointHealth},
    probe::{Check, FirstCheck, Probers, Target},
    publish::events::FailingEndpoints,
    source::{Query, SourceContext, SourceState, Subscriptions},
    subscriber::Subscriber,
};

#[derive(Default)]
pub(crate) struct Workers {
    by_resource: BTreeMap<Arc<Key>, Worker>,
    /// Who lists which address, allowed or not, so that a change in the cluster revisits only those it concerns.
    by_address: BTreeSet<(IpAddr, Arc<Key>)>,
    /// The same for the addresses in slices that no worker keeps up.
    idle: BTreeSet<(IpAddr, Arc<Key>)>,
    sources: Subscriptions,
    probers: Probers,
}

pub(crate) struct Worker {
    key: Arc<Key>,
    /// Of the resource. A later one of its name inherits nothing.
    uid: Box<str>,
    pub(crate) subscriber: Arc<Subscriber>,
    pub(crate) last_known: LastKnownServers,
    /// How many of its endpoints are in each state, worst first.
    pub(crate) counts: [usize; 4],
    /// The sockets that it last gave traffic, sorted. Until it has decided, its slices tell.
    pub(crate) ready: Option<Box<[SocketAddr]>>,
    /// What its Events have said. Until the first, its status tells.
    told: Option<FailingEndpoints>,
    query: Option<Arc<Query>>,
    listed: Box<[IpAddr]>,
    check: Option<Arc<Check>>,
    /// Each with the verdict that stands until its prober has one. Sorted.
    targets: Vec<(Target, Option<EndpointHealth>)>,
}

/// One resource's worker, with what it shares with the others.
pub(crate) struct WorkerHandle<'a> {
    pub(crate) worker: &'a mut Worker,
    by_address: &'a mut BTreeSet<(IpAddr, Arc<Key>)>,
    sources: &'a mut Subscriptions,
    probers: &'a mut Probers,
}

impl Workers {
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Key, &Worker)> {
        self.by_resource.iter().map(|(key, worker)| (&**key, worker))
    }

    /// `recall` is what a new worker starts from.
    pub(crate) fn handle(
        &mut self,
        key: &Key,
        uid: &str,
        queue: &Arc<Queue<Key>>,
        last_known: impl FnOnce() -> LastKnownServers,
    ) -> WorkerHandle<'_> {
        if self.by_resource.get(key).is_some_and(|worker| *worker.uid != *uid) {
            self.stop(key);
        }
        let worker = self.by_resource.entry(Arc::new(key.clone())).or_insert_with_key(|key| Worker {
            key: Arc::clone(key),
            uid: uid.into(),
            subscriber: Subscriber::new(Key::clone(key), Arc::clone(queue)),
            last_known: last_known(),
            counts: [0; 4],
            ready: None,
            told: None,
            query: None,
            listed: Box::default(),
            check: None,
            targets: Vec::new(),
        });
        WorkerHandle {
            worker,
            by_address: &mut self.by_address,
            sources: &mut self.sources,
            probers: &mut self.probers,
        }
    }

    pub(crate) fn stop(&mut self, resource: &Key) {
        let Some(worker) = &mut self.by_resource.remove(resource) else { return };
        let mut handle = WorkerHandle {
            worker,
            by_address: &mut self.by_address,
            sources: &mut self.sources,
            probers: &mut self.probers,
        };
        handle.unsubscribe();
        handle.list(&[]);
        handle.probe(None, &[], |_| None);
    }

    pub(crate) fn told(&self, resource: &Key) -> Option<FailingEndpoints> {
        self.by_resource.get(resource)?.told.clone()
    }

    pub(crate) fn tell(&mut self, resource: &Key, failing_endpoints: FailingEndpoints) {
        if let Some(worker) = self.by_resource.get_mut(resource) {
            worker.told = Some(failing_endpoints);
        }
    }

    /// The idle slices of this resource hold just these addresses.
    pub(crate) fn hold(&mut self, resource: &Key, addresses: impl Iterator<Item = IpAddr>) {
        self.idle.retain(|(_, other)| **other != *resource);
        let shared = LazyCell::new(|| Arc::new(resource.clone()));
        self.idle.extend(addresses.map(|ip| (ip, Arc::clone(&shared))));
    }

    /// The resources that list or hold an address in `range`.
    pub(crate) fn concerned_by(&self, range: IpNet) -> impl Iterator<Item = &Key> {
        [&self.by_address, &self.idle].into_iter().flat_map(move |index| {
            let from_first = index.range((range.network(), Arc::new(Key::cluster("")))..);
            from_first.take_while(move |(ip, _)| range.contains(ip)).map(|(_, resource)| &**resource)
        })
    }
}

impl WorkerHandle<'_> {
    /// Follows this source from now on, and gives its latest answer.
    pub(crate) fn subscribe(&mut self, query: &Query, context: &Arc<SourceContext>) -> SourceState {
        if self.worker.query.as_deref() != Some(query) {
            self.unsubscribe();
            self.sources.join(self.worker.query.insert(Arc::new(query.clone())), &self.worker.subscriber, context);
        }
        self.sources.answer(query)
    }

    pub(crate) fn unsubscribe(&mut self) {
        if let Some(old) = self.worker.query.take() {
            self.sources.leave(&old, &self.worker.subscriber);
        }
    }

    /// It lists these backends from now on.
    pub(crate) fn list(&mut self, backends: &[Backend<'_>]) {
        let listed: Box<[_]> = backends.iter().map(|backend| guard::destination(backend.socket.ip())).collect();
        if listed != self.worker.listed {
            for ip in &self.worker.listed {
                self.by_address.remove(&(*ip, Arc::clone(&self.worker.key)));
            }
            self.by_address.extend(listed.iter().map(|ip| (*ip, Arc::clone(&self.worker.key))));
            self.worker.listed = listed;
        }
    }

    /// Probes exactly these backends from now on, and gives the target of each with its verdict, if it has one yet.
    ///
    /// A target keeps its verdict when the check is edited. One that is new to us starts from `published`, so that a
    /// restart changes no readiness.
    pub(crate) fn probe(
        &mut self,
        check: Option<Check>,
        backends: &[Backend<'_>],
        published: impl Fn(&Backend<'_>) -> Option<EndpointHealth>,
    ) -> Vec<(Option<Target>, Option<EndpointHealth>)> {
        let Worker { subscriber, check: current, targets, .. } = &mut *self.worker;
        let (old_check, mut old) = (current.clone(), BTreeMap::from_iter(std::mem::take(targets)));
        let is_same = old_check.as_ref().map(|old| &old.settings) == check.as_ref().map(|new| &new.settings);
        if !is_same {
            *current = check.map(Arc::new);
        }
        let mut new = BTreeMap::new();
        let mut judge = |backend: &Backend<'_>| {
            let Some(check) = &*current else { return (None, Some(EndpointHealth::READY)) };
            let target = check.target(backend);
            let standing = new.entry(target.clone()).or_insert_with(|| {
                let latest = || self.probers.verdict(old_check.as_ref()?, &target);
                let known =
                    old.get(&target).map_or_else(|| published(backend), |standing| latest().or(standing.clone()));
                if !(is_same && old.remove(&target).is_some()) {
                    let urgency =
                        if known.is_some() { FirstCheck::Known } else { FirstCheck::New { crowd: backends.len() } };
                    self.probers.join(check, &target, subscriber, urgency);
                }
                known
            });
            let verdict = self.probers.verdict(check, &target).or(standing.clone());
            (Some(target), verdict)
        };
        let verdicts = backends.iter().map(&mut judge).collect();
        if let Some(check) = old_check {
            old.into_keys().for_each(|target| self.probers.leave(&check, target, subscriber));
        }
        *targets = new.into_iter().collect();
        verdicts
    }
}
