//! Asks the ledger, within limits of size and time.

use std::time::Duration;

use axum::http::{Request, StatusCode, Uri, header::ACCEPT};
use http_body_util::{BodyExt, Empty, LengthLimitError, Limited};
use hyper::body::Bytes;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use nodekeep_policy::garbage::{Ledger, LedgerSource};
use rustls::{ClientConfig, RootCertStore};
use tokio::time::timeout;

const MAX_REPLY_BYTES: usize = 16 << 20;
const PATIENCE: Duration = Duration::from_secs(5);

/// The way to a ledger.
pub struct LedgerClient {
    url: Uri,
    client: Client<HttpsConnector<HttpConnector>, Empty<Bytes>>,
}

pub(crate) fn url(text: &str) -> Result<Uri, &'static str> {
    let url = text.parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
    let is_plain = |url: &Uri| url.authority().is_some_and(|it| !it.host().is_empty() && !it.as_str().contains('@'));
    url.filter(is_plain).ok_or("write an http:// or https:// URL, with no user or password")
}

impl LedgerClient {
    /// It trusts the system's authorities, or those of `SSL_CERT_FILE`.
    pub fn new(source: &LedgerSource) -> anyhow::Result<Self> {
        let (url, mut roots) = (url(&source.url).map_err(anyhow::Error::msg)?, RootCertStore::empty());
        if url.scheme_str() == Some("https") {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        #[expect(deprecated, reason = "it picks the one provider that is compiled in, which is the one that kube uses")]
        let tls = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().build();
        Ok(Self { url, client: Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build(connector) })
    }

    /// Asks once, and tells `ledger` how that went.
    pub async fn refresh(&self, ledger: &mut Ledger) {
        let reply = timeout(PATIENCE, self.fetch()).await.unwrap_or_else(|_| Err("no whole reply within 5s".into()));
        ledger.hear(reply.as_deref().map_err(String::clone));
    }

    async fn fetch(&self) -> Result<Bytes, String> {
        let request = Request::get(&self.url).header(ACCEPT, "application/json").body(Empty::new());
        let response = self.client.request(request.map_err(|error| error.to_string())?).await;
        let response = response.map_err(|error| anyhow::Error::from(error).root_cause().to_string())?;
        // Not even 206, whose part of a list would make the other pods unknown.
        if response.status() != StatusCode::OK {
            return Err(format!("HTTP status {}", response.status().as_u16()));
        }
        match Limited::new(response.into_body(), MAX_REPLY_BYTES).collect().await {
            Ok(body) => Ok(body.to_bytes()),
            Err(error) if error.is::<LengthLimitError>() => Err("its reply is larger than 16 MiB".into()),
            Err(_) => Err("its reply broke off".into()),
        }
    }
}
