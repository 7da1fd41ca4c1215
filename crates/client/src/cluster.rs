//! The HTTP calls to the API server. Every request that this crate makes is sent from here.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{
    Method, Request, Response, StatusCode,
    header::{ACCEPT, CONTENT_TYPE, DATE, RETRY_AFTER},
};
use http_body_util::{BodyExt, Limited};
use kube::client::Body;
use nodekeep_fleet::KeyRef;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    Encoding, Error, Header, Health, Kind, Permission, Refusal, WireHeader, batching::CallInFlight, connect::Transport,
    decode::MAX_OBJECT_BYTES, metrics::Metrics,
};

/// The longest that a call other than a list or watch may take.
pub(crate) const CALL_DEADLINE: Duration = Duration::from_secs(10);

/// A handle on the API server. Cheap to clone.
#[derive(Clone)]
pub struct Cluster {
    transport: Arc<Transport>,
    /// How many times a request that gets a 429 is sent again.
    throttled_retries: u8,
    health: Health,
    pub(crate) metrics: Arc<Metrics>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb {
    Get,
    List,
    Watch,
    Create,
    Update,
    MergePatch,
    StrategicPatch,
    Apply,
    Delete,
}

impl Verb {
    fn name_and_method(self) -> (&'static str, Method) {
        match self {
            Self::Get => ("get", Method::GET),
            Self::List => ("list", Method::GET),
            Self::Watch => ("watch", Method::GET),
            Self::Create => ("create", Method::POST),
            Self::Update => ("update", Method::PUT),
            Self::MergePatch | Self::StrategicPatch | Self::Apply => ("patch", Method::PATCH),
            Self::Delete => ("delete", Method::DELETE),
        }
    }
}

pub(crate) struct Call<'a> {
    pub(crate) verb: Verb,
    pub(crate) kind: &'a Kind,
    /// The object's namespace and name. The name is empty in a call to a collection.
    pub(crate) key: KeyRef<'a>,
    pub(crate) path: String,
    /// The subresource at the end of `path`, such as `status`. It is empty in a call to the object itself.
    pub(crate) subresource: &'static str,
    pub(crate) body: Vec<u8>,
    pub(crate) accept: Encoding,
    pub(crate) deadline: Duration,
}

impl<'a> Call<'a> {
    pub(crate) fn to_collection(verb: Verb, kind: &'a Kind, namespace: &'a str) -> Self {
        Self {
            verb,
            kind,
            key: KeyRef { namespace, name: "" },
            path: kind.collection_path(namespace),
            subresource: "",
            body: Vec::new(),
            accept: Encoding::Json,
            deadline: CALL_DEADLINE,
        }
    }

    pub(crate) fn to_object(verb: Verb, kind: &'a Kind, key: KeyRef<'a>) -> Self {
        Self { key, path: kind.object_path(key), ..Self::to_collection(verb, kind, key.namespace) }
    }

    pub(crate) fn for_subresource(self, subresource: &'static str) -> Self {
        Self { path: format!("{}/{subresource}", self.path), subresource, ..self }
    }

    pub(crate) fn with_body(self, body: &impl serde::Serialize) -> Result<Self, Error> {
        let body = serde_json::to_vec(body).map_err(|error| Error::Withheld(error.to_string()))?;
        Ok(Self { body, ..self })
    }
}

impl Cluster {
    pub(crate) fn new(transport: Transport) -> prometheus::Result<Self> {
        let metrics = Arc::new(Metrics::new()?);
        Ok(Self { transport: Arc::new(transport), throttled_retries: 0, health: Health::default(), metrics })
    }

    /// Makes each call wait and try again when the API server replies 429 with `Retry-After`, up to ten times and within
    /// the call's deadline. An eviction is never repeated. This is for a program that runs one command; a controller
    /// decides again instead.
    pub fn waiting_when_throttled(self) -> Self {
        Self { throttled_retries: 10, ..self }
    }

    pub(crate) fn transport(&self) -> &Transport {
        &self.transport
    }

    /// Returns a handle on the same cluster with a separate [`Health`]. Use it for a feed whose failure must not make
    /// the whole process unready.
    pub fn aside(&self) -> Self {
        Self { health: Health::default(), ..self.clone() }
    }

    /// Returns a handle that shares this one's health and metrics, but sends its requests with `transport`.
    pub(crate) fn with_transport(&self, transport: Transport) -> Self {
        Self { transport: Arc::new(transport), ..self.clone() }
    }

    /// Returns a handle on the different cluster that `transport` leads to. It has a separate [`Health`], and its
    /// requests are counted in this handle's metrics.
    pub(crate) fn other_cluster(&self, transport: Transport) -> Self {
        Self { transport: Arc::new(transport), ..self.aside() }
    }

    /// The namespace of the kubeconfig's context, or of the pod.
    pub fn default_namespace(&self) -> &str {
        self.transport.default_namespace()
    }

    /// The state of the caches and the clock, which says whether the process can safely act.
    pub fn health(&self) -> &Health {
        &self.health
    }

    /// The Prometheus registry that holds the metrics of requests and reconcilers.
    pub fn registry(&self) -> &prometheus::Registry {
        &self.metrics.registry
    }

    /// Reads one object from the API server, bypassing every cache. Returns `None` if the object does not exist, and an
    /// error if the cluster does not serve its kind.
    pub async fn get<T: DeserializeOwned>(&self, kind: &Kind, key: KeyRef<'_>) -> Result<Option<T>, Error> {
        self.read(Call::to_object(Verb::Get, kind, key)).await
    }

    pub(crate) async fn read<T: DeserializeOwned>(&self, call: Call<'_>) -> Result<Option<T>, Error> {
        match self.call(call).await {
            Err(error) if error.is_object_not_found() => Ok(None),
            reply => serde_json::from_slice(&reply?).map(Some).map_err(Error::malformed),
        }
    }

