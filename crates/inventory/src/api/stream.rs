//! The route `GET /api/v1/watch`, which streams a [`Watcher`]'s events.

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
    /// A label selector, as for `kubectl -l`. Only the nodes that match it are watched.
    selector: Option<String>,
    /// If this is true, only the nodes that are offered are watched.
    #[serde(default)]
    offers: bool,
    /// A label selector for pods. If it is given, those pods are watched instead of nodes. An empty one matches all
    /// pods.
    pub(super) pods: Option<String>,
}

pub(super) async fn watch(State(inventory): State<Arc<Inventory>>, query: QueryResult<WatchQuery>) -> Reply {
    let Query(query) = query?;
    let (topic, selector) = if let Some(labels) = &query.pods {
        if query.selector.is_some() || query.offers {
            return Err(Problem::parameter("pods", "this parameter cannot be combined with offers or selector"));
        }
        (Topic::Pods, selector("pods", labels)?)
    } else {
        let topic = if query.offers { Topic::Offers } else { Topic::Nodes };
        (topic, selector("selector", &query.selector.unwrap_or_default())?)
    };
    let Some(watcher) = Watcher::start(inventory, topic, selector) else {
        let why = "the inventory is at its limit of watched objects: close another watch, or try again later";
        return Err(Problem::new(StatusCode::TOO_MANY_REQUESTS, why));
    };
    let parts =
        stream::unfold(watcher, async |mut watcher| Some((Ok::<_, Infallible>(watcher.next_part().await?), watcher)));
    // The header x-accel-buffering stops an nginx proxy from buffering the events.
    Ok(([(CONTENT_TYPE.as_str(), EVENT_STREAM), ("x-accel-buffering", "no")], Body::from_stream(parts)).into_response())
}
