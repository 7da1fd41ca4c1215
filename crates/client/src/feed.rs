//! The list-and-watch loop.

mod listed;
mod reading;

use std::{marker::PhantomData, sync::Arc, time::Duration};

use http::{Response, StatusCode};
use kube::client::Body;
use nodekeep_fleet::{KeyRef, Unreadable, Update};
use tokio::{
    task::JoinHandle,
    time::{Instant, sleep},
};

use self::{
    listed::ListedKeys,
    reading::{read_list, read_watch, within},
};
use crate::{
    Cluster, Encoding, Error, FeedState, Kind, ListDecoder, Wire,
    backoff::Backoff,
    cluster::{Call, Verb},
    decode::{Version, WatchDecoder},
    kind::escape,
};

/// Lists and watches one kind, like an informer, and passes each change to a cache one object at a time.
pub struct Feed<W> {
    cluster: Cluster,
    kind: Kind,
    /// The name under which the health of the feed is reported.
    name: String,
    namespace: String,
    filter: String,
    optional: bool,
    encoding: Encoding,
    timeout: Duration,
    position: Position,
    /// Whether a list has been started before. If so, the cache may hold deleted objects that the next list must
    /// remove.
    has_delivered: bool,
    wire: PhantomData<fn() -> W>,
}

/// The request that the feed makes next.
#[derive(Clone, Copy, Debug)]
enum Position {
    /// List from the API server's watch cache. The list must not be older than this version, the newest seen so far.
    ListFrom(Option<Version>),
    /// List from etcd, because the API server does not know the versions seen so far, or the caller wants a live read.
    ListLatest,
    /// Watch from this version.
    Watch(Version),
    /// Check that etcd has not been restored to a state before this version, and then watch from it.
    Resume(Version),
}

type Sink<'a, W> = dyn FnMut(Update<'_, <W as Wire>::Record>) + Send + 'a;

impl<W: Wire> Feed<W> {
    /// Creates a feed of every object of `W`'s kind. The process is not ready until the feed has synced.
    pub fn new(cluster: &Cluster) -> Self {
        Self {
            cluster: cluster.clone(),
            kind: W::kind(),
            name: W::kind().name,
            namespace: String::new(),
            filter: String::new(),
            optional: false,
            encoding: if W::PROTOBUF.is_some() { Encoding::Protobuf } else { Encoding::Json },
            timeout: Duration::from_secs(30),
            position: Position::ListFrom(None),
            has_delivered: false,
            wire: PhantomData,
        }
    }

    /// Reads this kind instead of `W`'s own. `W` must be able to decode it.
    pub fn of_kind(self, kind: Kind) -> Self {
        Self { name: kind.name.clone(), kind, ..self }
    }