    /// Creates a review, such as a TokenReview, and returns the reply. A review stores nothing, so a replica that is
    /// not the leader may call this too.
    pub async fn review<T: DeserializeOwned>(&self, kind: &Kind, review: &impl serde::Serialize) -> Result<T, Error> {
        let reply = self.call(Call::to_collection(Verb::Create, kind, "").with_body(review)?).await?;
        serde_json::from_slice(&reply).map_err(Error::malformed)
    }

    /// Reads the metadata of one object from the API server, bypassing every cache.
    pub async fn header(&self, kind: &Kind, key: KeyRef<'_>) -> Result<Option<Header>, Error> {
        #[derive(serde::Deserialize)]
        struct Object {
            metadata: WireHeader,
        }
        Ok(self.get::<Object>(kind, key).await?.map(|object| object.metadata.into()))
    }

    /// Checks that the cached object `known` still has the live object's UID and generation, so that the caller does
    /// not act on an old spec. If `known` is `None`, checks that the object still does not exist.
    pub async fn confirm(&self, kind: &Kind, key: KeyRef<'_>, known: Option<&Header>) -> Result<(), Error> {
        let live = self.header(kind, key).await?;
        let live = live.as_ref().map(|header| (&header.uid, header.generation));
        let known = known.map(|header| (&header.uid, header.generation));
        if live != known {
            return Err(Error::Outdated(format!("{} {key}", kind.name)));
        }
        Ok(())
    }

    /// Sends a call and reads the whole reply. The call's deadline covers both.
    pub(crate) async fn call(&self, call: Call<'_>) -> Result<Bytes, Error> {
        let started = Instant::now();
        let _in_flight = CallInFlight::begin();
        let Call { verb, kind, key, subresource, deadline, .. } = call;
        let response = self.open(call).await;
        if matches!(response, Ok(_) | Err(Error::Refused(_))) {
            let is_denied = response.as_ref().is_err_and(Error::is_rbac_denial);
            let (verb_name, _) = verb.name_and_method();
            self.health.observe_permission(|| Permission::new(verb_name, kind, subresource, key), is_denied);
        }
        collect(response?.into_body(), deadline.saturating_sub(started.elapsed())).await
    }

    /// Sends a call and returns as soon as the headers of a successful reply arrive. The call's deadline does not cover
    /// the body, which the caller streams.
    pub(crate) async fn open(&self, mut call: Call<'_>) -> Result<Response<Body>, Error> {
        let end = Instant::now() + call.deadline;
        // A 429 to an eviction comes from a PodDisruptionBudget, and is an answer.
        let retries = if call.subresource == "eviction" { 0 } else { self.throttled_retries };
        for _ in 0..retries {
            let outcome = self.open_once(&call).await;
            match outcome.as_ref().err().and_then(Error::throttled_for) {
                Some(wait) if wait < end.saturating_duration_since(Instant::now()) => sleep(wait).await,
                _ => return outcome,
            }
            call.deadline = end.saturating_duration_since(Instant::now());
        }
        self.open_once(&call).await
    }

    async fn open_once(&self, call: &Call<'_>) -> Result<Response<Body>, Error> {
        let (verb, method) = call.verb.name_and_method();
        let content_type = match call.verb {
            Verb::MergePatch => "application/merge-patch+json",
            Verb::StrategicPatch => "application/strategic-merge-patch+json",
            Verb::Apply => "application/apply-patch+yaml",
            _ => "application/json",
        };
        let request = Request::builder()
            .method(method)
            .uri(call.path.as_str())
            .header(ACCEPT, call.accept.accept())
            .header(CONTENT_TYPE, content_type)
            .body(Body::from(call.body.clone()))
            .map_err(|error| Error::Withheld(error.to_string()))?;

        let sent = Instant::now();
        let response = timeout(call.deadline, self.transport.send(request)).await;
        let code = match &response {
            Ok(Ok(response)) => Some(response.status()),
            Ok(Err(_)) | Err(_) => None,
        };
        let code = code.as_ref().map_or("none", StatusCode::as_str);
        self.metrics.requests.with_label_values(&[verb, &call.kind.plural, code]).inc();
        let response = response.map_err(|_| Error::timed_out(call.deadline))??;

        let headers = response.headers();
        let header = |name| headers.get(name)?.to_str().ok();
        if let Some(date) = header(DATE).and_then(|date| httpdate::parse_http_date(date).ok()) {
            self.health.observe_clock(date, sent);
        }
        let code = response.status();
        if code.is_success() {
            return Ok(response);
        }
        let retry_after = header(RETRY_AFTER).and_then(|seconds| seconds.parse().ok()).map(Duration::from_secs);
        let encoding = Encoding::of(&response);
        let body =
            collect(response.into_body(), call.deadline.saturating_sub(sent.elapsed())).await.unwrap_or_default();
        let mut refusal = Refusal { code, retry_after, ..encoding.refusal(&body) };
        if code == StatusCode::NOT_FOUND && !refusal.names_an_object {
            refusal.message = format!("the cluster does not serve {}", call.kind.resource());
        }
        Err(refusal.into())
    }
}

/// Reads a whole body of up to `MAX_OBJECT_BYTES`.
async fn collect(body: Body, deadline: Duration) -> Result<Bytes, Error> {
    let collected = timeout(deadline, Limited::new(body, MAX_OBJECT_BYTES).collect()).await;
    let collected = collected.map_err(|_| Error::timed_out(deadline))?;
    let body = collected.map_err(|error| Error::unreachable(&*error))?;
    Ok(body.to_bytes())
}
