//! The task that reads one source, resolves the host names in its list, and notifies the source's subscribers.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use nodekeep_api::MAX_ADDRESSES;
use nodekeep_fleet::Text;
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    task::JoinHandle,
    time::{Instant, sleep_until},
};

use super::{
    context::SourceContext,
    entry::{Entry, Source, too_many_addresses},
    listing::{Listing, SourceState},
    names::Names,
};
use crate::{
    model::{
        address::Host,
        server::{ServedPorts, Server, ServerInfo},
    },
    subscriber::Subscribers,
};

/// The state of one source, and the resources that are notified when that state changes.
#[derive(Default)]
pub(super) struct Results {
    pub(super) state: SourceState,
    pub(super) subscribers: Subscribers,
}

impl Results {
    fn record_error(&mut self, error: String) {
        self.count_error();
        if self.state.error.as_ref() != Some(&error) {
            self.state.error = Some(error);
            self.subscribers.enqueue_all();
        }
    }

    fn count_error(&self) {
        for subscriber in self.subscribers.iter() {
            subscriber.counters.lock().source_errors += 1;
        }
    }
}

/// A source's last good list before its host names are resolved, and the error of any attempt that has failed since.
#[derive(Clone, Default)]
struct UnresolvedState {
    entries: Option<Arc<[Entry]>>,
    error: Option<String>,
}

pub(super) fn host_names(entries: &[Entry]) -> impl Iterator<Item = Text> {
    entries.iter().flatten().filter_map(|server| server.host.clone().into_name())
}

pub(super) struct SourceTask {
    results: Arc<Mutex<Results>>,
    context: Arc<SourceContext>,
    names: Names,
}

impl SourceTask {
    pub(super) fn new(results: Arc<Mutex<Results>>, context: Arc<SourceContext>) -> Self {
        Self { results, context, names: Names::default() }
    }

    /// Reading and resolving run concurrently, so that a slow DNS server does not stop the source from being read.
    pub(super) fn spawn(mut self, mut source: impl Source) -> JoinHandle<()> {
        tokio::spawn(async move {
            let (sender, receiver) = watch::channel(UnresolvedState::default());
            let results = Arc::clone(&self.results);
            tokio::join!(keep_reading(&mut source, &sender, &results), self.keep_resolving(receiver));
        })
    }

    /// Resolves the host names whenever the list changes or a DNS record expires.
    async fn keep_resolving(&mut self, mut unresolved: watch::Receiver<UnresolvedState>) {
        loop {
            let due = self.names.next_due();
            tokio::select! {
                Ok(()) = unresolved.changed() => {}
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
                else => return,
            }
            let Some(mut entries) = unresolved.borrow_and_update().entries.clone() else { continue };
            let names: BTreeSet<_> = host_names(&entries).collect();
            self.names.refresh(&self.context.resolver, &names).await;
            // A list that arrived during the lookups is used at once, unless it has names that are not resolved yet.
            let latest = unresolved.borrow().clone();
            if let Some(latest) = latest.entries
                && host_names(&latest).all(|name| names.contains(&name))
            {
                entries = latest;
            }
            self.store(&entries, latest.error);
        }
    }

    /// Makes `entries` the source's list, and queues the subscribers if the list or the error has changed.
    pub(super) fn store(&self, entries: &[Entry], error: Option<String>) {
        let listing = self.resolve(entries);
        let mut results = self.results.lock();
        let Some(listing) = listing else {
            results.record_error(too_many_addresses());
            return;
        };
        if listing.dns_problems.iter().any(|(_, problem)| problem.is_total_failure()) {
            results.count_error();
        } else if error.is_none() {
            results.state.listed_at = Some(Timestamp::now());
        }
        if results.state.listing.as_deref() != Some(&listing) || results.state.error != error {
            results.state.listing = Some(Arc::new(listing));
            results.state.error = error;
            results.subscribers.enqueue_all();
        }
    }

    /// Replaces each host name with its known addresses. Returns `None` if the result exceeds [`MAX_ADDRESSES`].
    fn resolve(&self, entries: &[Entry]) -> Option<Listing> {
        let mut listing = Listing { dns_problems: self.names.dns_problems(), ..Listing::default() };
        let mut second_ports = 0;
        for entry in entries {
            let servers_before = listing.servers.len();
            match entry.clone() {
                Err(invalid) => listing.invalid.push(invalid),
                Ok(Server { host: Host::Ip(host), serves, info }) => {
                    listing.servers.push(Server { host, serves, info });
                }
                Ok(Server { host: Host::Name(name), serves, info }) => {
                    let info = ServerInfo { domain: Some(name.clone()), ..info };
                    for host in self.names.addresses(&name) {
                        listing.servers.push(Server { host, serves: serves.clone(), info: info.clone() });
                    }
                    if listing.dns_problems.binary_search_by_key(&&name, |(name, _)| name).is_ok() {
                        listing.unresolved.push(Server { host: name, serves, info });
                    }
                }
            }
            if matches!(entry, Ok(Server { serves: ServedPorts::Second(_), .. })) {
                second_ports += listing.servers.len() - servers_before;
            }
            if listing.servers.len() - second_ports + listing.invalid.len() > MAX_ADDRESSES {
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

/// Reads the source for ever. Each list goes to `unresolved`, and each error goes to the subscribers at once.
async fn keep_reading<S: Source>(
    source: &mut S,
    unresolved: &watch::Sender<UnresolvedState>,
    results: &Mutex<Results>,
) {
    loop {
        match source.next().await {
            Ok(list) => {
                unresolved.send_replace(UnresolvedState { entries: Some(list.into()), error: None });
            }
            Err(error) => {
                let mut results = results.lock();
                if S::IS_WATCHED && results.state.error.is_none() && results.state.listed_at.is_some() {
                    // The list of a watched source was current until this first error.
                    results.state.listed_at = Some(Timestamp::now());
                }
                results.record_error(error.clone());
                // The error is stored without waking the resolving loop, because there is no new list to resolve.
                unresolved.send_if_modified(|state| {
                    state.error = Some(error);
                    false
                });
            }
        }
    }
}
