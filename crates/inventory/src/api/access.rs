//! Authentication and authorization for the API, when it is served with TLS.
//!
//! A caller sends a Kubernetes bearer token, and may read only what the cluster's RBAC would let that token list.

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

/// How long a token's permission is cached. A revoked right works for up to this long, or twice that on an open watch.
const CACHE_TTL: Duration = Duration::from_secs(10);
const MAX_CACHED_REVIEWS: usize = 1024;
const MAX_TOKEN_BYTES: usize = 8 << 10;
/// Together with `MIN_REVIEW_TIME`, this limits the rate of reviews, so that invalid tokens cannot flood the API
/// server.
const MAX_CONCURRENT_REVIEWS: usize = 4;
const MIN_REVIEW_TIME: Duration = Duration::from_millis(40);
/// How long a request may wait for its token's review to start.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) struct Access {
    cluster: Cluster,
    /// The results of recent reviews, by token and by the kind that was asked about.
    cached: Mutex<HashMap<(Box<str>, OtherKind), CachedPermission>>,
    reviewing: Semaphore,
}

struct CachedPermission {
    permission: Permission,
    reviewed_at: Instant,
}

impl CachedPermission {
    fn is_fresh(&self) -> bool {
        self.reviewed_at.elapsed() < CACHE_TTL
    }
}

/// What a token may list across the cluster. Each variant allows everything that the ones above it allow.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Permission {
    Unauthenticated,
    Nothing,
    Nodes,
    NodesAndOtherKind,
}

/// The kind, other than nodes, whose objects a route can show.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum OtherKind {
    Pods,
    Policies,
    Disruptions,
}

impl OtherKind {
    fn group_and_resource(self) -> (&'static str, &'static str) {
        match self {
            Self::Pods => ("", "pods"),
            Self::Policies => ("nodekeep.dev", "disruptionpolicies"),
            Self::Disruptions => ("nodekeep.dev", "nodedisruptions"),
        }
    }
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

/// Rejects a request whose token lacks the route's permission, and ends an open watch once its token has lost it.
pub(super) async fn check(
    State(access): State<Arc<Access>>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let (required, kind) = required_permission(&request);
    let Some(token) = bearer_token(&request).map(str::to_owned) else {
        return Err(Problem::new(StatusCode::UNAUTHORIZED, "the API needs authentication: send a bearer token"));
    };
    let forbidden = |what| Problem::new(StatusCode::FORBIDDEN, format!("you may not list {what} across the cluster"));
    match access.permission(&token, kind).await? {
        permission if permission >= required => {}
        Permission::Unauthenticated => {
            return Err(Problem::new(StatusCode::UNAUTHORIZED, "the cluster does not accept this token"));
        }
        Permission::Nothing => return Err(forbidden("nodes")),
        Permission::Nodes | Permission::NodesAndOtherKind => return Err(forbidden(kind.group_and_resource().1)),
    }
    let response = next.run(request).await;
    if response.headers().get(CONTENT_TYPE).is_none_or(|kind| kind != EVENT_STREAM) {
        return Ok(response);
    }
    // A failed review does not end the watch. While the API server is unreachable, the watch sends no new data anyway.
    let revoked = async move {
        loop {
            sleep(CACHE_TTL).await;
            if access.permission(&token, kind).await.is_ok_and(|permission| permission < required) {
                return;
            }
        }
    };
    Ok(response.map(|body| Body::from_stream(body.into_data_stream().take_until(revoked))))
}

fn bearer_token(request: &Request) -> Option<&str> {
    let header = request.headers().get(AUTHORIZATION)?.to_str().ok()?;
    let (scheme, token) = header.split_once(' ')?;
    let token = token.trim();
    if !scheme.eq_ignore_ascii_case("bearer") || token.is_empty() || token.len() > MAX_TOKEN_BYTES {
        return None;
    }
    Some(token)
}

/// A route needs the right to list pods too, unless it is listed here.
fn required_permission(request: &Request) -> (Permission, OtherKind) {
    let watches_nodes = || Query::<WatchQuery>::try_from_uri(request.uri()).ok().is_none_or(|it| it.pods.is_none());
    match request.extensions().get().map(MatchedPath::as_str) {
        Some("/api/v1/nodes" | "/api/v1/summary" | "/api/v1/offers" | "/openapi.json") => {
            (Permission::Nodes, OtherKind::Pods)
        }
        Some("/api/v1/watch") if watches_nodes() => (Permission::Nodes, OtherKind::Pods),
        Some("/api/v1/policies") => (Permission::NodesAndOtherKind, OtherKind::Policies),
        Some("/api/v1/history") => (Permission::NodesAndOtherKind, OtherKind::Disruptions),
        _ => (Permission::NodesAndOtherKind, OtherKind::Pods),
    }
}

impl Access {
    pub(crate) fn new(cluster: &Cluster) -> Self {
        Self { cluster: cluster.clone(), cached: Mutex::default(), reviewing: Semaphore::new(MAX_CONCURRENT_REVIEWS) }
    }

    async fn permission(&self, token: &str, kind: OtherKind) -> Result<Permission, Problem> {
        if let Some(permission) = self.cached_permission(token, kind) {
            return Ok(permission);
        }
        let Ok(_permit) = timeout(QUEUE_TIMEOUT, self.reviewing.acquire()).await else {
            let why = "too many tokens are waiting to be checked: try again";
            return Err(Problem::new(StatusCode::TOO_MANY_REQUESTS, why));
        };
        // Another request may have had the same token reviewed during the wait.
        if let Some(permission) = self.cached_permission(token, kind) {
            return Ok(permission);
        }
        let (permission, ()) = tokio::join!(self.review(token, kind), sleep(MIN_REVIEW_TIME));
        let permission = permission.map_err(|error| {
            tracing::warn!(%error, "a token could not be checked with the API server");
            Problem::new(StatusCode::SERVICE_UNAVAILABLE, "tokens cannot be checked now: the inventory's log says why")
        })?;
        let cached = &mut *self.cached.lock();
        cached.retain(|_, entry| entry.is_fresh());
        if cached.len() < MAX_CACHED_REVIEWS {
            cached.insert((token.into(), kind), CachedPermission { permission, reviewed_at: Instant::now() });
        }
        Ok(permission)
    }

    fn cached_permission(&self, token: &str, kind: OtherKind) -> Option<Permission> {
        self.cached.lock().get(&(token.into(), kind)).filter(|entry| entry.is_fresh()).map(|entry| entry.permission)
    }

    /// Asks the API server who owns the token, and whether that user may list nodes and `kind`.
    async fn review(&self, token: &str, kind: OtherKind) -> Result<Permission, Error> {
        let question = json!({"spec": {"token": token}});
        let Reviewed { status: Authentication { authenticated, user } } =
            self.cluster.review(&Kind::of::<TokenReview>(), &question).await?;
        if !authenticated {
            return Ok(Permission::Unauthenticated);
        }
        for ((group, resource), if_denied) in
            [(("", "nodes"), Permission::Nothing), (kind.group_and_resource(), Permission::Nodes)]
        {
            let question = json!({"spec": {
                "user": user.username,
                "uid": user.uid,
                "groups": user.groups,
                "extra": user.extra,
                "resourceAttributes": {"verb": "list", "group": group, "resource": resource},
            }});
            let Reviewed { status: Authorization { allowed } } =
                self.cluster.review(&Kind::of::<SubjectAccessReview>(), &question).await?;
            if !allowed {
                return Ok(if_denied);
            }
        }
        Ok(Permission::NodesAndOtherKind)
    }
}
