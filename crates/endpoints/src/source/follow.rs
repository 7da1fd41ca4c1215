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
    Entry, Facts, Query, Server, Serves, Source, Surroundings, Unusable,
    consul::Consul,
    dns::{Names, Srv, Trouble},
    eureka::Eureka,
    http::Http,
    query::Fixed,
    service::ServiceEndpoints,
    too_many,
};
use crate::{
    address::Host,
    listener::{Audience, Listener},
};

/// A source's list, resolved. Everything is sorted and free of repeats, so its order changes nothing.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Listing {
    pub(crate) servers: Vec<Server>,
    pub(crate) unusable: Vec<Unusable>,
    /// The names of which we did not learn every address.
    pub(crate) troubles: Vec<(Text, Trouble)>,
    /// The entries that have those names.
    pub(crate) unresolved: Vec<Server<Text>>,
}

impl Listing {
    /// A server whose name no longer resolves, with what the source says of it today.
    pub(crate) fn as_now_listed(&self, known: &Server) -> Server {
        let first = self.unresolved.partition_point(|entry| Some(&entry.host) < known.facts.domain.as_ref());
        let named = self.unresolved.iter().skip(first);
        let mut named = named.take_while(|entry| Some(&entry.host) == known.facts.domain.as_ref());
        let entry = named.find(|entry| entry.serves == Serves::Every || entry.serves.port() == known.serves.port());
        Server { facts: entry.map_or(&known.facts, |entry| &entry.facts).clone(), ..known.clone() }
    }
}

/// The latest that a source has said. Both are `None` until its first attempt has ended.
#[derive(Clone, Default)]
pub(crate) struct Answer {
    /// Its last good list.
    pub(crate) listing: Option<Arc<Listing>>,
    /// Why the latest attempt failed.
    pub(crate) error: Option<String>,
    /// When the list was last confirmed.
    pub(crate) listed_at: Option<Timestamp>,
}

#[derive(Default)]
struct Board {
    answer: Answer,
    audience: Audience,
}

impl Board {
    fn fail(&mut self, error: String) {
        let is_new = self.answer.error.replace(error) != self.answer.error;
        for listener in self.audience.each() {
            listener.tally.lock().source_errors += 1;
            if is_new {
                listener.wake();
            }
        }
    }
}

/// A source's last good list, unresolved, and why it has failed since.
#[derive(Clone, Default)]
struct Heard {
    entries: Option<Arc<[Entry]>>,
    error: Option<String>,
}

struct Subscription {
    board: Arc<Mutex<Board>>,
    _task: Option<AbortOnDropHandle<()>>,
}

/// The sources that are running.
#[derive(Default)]
pub(crate) struct Subscriptions(HashMap<Arc<Query>, Subscription>);

impl Subscriptions {
    pub(crate) fn join(&mut self, query: &Arc<Query>, listener: &Arc<Listener>, surroundings: &Arc<Surroundings>) {
        let subscription = self.0.entry(Arc::clone(query)).or_insert_with(|| Subscription::start(query, surroundings));
        subscription.board.lock().audience.join(listener);
    }

    /// The source stops with its last listener.
    pub(crate) fn leave(&mut self, query: &Query, listener: &Arc<Listener>) {
        let is_deserted = |subscription: &Subscription| {
            let audience = &mut subscription.board.lock().audience;
            audience.leave(listener);
            audience.is_empty()
        };
        if self.0.get(query).is_some_and(is_deserted) {
            self.0.remove(query);
        }
    }

    pub(crate) fn answer(&self, query: &Query) -> Answer {
        self.0.get(query).map(|subscription| subscription.board.lock().answer.clone()).unwrap_or_default()
    }
}

