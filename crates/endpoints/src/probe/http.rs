//! The HTTP check.

use std::{io, net::SocketAddr};

use http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{ACCEPT, CONNECTION, HOST, USER_AGENT},
    uri::Authority,
};
use nodekeep_api::{HttpGet, Scheme};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
};
use url::{Position, Url};

use super::{
    ProbeError, Target,
    reply::{self, Reply},
    tls,
};

const MAX_REQUESTS: usize = 10;

#[derive(Debug)]
pub(super) struct HttpCheck {
    /// With its query, escaped.
    path: String,
    /// The Host header, if the spec sets one.
    host: Option<String>,
    /// The other headers, as they are sent.
    headers: Vec<u8>,
}

/// One request of a check.
struct Hop<'a> {
    scheme: Scheme,
    socket: SocketAddr,
    authority: &'a str,
    path: &'a str,
}

impl HttpCheck {
    pub(super) fn new(spec: &HttpGet) -> Result<Self, String> {
        let mut headers = HeaderMap::new();
        for (index, header) in spec.http_headers.iter().enumerate() {
            let parsed = HeaderName::try_from(&header.name).ok().zip(HeaderValue::try_from(&header.value).ok());
            let fault = || format!("spec.probe.httpGet.httpHeaders[{index}]: write the header on one line");
            let (name, value) = parsed.ok_or_else(fault)?;
            headers.append(name, value);
        }
        for (name, value) in [(USER_AGENT, "nodekeep-probe"), (ACCEPT, "*/*"), (CONNECTION, "close")] {
            headers.entry(name).or_insert(HeaderValue::from_static(value));
        }
        let host = headers
            .remove(HOST)
            .filter(|host| !host.is_empty())
            .map(|host| String::from_utf8_lossy(host.as_bytes()).into());
        // An empty value is how a spec takes a default away. Some devices know names only as they are usually spelt.
        let is_sent =
            |(name, value): &(&HeaderName, &HeaderValue)| !value.is_empty() || ![USER_AGENT, ACCEPT].contains(name);
        let line = |(name, value): (_, &HeaderValue)| {
            [capitalised(name).as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat()
        };
        let lines = headers.iter().filter(is_sent).map(line);
        let url = Url::parse(&format!("http://host/{}", spec.path.strip_prefix('/').unwrap_or(&spec.path)));
        let url = url.map_err(|error| format!("spec.probe.httpGet.path: {error}"))?;
        Ok(Self { path: path(&url).into(), host, headers: lines.flatten().collect() })
    }

    /// Follows redirects on the same host. One to another host passes unfollowed, so only the checked IP is dialled.
    pub(super) async fn run(&self, target: &Target) -> Result<(), ProbeError> {
        let (authority, mut redirected) = (target.authority(), None::<Url>);
        for _ in 0..MAX_REQUESTS {
            let hop = match &redirected {
                None => Hop { scheme: target.scheme, socket: target.socket, authority: &authority, path: &self.path },
                Some(url) => Hop::to(url, target).ok_or_else(bad_redirect)?,
            };
            match self.get(&hop).await? {
                Reply { status: 301..=303 | 307 | 308, location: Some(location) } => {
                    let url = hop.url().ok_or_else(bad_redirect)?;
                    let next = str::from_utf8(&location).ok().and_then(|location| url.join(location).ok());
                    if redirected.insert(next.ok_or_else(bad_redirect)?).host() != url.host() {
                        return Ok(());
                    }
                }
                Reply { status: 200..400, .. } => return Ok(()),
                Reply { status, .. } => return Err(ProbeError::Target(format!("HTTP status {status}"))),
            }
        }
        Err(ProbeError::Target(format!("stopped after {MAX_REQUESTS} redirects")))
    }

    async fn get(&self, hop: &Hop<'_>) -> Result<Reply, ProbeError> {
        let host = self.host.as_deref().unwrap_or(hop.authority);
        let request =
            [b"GET ", hop.path.as_bytes(), b" HTTP/1.1\r\nHost: ", host.as_bytes(), b"\r\n", &self.headers, b"\r\n"];
        let (request, stream) = (request.concat(), connect(hop.socket).await?);
        if hop.scheme == Scheme::Http {
            return exchange(stream, &request).await;
        }
        let name = Authority::try_from(host).ok();
        let secure = async {
            exchange(tls::connect(stream, name.as_ref().map(Authority::host), hop.socket.ip()).await?, &request).await
        };
        // Boxed, so that a plain connection does not take the room of a TLS session.
        Box::pin(secure).await
    }
}

impl<'a> Hop<'a> {
    fn to(url: &'a Url, target: &Target) -> Option<Self> {
        let scheme = match url.scheme() {
            "http" => Scheme::Http,
            "https" => Scheme::Https,
            _ => return None,
        };
        let socket = SocketAddr::new(target.socket.ip(), url.port_or_known_default()?);
        Some(Self { scheme, socket, authority: &url[Position::BeforeHost..Position::AfterPort], path: path(url) })
    }

