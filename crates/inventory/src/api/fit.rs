//! The route `POST /api/v1/fit`, with the limits that keep one request from stalling the inventory.

use std::sync::Arc;

use axum::{
    body::Body,
    extract::{Query, State},
    http::StatusCode,
};
use nodekeep_fleet::{CatalogKind, Fleet};
use nodekeep_manifest::Workloads;
use nodekeep_policy::fit::{Companions, Detail, Manifest, NotCounted, Outcome, Question, ScaleUp, Workload};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::{sync::Semaphore, task::spawn_blocking};

use super::{
    Problem,
    download::Download,
    reads::{QueryResult, Reply, selector},
    reply,
    upload::Upload,
};
use crate::{Inventory, view::to_json};

// The cache is locked while pods are placed, so updates from the cluster must wait. These three limits keep that wait
// to about a second, and the reply to a few dozen megabytes.
const MAX_PODS_TIMES_NODES: usize = 2_000_000;
const MAX_WORKLOADS_TIMES_NODES: usize = 100_000;
const MAX_NEEDS_TIMES_NODES: usize = 500_000;
/// In the limits on pods, needs and retries, a smaller cluster counts as having this many nodes.
const MIN_NODES: usize = 100;
/// The size limit for one workload's labels, scheduling rules and resources. A typical pod has under 1 KiB of them.
const MAX_RULE_BYTES_OF_ONE: usize = 8 << 10;
/// The same size limit for all the workloads of a request together.
const MAX_RULE_BYTES: usize = 1 << 20;
/// The limit on the entries of a manifest's LimitRanges and ResourceQuotas.
const MAX_ADMISSION_RULES: usize = 500;
const MAX_ADMISSION_RULES_TIMES_CONTAINERS: usize = 100_000;

static CONCURRENT_REQUESTS: Semaphore = Semaphore::const_new(2);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct FitQuery {
    /// The number of pods to place for each workload. It overrides the replica counts in the manifest.
    replicas: Option<u32>,
    /// Whether to check an upgrade. The running pods of each workload are then taken away first, except for those that
    /// its rolling update keeps beside the new ones.
    replace: Option<bool>,
    /// A label selector for the nodes to leave out. If there is no manifest, the pods of those nodes are placed.
    without: Option<String>,
    /// The namespace for the manifest's objects that do not name one.
    namespace: Option<String>,
}

/// The answer to a fit request.
#[derive(JsonSchema)]
#[schemars(rename = "OutcomeList", rename_all = "camelCase")]
pub(super) struct FitReply {
    /// The result for each workload, in the manifest's order.
    items: Vec<Outcome>,
    /// Whatever may change the answer, and was not counted.
    not_counted: Vec<NotCounted>,
}

pub(super) async fn fit(State(inventory): State<Arc<Inventory>>, query: QueryResult<FitQuery>, body: Body) -> Reply {
    let Query(FitQuery { replicas, replace, without, namespace }) = query?;
    let without = without.map(|text| selector("without", &text)).transpose()?;
    let body = Upload::receive(body).await?;
    let Ok(permit) = CONCURRENT_REQUESTS.try_acquire() else {
        let why = "two other fit requests are in progress: try again";
        return Err(Problem::new(StatusCode::TOO_MANY_REQUESTS, why));
    };
    if replicas.is_some() && body.is_empty() {
        return Err(Problem::parameter("replicas", "this parameter needs a manifest in the request's body"));
    }
    let replace = replace.unwrap_or_default();
    if replace && body.is_empty() {
        return Err(Problem::parameter("replace", "this parameter needs a manifest in the request's body"));
    }

    let answering = spawn_blocking(move || {
        // The thread holds the permit, because it goes on working if the client disconnects.
        let _permit = permit;
        let (manifests, companions) = if without.is_some() && body.is_empty() {
            Default::default()
        } else {
            parse_manifests(&body, namespace.as_deref().unwrap_or("default"))?
        };
        check_size(&manifests)?;
        check_admission_rules(&manifests, &companions)?;
        let mut question = Question { manifests, replicas, without: without.as_ref(), companions };
        let unreadable = nodekeep_client::unreadable_sections(&inventory.health);
        let fleet = &inventory.cache.read().fleet;
        let upgraded = if replace { Some(replace_running(&mut question, fleet, &unreadable)?) } else { None };
        answer(upgraded.as_ref().unwrap_or(fleet), &unreadable, question)
    });
    let failed = |error: tokio::task::JoinError| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string());
    let FitReply { items, not_counted } = answering.await.map_err(failed)??;
    let download = Download::reserve(&items)?;
    let items = items.into_iter().map(move |outcome| {
        let _held_until_sent = &download;
        to_json(&outcome)
    });
    Ok(reply::items_and(items, "notCounted", &to_json(&not_counted)))
}

