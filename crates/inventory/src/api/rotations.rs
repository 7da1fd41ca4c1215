//! The routes that return the DisruptionPolicies and the newest NodeDisruptions.

use std::sync::Arc;

use axum::{
    Extension, Router,
    extract::{Query, State},
    http::StatusCode,
    routing::get,
};
use nodekeep_client::Cluster;

use super::{
    Problem,
    reads::{NoParameters, QueryResult, Reply},
    reply,
};
use crate::{
    Inventory,
    history::NodeDisruption,
    live_list::LiveList,
    policies::{self, DisruptionPolicy},
    view::to_json,
};

/// The names of NodeDisruptions sort newest first, so a list with this limit returns the most recent ones.
const HISTORY_LENGTH: usize = 20;

type Shared<W> = Extension<Arc<LiveList<W>>>;

pub(super) fn routes(cluster: &Cluster) -> Router<Arc<Inventory>> {
    let policy_list = Arc::new(LiveList::<DisruptionPolicy>::new(cluster, None));
    let history_list = Arc::new(LiveList::<NodeDisruption>::new(cluster, Some(HISTORY_LENGTH)));
    Router::new()
        .route("/api/v1/policies", get(policies).layer(Extension(policy_list)))
        .route("/api/v1/history", get(history).layer(Extension(history_list)))
}

fn bad_gateway(why: String) -> Problem {
    Problem::new(StatusCode::BAD_GATEWAY, why)
}

async fn policies(
    State(inventory): State<Arc<Inventory>>,
    Extension(list): Shared<DisruptionPolicy>,
    query: QueryResult<NoParameters>,
) -> Reply {
    let Query(NoParameters {}) = query?;
    let mut listing = list.get().await.map_err(bad_gateway)?;
    policies::count_blocked_nodes(&mut listing.items, &inventory.cache.read());
    Ok(reply::json(to_json(&listing)))
}

async fn history(Extension(list): Shared<NodeDisruption>, query: QueryResult<NoParameters>) -> Reply {
    let Query(NoParameters {}) = query?;
    Ok(reply::json(to_json(&list.get().await.map_err(bad_gateway)?)))
}
