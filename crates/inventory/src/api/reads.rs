//! The routes that give what is known now.

use std::sync::Arc;

use axum::{
    extract::{
        Path, Query, State,
        rejection::{PathRejection, QueryRejection},
    },
    http::StatusCode,
    response::Response,
};
use nodekeep_fleet::{Key, Selector, Text, Unreadable, check_label_key};
use nodekeep_policy::room::{self, NodeRoom};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Problem, reply};
use crate::{Inventory, view::to_json};

pub(super) type Reply = Result<Response, Problem>;
pub(super) type QueryResult<T> = Result<Query<T>, QueryRejection>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NoParameters {}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NodesQuery {
    /// Only the nodes with these labels, as for `kubectl -l`.
    #[serde(default)]
    selector: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct SummaryQuery {
    /// Only the nodes with these labels, as for `kubectl -l`.
    #[serde(default)]
    selector: String,
    /// The label whose values make the groups.
    #[serde(default)]
    group_by: String,
}

pub(super) fn selector(parameter: &str, text: &str) -> Result<Selector, Problem> {
    text.parse().map_err(|error| Problem::parameter(parameter, error))
}

pub(super) async fn nodes(State(inventory): State<Arc<Inventory>>, query: QueryResult<NodesQuery>) -> Reply {
    list(inventory, &query?.selector, |_| true)
}

pub(super) async fn offers(State(inventory): State<Arc<Inventory>>, query: QueryResult<NodesQuery>) -> Reply {
    list(inventory, &query?.selector, |is_offered| is_offered)
}

fn list(inventory: Arc<Inventory>, labels: &str, is_wanted: fn(bool) -> bool) -> Reply {
    let selector = selector("selector", labels)?;
    let names = inventory.cache.read().node_names(&selector);
    Ok(reply::items(names.into_iter().filter_map(move |name| {
        let cache = inventory.cache.read();
        let host = cache.fleet.host(&name).filter(|host| selector.matches(&host.node.labels))?;
        Some(cache.node(host, &inventory.offers)).filter(|node| is_wanted(node.is_offered)).map(|node| node.json)
    })))
}

pub(super) async fn node(
    State(inventory): State<Arc<Inventory>>,
    name: Result<Path<String>, PathRejection>,
    query: QueryResult<NoParameters>,
) -> Reply {
    let (name, _, cache) = (Text::from(&name?.0), query?, inventory.cache.read());
    let host = cache.fleet.host(&name).ok_or_else(|| not_found("node", &name, cache.fleet.unreadable_node(&name)))?;
    Ok(reply::json(cache.node_in_detail(host, &inventory.offers)))
}

pub(super) async fn pod(
    State(inventory): State<Arc<Inventory>>,
    names: Result<Path<(String, String)>, PathRejection>,
    query: QueryResult<NoParameters>,
) -> Reply {
    let (Path((namespace, name)), _, cache) = (names?, query?, inventory.cache.read());
    let key = Key::new(&namespace, &name);
    let missing = || not_found("pod", &key.to_string(), cache.fleet.unreadable_pod(&key));
    Ok(reply::json(cache.pod(cache.fleet.pod(key.borrowed()).ok_or_else(missing)?, &inventory.offers).json))
}

fn not_found(kind: &str, name: &str, unreadable: Option<&Unreadable>) -> Problem {
    match unreadable {
        Some(it) => Problem::new(StatusCode::BAD_GATEWAY, format!("{kind} {name} cannot be read: {}", it.error)),
        None => Problem::new(StatusCode::NOT_FOUND, format!("there is no {kind} {name:?}")),
    }
}

pub(super) async fn summary(State(inventory): State<Arc<Inventory>>, query: QueryResult<SummaryQuery>) -> Reply {
    let Query(query) = query?;
    let (label, selector) = (Text::non_empty(&query.group_by), selector("selector", &query.selector)?);
    label.iter().try_for_each(|label| check_label_key(label)).map_err(|error| Problem::parameter("groupBy", error))?;
    let cache = inventory.cache.read();
    let rooms: Vec<_> =
        cache.fleet.hosts().filter(|host| selector.matches(&host.node.labels)).map(NodeRoom::of).collect();
    Ok(reply::items(room::summarize(&rooms, label.as_ref()).into_iter().map(|group| to_json(&group))))
}

pub(super) async fn garbage(State(inventory): State<Arc<Inventory>>, query: QueryResult<NoParameters>) -> Reply {
    let (_, mut sweeps) = (query?, inventory.garbage.subscribe());
    // The first sweep follows the first sync at once.
    let findings =
        sweeps.wait_for(Option::is_some).await.ok().and_then(|findings| findings.clone()).unwrap_or_default();
    Ok(reply::items((0..).map_while(move |index| findings.get(index).map(to_json))))
}
