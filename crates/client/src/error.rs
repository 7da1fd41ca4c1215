//! The errors of a call to the API server.

use std::time::Duration;

use http::StatusCode;

/// A failed call.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The API server replied with an error status.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// No complete reply arrived. If the call was a write, it may or may not have taken effect.
    #[error("cannot reach the API server: {0}")]
    Unreachable(String),
    /// The reply is not in the format that Kubernetes uses.
    #[error("the API server's reply cannot be read: {0}")]
    Malformed(String),
    /// The request was not sent, because sending it would not have been safe.
    #[error("the request was held back: {0}")]
    Withheld(String),
    /// A live read shows that the cached copy of the named object is out of date.
    #[error("{0} has changed since it was last read")]
    Outdated(String),
    /// An object that the controller has to create already exists, and does not belong to the resource that is being
    /// reconciled.
    #[error("{0} exists and was not made for this resource: delete it")]
    Taken(String),
}

/// An error reply from the API server.
#[derive(Debug, thiserror::Error)]
#[error("{message} ({code})")]
pub struct Refusal {
    /// The reply's HTTP status code.
    pub code: StatusCode,
    /// The API server's error message.
    pub message: String,
    /// Whether the reply names an object. A 404 that names none means that the path is not served.
    pub(crate) names_an_object: bool,
    /// The wait that the reply's `Retry-After` header asks for.
    pub(crate) retry_after: Option<Duration>,
}

impl Error {
    /// Whether the API server replied with this status code.
    pub fn is(&self, code: StatusCode) -> bool {
        matches!(self, Self::Refused(refusal) if refusal.code == code)
    }

    /// Whether the call failed because the cache is out of date. The feed will deliver the newer state.
    pub fn is_stale(&self) -> bool {
        matches!(self, Self::Outdated(_)) || self.is(StatusCode::CONFLICT) || self.is_object_not_found()
    }

    /// Whether the cluster does not serve the kind at all. This does not mean that the kind's objects are deleted: they
    /// may reappear when the kind is served again.
    pub fn is_not_served(&self) -> bool {
        self.is(StatusCode::NOT_FOUND) && !self.is_object_not_found()
    }

    /// Whether the object does not exist.
    pub(crate) fn is_object_not_found(&self) -> bool {
        matches!(self, Self::Refused(Refusal { code: StatusCode::NOT_FOUND, names_an_object: true, .. }))
    }

    /// Whether the API server rejected the request itself (400, 403 or 422), so that a retry fails until someone fixes
    /// the cause.
    pub fn is_rejection(&self) -> bool {
        [StatusCode::BAD_REQUEST, StatusCode::FORBIDDEN, StatusCode::UNPROCESSABLE_ENTITY]
            .into_iter()
            .any(|code| self.is(code))
    }

    /// Whether the write is known to have had no effect.
    pub fn has_changed_nothing(&self) -> bool {
        matches!(self, Self::Withheld(_)) || matches!(self, Self::Refused(refusal) if refusal.code.is_client_error())
    }

    /// Whether the authorizer denied the request. A quota, a webhook or a terminating namespace also causes a 403, but
    /// with a different message.
    pub(crate) fn is_rbac_denial(&self) -> bool {
        self.is(StatusCode::FORBIDDEN) && self.to_string().contains(" is forbidden: User ")
    }

    /// The wait that the API server asked for, capped at one minute.
    pub(crate) fn retry_after(&self) -> Duration {
        match self {
            Self::Refused(Refusal { retry_after: Some(wait), .. }) => (*wait).min(Duration::from_secs(60)),
            _ => Duration::ZERO,
        }
    }

    /// The wait that a 429 reply asks for.
    pub(crate) fn throttled_for(&self) -> Option<Duration> {
        match self {
            Self::Refused(refusal) if refusal.code == StatusCode::TOO_MANY_REQUESTS => refusal.retry_after,
            _ => None,
        }
    }

    pub(crate) fn malformed(error: impl std::fmt::Display) -> Self {
        Self::Malformed(error.to_string())
    }

    /// Keeps only the innermost cause of `error`, because the outer layers only repeat "client error".
    pub(crate) fn unreachable(error: &dyn std::error::Error) -> Self {
        error.source().map_or_else(|| Self::Unreachable(error.to_string()), Self::unreachable)
    }

    pub(crate) fn timed_out(waited: Duration) -> Self {
        Self::Unreachable(format!("no answer within {}s", waited.as_secs_f32().ceil()))
    }
}

/// Runs `read_and_write` again, up to ten times, while it fails because the object changed between its read and its write.
/// This is for a program that runs one command. A controller waits for its watch instead.
pub async fn retry_if_stale<T>(mut read_and_write: impl AsyncFnMut() -> Result<T, Error>) -> Result<T, Error> {
    for _ in 1..10 {
        match read_and_write().await {
            Err(error) if error.is_stale() => {}
            outcome => return outcome,
        }
    }
    read_and_write().await
}
