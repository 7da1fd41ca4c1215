//! Runs each source once, for all the resources that have its query, and keeps the names in its list resolved.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use jiff::Timestamp;
use nodekeep_api::MAX_ADDRESSES;
use nodekeep_fleet::Text;
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Entry, InvalidEntry, Query, ServedPorts, Server, ServerInfo, Source, SourceContext,
    consul::Consul,
    dns::{DnsProblem, Names, Srv},
    eureka::Eureka,
    http::Http,
    query::Fixed,
    service::ServiceEndpoints,
    too_many,
};
use crate::{
    model::address::Host,
    subscriber::{Subscriber, Subscribers},
};

/// A source's list, resolved. Everything is sorted and free of repeats, so its order changes nothing.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Listing {
    pub(crate) servers: Vec<Server>,
    pub(crate) invalid: Vec<InvalidEntry>,
    /// The names of which we did not learn every address.
    pub(crate) dns_problems: Vec<(Text, DnsProblem)>,
    /// The entries that have those names.
    pub(crate) unresolved: Vec<Server<Text>>,
}

impl Listing {
    /// A server whose name no longer resolves, with what the source says of it today.
    pub(crate) fn as_now_listed(&self, known: &Server) -> Server {
        let first = self.unresolved.partition_point(|entry| Some(&entry.host) < known.info.domain.as_ref());
        let named = self.unresolved.iter().skip(first);
        let mut named = named.take_while(|entry| Some(&entry.host) == known.info.domain.as_ref());
        let entry =
            named.find(|entry| entry.serves == ServedPorts::Every || entry.serves.port() == known.serves.port());
        Server { info: entry.map_or(&known.info, |entry| &entry.info).clone(), ..known.clone() }
    }
}

/// The latest that a source has said. Both are `None` until its first attempt has ended.
#[derive(Clone, Default)]
pub(crate) struct SourceState {
    /// Its last good list.
    pub(crate) listing: Option<Arc<Listing>>,
    /// Why the latest attempt failed.
    pub(crate) error: Option<String>,
    /// When the list was last confirmed.
    pub(crate) listed_at: Option<Timestamp>,
}

#[derive(Default)]
struct Results {
    answer: SourceState,
    subscribers: Subscribers,
}

impl Results {
    fn fail(&mut self, error: String) {
        let is_new = self.answer.error.replace(error) != self.answer.error;
        for subscriber in self.subscribers.each() {
            subscriber.counters.lock().source_errors += 1;
            if is_new {
                subscriber.wake();
            }
        }
    }
}

/// A source's last good list, unresolved, and why it has failed since.
#[derive(Clone, Default)]
struct UnresolvedState {
    entries: Option<Arc<[Entry]>>,
    error: Option<String>,
}

struct Subscription {
    results: Arc<Mutex<Results>>,
    _task: Option<AbortOnDropHandle<()>>,
}

/// The sources that are running.
#[derive(Default)]
pub(crate) struct Subscriptions(HashMap<Arc<Query>, Subscription>);

impl Subscriptions {
    pub(crate) fn join(&mut self, query: &Arc<Query>, subscriber: &Arc<Subscriber>, context: &Arc<SourceContext>) {
        let subscription = self.0.entry(Arc::clone(query)).or_insert_with(|| Subscription::start(query, context));
        subscription.results.lock().subscribers.join(subscriber);
    }

    /// The source stops with its last listener.
    pub(crate) fn leave(&mut self, query: &Query, subscriber: &Arc<Subscriber>) {
        let is_deserted = |subscription: &Subscription| {
            let subscribers = &mut subscription.results.lock().subscribers;
            subscribers.leave(subscriber);
            subscribers.is_empty()
        };
        if self.0.get(query).is_some_and(is_deserted) {
            self.0.remove(query);
        }
    }

    pub(crate) fn answer(&self, query: &Query) -> SourceState {
        self.0.get(query).map(|subscription| subscription.results.lock().answer.clone()).unwrap_or_default()
    }
}

impl Subscription {
    fn start(query: &Query, context: &Arc<SourceContext>) -> Self {
        let follower = SourceTask { results: Arc::default(), context: Arc::clone(context), names: Names::default() };
        let (results, around) = (Arc::clone(&follower.results), Arc::clone(context));
        let task = match (query, query.fixed()) {
            // Plain addresses are the common case, and need no task.
            (_, Some(entries)) if names_in(&entries).next().is_none() => {
                follower.update(&entries, None);
                return Self { results, _task: None };
            }
            (Query::Static(_), entries) | (_, entries @ Some(_)) => tokio::spawn(follower.run(Fixed(entries))),
            (Query::Dns(dns), None) => tokio::spawn(follower.run(Srv::new(dns, around))),
            (Query::Service(key), None) => tokio::spawn(follower.run(ServiceEndpoints::new(key, &around.cluster))),
            (Query::Http(http, secret), None) => tokio::spawn(follower.run(Http::new(http, secret.as_ref(), around))),
            (Query::Consul(consul, secret), None) => {
                tokio::spawn(follower.run(Consul::new(consul, secret.as_ref(), around)))
            }
            (Query::Eureka(eureka, secret), None) => {
                tokio::spawn(follower.run(Eureka::new(eureka, secret.as_ref(), around)))
            }
        };
        Self { results, _task: Some(AbortOnDropHandle::new(task)) }
    }
}

