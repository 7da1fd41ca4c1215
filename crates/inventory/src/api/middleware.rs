//! What a request must pass before it is answered.

use std::net::IpAddr;

use axum::{
    extract::{Request, State},
    http::{
        HeaderValue, StatusCode, Uri,
        header::{
            CACHE_CONTROL, CONTENT_SECURITY_POLICY, HOST, ORIGIN, REFERRER_POLICY, WARNING, X_CONTENT_TYPE_OPTIONS,
        },
        uri::Authority,
    },
    middleware::Next,
    response::{IntoResponse, Response},
};
use nodekeep_client::Health;

use super::Problem;

/// Half a cluster would look like a whole one with room to spare.
pub(super) async fn require_sync(State(health): State<Health>, request: Request, next: Next) -> Response {
    let problems = health.problems();
    if !health.has_synced() {
        return Problem::new(StatusCode::SERVICE_UNAVAILABLE, problems.join("; ")).into_response();
    }
    let mut response = next.run(request).await;
    if !problems.is_empty() {
        response.headers_mut().insert(WARNING, HeaderValue::from_static("110 - \"Response is Stale\""));
    }
    response
}

/// Otherwise a web page could point its own name at loopback, and read the API through its visitor's browser.
pub(super) async fn local_callers_only(request: Request, next: Next) -> Result<Response, Problem> {
    let authority = request.headers().get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let is_local = |host: &str| {
        host.eq_ignore_ascii_case("localhost")
            || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    };
    if !authority.is_some_and(|authority| is_local(authority.host())) {
        return Err(Problem::new(StatusCode::FORBIDDEN, "the Host header must be localhost or a loopback address"));
    }
    // A foreign page could not read the reply, but it could keep us busy.
    let origin = request.headers().get(ORIGIN).map(|origin| Uri::try_from(origin.as_bytes()));
    if origin.is_some_and(|origin| !origin.is_ok_and(|origin| origin.host().is_some_and(is_local))) {
        return Err(Problem::new(StatusCode::FORBIDDEN, "the Origin header must be localhost or a loopback address"));
    }
    Ok(next.run(request).await)
}

/// The page runs only its own files, and the browser refuses it every way to turn text into markup.
pub(super) async fn add_security_headers(response: Response) -> impl IntoResponse {
    let policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
        base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
        trusted-types 'none'";
    let headers = [
        (CONTENT_SECURITY_POLICY, policy),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "no-referrer"),
        (CACHE_CONTROL, "no-store"),
    ];
    (headers, response)
}
