//! The HTTP client for registries. It paces requests, follows redirects and limits the size and duration of replies.

mod buffers;
mod connect;
pub(super) mod reply;
pub(super) mod request;
mod tls;

use std::{num::NonZeroU16, sync::Arc, time::Duration};

use http::{HeaderMap, header::LOCATION};
use nodekeep_api::{Port, Registry};
use nodekeep_fleet::Key;
use tokio::time::{Instant, sleep_until, timeout};
use url::Url;

use self::{
    connect::connect,
    reply::{REPLY_TIMEOUT, Reply, no_answer, read_body},
    request::{RegistryRequest, authorization, http_request},
};
use super::{
    context::SourceContext,
    credentials::{Credentials, SecretWatch},
};
use crate::{
    model::address::Host,
    transport::{Get, exchange},
};

const MAX_REDIRECTS: usize = 4;
const MIN_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(15);

/// Validates the fields that all registries have. An error starts with the name of the invalid field.
pub(super) fn validate(spec: &Registry) -> Result<(), String> {
    let url = Url::parse(&spec.url).map_err(|error| format!("url: the URL is not valid: {error}"))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err("url: put the user name and password in a Secret, and name that Secret in secretRef".into());
    }
    if host_and_port(&url).is_none() {
        return Err("url: the URL needs a host name or an IP address, and a port above 0".into());
    }
    if let Some(bundle) = &spec.ca_bundle {
        tls::parse_ca_bundle(bundle.as_bytes()).map_err(|error| format!("caBundle: {error}"))?;
    }
    Ok(())
}

fn host_and_port(url: &Url) -> Option<(Host, Port)> {
    let host = url.host_str()?.parse().ok()?;
    let port = NonZeroU16::new(url.port_or_known_default()?)?;
    Some((host, Port(port)))
}

/// One source's client for its registry.
pub(super) struct RegistryClient {
    spec: Registry,
    context: Arc<SourceContext>,
    secret_watch: Option<SecretWatch>,
    credentials: Result<Credentials, String>,
    /// The earliest time for the next request.
    due: Instant,
    /// The time to wait after the next failure.
    backoff: Duration,
}

impl RegistryClient {
    pub(super) fn new(spec: &Registry, secret: Option<&Key>, context: Arc<SourceContext>) -> Self {
        let secret_watch = secret.map(|key| context.secrets.watch(&context.cluster, key));
        Self {
            spec: spec.clone(),
            context,
            secret_watch,
            credentials: Ok(Credentials::default()),
            due: Instant::now(),
            backoff: MIN_BACKOFF,
        }
    }

    /// Builds a request for the registry's URL, with these segments appended to the path.
    pub(super) fn request(&self, segments: &[&str]) -> Result<RegistryRequest, String> {
        let mut url =
            Url::parse(&self.spec.url).map_err(|error| format!("the registry's URL is not valid: {error}"))?;
        if !segments.is_empty()
            && let Ok(mut path) = url.path_segments_mut()
        {
            path.pop_if_empty().extend(segments);
        }
        Ok(RegistryRequest { url, headers: HeaderMap::new(), blocking: None, token_header: None })
    }

    pub(super) fn backoff(&self) -> Duration {
        self.backoff
    }

    /// Lets the next request go out at once, and restores an earlier backoff. A source calls this when a reply was
    /// inconclusive, so that the reply does not count as a success.
    pub(super) fn prepare_follow_up(&mut self, backoff: Duration) {
        self.due = Instant::now();
        self.backoff = backoff;
    }