impl Subscription {
    fn start(query: &Query, surroundings: &Arc<Surroundings>) -> Self {
        let follower =
            Follower { board: Arc::default(), surroundings: Arc::clone(surroundings), names: Names::default() };
        let (board, around) = (Arc::clone(&follower.board), Arc::clone(surroundings));
        let task = match (query, query.fixed()) {
            // Plain addresses are the common case, and need no task.
            (_, Some(entries)) if names_in(&entries).next().is_none() => {
                follower.update(&entries, None);
                return Self { board, _task: None };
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
        Self { board, _task: Some(AbortOnDropHandle::new(task)) }
    }
}

fn names_in(entries: &[Entry]) -> impl Iterator<Item = Text> {
    entries.iter().flatten().filter_map(|server| server.host.clone().into_name())
}

struct Follower {
    board: Arc<Mutex<Board>>,
    surroundings: Arc<Surroundings>,
    names: Names,
}

impl Follower {
    /// Asks and resolves side by side, so that a slow DNS server cannot keep the source from being heard.
    async fn run<S: Source>(mut self, mut source: S) {
        let ((sender, heard), board) = (watch::channel(Heard::default()), Arc::clone(&self.board));
        let ask = async {
            loop {
                match source.next().await {
                    Ok(list) => drop(sender.send_replace(Heard { entries: Some(list.into()), error: None })),
                    Err(error) => {
                        let mut board = board.lock();
                        if S::IS_WATCHED && board.answer.error.is_none() {
                            board.answer.listed_at = board.answer.listed_at.map(|_| Timestamp::now());
                        }
                        board.fail(error.clone());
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

    async fn keep_resolved(&mut self, mut heard: watch::Receiver<Heard>) {
        loop {
            let due = self.names.next_due();
            tokio::select! {
                Ok(()) = heard.changed() => {}
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
                else => return,
            }
            let Some(entries) = heard.borrow_and_update().entries.clone() else { continue };
            let names: BTreeSet<_> = names_in(&entries).collect();
            self.names.refresh(&self.surroundings.dns, names.clone()).await;
            // A list that came meanwhile need not wait for another round, unless it has new names.
            let Heard { entries: latest, error } = heard.borrow().clone();
            let latest = latest.filter(|latest| names_in(latest).all(|name| names.contains(&name)));
            self.update(&latest.unwrap_or(entries), error);
        }
    }

    fn update(&self, entries: &[Entry], error: Option<String>) {
        let Some(listing) = self.resolve(entries) else { return self.board.lock().fail(too_many()) };
        let Board { answer, audience } = &mut *self.board.lock();
        let has_failed = listing.troubles.iter().any(|(_, trouble)| trouble.is_total_failure());
        if error.is_none() && !has_failed {
            answer.listed_at = Some(Timestamp::now());
        }
        audience.each().for_each(|listener| listener.tally.lock().source_errors += u64::from(has_failed));
        if answer.listing.as_deref() != Some(&listing) || answer.error != error {
            (answer.listing, answer.error) = (Some(Arc::new(listing)), error);
            audience.each().for_each(|listener| listener.wake());
        }
    }

    /// `None` if that makes too many.
    fn resolve(&self, entries: &[Entry]) -> Option<Listing> {
        let mut listing = Listing { troubles: self.names.troubles(), ..Listing::default() };
        for entry in entries {
            match entry.clone() {
                Err(unusable) => listing.unusable.push(unusable),
                Ok(Server { host: Host::Ip(host), serves, facts }) => {
                    listing.servers.push(Server { host, serves, facts })
                }
                Ok(Server { host: Host::Name(name), serves, facts }) => {
                    let facts = Facts { domain: Some(name.clone()), ..facts };
                    let at = |host| Server { host, serves: serves.clone(), facts: facts.clone() };
                    listing.servers.extend(self.names.addresses(&name).map(at));
                    if listing.troubles.binary_search_by_key(&&name, |(name, _)| name).is_ok() {
                        listing.unresolved.push(Server { host: name, serves, facts });
                    }
                }
            }
            if listing.servers.len() + listing.unusable.len() > MAX_ADDRESSES {
                return None;
            }
        }
        listing.servers.sort();
        listing.servers.dedup();
        listing.servers.shrink_to_fit();
        listing.unresolved.sort();
        listing.unusable.sort();
        listing.unusable.dedup();
        Some(listing)
    }
}