fn names_in(entries: &[Entry]) -> impl Iterator<Item = Text> {
    entries.iter().flatten().filter_map(|server| server.host.clone().into_name())
}

struct SourceTask {
    results: Arc<Mutex<Results>>,
    context: Arc<SourceContext>,
    names: Names,
}

impl SourceTask {
    /// Asks and resolves side by side, so that a slow DNS server cannot keep the source from being heard.
    async fn run<S: Source>(mut self, mut source: S) {
        let ((sender, heard), results) = (watch::channel(UnresolvedState::default()), Arc::clone(&self.results));
        let ask = async {
            loop {
                match source.next().await {
                    Ok(list) => drop(sender.send_replace(UnresolvedState { entries: Some(list.into()), error: None })),
                    Err(error) => {
                        let mut results = results.lock();
                        if S::IS_WATCHED && results.answer.error.is_none() {
                            results.answer.listed_at = results.answer.listed_at.map(|_| Timestamp::now());
                        }
                        results.fail(error.clone());
                        sender.send_if_modified(|heard| {
                            heard.error = Some(error);
                            false
                        });
                    }
                }
            }
        };
        tokio::join!(ask, self.keep_resolved(heard));
    }

    async fn keep_resolved(&mut self, mut heard: watch::Receiver<UnresolvedState>) {
        loop {
            let due = self.names.next_due();
            tokio::select! {
                Ok(()) = heard.changed() => {}
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
                else => return,
            }
            let Some(entries) = heard.borrow_and_update().entries.clone() else { continue };
            let names: BTreeSet<_> = names_in(&entries).collect();
            self.names.refresh(&self.context.dns, names.clone()).await;
            // A list that came meanwhile need not wait for another round, unless it has new names.
            let UnresolvedState { entries: latest, error } = heard.borrow().clone();
            let latest = latest.filter(|latest| names_in(latest).all(|name| names.contains(&name)));
            self.update(&latest.unwrap_or(entries), error);
        }
    }

    fn update(&self, entries: &[Entry], error: Option<String>) {
        let Some(listing) = self.resolve(entries) else { return self.results.lock().fail(too_many()) };
        let Results { answer, subscribers } = &mut *self.results.lock();
        let has_failed = listing.dns_problems.iter().any(|(_, trouble)| trouble.is_total_failure());
        if error.is_none() && !has_failed {
            answer.listed_at = Some(Timestamp::now());
        }
        subscribers.each().for_each(|subscriber| subscriber.counters.lock().source_errors += u64::from(has_failed));
        if answer.listing.as_deref() != Some(&listing) || answer.error != error {
            (answer.listing, answer.error) = (Some(Arc::new(listing)), error);
            subscribers.each().for_each(|subscriber| subscriber.wake());
        }
    }

    /// `None` if that makes too many.
    fn resolve(&self, entries: &[Entry]) -> Option<Listing> {
        let mut listing = Listing { dns_problems: self.names.dns_problems(), ..Listing::default() };
        for entry in entries {
            match entry.clone() {
                Err(invalid) => listing.invalid.push(invalid),
                Ok(Server { host: Host::Ip(host), serves, info }) => {
                    listing.servers.push(Server { host, serves, info })
                }
                Ok(Server { host: Host::Name(name), serves, info }) => {
                    let info = ServerInfo { domain: Some(name.clone()), ..info };
                    let at = |host| Server { host, serves: serves.clone(), info: info.clone() };
                    listing.servers.extend(self.names.addresses(&name).map(at));
                    if listing.dns_problems.binary_search_by_key(&&name, |(name, _)| name).is_ok() {
                        listing.unresolved.push(Server { host: name, serves, info });
                    }
                }
            }
            if listing.servers.len() + listing.invalid.len() > MAX_ADDRESSES {
                return None;
            }
        }
        listing.servers.sort();
        listing.servers.dedup();
        listing.servers.shrink_to_fit();
        listing.unresolved.sort();
        listing.invalid.sort();
        listing.invalid.dedup();
        Some(listing)
    }
}
