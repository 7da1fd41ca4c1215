//! The routes of the HTTP API and of the web page.

mod access;
mod download;
mod fit;
mod middleware;
mod openapi;
mod page;
mod problem;
mod reads;
mod reply;
mod rotations;
mod server;
mod stream;
mod tls;
mod upload;

use std::sync::Arc;

use axum::{
    Extension, Router,
    http::StatusCode,
    middleware::{from_fn, from_fn_with_state, map_response},
    routing::{get, post},
};
use nodekeep_client::Cluster;
use tokio::net::TcpListener;

use self::problem::Problem;
pub(crate) use self::{access::Access, tls::Tls};
use crate::Inventory;

/// Serves the API and the page, and never returns. If `secure` is `None`, `listener` must be bound to loopback. Pods'
/// containers, the policies and the history are read from `cluster`.
pub(crate) async fn serve(
    inventory: &Arc<Inventory>,
    listener: TcpListener,
    secure: Option<(Tls, Access)>,
    cluster: Option<Cluster>,
) {
    let (tls, access) = secure.unzip();
    let mut api = Router::new()
        .route("/api/v1/nodes", get(reads::nodes))
        .route("/api/v1/nodes/{name}", get(reads::node))
        .route("/api/v1/summary", get(reads::summary))
        .route("/api/v1/offers", get(reads::offers))
        .route("/api/v1/pods/{namespace}/{name}", get(reads::pod).layer(Extension(cluster.clone())))
        .route("/api/v1/garbage", get(reads::garbage))
        .route("/api/v1/watch", get(stream::watch))
        .route("/api/v1/fit", post(fit::fit))
        .merge(cluster.as_ref().map(rotations::routes).unwrap_or_default())
        .route_layer(from_fn_with_state(inventory.health.clone(), middleware::require_sync))
        .route("/openapi.json", get(openapi::document))
        .with_state(Arc::clone(inventory));
    if let Some(access) = access {
        api = api.route_layer(from_fn_with_state(Arc::new(access), access::check));
    }
    let mut router = api
        .merge(page::routes())
        .fallback(async || Problem::new(StatusCode::NOT_FOUND, "this route does not exist: see /openapi.json"))
        .method_not_allowed_fallback(async || {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "this route does not accept that method: see /openapi.json")
        });
    if tls.is_none() {
        router = router.layer(from_fn(middleware::local_callers_only));
    }
    server::serve(listener, router.layer(map_response(middleware::add_security_headers)), tls).await;
}
