//! What a request must pass before it is answered.

use std::net::IpAddr;

use axum::{
    extract::{Request, State},
    http::{
        HeaderValue, StatusCode,
        header::{HOST, RETRY_AFTER, WARNING},
        uri::Authority,
    },
    middleware::Next,
    response::{IntoResponse, Response},
};
use nodekeep_client::Health;

use super::Problem;

/// Half a cluster would look like a whole one with room to spare.
pub(super) async fn once_synced(State(health): State<Health>, request: Request, next: Next) -> Response {
    let problems = health.problems();
    if !health.has_synced() {
        return ([(RETRY_AFTER, "1")], Problem::new(StatusCode::SERVICE_UNAVAILABLE, problems.join("; ")))
            .into_response();
    }
    let mut response = next.run(request).await;
    if !problems.is_empty() {
        response.headers_mut().insert(WARNING, HeaderValue::from_static("110 - \"Response is Stale\""));
    }
    response
}

/// Otherwise a web page could point its own name at loopback, and read the API through its visitor's browser.
pub(super) async fn local_hosts_only(request: Request, next: Next) -> Result<Response, Problem> {
    let authority = request.headers().get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let is_local = |host: &str| {
        host.eq_ignore_ascii_case("localhost")
            || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    };
    if !authority.is_some_and(|authority| is_local(authority.host())) {
        return Err(Problem::new(
            StatusCode::FORBIDDEN,
            "the Host header must be localhost or a loopback address".into(),
        ));
    }
    Ok(next.run(request).await)
}