fn parse_manifests(body: &[u8], namespace: &str) -> Result<(Vec<Manifest>, Companions), Problem> {
    let invalid = |error| Problem::parameter("manifest", error);
    Workloads::new(namespace).read(body).map_err(invalid)?.finish_with_companions().map_err(invalid)
}

fn check_size(manifests: &[Manifest]) -> Result<(), Problem> {
    if let Some(Manifest { kind, pod, .. }) = manifests.iter().find(|it| it.rule_bytes() > MAX_RULE_BYTES_OF_ONE) {
        let name = pod.metadata.key().to_string();
        return Err(too_many(&format!("the labels, rules and resources of {kind} {name:.320}")));
    }
    if manifests.iter().map(Manifest::rule_bytes).sum::<usize>() > MAX_RULE_BYTES {
        return Err(too_many(&format!("the labels, rules and resources of {} workloads", manifests.len())));
    }
    Ok(())
}

fn check_admission_rules(manifests: &[Manifest], companions: &Companions) -> Result<(), Problem> {
    let rules = companions.admission_rules();
    let containers: usize =
        manifests.iter().map(|it| it.pod.spec.containers.len() + it.pod.spec.init_containers.len()).sum();
    if rules > MAX_ADMISSION_RULES || rules * containers > MAX_ADMISSION_RULES_TIMES_CONTAINERS {
        return Err(too_many(&format!(
            "{rules} entries of LimitRanges and ResourceQuotas for {containers} containers"
        )));
    }
    Ok(())
}

fn replace_running(question: &mut Question<'_>, fleet: &Fleet, unreadable: &[CatalogKind]) -> Result<Fleet, Problem> {
    // Each workload may be checked against every node, before `answer` applies its limits.
    let workloads = question.manifests.len();
    let nodes = fleet.hosts().count();
    if workloads * nodes > MAX_WORKLOADS_TIMES_NODES {
        return Err(too_many(&format!("{workloads} workloads on {nodes} nodes")));
    }
    question.replace_running(fleet, unreadable).map_err(|error| Problem::parameter("manifest", error))
}

fn answer(fleet: &Fleet, unreadable: &[CatalogKind], question: Question<'_>) -> Result<FitReply, Problem> {
    let (mut view, workloads) = question
        .prepare(fleet, unreadable)
        .map_err(|error| Problem::new(StatusCode::BAD_REQUEST, error.to_string()))?;
    let (nodes, _) = view.node_counts();
    let counted_nodes = nodes.max(MIN_NODES);

    let pods: usize = workloads.iter().map(|workload| workload.most_pods(nodes)).sum();
    let has_too_many_pods = pods.saturating_mul(counted_nodes) > MAX_PODS_TIMES_NODES;
    let has_too_many_workloads = workloads.len() * nodes > MAX_WORKLOADS_TIMES_NODES;
    if has_too_many_pods || has_too_many_workloads {
        return Err(too_many(&format!("{pods} pods of {} workloads on {nodes} nodes", workloads.len())));
    }
    let needs: usize = workloads.iter().map(Workload::needs).sum();
    if needs * counted_nodes > MAX_NEEDS_TIMES_NODES {
        return Err(too_many(&format!("{needs} resources, ports, claims and terms on {nodes} nodes")));
    }

    view.limit_retries(2 * MAX_WORKLOADS_TIMES_NODES / counted_nodes);
    let scale_up = ScaleUp::new(&view, &workloads);
    let outcomes: Vec<_> = scale_up.annotate(view.place_all(&workloads, Detail::Always)).collect();
    if outcomes.len() < workloads.len() {
        return Err(too_many("the retries of workloads that wait for others"));
    }
    Ok(FitReply { items: outcomes, not_counted: view.not_counted })
}

fn too_many(what: &str) -> Problem {
    let why = format!("{what} are too many for the API: use kubectl nodekeep fit instead");
    Problem::new(StatusCode::PAYLOAD_TOO_LARGE, why)
}
