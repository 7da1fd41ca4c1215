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
    error::ProbeError,
    reply::{self, Reply},
    target::Target,
    tls,
};

/// The most requests in one attempt, including those that follow redirects.
const MAX_REQUESTS: usize = 10;

#[derive(Debug)]
pub(super) struct HttpCheck {
    /// The path and query, percent-encoded.
    path: String,
    /// The Host header, if the spec sets one.
    host: Option<String>,
    /// The other headers, already encoded as the lines of a request.
    headers: Vec<u8>,
}

/// One request of an attempt: the first request, or one that follows a redirect.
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
            let (Ok(name), Ok(value)) = (HeaderName::try_from(&header.name), HeaderValue::try_from(&header.value))
            else {
                return Err(format!(
                    "spec.probe.httpGet.httpHeaders[{index}]: the header is not valid; write it on one line"
                ));
            };
            headers.append(name, value);
        }
        for (name, value) in [(USER_AGENT, "nodekeep-probe"), (ACCEPT, "*/*"), (CONNECTION, "close")] {
            headers.entry(name).or_insert(HeaderValue::from_static(value));
        }
        let host = headers.remove(HOST).filter(|host| !host.is_empty());
        let host = host.map(|host| String::from_utf8_lossy(host.as_bytes()).into());
        let url = Url::parse(&format!("http://host/{}", spec.path.strip_prefix('/').unwrap_or(&spec.path)));
        let url = url.map_err(|error| format!("spec.probe.httpGet.path: the path is not valid: {error}"))?;
        Ok(Self { path: path(&url).into(), host, headers: encode_headers(&headers) })
    }

    /// Runs one attempt, following redirects on the same host. A redirect to another host passes and is not followed,
    /// so the only address that is ever dialled is the address that the guard has checked.
    pub(super) async fn run(&self, target: &Target) -> Result<(), ProbeError> {
        let authority = target.authority();
        let mut redirected: Option<Url> = None;
        for _ in 0..MAX_REQUESTS {
            let hop = match &redirected {
                None => Hop { scheme: target.scheme, socket: target.socket, authority: &authority, path: &self.path },
                Some(url) => Hop::to(url, target).ok_or_else(bad_redirect)?,
            };
            match self.get(&hop).await? {
                Reply { status: 301..=303 | 307 | 308, location: Some(location) } => {
                    let url = hop.url().ok_or_else(bad_redirect)?;
                    let location = str::from_utf8(&location).map_err(|_| bad_redirect())?;
                    let next = url.join(location).map_err(|_| bad_redirect())?;
                    if next.host() != url.host() {
                        return Ok(());
                    }
                    redirected = Some(next);
                }
                Reply { status: 200..400, .. } => return Ok(()),
                Reply { status, .. } => return Err(ProbeError::Target(format!("the probe got HTTP status {status}"))),
            }
        }
        Err(ProbeError::Target(format!("the probe stopped after {MAX_REQUESTS} redirects")))
    }

    async fn get(&self, hop: &Hop<'_>) -> Result<Reply, ProbeError> {
        let host = self.host.as_deref().unwrap_or(hop.authority);
        let request =
            [b"GET ", hop.path.as_bytes(), b" HTTP/1.1\r\nHost: ", host.as_bytes(), b"\r\n", &self.headers, b"\r\n"];
        let request = request.concat();
        let stream = connect(hop.socket).await?;
        if hop.scheme == Scheme::Http {
            return exchange(stream, &request).await;
        }
        let name = Authority::try_from(host).ok();
        let secure = async {
            let stream = tls::connect(stream, name.as_ref().map(Authority::host), hop.socket.ip()).await?;
            exchange(stream, &request).await
        };
        // This future is boxed, so that a plain connection does not reserve memory for a TLS session.
        Box::pin(secure).await
    }
}

impl<'a> Hop<'a> {
    /// Returns the request for a redirect to `url`. It always goes to the target's IP address.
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

fn encode_headers(headers: &HeaderMap) -> Vec<u8> {
    let mut lines = Vec::new();
    for (name, value) in headers {
        // A spec removes one of these default headers by giving it an empty value.
        if value.is_empty() && [USER_AGENT, ACCEPT].contains(name) {
            continue;
        }
        lines.extend([capitalised(name).as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
    }
    lines
}

/// Turns `user-agent` into `User-Agent`. Some devices only recognise header names in that form.
fn capitalised(name: &HeaderName) -> String {
    let word =
        |word: &str| word.split_at_checked(1).map(|(first, rest)| first.to_uppercase() + rest).unwrap_or_default();
    name.as_str().split('-').map(word).collect::<Vec<_>>().join("-")
}

fn path(url: &Url) -> &str {
    &url[Position::BeforePath..Position::AfterQuery]
}

fn bad_redirect() -> ProbeError {
    ProbeError::Target("the server sent an invalid redirect".into())
}

async fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // A probe sends its request at once and closes at once. Delayed ACKs go out with those packets, and need none of
    // their own.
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
    reply.await.ok_or_else(|| ProbeError::Target("the server did not send a complete HTTP reply".into()))
}

#[cfg(test)]
mod tests {
    use axum::{Router, body::Body, http::StatusCode, response::Redirect, routing::get};
    use serde_json::{Value, json};
    use tokio::net::TcpListener;

    use super::*;
    use crate::probe::check::Check;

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
            ("/broken", "the probe got HTTP status 503"),
            ("/to-broken", "the probe got HTTP status 503"),
            ("@127.0.0.2:1/", "the probe got HTTP status 404"),
            ("/loop", "the probe stopped after 10 redirects"),
            ("/silent", "the probe got no answer within 1s"),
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
