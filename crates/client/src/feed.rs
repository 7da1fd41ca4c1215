//! The list-and-watch loop.

mod listed;
mod reading;

use std::{marker::PhantomData, sync::Arc, time::Duration};

use http::{Response, StatusCode};
use kube::client::Body;
use nodekeep_fleet::{Unreadable, Update};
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

/// Keeps a cache equal to the cluster's objects of one kind, an item at a time.
pub struct Feed<W> {
    cluster: Cluster,
    kind: Kind,
    namespace: String,
    filter: String,
    optional: bool,
    encoding: Encoding,
    timeout: Duration,
    position: Position,
    /// Whether the cache may hold something that a list has to sweep out.
    has_delivered: bool,
    wire: PhantomData<fn() -> W>,
}

#[derive(Clone, Copy, Debug)]
enum Position {
    /// List from the API server's cache, at least as new as anything that we have seen.
    ListFrom(Option<Version>),
    /// List from storage: the API server does not know the versions that we have seen.
    ListLatest,
    Watch(Version),
    /// Watch, once it is clear that storage has not been put back to before this version.
    Resume(Version),
}

type Sink<'a, W> = dyn FnMut(Update<'_, <W as Wire>::Record>) + Send + 'a;

impl<W: Wire> Feed<W> {
    /// A feed of every object of `W`'s kind, which the process cannot work without.
    pub fn new(cluster: &Cluster) -> Self {
        Self {
            cluster: cluster.clone(),
            kind: W::kind(),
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

    /// Only the objects of one namespace.
    pub fn in_namespace(self, namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..self }
    }

    /// Only the objects that match a label selector.
    pub fn labelled(self, selector: &str) -> Self {
        Self { filter: format!("&labelSelector={}", escape(selector)), ..self }
    }

    /// Only the pods that are bound to a node.
    pub fn on_node(self, node: &str) -> Self {
        Self { filter: format!("&fieldSelector=spec.nodeName%3D{}", escape(node)), ..self }
    }

    /// Lists the objects as they are now, past every cache, and says which cannot be read. Nothing is retried.
    pub async fn list_live(self) -> Result<(Vec<W::Record>, Vec<Unreadable>), Error>
    where
        W::Record: Send,
    {
        let (mut records, mut unreadable) = (Vec::new(), Vec::new());
        let collect = |update: Update<'_, W::Record>| match update {
            Update::Put(record) => records.push(record),
            Update::SetAside(object) => unreadable.push(object),
            Update::Remove(_) | Update::KeepOnly(_) => {}
        };
        Self { position: Position::ListLatest, ..self }.list_once(collect).await?;
        Ok((records, unreadable))
    }

    /// The process is ready even if the kind is not served, or we may not read it.
    pub fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    /// Asks for JSON even where the wire type reads protobuf.
    pub fn json_only(self) -> Self {
        Self { encoding: Encoding::Json, ..self }
    }

    /// How long a list may stay silent, 30 s by default. A watch is renewed after one to two times as long, and that
    /// is how one that has silently died is found out.
    pub fn patience(self, patience: Duration) -> Self {
        Self { timeout: patience, ..self }
    }

    /// Lists once, for a program that asks one question. Nothing is retried.
    pub async fn list_once(mut self, mut sink: impl FnMut(Update<'_, W::Record>) + Send) -> Result<(), Error> {
        self.list(&mut sink).await
    }

    /// Runs the feed in the background for good, retrying whatever fails.
    pub fn spawn(mut self, mut sink: impl FnMut(Update<'_, W::Record>) + Send + 'static) -> JoinHandle<()> {
        self.cluster.health().set_feed(&self.kind.name, FeedState::Starting);
        tokio::spawn(async move { self.run(&mut sink).await })
    }

    /// The same, for a controller that takes the updates.
    pub fn spawn_for<T: Send + Sync + 'static>(self, controller: &Arc<T>, apply: fn(&T, Update<'_, W::Record>)) {
        let controller = Arc::clone(controller);
        self.spawn(move |update| apply(&controller, update));
    }

