//! A backend whose health a test can set.

use std::sync::{
    Arc,
    atomic::{AtomicU16, AtomicUsize, Ordering::Relaxed},
};

use anyhow::Result;
use axum::{Router, http::StatusCode, routing::get};
use nodekeep_testkit::eventually;
use tokio::net::TcpListener;

use crate::support::same;

/// An HTTP server that answers `/healthz` with `status`.
#[derive(Default)]
pub(super) struct Server {
    pub(super) status: AtomicU16,
    pub(super) checks: AtomicUsize,
}

impl Server {
    pub(super) async fn start(address: &str) -> Result<Arc<Self>> {
        let server = Arc::new(Self { status: 200.into(), ..Self::default() });
        let shared = Arc::clone(&server);
        let health = async move || {
            shared.checks.fetch_add(1, Relaxed);
            StatusCode::from_u16(shared.status.load(Relaxed)).unwrap_or(StatusCode::IM_A_TEAPOT)
        };
        tokio::spawn(
            axum::serve(TcpListener::bind(address).await?, Router::new().route("/healthz", get(health))).into_future(),
        );
        Ok(server)
    }

    pub(super) async fn await_checks(&self, more: usize) -> Result<()> {
        let target = self.checks.load(Relaxed) + more;
        eventually("the server is checked again", async || same(self.checks.load(Relaxed) >= target, true)).await
    }
}
