//! The HTTP check.

use std::net::SocketAddr;

use http::{
    HeaderMap, HeaderName, HeaderValue, Request,
    header::{ACCEPT, CONNECTION, HOST, LOCATION, USER_AGENT},
    response,
    uri::Authority,
};
use http_body_util::{BodyExt, Empty};
use nodekeep_api::{HttpGet, Scheme};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use url::{Position, Url};

use super::{Failure, Target, tls};
use crate::transport::{self, Get};

const MAX_REQUESTS: usize = 10;
const BODY_BYTES_READ: usize = 10 << 10;

#[derive(Debug)]
pub(super) struct HttpCheck {
    path: String,
    headers: HeaderMap,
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
        Ok(Self { path: spec.path.strip_prefix('/').unwrap_or(&spec.path).into(), headers })
    }

    /// Follows redirects on the same host. One to another host passes unfollowed, so only the checked IP is dialled.
    pub(super) async fn run(&self, target: &Target) -> Result<(), Failure> {
        let scheme = if target.scheme == Scheme::Https { "https" } else { "http" };
        let mut url =
            Url::parse(&format!("{scheme}://{}/{}", target.authority(), self.path)).map_err(|_| bad("path"))?;
        for _ in 0..MAX_REQUESTS {
            let port = url.port_or_known_default().ok_or_else(|| bad("redirect"))?;
            let reply = self.get(SocketAddr::new(target.socket.ip(), port), &url).await?;
            let redirects = matches!(reply.status.as_u16(), 301..=303 | 307 | 308);
            match reply.headers.get(LOCATION).filter(|_| redirects) {
                Some(location) => {
                    let next = location.to_str().ok().and_then(|location| url.join(location).ok());
                    let next = next.ok_or_else(|| bad("redirect"))?;
                    if next.host() != url.host() {
                        return Ok(());
                    }
                    url = next;
                }
                None if (200..400).contains(&reply.status.as_u16()) => return Ok(()),
                None => return Err(Failure::Theirs(format!("HTTP status {}", reply.status.as_u16()))),
            }
        }
        Err(Failure::Theirs(format!("stopped after {MAX_REQUESTS} redirects")))
    }

    async fn get(&self, socket: SocketAddr, url: &Url) -> Result<response::Parts, Failure> {
        let mut request = Request::get(&url[Position::BeforePath..Position::AfterQuery])
            .body(Empty::new())
            .map_err(|_| bad("path"))?;
        *request.headers_mut() = self.headers.clone();
        let own_host =
            HeaderValue::try_from(&url[Position::BeforeHost..Position::AfterPort]).map_err(|_| bad("host"))?;
        let host = Authority::try_from(request.headers_mut().entry(HOST).or_insert(own_host).as_bytes()).ok();

        let stream = TcpStream::connect(socket).await?;
        match url.scheme() {
            "http" => exchange(stream, request).await,
            "https" => {
                exchange(tls::connect(stream, host.as_ref().map(Authority::host), socket.ip()).await?, request).await
            }
            _ => Err(bad("redirect")),
        }
    }
}

fn bad(part: &str) -> Failure {
    Failure::Theirs(format!("invalid {part}"))
}

async fn exchange(stream: impl AsyncRead + AsyncWrite + Unpin, request: Get) -> Result<response::Parts, Failure> {
    let read = async |response: http::Response<hyper::body::Incoming>| {
        let ((head, mut body), mut read) = (response.into_parts(), 0);
        while read < BODY_BYTES_READ
            && let Some(frame) = body.frame().await
        {
            read += frame?.data_ref().map_or(0, |data| data.len());
        }
        Ok(head)
    };
    transport::exchange(stream, request, read).await.map_err(|_| Failure::Theirs("no whole HTTP reply".into()))
}

#[cfg(test)]
mod tests {
    use axum::{Router, body::Body, http::StatusCode, response::Redirect, routing::get};
    use serde_json::{Value, json};
    use tokio::net::TcpListener;

    use super::*;
    use crate::probe::Check;

    async fn probe(http_get: Value) -> Result<(), Failure> {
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
            assert_eq!(probe(json!({"path": path})).await, Err(Failure::Theirs(reason.into())));
        }
        assert_eq!(probe(json!({"scheme": "HTTPS"})).await, Err(Failure::Theirs("the TLS handshake failed".into())));
    }

    #[tokio::test]
    async fn headers_are_sent_and_cannot_smuggle_a_request() {
        let headers = json!([{"name": "Host", "value": "db.example"}, {"name": "X-Key", "value": "1"}]);
        assert_eq!(probe(json!({"path": "/headers", "httpHeaders": headers})).await, Ok(()));
        let smuggling =
            serde_json::from_value(json!({"httpHeaders": [{"name": "A", "value": "b\r\n\r\nGET /"}]})).unwrap();
        assert!(HttpCheck::new(&smuggling).unwrap_err().contains("httpHeaders[0]"));
    }
}
