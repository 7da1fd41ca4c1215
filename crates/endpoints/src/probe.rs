//! Health checks, with the kubelet's semantics.

mod grpc;
mod http;
mod reply;
mod schedule;
mod tls;

use std::{io, net::SocketAddr, time::Duration};

use nodekeep_api::{Port, Probe, Scheme, WhenAllFail};
use nodekeep_fleet::Text;
use tokio::{net::TcpStream, time::timeout};

use self::http::HttpCheck;
pub(crate) use self::schedule::{FirstCheck, Probers};
use crate::model::backend::Backend;

/// What one check dials. Backends with the same target share its fate.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Target {
    pub(crate) socket: SocketAddr,
    scheme: Scheme,
    /// The name that the address came from, which the server may need to be told.
    domain: Option<Text>,
}

impl Target {
    /// As a URL has it.
    fn authority(&self) -> String {
        self.domain.as_ref().map_or_else(|| self.socket.to_string(), |name| format!("{name}:{}", self.socket.port()))
    }
}

#[derive(Debug)]
enum Method {
    Tcp,
    Http(Box<HttpCheck>),
    /// With the service to ask about.
    Grpc(String),
}

/// A probe, checked and ready to run.
#[derive(Debug)]
pub(crate) struct Check {
    /// Equal for checks that do the same.
    pub(crate) settings: Text,
    method: Method,
    port: Option<Port>,
    scheme: Option<Scheme>,
    initial_delay: Duration,
    period: Duration,
    timeout: Duration,
    success_threshold: u32,
    failure_threshold: u32,
}

#[derive(Debug, PartialEq)]
enum ProbeError {
    /// The target is at fault. The text never holds any of its reply.
    Target(String),
    /// We ran out of sockets, which says nothing of the target.
    OutOfSockets,
}

impl From<io::Error> for ProbeError {
    fn from(error: io::Error) -> Self {
        const ENFILE: i32 = 23;
        const EMFILE: i32 = 24;
        match error.raw_os_error() {
            Some(ENFILE | EMFILE) => Self::OutOfSockets,
            _ => Self::Target(error.kind().to_string()),
        }
    }
}

impl Check {
    pub(crate) fn new(probe: &Probe) -> Result<Self, String> {
        let seconds = |count: i32| Duration::from_secs(count.unsigned_abs().into());
        let (method, port, scheme) = match (&probe.http_get, &probe.grpc) {
            (Some(http), _) => (Method::Http(HttpCheck::new(http)?.into()), http.port, http.scheme),
            (None, Some(grpc)) => (Method::Grpc(grpc.service.clone()), grpc.port, Some(Scheme::Http)),
            (None, None) => (Method::Tcp, probe.tcp_socket.as_ref().and_then(|tcp| tcp.port), Some(Scheme::Http)),
        };
        let settings = Probe { when_all_fail: WhenAllFail::default(), ..probe.clone() };
        Ok(Self {
            settings: Text::from(&serde_json::to_string(&settings).map_err(|error| error.to_string())?),
            method,
            port,
            scheme,
            initial_delay: seconds(probe.initial_delay_seconds),
            period: seconds(probe.period_seconds.max(1)),
            timeout: seconds(probe.timeout_seconds.max(1)),
            success_threshold: probe.success_threshold.unsigned_abs(),
            failure_threshold: probe.failure_threshold.unsigned_abs(),
        })
    }

    pub(crate) fn target(&self, backend: &Backend<'_>) -> Target {
        let socket = SocketAddr::new(backend.socket.ip(), self.port.map_or(backend.socket.port(), Port::get));
        let domain = backend.info.domain.clone().filter(|_| !matches!(self.method, Method::Tcp));
        Target { socket, scheme: self.scheme.or(backend.info.scheme).unwrap_or(Scheme::Http), domain }
    }

    async fn run(&self, target: &Target) -> Result<(), ProbeError> {
        let attempt = async {
            match &self.method {
                Method::Http(http) => http.run(target).await,
                // Boxed, so that the other checks do not take the room of an HTTP/2 connection.
                Method::Grpc(service) => Box::pin(grpc::check(target.socket, &target.authority(), service)).await,
                Method::Tcp => TcpStream::connect(target.socket).await.map(drop).map_err(ProbeError::from),
            }
        };
        let too_slow = |_| ProbeError::Target(format!("no answer within {}s", self.timeout.as_secs()));
        timeout(self.timeout, attempt).await.map_err(too_slow)?
    }
}
