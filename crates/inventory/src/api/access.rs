//! Who may look, where the API is not private: whoever the cluster lets list the same things.

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::{MatchedPath, Query, Request, State},
    http::{
        StatusCode,
        header::{AUTHORIZATION, CONTENT_TYPE},
    },
    middleware::Next,
    response::Response,
};
use futures_util::StreamExt;
use k8s_openapi::api::{authentication::v1::TokenReview, authorization::v1::SubjectAccessReview};
use nodekeep_client::{Cluster, Error, Kind};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout},
};

use super::{
    Problem,
    stream::{EVENT_STREAM, WatchQuery},
};

/// A right that is taken away holds for this long, and on an open watch for twice as long.
const CACHE_TTL: Duration = Duration::from_secs(10);
const MAX_CACHED_TOKENS: usize = 1024;
const MAX_TOKEN_BYTES: usize = 8 << 10;
/// Each takes at least `MIN_REVIEW_TIME`, so that made-up tokens cannot flood the API server through us.
const MAX_CONCURRENT_REVIEWS: usize = 4;
const MIN_REVIEW_TIME: Duration = Duration::from_millis(40);
const QUEUE_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) struct Access {
    cluster: Cluster,
    cached: Mutex<HashMap<Box<str>, (Permission, Instant)>>,
    reviewing: Semaphore,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Permission {
    Unauthenticated,
    Nothing,
    Nodes,
    NodesAndPods,
}

#[derive(Deserialize)]
struct Reviewed<S> {
    status: S,
}

#[derive(Deserialize)]
struct Authentication {
    #[serde(default)]
    authenticated: bool,
    #[serde(default)]
    user: User,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct User {
    username: String,
    uid: String,
    groups: Vec<String>,
    extra: HashMap<String, Vec<String>>,
}

#[derive(Deserialize)]
struct Authorization {
    allowed: bool,
}

pub(super) async fn check(
    State(access): State<Arc<Access>>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let required = required_permission(&request);
    let credentials = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let token = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
    let token = token.filter(|token| (1..=MAX_TOKEN_BYTES).contains(&token.len()));
    let token = token.ok_or_else(|| Problem::new(StatusCode::UNAUTHORIZED, "send a bearer token"))?.to_owned();
    let forbidden = |kind| Problem::new(StatusCode::FORBIDDEN, format!("you may not list {kind} across the cluster"));
    match access.permission(&token).await? {
        permission if permission >= required => {}
        Permission::Unauthenticated => {
            return Err(Problem::new(StatusCode::UNAUTHORIZED, "the cluster does not know this token"));
        }
        Permission::Nothing => return Err(forbidden("nodes")),
        Permission::Nodes | Permission::NodesAndPods => return Err(forbidden("pods")),
    }
    let response = next.run(request).await;
    if response.headers().get(CONTENT_TYPE).is_none_or(|kind| kind != EVENT_STREAM) {
        return Ok(response);
    }
    // While the API server is away nobody can be cleared, and nothing new is sent either.
    let revoked = async move {
        loop {
            sleep(CACHE_TTL).await;
            if access.permission(&token).await.is_ok_and(|permission| permission < required) {
                return;
            }
        }
    };
    Ok(response.map(|body| Body::from_stream(body.into_data_stream().take_until(revoked))))
}

/// A route is taken to name pods unless it is listed here.
fn required_permission(request: &Request) -> Permission {
    let watches_nodes = || Query::<WatchQuery>::try_from_uri(request.uri()).ok().is_none_or(|it| it.pods.is_none());
    match request.extensions().get().map(MatchedPath::as_str) {
        Some("/api/v1/nodes" | "/api/v1/summary" | "/api/v1/offers" | "/openapi.json") => Permission::Nodes,
        Some("/api/v1/watch") if watches_nodes() => Permission::Nodes,
        _ => Permission::NodesAndPods,
    }
}

impl Access {
    pub(crate) fn new(cluster: &Cluster) -> Self {
        Self { cluster: cluster.clone(), cached: Mutex::default(), reviewing: Semaphore::new(MAX_CONCURRENT_REVIEWS) }
    }

    async fn permission(&self, token: &str) -> Result<Permission, Problem> {
        let recall = || self.cached.lock().get(token).filter(|(_, at)| at.elapsed() < CACHE_TTL).map(|it| it.0);
        if let Some(permission) = recall() {
            return Ok(permission);
        }
        let busy = |_| Problem::new(StatusCode::TOO_MANY_REQUESTS, "too many tokens are waiting to be checked");
        let _turn = timeout(QUEUE_TIMEOUT, self.reviewing.acquire()).await.map_err(busy)?;
        if let Some(permission) = recall() {
            return Ok(permission);
        }
        let (permission, ()) = tokio::join!(self.review(token), sleep(MIN_REVIEW_TIME));
        let permission = permission.map_err(|error| {
            tracing::warn!(%error, "cannot check a token");
            Problem::new(StatusCode::SERVICE_UNAVAILABLE, "tokens cannot be checked now: the inventory's log says why")
        })?;
        let cached = &mut *self.cached.lock();
        cached.retain(|_, (_, at)| at.elapsed() < CACHE_TTL);
        if cached.len() < MAX_CACHED_TOKENS {
            cached.insert(token.into(), (permission, Instant::now()));
        }
        Ok(permission)
    }

    async fn review(&self, token: &str) -> Result<Permission, Error> {
        let question = json!({"spec": {"token": token}});
        let Reviewed { status: Authentication { authenticated, user } } =
            self.cluster.review(&Kind::of::<TokenReview>(), &question).await?;
        if !authenticated {
            return Ok(Permission::Unauthenticated);
        }
        for (resource, without) in [("nodes", Permission::Nothing), ("pods", Permission::Nodes)] {
            let question = json!({"spec": {
                "user": user.username,
                "uid": user.uid,
                "groups": user.groups,
                "extra": user.extra,
                "resourceAttributes": {"verb": "list", "resource": resource},
            }});
            let Reviewed { status: Authorization { allowed } } =
                self.cluster.review(&Kind::of::<SubjectAccessReview>(), &question).await?;
            if !allowed {
                return Ok(without);
            }
        }
        Ok(Permission::NodesAndPods)
    }
}
