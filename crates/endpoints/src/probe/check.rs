//! Validates a probe, and runs one attempt of it.

use std::{net::SocketAddr, time::Duration};

use nodekeep_api::{Port, Probe, Scheme, WhenAllFail};
use nodekeep_fleet::Text;
use tokio::{net::TcpStream, time::timeout};

use super::{error::ProbeError, grpc, http::HttpCheck, target::Target};
use crate::model::backend::Backend;

#[derive(Debug)]
enum Method {
    Tcp,
    Http(Box<HttpCheck>),
    Grpc { service: String },
}

/// A validated probe.
#[derive(Debug)]
pub(crate) struct Check {
    /// The probe as JSON, including its headers. Checks with equal settings share their probers.
    pub(super) settings: Text,
    method: Method,
    port: Option<Port>,
    pub(super) scheme: Option<Scheme>,
    pub(super) initial_delay: Duration,
    pub(super) period: Duration,
    timeout: Duration,
    pub(super) success_threshold: u32,
    pub(super) failure_threshold: u32,
}

impl Check {
    pub(crate) fn new(probe: &Probe) -> Result<Self, String> {
        let seconds = |count: i32| Duration::from_secs(count.unsigned_abs().into());
        let (method, port, scheme) = match (&probe.http_get, &probe.grpc) {
            (Some(http), _) => (Method::Http(HttpCheck::new(http)?.into()), http.port, http.scheme),
            (None, Some(grpc)) => (Method::Grpc { service: grpc.service.clone() }, grpc.port, Some(Scheme::Http)),
            (None, None) => (Method::Tcp, probe.tcp_socket.as_ref().and_then(|tcp| tcp.port), Some(Scheme::Http)),
        };
        // `whenAllFail` does not affect how a check runs, so it is left out of the comparison of settings.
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

    /// Returns what this check dials to learn the health of `backend`.
    pub(crate) fn target(&self, backend: &Backend<'_>) -> Target {
        let port = self.port.map_or(backend.socket.port(), Port::get);
        let domain = match self.method {
            Method::Tcp => None,
            Method::Http(_) | Method::Grpc { .. } => backend.info.domain.clone(),
        };
        let scheme = self.scheme.or(backend.info.scheme).unwrap_or(Scheme::Http);
        Target { socket: SocketAddr::new(backend.socket.ip(), port), scheme, domain }
    }

    pub(super) async fn run(&self, target: &Target) -> Result<(), ProbeError> {
        let attempt = async {
            match &self.method {
                Method::Http(http) => http.run(target).await,
                // This future is boxed, so that the other methods do not reserve memory for an HTTP/2 connection.
                Method::Grpc { service } => Box::pin(grpc::check(target.socket, &target.authority(), service)).await,
                Method::Tcp => TcpStream::connect(target.socket).await.map(drop).map_err(ProbeError::from),
            }
        };
        match timeout(self.timeout, attempt).await {
            Ok(result) => result,
            Err(_) => Err(ProbeError::Target(format!("the probe got no answer within {}s", self.timeout.as_secs()))),
        }
    }
}