    async fn run(&mut self, sink: &mut Sink<'_, W>) {
        let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(15));
        loop {
            let (watching, started) = (matches!(self.position, Position::Watch(_)), Instant::now());
            let outcome = match self.position {
                Position::ListFrom(_) | Position::ListLatest => self.list(sink).await,
                Position::Watch(version) => self.watch(version, sink).await,
                Position::Resume(version) => self.check_history(version).await,
            };
            // Only a watch that lasts shows that all is well: a list can succeed between watches that fail.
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
        let mut listed = std::mem::replace(&mut self.has_delivered, true).then(ListedKeys::default);
        let read = read_list(response, self.timeout, |chunk| {
            decoder.push_keyed(chunk, &mut |key| listed.iter_mut().for_each(|listed| listed.insert(key)), sink)
        });
        let outcome = read.await;
        // Even a list that was cut short has moved some records forward.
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

    /// After etcd is restored from a backup, a watch from our version would be accepted and stay silent.
    async fn check_history(&mut self, ours: Version) -> Result<(), Error> {
        let response = self.open(Verb::List, "limit=1").await?;
        let mut decoder = ListDecoder::<W>::new(Encoding::of(&response));
        read_list(response, self.timeout, |chunk| decoder.push(chunk, |_| ())).await?;
        self.position = if decoder.final_version()? < ours { Position::ListLatest } else { Position::Watch(ours) };
        Ok(())
    }

    fn recover(&mut self, error: &Error, sink: &mut Sink<'_, W>) {
        let (not_served, expired) = (error.is_not_served(), error.is(StatusCode::GONE));
        self.position = match self.position {
            Position::Watch(version) | Position::Resume(version) if expired || not_served => {
                Position::ListFrom(Some(version))
            }
            Position::Watch(version) => Position::Resume(version),
            // 504 is how the API server says that it has not reached a version.
            Position::ListFrom(Some(_)) if expired || error.is(StatusCode::GATEWAY_TIMEOUT) => Position::ListLatest,
            position => position,
        };
        let resource = self.kind.resource();
        let state = match (not_served, error.is(StatusCode::FORBIDDEN)) {
            (true, _) if self.optional => {
                sink(Update::KeepOnly(&|_| false));
                FeedState::Synced
            }
            (true, _) => FeedState::Broken(format!("the cluster does not serve {resource}: install its CRD")),
            (_, true) if self.optional => FeedState::Forbidden,
            (_, true) => FeedState::Denied(format!("missing permission to list and watch {resource}: {error}")),
            _ if expired => FeedState::Broken("the watch fell behind the API server's history; listing again".into()),
            _ => FeedState::Broken(error.to_string()),
        };
        self.report(state);
    }

    fn report(&self, state: FeedState) {
        let kind = self.kind.name.as_str();
        match (self.cluster.health().set_feed(kind, state.clone()), state) {
            (true, FeedState::Synced) => tracing::info!(kind, "synced"),
            (true, FeedState::Forbidden) => {
                tracing::warn!(kind, "missing permission to list and watch {}; will retry", self.kind.resource());
            }
            (true, FeedState::Denied(why) | FeedState::Broken(why)) => tracing::warn!(kind, "{why}; will retry"),
            (false, _) | (_, FeedState::Starting) => {}
        }
    }

    async fn open(&self, verb: Verb, query: &str) -> Result<Response<Body>, Error> {
        let call = Call::to_collection(verb, &self.kind, &self.namespace);
        // An API server that does not stream its lists encodes all of one before it answers.
        let deadline = if verb == Verb::List { 2 * self.timeout } else { self.timeout };
        self.cluster
            .open(Call { path: format!("{}?{query}", call.path), accept: self.encoding, deadline, ..call })
            .await
    }
}
