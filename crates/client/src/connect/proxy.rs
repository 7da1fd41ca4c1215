//! Chooses the proxy as kubectl does, and opens connections through it.

use std::net::IpAddr;

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderValue, Uri};
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::{
    client::legacy::connect::{
        HttpConnector,
        proxy::{SocksV5, Tunnel},
    },
    rt::TokioIo,
};
use kube::{Config, config::Kubeconfig};
use percent_encoding::percent_decode_str;
use tokio::net::TcpStream;
use tower::{BoxError, Service, ServiceExt, util::BoxCloneSyncService};

use super::{ConnectError, connect_error};

/// A connection that leads to the API server. It is encrypted only if it passes through an `https://` proxy.
type Stream = MaybeHttpsStream<TokioIo<TcpStream>>;

/// Opens the connections over which the API server's own TLS then runs.
pub(super) type Dialer = BoxCloneSyncService<Uri, Stream, BoxError>;

/// Returns the `proxy-url` of the cluster that `context`, or else the current context, refers to.
pub(super) fn named_in(kubeconfig: &Kubeconfig, context: Option<&str>) -> Option<String> {
    let name = context.or(kubeconfig.current_context.as_deref())?;
    let context = kubeconfig.contexts.iter().find(|named| named.name == name)?.context.as_ref()?;
    let cluster = kubeconfig.clusters.iter().find(|named| named.name == context.cluster)?.cluster.as_ref()?;
    cluster.proxy_url.clone().filter(|url| !url.is_empty())
}

/// Returns the proxy to use. The kubeconfig's `own_proxy` always applies. Otherwise `config` holds `HTTPS_PROXY` unless
/// `NO_PROXY` exempts the server, and that proxy applies to every server that is not on loopback.
pub(super) fn choose(own_proxy: Option<String>, config: &Config) -> Result<Option<Uri>, ConnectError> {
    let url = match (own_proxy, &config.proxy_url) {
        (Some(url), _) => url,
        (None, Some(url)) if !is_loopback(&config.cluster_url) => url.to_string(),
        (None, _) => return Ok(None),
    };
    let url = if url.contains("://") { url } else { format!("http://{url}") };
    url.parse::<Uri>().map(Some).map_err(|error| connect_error("the proxy's URL is not valid", &error))
}

fn is_loopback(server: &Uri) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
}

/// Returns a dialer that connects through `proxy`, or directly if there is none. `with_tls` is called only for an
/// `https://` proxy.
pub(super) fn dialer(
    proxy: Option<&Uri>,
    with_tls: impl FnOnce(HttpConnector) -> HttpsConnector<HttpConnector>,
) -> Result<Dialer, ConnectError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    let Some(proxy) = proxy else { return Ok(boxed(tcp)) };
    match proxy.scheme_str().unwrap_or_default() {
        "http" => Ok(boxed(tunnel(proxy, tcp))),
        "https" => Ok(boxed(tunnel(proxy, with_tls(tcp)))),
        "socks5" | "socks5h" => Ok(boxed(SocksV5::new(proxy.clone(), tcp))),
        other => Err(ConnectError(format!("a proxy cannot have the scheme {other}: use http, https or socks5"))),
    }
}

/// Tunnels with HTTP CONNECT, and sends the user and password that the proxy's URL holds.
fn tunnel<C>(proxy: &Uri, connector: C) -> Tunnel<C> {
    let tunnel = Tunnel::new(proxy.clone(), connector);
    let Some((login, _)) = proxy.authority().and_then(|authority| authority.as_str().rsplit_once('@')) else {
        return tunnel;
    };
    let login: Vec<u8> = percent_decode_str(login).collect();
    match HeaderValue::try_from(format!("Basic {}", STANDARD.encode(login))) {
        Ok(header) => tunnel.with_auth(header),
        Err(_) => tunnel,
    }
}

fn boxed<C>(connector: C) -> Dialer
where
    C: Service<Uri> + Clone + Send + Sync + 'static,
    C::Response: Into<Stream> + 'static,
    C::Error: Into<BoxError> + 'static,
    C::Future: Send + 'static,
{
    let connector = connector.map_response(<C::Response as Into<Stream>>::into);
    BoxCloneSyncService::new(connector.map_err(<C::Error as Into<BoxError>>::into))
}
