//! Runs each source once, for all the resources that have its query, and keeps the names in its list resolved.

use std::{collections::HashMap, pin::pin, sync::Arc};

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use nodekeep_api::MAX_ADDRESSES;
use nodekeep_fleet::Text;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Entry, Facts, Fixed, Query, Server, Source, Surroundings, Unusable,
    consul::Consul,
    dns::{Names, Srv, Trouble},
    eureka::Eureka,
    http::Http,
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
                follower.post(&entries);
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
    async fn run(mut self, source: impl Source) {
        let mut lists = pin!(stream::unfold(source, |mut source| async { Some((source.next().await, source)) }));
        let (mut entries, mut source_error) = (None, None);
        loop {
            let due = self.names.next_due();
            tokio::select! {
                Some(list) = lists.next() => match list {
                    Ok(list) => (entries, source_error) = (Some(list), None),
                    Err(error) => {
                        source_error = Some(error.clone());
                        self.fail(error);
                        continue;
                    }
                },
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
            }
            let Some(entries) = &entries else { continue };
            self.names.refresh(&self.surroundings.dns, names_in(entries).collect()).await;
            match &source_error {
                None => self.post(entries),
                Some(error) => self.update(entries, Some(error.clone())),
            }
        }
    }

    fn post(&self, entries: &[Entry]) {
        self.update(entries, None);
    }

    fn update(&self, entries: &[Entry], error: Option<String>) {
        let Some(listing) = self.resolve(entries) else { return self.fail(too_many()) };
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

    fn fail(&self, error: String) {
        let Board { answer, audience } = &mut *self.board.lock();
        let is_new = answer.error.replace(error) != answer.error;
        for listener in audience.each() {
            listener.tally.lock().source_errors += 1;
            if is_new {
                listener.wake();
            }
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
                }
            }
            if listing.servers.len() + listing.unusable.len() > MAX_ADDRESSES {
                return None;
            }
        }
        listing.servers.sort();
        listing.servers.dedup();
        listing.servers.shrink_to_fit();
        listing.unusable.sort();
        listing.unusable.dedup();
        Some(listing)
    }
}
