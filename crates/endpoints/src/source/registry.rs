//! Asking a registry over HTTP: only at an address that the guard has passed, and within limits of size and time.

mod tls;

use std::{net::SocketAddr, num::NonZeroU16, sync::Arc, time::Duration};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{
    HeaderMap, HeaderName, HeaderValue, Request, Response,
    header::{ACCEPT, AUTHORIZATION, CONNECTION, HOST, LOCATION, USER_AGENT},
};
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use nodekeep_api::Port;
use nodekeep_fleet::Key;
use tokio::{
    net::TcpStream,
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, sleep_until, timeout},
};
use url::{Position, Url};

use super::{
    SourceContext,
    credentials::{Credentials, SecretWatch},
};
use crate::{
    guard::why_ranges_are_incomplete,
    model::address::Host,
    transport::{Get, exchange},
};

const MAX_BODY_BYTES: usize = 16 << 20;
/// Only a few replies may be above this at a time, so that many large ones cannot add up.
const LARGE_BODY_BYTES: usize = 512 << 10;
static LARGE_BODIES: Semaphore = Semaphore::const_new(2);
/// For the head of a reply, and as much again for its body.
const PATIENCE: Duration = Duration::from_secs(10);
const CONNECTING: Duration = Duration::from_secs(3);
const MAX_REQUESTS: usize = 5;
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(15);

/// What is wrong with the fields that all registries have, beginning with that field's name.
pub(super) fn check(spec: &nodekeep_api::Registry) -> Result<(), String> {
    let url = Url::parse(&spec.url).map_err(|error| format!("url: {error}"))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err("url: put the user and the password in a Secret, and name that in secretRef".into());
    }
    place(&url).ok_or("url: write a host name or an IP address, and a port above 0")?;
    let bundle = spec.ca_bundle.as_ref().map(|bundle| tls::authorities(bundle.as_bytes()));
    bundle.transpose().map(drop).map_err(|fault| format!("caBundle: {fault}"))
}

fn place(url: &Url) -> Option<(Host, Port)> {
    Some((url.host_str()?.parse().ok()?, Port(NonZeroU16::new(url.port_or_known_default()?)?)))
}

/// One question.
pub(super) struct RegistryRequest {
    pub(super) url: Url,
    pub(super) headers: HeaderMap,
    /// A URL to ask instead, which the registry holds for up to so long until the answer changes.
    pub(super) blocking: Option<(Url, Duration)>,
    /// Where it takes a token, if not as a bearer's.
    pub(super) token_header: Option<HeaderName>,
}

pub(super) struct Body {
    pub(super) bytes: Vec<u8>,
    _room: Option<SemaphorePermit<'static>>,
}

pub(super) type Reply = Response<Body>;

/// One source's way to its registry.
pub(super) struct Registry {
    spec: nodekeep_api::Registry,
    context: Arc<SourceContext>,
    secret_watch: Option<SecretWatch>,
    credentials: Result<Credentials, String>,
    due: Instant,
    retry: Duration,
}

impl Registry {
    pub(super) fn new(spec: &nodekeep_api::Registry, secret: Option<&Key>, context: Arc<SourceContext>) -> Self {
        let secret_watch = secret.map(|key| context.secrets.open(&context.cluster, key));
        Self {
            spec: spec.clone(),
            context,
            secret_watch,
            credentials: Ok(Credentials::default()),
            due: Instant::now(),
            retry: FIRST_RETRY,
        }
    }

    /// A question for its URL, with these segments added to the path.
    pub(super) fn question(&self, segments: &[&str]) -> Result<RegistryRequest, String> {
        let mut url = Url::parse(&self.spec.url).map_err(|error| error.to_string())?;
        if let (false, Ok(mut path)) = (segments.is_empty(), url.path_segments_mut()) {
            path.pop_if_empty().extend(segments);
        }
        Ok(RegistryRequest { url, headers: HeaderMap::new(), blocking: None, token_header: None })
    }

    /// The pause after the next failure.
    pub(super) fn backoff(&self) -> Duration {
        self.retry
    }