    /// Waits until a request is due, sends it, and parses the reply with `parse`. The next request is due after
    /// `period`, or after the backoff if this one fails.
    pub(super) async fn get<T>(
        &mut self,
        mut request: RegistryRequest,
        period: Duration,
        parse: impl FnOnce(&Reply) -> Result<T, String>,
    ) -> Result<T, String> {
        let reply = loop {
            if let Some(secret_watch) = &self.secret_watch {
                self.credentials = secret_watch.read().await;
            }
            let fetch_when_due = async {
                sleep_until(self.due).await;
                self.fetch(&request, self.credentials.as_ref()?).await
            };
            tokio::select! {
                reply = Box::pin(fetch_when_due) => break reply,
                () = self.credentials_changed() => {}
            }
            // The Secret has changed, so the request starts over soon. It does not block, because the new credentials
            // may see a different list than the old ones did.
            request.blocking = None;
            self.due = self.due.min(Instant::now() + MIN_BACKOFF);
        };
        let outcome = reply.and_then(|reply| parse(&reply));
        let pause = if outcome.is_ok() { period } else { self.backoff };
        self.backoff = if outcome.is_ok() { MIN_BACKOFF } else { MAX_BACKOFF.min(self.backoff * 2) };
        // A jitter of up to 10% keeps sources that started together from sending their requests together.
        self.due = Instant::now() + pause.mul_f64(1.0 - fastrand::f64() / 10.0);
        outcome
    }

    async fn credentials_changed(&self) {
        match &self.secret_watch {
            Some(secret_watch) => secret_watch.changed(&self.credentials).await,
            None => std::future::pending().await,
        }
    }

    /// Sends the request, and follows redirects as long as they stay on the same origin.
    async fn fetch(&self, request: &RegistryRequest, credentials: &Credentials) -> Result<Reply, String> {
        let (mut url, wait) = match &request.blocking {
            Some(blocking) => (blocking.url.clone(), blocking.max_wait),
            None => (request.url.clone(), Duration::ZERO),
        };
        let head_limit = wait + REPLY_TIMEOUT;
        let total_limit = head_limit + REPLY_TIMEOUT;
        let mut headers = request.headers.clone();
        headers.extend(authorization(credentials, request.token_header.clone())?);
        for _ in 0..=MAX_REDIRECTS {
            let attempt = self.send(&url, http_request(&url, &headers)?, credentials, head_limit);
            let reply = timeout(total_limit, attempt).await.map_err(|_| no_answer(total_limit))??;
            if !reply.status().is_redirection() {
                return Ok(reply);
            }
            let Some(location) = reply.headers().get(LOCATION) else { return Ok(reply) };
            match location.to_str().ok().and_then(|location| url.join(location).ok()) {
                Some(next) if next.origin() == url.origin() => url = next,
                _ => return Err("the registry redirects to another server: write that server's URL instead".into()),
            }
        }
        Err(format!("the registry redirects more than {MAX_REDIRECTS} times"))
    }

    /// Sends one request on a new connection. It fails if the status line and headers take longer than `head_limit`.
    async fn send(
        &self,
        url: &Url,
        request: Get,
        credentials: &Credentials,
        head_limit: Duration,
    ) -> Result<Reply, String> {
        let (host, port) = host_and_port(url).ok_or("the registry's URL has no host")?;
        let stream = connect(&self.context, &host, port).await?;
        let (notify_head, head_arrived) = tokio::sync::oneshot::channel();
        let read = async |response| {
            let _ = notify_head.send(());
            read_body(response).await
        };
        let reply = async {
            let reply = if url.scheme() == "https" {
                let from_spec = self.spec.ca_bundle.as_ref().map(String::as_bytes);
                let from_secret = credentials.ca_bundle.as_ref().map(|bundle| &*bundle.0);
                let stream = tls::connect(stream, &host, from_spec.into_iter().chain(from_secret)).await?;
                exchange(stream, request, read).await
            } else {
                exchange(stream, request, read).await
            };
            reply.map_err(|_| "the registry did not send a complete HTTP reply")?
        };
        tokio::select! {
            reply = reply => reply,
            Err(_) = timeout(head_limit, head_arrived) => Err(no_answer(head_limit)),
        }
    }
}
