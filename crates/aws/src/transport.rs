//! Gives reqsign our own HTTP client, files and cryptography.

use std::{sync::LazyLock, time::Duration};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::{
    client::{
        legacy::{
            Client,
            connect::{Connect, HttpConnector, proxy::Tunnel},
        },
        proxy::matcher::Matcher,
    },
    rt::TokioExecutor,
};
use reqsign_core::{Context, Error, FileRead, HttpSend, OsEnv, Result, crypto::CryptoProvider};
use ring::{digest, hmac};
use rustls::{ClientConfig, RootCertStore};

use crate::error::with_causes;

/// A request must have its whole reply within this time.
pub(crate) const DEADLINE: Duration = Duration::from_secs(10);
/// The largest page that we ask for takes about a tenth of this.
const MAX_REPLY_BYTES: usize = 16 << 20;

static TLS: LazyLock<ClientConfig> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    #[expect(deprecated, reason = "it picks the one provider that is compiled in, which is the one that kube uses")]
    ClientConfig::builder().with_root_certificates(roots).with_no_client_auth()
});

pub(crate) fn context() -> Context {
    Context::new().with_env(OsEnv).with_file_read(System).with_http_send(System).with_crypto(System)
}

#[derive(Debug)]
pub(crate) struct System;

impl FileRead for System {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        std::fs::read(path).map_err(|error| Error::config_invalid(format!("{path}: {error}")))
    }
}

impl HttpSend for System {
    /// Each request has a connection of its own, so that the HTTP client never sends one twice.
    async fn http_send(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let tls = HttpsConnectorBuilder::new().with_tls_config(TLS.clone()).https_or_http().enable_http1();
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        // Plain HTTP goes only to the Pod Identity agent, or to an endpoint nearby.
        let is_https = request.uri().scheme_str() == Some("https");
        let exchange = async {
            let Some(proxy) = Matcher::from_env().intercept(request.uri()).filter(|_| is_https) else {
                return send(tls.wrap_connector(tcp), request).await;
            };
            let mut tunnel = Tunnel::new(proxy.uri().clone(), tcp);
            if let Some(login) = proxy.basic_auth() {
                tunnel = tunnel.with_auth(login.clone());
            }
            send(tls.wrap_connector(tunnel), request).await
        };
        let reply = tokio::time::timeout(DEADLINE, exchange).await;
        reply.map_err(|_| Error::unexpected(format!("no reply came within {} s", DEADLINE.as_secs())))?
    }
}

async fn send(
    connector: impl Connect + Clone + Send + Sync + 'static,
    request: Request<Bytes>,
) -> Result<Response<Bytes>> {
    let client = Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build(connector);
    let response =
        client.request(request.map(Full::new)).await.map_err(|error| Error::unexpected(with_causes(&error)))?;
    let (head, body) = response.into_parts();
    let body =
        Limited::new(body, MAX_REPLY_BYTES).collect().await.map_err(|error| Error::unexpected(with_causes(&*error)))?;
    Ok(Response::from_parts(head, body.to_bytes()))
}

fn array<const LENGTH: usize>(bytes: impl AsRef<[u8]>) -> Result<[u8; LENGTH]> {
    bytes.as_ref().try_into().map_err(|_| Error::unexpected("a digest has the wrong length"))
}

impl CryptoProvider for System {
    fn sha1(&self, input: &[u8]) -> Result<[u8; 20]> {
        array(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, input))
    }

    fn sha256(&self, input: &[u8]) -> Result<[u8; 32]> {
        array(digest::digest(&digest::SHA256, input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> Result<[u8; 20]> {
        array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key), input))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32]> {
        array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input))
    }
}

pub(crate) fn sha256_hex(input: &[u8]) -> String {
    digest::digest(&digest::SHA256, input).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}
