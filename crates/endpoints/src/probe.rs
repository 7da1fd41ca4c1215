//! Health checks, with the kubelet's semantics.

mod http;
mod schedule;
mod tls;

use std::{io, net::SocketAddr, time::Duration};

use nodekeep_api::{Port, Probe, Scheme};
use tokio::{net::TcpStream, time::timeout};

use self::http::HttpCheck;
pub(crate) use self::schedule::Prober;
use crate::backend::Backend;

/// What one check dials. Backends with the same target share its fate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Target {
    pub(crate) socket: SocketAddr,
    scheme: Scheme,
}

/// A probe, checked and ready to run.
#[derive(Debug, PartialEq)]
pub(crate) struct Check {
    /// `None` only opens a connection.
    http: Option<HttpCheck>,
    port: Option<Port>,
    scheme: Option<Scheme>,
    initial_delay: Duration,
    period: Duration,
    timeout: Duration,
    success_threshold: u32,
    failure_threshold: u32,
}

#[derive(Debug, PartialEq)]
enum Failure {
    /// The target is at fault. The text never holds any of its reply.
    Theirs(String),
    /// We ran out of sockets, which says nothing of the target.
    Ours,
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        const ENFILE: i32 = 23;
        const EMFILE: i32 = 24;
        match error.raw_os_error() {
            Some(ENFILE | EMFILE) => Self::Ours,
            _ => Self::Theirs(error.kind().to_string()),
        }
    }
}

impl Check {
    pub(crate) fn new(probe: &Probe) -> Result<Self, String> {
        let seconds = |count: i32| Duration::from_secs(count.unsigned_abs().into());
        let http = probe.http_get.as_ref();
        Ok(Self {
            http: http.map(HttpCheck::new).transpose()?,
            port: http.and_then(|http| http.port).or(probe.tcp_socket.as_ref().and_then(|tcp| tcp.port)),
            scheme: http.map_or(Some(Scheme::Http), |http| http.scheme),
            initial_delay: seconds(probe.initial_delay_seconds),
            period: seconds(probe.period_seconds.max(1)),
            timeout: seconds(probe.timeout_seconds.max(1)),
            success_threshold: probe.success_threshold.unsigned_abs(),
            failure_threshold: probe.failure_threshold.unsigned_abs(),
        })
    }

    pub(crate) fn target(&self, backend: &Backend<'_>) -> Target {
        let socket = SocketAddr::new(backend.socket.ip(), self.port.map_or(backend.socket.port(), Port::get));
        Target { socket, scheme: self.scheme.or(backend.scheme).unwrap_or(Scheme::Http) }
    }

    async fn run(&self, target: Target) -> Result<(), Failure> {
        let attempt = async {
            match &self.http {
                // Boxed, so that a waiting task does not hold room for a TLS session.
                Some(http) => Box::pin(http.run(target)).await,
                None => TcpStream::connect(target.socket).await.map(drop).map_err(Failure::from),
            }
        };
        let too_slow = |_| Failure::Theirs(format!("no answer within {}s", self.timeout.as_secs()));
        timeout(self.timeout, attempt).await.map_err(too_slow)?
    }
}
