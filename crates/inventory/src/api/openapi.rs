//! Generates `/openapi.json` from the types of the routes' parameters and replies.

use axum::Json;
use nodekeep_policy::{garbage::Finding, room::Group};
use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Map, Value, json};

use super::{
    fit::{FitQuery, FitReply},
    problem::ProblemBody,
    reads::{NoParameters, NodesQuery, SummaryQuery},
    reply::Items,
    stream::{EVENT_STREAM, WatchQuery},
};
use crate::{
    history::Attempt,
    live_list::Listing,
    policies::Policy,
    view::{Node, PodDetail, PodLocation},
    watch::{Removed, Stale},
};

const JSON: &str = "application/json";

/// The data of a watch event. A `snapshot` has a list of objects, an `update` has one object, a `remove` has an
/// object's name, and `stale` has a list of problems.
#[derive(JsonSchema)]
#[schemars(untagged)]
#[expect(dead_code, reason = "only its schema is used")]
enum WatchEvent<'a> {
    Nodes(Items<Node<'a>>),
    Pods(Items<PodLocation<'a>>),
    Node(Box<Node<'a>>),
    Pod(PodLocation<'a>),
    Remove(Removed<'a>),
    Stale(Stale),
}

struct Paths {
    schemas: SchemaGenerator,
    paths: Map<String, Value>,
}

pub(super) async fn document() -> Json<Value> {
    let settings = SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
    let mut api = Paths { schemas: settings.for_serialize().into_generator(), paths: Map::new() };
    api.add::<NodesQuery, Items<Node>>("get /api/v1/nodes", "Lists the nodes, sorted by name", JSON);
    api.add::<NoParameters, Node>("get /api/v1/nodes/{name}", "Gets one node with its pods", JSON);
    api.add::<SummaryQuery, Items<Group>>("get /api/v1/summary", "Sums the resources of each group of nodes", JSON);
    api.add::<NodesQuery, Items<Node>>("get /api/v1/offers", "Lists the nodes that a scheduler may use now", JSON);
    api.add::<NoParameters, PodDetail>("get /api/v1/pods/{namespace}/{name}", "Gets a pod's node and containers", JSON);
    api.add::<NoParameters, Items<Finding>>(
        "get /api/v1/garbage",
        "Lists the garbage that the latest sweep found",
        JSON,
    );
    api.add::<NoParameters, Listing<Policy>>("get /api/v1/policies", "Lists the state of each DisruptionPolicy", JSON);
    api.add::<NoParameters, Listing<Attempt>>("get /api/v1/history", "Lists the 20 newest NodeDisruptions", JSON);
    api.add::<WatchQuery, WatchEvent>("get /api/v1/watch", "Streams a snapshot, and then every change", EVENT_STREAM);
    api.add::<FitQuery, FitReply>("post /api/v1/fit", "Checks whether a manifest's workloads fit", JSON);
    let token_description = "A Kubernetes token is required if the API uses TLS.";
    Json(json!({
        "openapi": "3.1.0",
        "info": {"title": "nodekeep inventory", "version": env!("CARGO_PKG_VERSION")},
        "security": [{}, {"token": []}],
        "paths": api.paths,
        "components": {
            "schemas": api.schemas.take_definitions(true),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer", "description": token_description}},
        },
    }))
}

impl Paths {
    /// Adds a route such as `get /api/v1/nodes`. `Q` is the type of its query parameters, and `R` is that of its reply.
    fn add<Q: JsonSchema, R: JsonSchema>(&mut self, route: &str, summary: &str, media_type: &str) {
        let (method, path) = route.split_once(' ').unwrap_or_default();
        let in_path = path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
        let in_path =
            in_path.map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}));
        let query = Q::json_schema(&mut self.schemas);
        let in_query = query.get("properties").and_then(Value::as_object).into_iter().flatten();
        let in_query = in_query.map(|(name, schema)| json!({"name": name, "in": "query", "schema": schema}));
        let reply = self.schemas.subschema_for::<R>();
        let problem = self.schemas.subschema_for::<ProblemBody>();
        let mut operation = Map::from_iter([
            ("summary".into(), summary.into()),
            ("parameters".into(), in_path.chain(in_query).collect()),
            (
                "responses".into(),
                json!({
                    "200": {"description": summary, "content": {media_type: {"schema": reply}}},
                    "default": {"description": "The request failed.", "content": {JSON: {"schema": problem}}},
                }),
            ),
        ]);
        if method == "post" {
            let manifest =
                json!({"content": {"application/yaml": {"schema": {"type": "string"}}, JSON: {"schema": {}}}});
            operation.insert("requestBody".into(), manifest);
        }
        self.paths.insert(path.into(), json!({method: operation}));
    }
}
