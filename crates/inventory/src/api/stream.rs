//! `GET /api/v1/watch`

use std::{convert::Infallible, sync::Arc};

use axum::{
    body::Body,
    extract::{Query, State},
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
};
use futures_util::stream;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Problem,
    reads::{QueryResult, Reply, selector},
};
use crate::{
    Inventory,
    watch::{Topic, Watcher},
};

pub(super) const EVENT_STREAM: &str = "text/event-stream";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct WatchQuery {
    /// Only the nodes with these labels, as for `kubectl -l`.
    selector: Option<String>,
    /// Only the nodes that are offered.
    #[serde(default)]
    offers: bool,
    /// The pods with these labels, in place of nodes. Empty for all.
    pub(super) pods: Option<String>,
}

pub(super) async fn watch(State(inventory): State<Arc<Inventory>>, query: QueryResult<WatchQuery>) -> Reply {
    let (topic, selector) = match query? {
        Query(WatchQuery { pods: Some(labels), selector: None, offers: false }) => {
            (Topic::Pods, selector("pods", &labels)?)
        }
        Query(WatchQuery { pods: Some(_), .. }) => {
            return Err(Problem::parameter("pods", "it goes with neither offers nor selector"));
        }
        Query(WatchQuery { selector: labels, offers, .. }) => {
            (if offers { Topic::Offers } else { Topic::Nodes }, selector("selector", &labels.unwrap_or_default())?)
        }
    };
    let busy = || Problem::new(StatusCode::TOO_MANY_REQUESTS, "too much is being watched already");
    let watcher = Watcher::start(inventory, topic, selector).ok_or_else(busy)?;
    let parts =
        stream::unfold(watcher, async |mut watcher| Some((Ok::<_, Infallible>(watcher.next_part().await?), watcher)));
    // The second header keeps an nginx in between from holding events back.
    Ok(([(CONTENT_TYPE.as_str(), EVENT_STREAM), ("x-accel-buffering", "no")], Body::from_stream(parts)).into_response())
}
