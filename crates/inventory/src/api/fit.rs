//! `POST /api/v1/fit`

use std::time::Duration;

use axum::{
    Extension, Json,
    body::{Body, to_bytes},
    extract::{Query, State, rejection::QueryRejection},
    http::StatusCode,
};
use nodekeep_client::Health;
use nodekeep_fleet::{Fleet, Section, Selector};
use nodekeep_manifest::{MAX_MANIFEST_BYTES, Workloads};
use nodekeep_policy::fit::{Detail, Outcome, Question};
use serde::Deserialize;
use tokio::{sync::Semaphore, task::spawn_blocking, time::timeout};

use super::{Items, Problem, Reply};
use crate::SharedFleet;

/// The feeds wait while pods are placed. These keep that to about a second, and the reply to a few dozen megabytes.
const MAX_PODS_TIMES_NODES: usize = 2_000_000;
const MAX_WORKLOADS_TIMES_NODES: usize = 100_000;
const BODY_DEADLINE: Duration = Duration::from_secs(30);

static AT_ONCE: Semaphore = Semaphore::const_new(2);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Parameters {
    replicas: Option<u32>,
    without: Option<String>,
    namespace: Option<String>,
}

pub(super) async fn fit(
    State(fleet): State<SharedFleet>,
    Extension(health): Extension<Health>,
    query: Result<Query<Parameters>, QueryRejection>,
    body: Body,
) -> Reply<Items<Outcome>> {
    let Query(Parameters { replicas, without, namespace }) = query?;
    let without: Option<Selector> =
        without.map(|text| text.parse()).transpose().map_err(|error| Problem::parameter("without", error))?;
    let busy = |_| Problem::new(StatusCode::TOO_MANY_REQUESTS, "two other questions are being answered".into());
    let turn = AT_ONCE.try_acquire().map_err(busy)?;
    let slow = |_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the manifest did not arrive in time".into());
    let too_long = |_| Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "the manifest is larger than 10 MiB".into());
    let body = timeout(BODY_DEADLINE, to_bytes(body, MAX_MANIFEST_BYTES)).await.map_err(slow)?.map_err(too_long)?;

    let answering = spawn_blocking(move || {
        let _turn = turn;
        let namespace = namespace.as_deref().unwrap_or("default");
        let manifests = (without.is_none() || !body.is_empty())
            .then(|| Workloads::new(namespace).read(&*body)?.finish())
            .transpose();
        let manifests = manifests.map_err(|error| Problem::parameter("manifest", error))?.unwrap_or_default();
        answer(
            &fleet.read(),
            &nodekeep_client::unreadable_sections(&health),
            Question { manifests, replicas, without: without.as_ref() },
        )
    });
    let items =
        answering.await.map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))??;
    Ok(Json(Items { items }))
}

fn answer(fleet: &Fleet, unreadable: &[Section], question: Question<'_>) -> Result<Vec<Outcome>, Problem> {
    let (mut view, workloads) =
        question.pose(fleet, unreadable).map_err(|error| Problem::new(StatusCode::BAD_REQUEST, error.to_string()))?;
    let (nodes, _) = view.node_counts();
    let pods: usize = workloads.iter().map(|workload| workload.most_pods(nodes)).sum();
    if pods.saturating_mul(nodes.max(100)) > MAX_PODS_TIMES_NODES || workloads.len() * nodes > MAX_WORKLOADS_TIMES_NODES
    {
        let size = format!("{pods} pods of {} workloads on {nodes} nodes", workloads.len());
        return Err(Problem::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("{size} are too many here: use kubectl nodekeep fit"),
        ));
    }
    Ok(view.place_all(&workloads, Detail::Always).collect())
}
