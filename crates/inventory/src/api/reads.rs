//! The routes that return the current contents of the cache.

use std::sync::Arc;

use axum::{
    Extension,
    extract::{
        Path, Query, State,
        rejection::{PathRejection, QueryRejection},
    },
    http::StatusCode,
    response::Response,
};
use nodekeep_client::Cluster;
use nodekeep_fleet::{Key, Selector, Text, Unreadable, check_label_key};
use nodekeep_policy::room::{self, NodeRoom};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Problem, reply};
use crate::{Inventory, containers, view::to_json};

pub(super) type Reply = Result<Response, Problem>;
pub(super) type QueryResult<T> = Result<Query<T>, QueryRejection>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NoParameters {}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NodesQuery {
    /// A label selector, as for `kubectl -l`. Only the nodes that match it are included.
    #[serde(default)]
    selector: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct SummaryQuery {
    /// A label selector, as for `kubectl -l`. Only the nodes that match it are included.
    #[serde(default)]
    selector: String,
    /// The label by which the nodes are grouped. There is one group for each of its values.
    #[serde(default)]
    group_by: String,
}

pub(super) fn selector(parameter: &str, text: &str) -> Result<Selector, Problem> {
    text.parse().map_err(|error| Problem::parameter(parameter, error))
}

pub(super) async fn nodes(State(inventory): State<Arc<Inventory>>, query: QueryResult<NodesQuery>) -> Reply {
    list(inventory, &query?.selector, Listing::AllNodes)
}

pub(super) async fn offers(State(inventory): State<Arc<Inventory>>, query: QueryResult<NodesQuery>) -> Reply {
    list(inventory, &query?.selector, Listing::OfferedNodes)
}

#[derive(Clone, Copy, PartialEq)]
enum Listing {
    AllNodes,
    OfferedNodes,
}

/// Lists nodes. Each node is looked up again when it is sent, so that a slow client does not keep the cache locked.
fn list(inventory: Arc<Inventory>, labels: &str, listing: Listing) -> Reply {
    let selector = selector("selector", labels)?;
    let names = inventory.cache.read().node_names(&selector);
    Ok(reply::items(names.into_iter().filter_map(move |name| {
        let cache = inventory.cache.read();
        let host = cache.fleet.host(&name).filter(|host| selector.matches(&host.node.labels))?;
        let node = cache.node(host, &inventory.offers);
        if listing == Listing::OfferedNodes && !node.is_offered {
            return None;
        }
        Some(node.json)
    })))
}

pub(super) async fn node(
    State(inventory): State<Arc<Inventory>>,
    name: Result<Path<String>, PathRejection>,
    query: QueryResult<NoParameters>,
) -> Reply {
    let name = Text::from(&name?.0);
    let Query(NoParameters {}) = query?;
    let cache = inventory.cache.read();
    let host = cache.fleet.host(&name).ok_or_else(|| not_found("node", &name, cache.fleet.unreadable_node(&name)))?;
    Ok(reply::json(cache.node_in_detail(host, &inventory.offers)))
}

pub(super) async fn pod(
    State(inventory): State<Arc<Inventory>>,
    Extension(cluster): Extension<Option<Cluster>>,
    names: Result<Path<(String, String)>, PathRejection>,
    query: QueryResult<NoParameters>,
) -> Reply {
    let Path((namespace, name)) = names?;
    let Query(NoParameters {}) = query?;
    let key = Key::new(&namespace, &name);
    let is_cached = inventory.cache.read().fleet.pod(key.borrowed()).is_some();
    let containers = match &cluster {
        Some(cluster) if is_cached => containers::read(cluster, &key).await,
        _ => Err("the pod was not read from the API server: try again".into()),
    };
    let cache = inventory.cache.read();
    let Some(pod) = cache.fleet.pod(key.borrowed()) else {
        return Err(not_found("pod", &key.to_string(), cache.fleet.unreadable_pod(&key)));
    };
    Ok(reply::json(cache.pod_in_detail(pod, containers, &inventory.offers)))
}

/// The reply for an object that is not in the cache, either because it does not exist or because it cannot be decoded.
fn not_found(kind: &str, name: &str, unreadable: Option<&Unreadable>) -> Problem {
    match unreadable {
        Some(it) => Problem::new(StatusCode::BAD_GATEWAY, format!("{kind} {name} cannot be read: {}", it.error)),
        None => Problem::new(StatusCode::NOT_FOUND, format!("there is no {kind} {name:?}")),
    }
}

pub(super) async fn summary(State(inventory): State<Arc<Inventory>>, query: QueryResult<SummaryQuery>) -> Reply {
    let Query(query) = query?;
    let selector = selector("selector", &query.selector)?;
    let label = Text::non_empty(&query.group_by);
    if let Some(label) = &label {
        check_label_key(label).map_err(|error| Problem::parameter("groupBy", error))?;
    }
    let cache = inventory.cache.read();
    let rooms: Vec<_> =
        cache.fleet.hosts().filter(|host| selector.matches(&host.node.labels)).map(NodeRoom::of).collect();
    Ok(reply::items(room::summarize(&rooms, label.as_ref()).into_iter().map(|group| to_json(&group))))
}

pub(super) async fn garbage(State(inventory): State<Arc<Inventory>>, query: QueryResult<NoParameters>) -> Reply {
    let Query(NoParameters {}) = query?;
    let mut sweeps = inventory.garbage.subscribe();
    // This wait is short, because the route is served only after the first sync, and the first sweep starts right then.
    let findings =
        sweeps.wait_for(Option::is_some).await.ok().and_then(|findings| findings.clone()).unwrap_or_default();
    Ok(reply::items((0..).map_while(move |index| findings.get(index).map(to_json))))
}
