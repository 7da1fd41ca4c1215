//! The checks that run before a request reaches its route, and the headers that are added to every reply.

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

/// Answers 503 until the first sync, because nodes whose pods have not been listed yet would appear to have free room.
/// After that, it adds a `Warning` header to replies for as long as the cache is stale.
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

/// Rejects a request whose `Host` or `Origin` is not local. This prevents DNS rebinding, in which a web site points its
/// own name at loopback to read the API through a visitor's browser.
pub(super) async fn local_callers_only(request: Request, next: Next) -> Result<Response, Problem> {
    let authority = request.headers().get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    if !authority.is_some_and(|authority| is_local(authority.host())) {
        return Err(Problem::new(StatusCode::FORBIDDEN, "the Host header must be localhost or a loopback address"));
    }
    // Another site's page could not read the reply, but it could keep the inventory busy with requests.
    if let Some(origin) = request.headers().get(ORIGIN)
        && !Uri::try_from(origin.as_bytes()).is_ok_and(|origin| origin.host().is_some_and(is_local))
    {
        return Err(Problem::new(StatusCode::FORBIDDEN, "the Origin header must be localhost or a loopback address"));
    }
    Ok(next.run(request).await)
}

fn is_local(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// The Content-Security-Policy lets the page load only its own files, and forbids every way to turn text into markup.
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