    /// The last answer settled nothing: the next question need not wait for its turn, and this backoff still holds.
    pub(super) fn follow_up(&mut self, backoff: Duration) {
        (self.due, self.retry) = (Instant::now(), backoff);
    }

    /// Waits its turn, asks, and has `read` judge the reply. The next turn is `period` later, or after a failure soon.
    ///
    /// A change of the Secret cuts the wait short, and the question too.
    pub(super) async fn ask<T>(
        &mut self,
        mut question: RegistryRequest,
        period: Duration,
        read: impl FnOnce(&Reply) -> Result<T, String>,
    ) -> Result<T, String> {
        let reply = loop {
            if let Some(secret_watch) = &self.secret_watch {
                self.credentials = secret_watch.read().await;
            }
            let asking = async {
                sleep_until(self.due).await;
                self.fetch(&question, self.credentials.as_ref()?).await
            };
            let changed = async {
                match &self.secret_watch {
                    Some(secret_watch) => secret_watch.changed(&self.credentials).await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                reply = Box::pin(asking) => break reply,
                () = changed => {}
            }
            // What the old credential saw is no reason to wait.
            question.blocking = None;
            self.due = self.due.min(Instant::now() + FIRST_RETRY);
        };
        let outcome = reply.and_then(|reply| read(&reply));
        let pause = if outcome.is_ok() { period } else { self.retry };
        self.retry = if outcome.is_ok() { FIRST_RETRY } else { LAST_RETRY.min(self.retry * 2) };
        self.due = Instant::now() + pause.mul_f64(1.0 - fastrand::f64() / 10.0);
        outcome
    }

    async fn fetch(&self, question: &RegistryRequest, credentials: &Credentials) -> Result<Reply, String> {
        let (mut url, wait) = question.blocking.clone().unwrap_or((question.url.clone(), Duration::ZERO));
        let mut headers = question.headers.clone();
        headers.extend(authorization(credentials, question.token_header.clone())?);
        for _ in 0..MAX_REQUESTS {
            let limit = wait + 2 * PATIENCE;
            let (head_limit, request) = (wait + PATIENCE, request(&url, &headers)?);
            let attempt = timeout(limit, self.send(&url, request, credentials, head_limit));
            let reply = attempt.await.map_err(|_| no_answer(limit))??;
            let Some(location) = reply.headers().get(LOCATION).filter(|_| reply.status().is_redirection()) else {
                return Ok(reply);
            };
            let next = location.to_str().ok().and_then(|location| url.join(location).ok());
            url = next
                .filter(|next| next.origin() == url.origin())
                .ok_or("it redirects to another server: write that URL instead")?;
        }
        Err(format!("it redirects over {} times", MAX_REQUESTS - 1))
    }

    async fn send(
        &self,
        url: &Url,
        request: Get,
        credentials: &Credentials,
        head_limit: Duration,
    ) -> Result<Reply, String> {
        let (host, port) = place(url).ok_or("its URL has no host")?;
        let stream = self.connect(&host, port).await?;
        let (has_head, head) = tokio::sync::oneshot::channel();
        let read = async |response| {
            let _ = has_head.send(());
            read_body(response).await
        };
        let reply = async {
            let reply = if url.scheme() == "https" {
                let private = [
                    self.spec.ca_bundle.as_ref().map(String::as_bytes),
                    credentials.authorities.as_ref().map(|ca| &*ca.0),
                ];
                exchange(tls::connect(stream, &host, private.into_iter().flatten()).await?, request, read).await
            } else {
                exchange(stream, request, read).await
            };
            reply.map_err(|_| "it gave no whole HTTP reply")?
        };
        tokio::select! {
            reply = reply => reply,
            Err(_) = timeout(head_limit, head) => Err(no_answer(head_limit)),
        }
    }

    /// Resolves once, and dials only what the guard has passed.
    async fn connect(&self, host: &Host, port: Port) -> Result<TcpStream, String> {
        let SourceContext { cluster, dns, guard, allowed, .. } = &*self.context;
        let addresses = match host {
            Host::Ip(ip) => vec![*ip],
            Host::Name(name) => dns.addresses(name).await?,
        };
        let mut failure = None;
        for socket in addresses.into_iter().map(|ip| SocketAddr::new(ip, port.get())) {
            let verdict = match (guard.lock().check(socket.ip(), None), why_ranges_are_incomplete(cluster.health())) {
                _ if [host.clone(), Host::Ip(socket.ip())].into_iter().any(|host| allowed.contains(&(host, port))) => {
                    Ok(())
                }
                (Err(denial), _) => {
                    Err(format!("{host} is refused, because {denial}; --allow-registry would let it be asked"))
                }
                (Ok(()), doubt) => {
                    doubt.map_or(Ok(()), |doubt| Err(format!("its address cannot be checked while {doubt}")))
                }
            };
            let dial = async {
                verdict?;
                let stream =
                    timeout(CONNECTING, TcpStream::connect(socket)).await.map_err(|_| no_answer(CONNECTING))?;
                stream.map_err(|error| format!("cannot connect to {host}: {}", error.kind()))
            };
            match dial.await {
                Ok(stream) => return Ok(stream),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        Err(failure.unwrap_or_default())
    }
}

/// An error unless the status is 200.
pub(super) fn accepted(reply: &Reply) -> Result<&[u8], String> {
    match reply.status().as_u16() {
        200 => Ok(&reply.body().bytes),
        status => Err(format!("it answers with HTTP status {status}")),
    }
}

fn no_answer(limit: Duration) -> String {
    format!("it gave no answer within {}s", limit.as_secs())
}

fn request(url: &Url, headers: &HeaderMap) -> Result<Get, String> {
    let request = Request::get(&url[Position::BeforePath..Position::AfterQuery])
        .header(HOST, &url[Position::BeforeHost..Position::AfterPort])
        .header(USER_AGENT, "nodekeep-endpoints")
        .header(ACCEPT, "application/json")
        .header(CONNECTION, "close");
    let mut request = request.body(Empty::new()).map_err(|_| "its URL cannot be sent")?;
    request.headers_mut().extend(headers.clone());
    Ok(request)
}

fn authorization(credentials: &Credentials, token_header: Option<HeaderName>) -> Result<HeaderMap, String> {
    // `echo` and editors leave a line end behind.
    let text =
        |value: &k8s_openapi::ByteString| String::from_utf8_lossy(&value.0).trim_end_matches(['\r', '\n']).to_owned();
    let [token, username, password] =
        [&credentials.token, &credentials.username, &credentials.password].map(|value| value.as_ref().map(text));
    let basic = username
        .map(|user| format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{}", password.unwrap_or_default()))));
    let token =
        token.map(|token| token_header.map_or((AUTHORIZATION, format!("Bearer {token}")), |header| (header, token)));
    let header = |(name, value): (_, String)| {
        Ok((name, HeaderValue::try_from(value).map_err(|_| "the Secret's token is not one line of text")?))
    };
    basic.map(|basic| (AUTHORIZATION, basic)).into_iter().chain(token).map(header).collect()
}

async fn read_body(response: Response<Incoming>) -> hyper::Result<Result<Reply, String>> {
    let ((head, mut incoming), mut bytes, mut room) = (response.into_parts(), Vec::new(), None);
    let reading = async {
        // No other reply's body is of use.
        while head.status == 200
            && let Some(frame) = incoming.frame().await
        {
            let chunk = frame?.into_data().unwrap_or_default();
            if bytes.len() + chunk.len() > MAX_BODY_BYTES {
                return Ok(Err(format!("its reply is over {} MiB", MAX_BODY_BYTES >> 20)));
            }
            if bytes.len() + chunk.len() > LARGE_BODY_BYTES && room.is_none() {
                room = LARGE_BODIES.acquire().await.ok();
                // All at once, since growing would copy. What is never written takes no memory.
                bytes.reserve_exact(MAX_BODY_BYTES - bytes.len());
            }
            bytes.extend_from_slice(&chunk);
        }
        hyper::Result::Ok(Ok(()))
    };
    let outcome = timeout(PATIENCE, reading)
        .await
        .unwrap_or(Ok(Err(format!("its reply did not end within {}s", PATIENCE.as_secs()))))?;
    Ok(outcome.map(|()| Response::from_parts(head, Body { bytes, _room: room })))
}