    fn url(&self) -> Option<Url> {
        let scheme = if self.scheme == Scheme::Https { "https" } else { "http" };
        Url::parse(&format!("{scheme}://{}{}", self.authority, self.path)).ok()
    }
}

fn capitalised(name: &HeaderName) -> String {
    let word =
        |word: &str| word.split_at_checked(1).map(|(first, rest)| first.to_uppercase() + rest).unwrap_or_default();
    name.as_str().split('-').map(word).collect::<Vec<_>>().join("-")
}

fn path(url: &Url) -> &str {
    &url[Position::BeforePath..Position::AfterQuery]
}

fn bad_redirect() -> ProbeError {
    ProbeError::Target("invalid redirect".into())
}

async fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // We speak first and close at once, so our acknowledgements can ride on those packets.
    #[cfg(target_os = "linux")]
    let _ = rustix::net::sockopt::set_tcp_quickack(&socket, false);
    socket.connect(address).await
}

async fn exchange(mut stream: impl AsyncRead + AsyncWrite + Unpin, request: &[u8]) -> Result<Reply, ProbeError> {
    let reply = async {
        stream.write_all(request).await.ok()?;
        stream.flush().await.ok()?;
        reply::read(&mut stream).await
    };
    reply.await.ok_or_else(|| ProbeError::Target("no whole HTTP reply".into()))
}

#[cfg(test)]
mod tests {
    use axum::{Router, body::Body, http::StatusCode, response::Redirect, routing::get};
    use serde_json::{Value, json};
    use tokio::net::TcpListener;

    use super::*;
    use crate::probe::Check;

    async fn probe(http_get: Value) -> Result<(), ProbeError> {
        let wants_headers = async |headers: HeaderMap| {
            if headers[HOST] == "db.example" && headers["x-key"] == "1" {
                StatusCode::OK
            } else {
                StatusCode::BAD_REQUEST
            }
        };
        let endless = || futures_util::stream::repeat_with(|| Ok::<_, String>(vec![0; 1000]));
        let server = Router::new()
            .route("/", get(async || "fine"))
            .route("/cached", get(async || StatusCode::NOT_MODIFIED))
            .route("/broken", get(async || (StatusCode::SERVICE_UNAVAILABLE, "a secret")))
            .route("/to-broken", get(async || Redirect::to("broken")))
            .route("/away", get(async || Redirect::to("http://127.0.0.2:1/")))
            .route("/loop", get(async || Redirect::to("/loop")))
            .route("/headers", get(wants_headers))
            .route("/endless", get(async move || Body::from_stream(endless())))
            .route("/silent", get(std::future::pending::<()>));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let check = Check::new(&serde_json::from_value(json!({"httpGet": http_get})).unwrap()).unwrap();
        let target = Target {
            socket: listener.local_addr().unwrap(),
            scheme: check.scheme.unwrap_or(Scheme::Http),
            domain: None,
        };
        tokio::spawn(axum::serve(listener, server).into_future());
        check.run(&target).await
    }

    #[tokio::test]
    async fn replies_are_judged_as_the_kubelet_judges_them() {
        for path in ["/", "", "cached?a=b", "/away", "/endless"] {
            assert_eq!(probe(json!({"path": path})).await, Ok(()), "{path}");
        }
        for (path, reason) in [
            ("/broken", "HTTP status 503"),
            ("/to-broken", "HTTP status 503"),
            ("@127.0.0.2:1/", "HTTP status 404"),
            ("/loop", "stopped after 10 redirects"),
            ("/silent", "no answer within 1s"),
        ] {
            assert_eq!(probe(json!({"path": path})).await, Err(ProbeError::Target(reason.into())));
        }
        assert_eq!(probe(json!({"scheme": "HTTPS"})).await, Err(ProbeError::Target("the TLS handshake failed".into())));
    }

    #[tokio::test]
    async fn headers_are_sent_and_cannot_smuggle_a_request() {
        let headers = json!([{"name": "Host", "value": "db.example"}, {"name": "X-Key", "value": "1"}]);
        assert_eq!(probe(json!({"path": "/headers", "httpHeaders": headers})).await, Ok(()));
        let blank = serde_json::from_value(json!({"httpHeaders": [{"name": "accept", "value": ""}]})).unwrap();
        assert_eq!(HttpCheck::new(&blank).unwrap().headers, b"User-Agent: nodekeep-probe\r\nConnection: close\r\n");
        let smuggling =
            serde_json::from_value(json!({"httpHeaders": [{"name": "A", "value": "b\r\n\r\nGET /"}]})).unwrap();
        assert!(HttpCheck::new(&smuggling).unwrap_err().contains("httpHeaders[0]"));
    }
}
