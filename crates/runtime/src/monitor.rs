//! The handlers of `/metrics`, `/healthz` and `/readyz`.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::Body,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use futures_util::{StreamExt, stream};
use nodekeep_client::FeedState;
use parking_lot::Mutex;
use prometheus::TextEncoder;
use tokio::{runtime::Handle, sync::mpsc};

use crate::{ControllerContext, Exposition, Program};

/// No step of a controller takes this long, so a main thread that runs no task for this long has hung.
const HUNG_AFTER: Duration = Duration::from_secs(600);

#[derive(Clone)]
struct Monitor {
    context: ControllerContext,
    main_thread: Handle,
    /// When `/healthz` spawned a probe task on the main thread, if that task has not run yet.
    unanswered_since: Arc<Mutex<Option<Instant>>>,
}

/// Builds the routes. Call this on the main thread, whose runtime it captures. The routes are served on the liveness
/// thread.
pub(crate) fn router(program: Program, context: &ControllerContext) -> Router {
    #[cfg(target_os = "linux")]
    context.exporters.add(crate::usage::exporter());
    let gauge_context = context.clone();
    context.exporters.add(move || [common_gauges(program, &gauge_context)]);
    let monitor =
        Monitor { context: context.clone(), main_thread: Handle::current(), unanswered_since: Arc::default() };
    let router = Router::new().route("/metrics", get(metrics)).route("/readyz", get(ready));
    router.route("/healthz", get(alive)).with_state(monitor)
}

/// Serves `/healthz`. It spawns a probe task on the main thread, and fails if an earlier probe has not run within
/// `HUNG_AFTER`.
async fn alive(State(monitor): State<Monitor>) -> (StatusCode, &'static str) {
    let mut unanswered_since = monitor.unanswered_since.lock();
    match *unanswered_since {
        Some(since) if since.elapsed() > HUNG_AFTER => {
            return (StatusCode::SERVICE_UNAVAILABLE, "the main thread has run no task for 10 minutes\n");
        }
        Some(_) => {}
        None => {
            *unanswered_since = Some(Instant::now());
            let answer = Arc::clone(&monitor.unanswered_since);
            monitor.main_thread.spawn(async move { *answer.lock() = None });
        }
    }
    (StatusCode::OK, "ok\n")
}

async fn ready(State(Monitor { context, .. }): State<Monitor>) -> (StatusCode, String) {
    match context.cluster.health().complaints().as_slice() {
        [] => (StatusCode::OK, "ok\n".into()),
        problems => (StatusCode::SERVICE_UNAVAILABLE, problems.join("\n") + "\n"),
    }
}

async fn metrics(State(monitor): State<Monitor>) -> Result<impl IntoResponse, (StatusCode, String)> {
    let Monitor { context, main_thread, .. } = monitor;
    let (sender, mut receiver) = mpsc::channel(1);
    // Exporters take the controller's locks, which only the main thread may wait for.
    main_thread.spawn(async move {
        let registered = TextEncoder::new().encode_to_string(&context.cluster.registry().gather());
        if sender.send(registered).await.is_err() {
            return;
        }
        for part in context.exporters.scrape() {
            if sender.send(Ok(part)).await.is_err() {
                return;
            }
        }
    });
    let first = receiver.recv().await.transpose();
    let first = first.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    let rest = stream::poll_fn(move |task| receiver.poll_recv(task).map(|part| part?.ok()));
    let parts = stream::iter(first).chain(rest).map(Ok::<_, Infallible>);
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], Body::from_stream(parts)))
}

fn common_gauges(program: Program, context: &ControllerContext) -> Exposition {
    let health = context.cluster.health();
    let mut text = Exposition::default();
    text.gauge("nodekeep_build_info", "Always 1, labelled with the program and its version.");
    text.sample("nodekeep_build_info", &[("program", program.name), ("version", program.version)], 1);
    text.gauge("nodekeep_leader", "Whether this process is the leader, and so may write to the cluster.");
    text.sample("nodekeep_leader", &[], u8::from(context.leadership.is_leader()));
    text.gauge("nodekeep_clock_skewed", "Whether the local clock differs from the API server's by more than 30 s.");
    text.sample("nodekeep_clock_skewed", &[], u8::from(health.clock_is_skewed()));
    text.gauge("nodekeep_feed_synced", "Whether this process's cache of a kind is current.");
    for (kind, state) in health.feeds() {
        text.sample("nodekeep_feed_synced", &[("kind", &kind)], u8::from(state == FeedState::Synced));
    }
    text
}
