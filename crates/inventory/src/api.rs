//! The HTTP API.

mod fit;
mod gate;
mod problem;

use axum::{
    Extension, Json, Router,
    extract::{
        Path, Query, State,
        rejection::{PathRejection, QueryRejection},
    },
    http::StatusCode,
    middleware,
    routing::{get, post},
};
use nodekeep_client::Health;
use nodekeep_fleet::{Selector, Text, check_label_key};
use nodekeep_policy::room::{self, Group, NodeRoom};
use serde::{Deserialize, Serialize};

use self::problem::Problem;
use crate::SharedFleet;

pub(crate) fn router(fleet: SharedFleet, health: Health) -> Router {
    let routes = "try /api/v1/nodes, /api/v1/nodes/NAME, /api/v1/summary or POST /api/v1/fit";
    Router::new()
        .route("/api/v1/nodes", get(nodes))
        .route("/api/v1/nodes/{name}", get(node))
        .route("/api/v1/summary", get(summary))
        .route("/api/v1/fit", post(fit::fit).layer(Extension(health.clone())))
        .route_layer(middleware::from_fn_with_state(health, gate::once_synced))
        .fallback(async move || Problem::new(StatusCode::NOT_FOUND, format!("no such route: {routes}")))
        .layer(middleware::from_fn(gate::local_hosts_only))
        .with_state(fleet)
}

type Reply<T> = Result<Json<T>, Problem>;

#[derive(Serialize)]
struct Items<T> {
    items: Vec<T>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NodesQuery {
    #[serde(default)]
    selector: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct SummaryQuery {
    #[serde(default)]
    selector: String,
    #[serde(default)]
    group_by: String,
}

async fn nodes(
    State(fleet): State<SharedFleet>,
    query: Result<Query<NodesQuery>, QueryRejection>,
) -> Reply<Items<NodeRoom>> {
    Ok(Json(Items { items: rooms(&fleet, &query?.selector)? }))
}

async fn node(State(fleet): State<SharedFleet>, name: Result<Path<String>, PathRejection>) -> Reply<NodeRoom> {
    let (name, fleet) = (Text::from(&name?.0), fleet.read());
    if let Some(node) = fleet.unreadable_node(&name) {
        return Err(Problem::new(StatusCode::BAD_GATEWAY, format!("node {name} cannot be read: {}", node.error)));
    }
    let host =
        fleet.host(&name).ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, format!("there is no node {name:?}")))?;
    Ok(Json(NodeRoom::with_pods(host)))
}

async fn summary(
    State(fleet): State<SharedFleet>,
    query: Result<Query<SummaryQuery>, QueryRejection>,
) -> Reply<Items<Group>> {
    let Query(query) = query?;
    let label = Text::non_empty(&query.group_by);
    label.iter().try_for_each(|label| check_label_key(label)).map_err(|error| Problem::parameter("groupBy", error))?;
    Ok(Json(Items { items: room::summarize(&rooms(&fleet, &query.selector)?, label.as_ref()) }))
}

fn rooms(fleet: &SharedFleet, selector: &str) -> Result<Vec<NodeRoom>, Problem> {
    let selector: Selector = selector.parse().map_err(|error| Problem::parameter("selector", error))?;
    Ok(fleet.read().hosts().filter(|host| selector.matches(&host.node.labels)).map(NodeRoom::of).collect())
}