    /// Limits the feed to one namespace.
    pub fn in_namespace(self, namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..self }
    }

    /// Limits the feed to the objects that match a label selector.
    pub fn labelled(self, selector: &str) -> Self {
        Self { filter: format!("&labelSelector={}", escape(selector)), ..self }
    }

    /// Limits a feed of pods to those that are bound to `node`.
    pub fn on_node(self, node: &str) -> Self {
        self.with_field("spec.nodeName", node)
    }

    /// Limits the feed to the objects that have this value in a selectable field, such as `spec.node`.
    pub fn with_field(self, field: &str, value: &str) -> Self {
        Self { filter: format!("&fieldSelector={field}%3D{}", escape(value)), ..self }
    }

    /// Limits the feed to the object with this name.
    pub fn named(self, name: &str) -> Self {
        self.with_field("metadata.name", name)
    }

    /// Works like [`Self::list_live`], but reads only the first `limit` objects, in the order of their keys.
    pub async fn list_first(self, limit: usize) -> Result<(Vec<W::Record>, Vec<Unreadable>), Error>
    where
        W::Record: Send,
    {
        Self { filter: format!("{}&limit={limit}", self.filter), ..self }.list_live().await
    }

    /// Lists the objects once, bypassing every cache, and returns the records and the objects that could not be
    /// decoded. A failed list is not retried.
    pub async fn list_live(self) -> Result<(Vec<W::Record>, Vec<Unreadable>), Error>
    where
        W::Record: Send,
    {
        let mut records = Vec::new();
        let mut unreadable = Vec::new();
        let collect = |update: Update<'_, W::Record>| match update {
            Update::Put(record) => records.push(record),
            Update::SetAside(object) => unreadable.push(object),
            Update::Remove(_) | Update::KeepOnly(_) => {}
        };
        Self { position: Position::ListLatest, ..self }.list_once(collect).await?;
        Ok((records, unreadable))
    }

    /// Makes the feed optional: the process is ready even if the kind is not served, or RBAC forbids reading it.
    pub fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    /// Reports the feed's health under this name instead of its kind's. A second feed of the same kind needs that.
    pub fn reported_as(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Requests JSON even if the wire struct can be decoded from protobuf.
    pub fn json_only(self) -> Self {
        Self { encoding: Encoding::Json, ..self }
    }

    /// Sets how long a list may send no data before it fails. The default is 30 s. Each watch is restarted after one to
    /// two times this duration, which detects a connection that has died silently.
    pub fn patience(self, patience: Duration) -> Self {
        Self { timeout: patience, ..self }
    }

    /// Lists the objects once and does not watch, for a program that runs one command. A failed list is not retried.
    pub async fn list_once(mut self, mut sink: impl FnMut(Update<'_, W::Record>) + Send) -> Result<(), Error> {
        self.list(&mut sink).await
    }

    /// Runs the feed in a background task that never ends, and retries every failure.
    pub fn spawn(mut self, mut sink: impl FnMut(Update<'_, W::Record>) + Send + 'static) -> JoinHandle<()> {
        self.cluster.health().set_feed(&self.name, FeedState::Starting);
        tokio::spawn(async move { self.run(&mut sink).await })
    }

    /// Works like [`Self::spawn`], and passes each update to `apply` together with `controller`.
    pub fn spawn_for<T: Send + Sync + 'static>(self, controller: &Arc<T>, apply: fn(&T, Update<'_, W::Record>)) {
        let controller = Arc::clone(controller);
        self.spawn(move |update| apply(&controller, update));
    }

    async fn run(&mut self, sink: &mut Sink<'_, W>) {
        let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(15));
        loop {
            let watching = matches!(self.position, Position::Watch(_));
            let started = Instant::now();
            let outcome = match self.position {
                Position::ListFrom(_) | Position::ListLatest => self.list(sink).await,
                Position::Watch(version) => self.watch(version, sink).await,
                Position::Resume(version) => self.check_history(version).await,
            };
            // Only a long-lived watch resets the backoff, because lists can succeed while every watch fails.
            if watching && started.elapsed() > self.timeout / 3 {
                backoff.reset();
            }
            if let Err(error) = outcome {
                self.recover(&error, sink);
                sleep(backoff.next_wait().max(error.retry_after())).await;
            }
        }
    }

    async fn list(&mut self, sink: &mut Sink<'_, W>) -> Result<(), Error> {
        let (freshness, floor) = match self.position {
            Position::ListFrom(None) => ("resourceVersion=0".into(), None),
            Position::ListFrom(Some(floor)) => {
                (format!("resourceVersion={floor}&resourceVersionMatch=NotOlderThan"), Some(floor))
            }
            _ => ("resourceVersion=".into(), None),
        };
        let response = self.open(Verb::List, &format!("{freshness}{}", self.filter)).await?;
        let mut decoder = ListDecoder::<W>::new(Encoding::of(&response));
        // The first list has nothing to remove from the cache, so it need not collect keys.
        let mut listed = if self.has_delivered { Some(ListedKeys::default()) } else { None };
        self.has_delivered = true;
        let mut on_key = |key: KeyRef<'_>| {
            if let Some(listed) = &mut listed {
                listed.insert(key);
            }
        };
        let outcome = read_list(response, self.timeout, |chunk| decoder.push_keyed(chunk, &mut on_key, sink)).await;
        // Even an incomplete list has updated some records, so the next list must not be older than they are.
        if let Some(newest) = floor.max(decoder.newest()) {
            self.position = Position::ListFrom(Some(newest));
        }
        outcome?;
        let version = decoder.final_version()?;
        if let Some(listed) = listed {
            sink(Update::KeepOnly(&|key| listed.contains(key)));
        }
        self.position = Position::Watch(version);
        Ok(())
    }

    async fn watch(&mut self, from: Version, sink: &mut Sink<'_, W>) -> Result<(), Error> {
        let length = self.timeout.mul_f64(1.0 + fastrand::f64());
        let seconds = length.as_secs().max(1);
        let query = format!(
            "watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={from}{}",
            self.filter
        );
        let started = Instant::now();
        let response = self.open(Verb::Watch, &query).await?;
        self.report(FeedState::Synced);

        let mut decoder = WatchDecoder::<W>::new(Encoding::of(&response));
        let outcome = within(length + self.timeout / 2, read_watch(response, &mut decoder, sink)).await;
        self.position = Position::Watch(decoder.last_version().map_or(from, |reached| reached.max(from)));
        outcome?;
        if decoder.is_mid_event() || started.elapsed() < self.timeout / 30 {
            return Err(Error::Unreachable("the watch was closed early".into()));
        }
        Ok(())
    }

    /// Lists again if etcd's version is older than `cached`. That happens after etcd is restored from a backup, when a
    /// watch from `cached` would be accepted but would deliver no events.
    async fn check_history(&mut self, cached: Version) -> Result<(), Error> {
        let response = self.open(Verb::List, "limit=1").await?;
        let mut decoder = ListDecoder::<W>::new(Encoding::of(&response));
        read_list(response, self.timeout, |chunk| decoder.push(chunk, |_| ())).await?;
        self.position = if decoder.final_version()? < cached { Position::ListLatest } else { Position::Watch(cached) };
        Ok(())
    }

    /// Chooses the next request after `error`, and reports the feed's new state.
    fn recover(&mut self, error: &Error, sink: &mut Sink<'_, W>) {
        let not_served = error.is_not_served();
        let expired = error.is(StatusCode::GONE);
        self.position = match self.position {
            Position::Watch(version) | Position::Resume(version) if expired || not_served => {
                Position::ListFrom(Some(version))
            }
            Position::Watch(version) => Position::Resume(version),
            // The API server replies with 504 when it has not reached the requested version.
            Position::ListFrom(Some(_)) if expired || error.is(StatusCode::GATEWAY_TIMEOUT) => Position::ListLatest,
            position => position,
        };
        if not_served && self.optional {
            // An optional kind that is not served has no objects.
            sink(Update::KeepOnly(&|_| false));
        }
        self.report(self.state_after(error));
    }

    fn state_after(&self, error: &Error) -> FeedState {
        let resource = self.kind.resource();
        if error.is_not_served() {
            if self.optional {
                return FeedState::Synced;
            }
            return FeedState::Broken(format!("the cluster does not serve {resource}: install its CRD"));
        }
        if error.is(StatusCode::FORBIDDEN) {
            if self.optional {
                return FeedState::Forbidden;
            }
            return FeedState::Denied(format!("missing permission to list and watch {resource}: {error}"));
        }
        if error.is(StatusCode::GONE) {
            return FeedState::Broken("the watch's resourceVersion has expired, so the kind is listed again".into());
        }
        FeedState::Broken(error.to_string())
    }

    /// Records the feed's state in the cluster's health, and logs the state if it has changed.
    fn report(&self, state: FeedState) {
        let kind = self.name.as_str();
        let has_changed = self.cluster.health().set_feed(kind, state.clone());
        if !has_changed {
            return;
        }
        match state {
            FeedState::Starting => {}
            FeedState::Synced => tracing::info!(kind, "the cache is synced"),
            FeedState::Forbidden => {
                tracing::warn!(kind, "missing permission to list and watch {}; will retry", self.kind.resource());
            }
            FeedState::Denied(why) | FeedState::Broken(why) => tracing::warn!(kind, "{why}; will retry"),
        }
    }

    async fn open(&self, verb: Verb, query: &str) -> Result<Response<Body>, Error> {
        let call = Call::to_collection(verb, &self.kind, &self.namespace);
        // A list gets twice the time, because an API server that does not stream lists encodes the whole list before it
        // replies.
        let deadline = if verb == Verb::List { 2 * self.timeout } else { self.timeout };
        self.cluster
            .open(Call { path: format!("{}?{query}", call.path), accept: self.encoding, deadline, ..call })
            .await
    }
}
