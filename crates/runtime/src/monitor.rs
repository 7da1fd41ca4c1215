//! `/metrics`, `/healthz` and `/readyz`.

use std::convert::Infallible;

use axum::{
    Router,
    body::Body,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use futures_util::stream;
use nodekeep_client::FeedState;
use prometheus::TextEncoder;

use crate::{Exposition, Program, Shell};

pub(crate) fn router(program: Program, shell: &Shell) -> Router {
    #[cfg(target_os = "linux")]
    shell.exporters.add(crate::usage::exporter());
    let ours = shell.clone();
    shell.exporters.add(move || [common_gauges(program, &ours)]);
    let router = Router::new().route("/metrics", get(metrics)).route("/readyz", get(ready));
    router.route("/healthz", get(async || "ok\n")).with_state(shell.clone())
}

async fn ready(State(shell): State<Shell>) -> (StatusCode, String) {
    match shell.cluster.health().complaints().as_slice() {
        [] => (StatusCode::OK, "ok\n".into()),
        problems => (StatusCode::SERVICE_UNAVAILABLE, problems.join("\n") + "\n"),
    }
}

async fn metrics(State(shell): State<Shell>) -> Result<impl IntoResponse, (StatusCode, String)> {
    let registered = TextEncoder::new().encode_to_string(&shell.cluster.registry().gather());
    let registered = registered.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    let parts = std::iter::once(registered).chain(shell.exporters.scrape()).map(Ok::<_, Infallible>);
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], Body::from_stream(stream::iter(parts))))
}

fn common_gauges(program: Program, shell: &Shell) -> Exposition {
    let (mut text, health) = (Exposition::default(), shell.cluster.health());
    text.gauge("nodekeep_build_info", "Always 1, labelled with the program and its version.");
    text.sample("nodekeep_build_info", &[("program", program.name), ("version", program.version)], 1);
    text.gauge("nodekeep_leader", "Whether this process is the one that acts.");
    text.sample("nodekeep_leader", &[], u8::from(shell.leadership.is_leader()));
    text.gauge("nodekeep_clock_skewed", "Whether our clock is over 30 s from the API server's.");
    text.sample("nodekeep_clock_skewed", &[], u8::from(health.clock_is_skewed()));
    text.gauge("nodekeep_feed_synced", "Whether our cache of a kind is current.");
    for (kind, state) in health.feeds() {
        text.sample("nodekeep_feed_synced", &[("kind", &kind)], u8::from(state == FeedState::Synced));
    }
    text
}
