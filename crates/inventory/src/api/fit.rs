//! `POST /api/v1/fit`

use std::{sync::Arc, time::Duration};

use axum::{
    body::{Body, to_bytes},
    extract::{Query, State},
    http::StatusCode,
};
use nodekeep_fleet::{Fleet, Section};
use nodekeep_manifest::{MAX_MANIFEST_BYTES, Workloads};
use nodekeep_policy::fit::{Detail, Manifest, Outcome, Question, Workload};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::{sync::Semaphore, task::spawn_blocking, time::timeout};

use super::{
    Problem,
    reads::{QueryResult, Reply, selector},
    reply,
};
use crate::{Inventory, view::to_json};

/// The feeds wait while pods are placed. These keep that to about a second, and the reply to a few dozen megabytes.
const MAX_PODS_TIMES_NODES: usize = 2_000_000;
const MAX_WORKLOADS_TIMES_NODES: usize = 100_000;
const MAX_NEEDS_TIMES_NODES: usize = 500_000;
/// A usual pod has under 1 KiB.
const MAX_RULE_BYTES_OF_ONE: usize = 8 << 10;
const MAX_RULE_BYTES: usize = 1 << 20;
const BODY_DEADLINE: Duration = Duration::from_secs(30);

static CONCURRENT_REQUESTS: Semaphore = Semaphore::const_new(2);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct FitQuery {
    /// How many pods of each workload, in place of what the manifest says.
    replicas: Option<u32>,
    /// Leave out the nodes with these labels. With no manifest, their pods are placed.
    without: Option<String>,
    /// The namespace of objects that have none.
    namespace: Option<String>,
}

pub(super) async fn fit(State(inventory): State<Arc<Inventory>>, query: QueryResult<FitQuery>, body: Body) -> Reply {
    let Query(FitQuery { replicas, without, namespace }) = query?;
    let without = without.map(|text| selector("without", &text)).transpose()?;
    let busy = |_| Problem::new(StatusCode::TOO_MANY_REQUESTS, "two other questions are being answered");
    let turn = CONCURRENT_REQUESTS.try_acquire().map_err(busy)?;
    let slow = |_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the manifest did not arrive in time");
    let too_long = |_| Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "the manifest is larger than 10 MiB");
    let body = timeout(BODY_DEADLINE, to_bytes(body, MAX_MANIFEST_BYTES)).await.map_err(slow)?.map_err(too_long)?;

    if replicas.is_some() && body.is_empty() {
        return Err(Problem::parameter("replicas", "it needs a manifest"));
    }

    let answering = spawn_blocking(move || {
        let namespace = namespace.as_deref().unwrap_or("default");
        let manifests = (without.is_none() || !body.is_empty())
            .then(|| Workloads::new(namespace).read(&*body)?.finish())
            .transpose();
        let manifests = manifests.map_err(|error| Problem::parameter("manifest", error))?.unwrap_or_default();
        check_size(&manifests)?;
        let question = Question { manifests, replicas, without: without.as_ref() };
        let unreadable = nodekeep_client::unreadable_sections(&inventory.health);
        answer(&inventory.cache.read().fleet, &unreadable, question).map(|outcomes| (outcomes, turn))
    });
    let failed = |error: tokio::task::JoinError| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string());
    let (outcomes, turn) = answering.await.map_err(failed)??;
    // The turn lasts until the answer has been sent, or slow readers could pile answers up.
    Ok(reply::items(outcomes.into_iter().map(move |outcome| {
        let _turn = &turn;
        to_json(&outcome)
    })))
}

fn check_size(manifests: &[Manifest]) -> Result<(), Problem> {
    if let Some(Manifest { kind, pod, .. }) = manifests.iter().find(|it| it.rule_bytes() > MAX_RULE_BYTES_OF_ONE) {
        return Err(too_many(&format!(
            "the labels, rules and resources of {kind} {:.320}",
            pod.metadata.key().to_string()
        )));
    }
    if manifests.iter().map(Manifest::rule_bytes).sum::<usize>() > MAX_RULE_BYTES {
        return Err(too_many(&format!("the labels, rules and resources of {} workloads", manifests.len())));
    }
    Ok(())
}

fn answer(fleet: &Fleet, unreadable: &[Section], question: Question<'_>) -> Result<Vec<Outcome>, Problem> {
    let (mut view, workloads) = question
        .prepare(fleet, unreadable)
        .map_err(|error| Problem::new(StatusCode::BAD_REQUEST, error.to_string()))?;
    let (nodes, _) = view.node_counts();
    let pods: usize = workloads.iter().map(|workload| workload.most_pods(nodes)).sum();
    if pods.saturating_mul(nodes.max(100)) > MAX_PODS_TIMES_NODES || workloads.len() * nodes > MAX_WORKLOADS_TIMES_NODES
    {
        return Err(too_many(&format!("{pods} pods of {} workloads on {nodes} nodes", workloads.len())));
    }
    let needs: usize = workloads.iter().map(Workload::needs).sum();
    if needs * nodes.max(100) > MAX_NEEDS_TIMES_NODES {
        return Err(too_many(&format!("{needs} resources, ports, claims and terms on {nodes} nodes")));
    }
    view.limit_retries(2 * MAX_WORKLOADS_TIMES_NODES / nodes.max(100));
    let outcomes: Vec<_> = view.place_all(&workloads, Detail::Always).collect();
    if outcomes.len() < workloads.len() { Err(too_many("the workloads that wait for others")) } else { Ok(outcomes) }
}

fn too_many(what: &str) -> Problem {
    Problem::new(StatusCode::PAYLOAD_TOO_LARGE, format!("{what} are too many here: use kubectl nodekeep fit"))
}
