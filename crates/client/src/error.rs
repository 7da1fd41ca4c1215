//! What can go wrong with a call.

use std::time::Duration;

use http::StatusCode;

/// A failed call.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The API server said no.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// No whole reply came. A write may or may not have happened.
    #[error("cannot reach the API server: {0}")]
    Unreachable(String),
    /// The reply is not what Kubernetes sends.
    #[error("the API server's reply cannot be read: {0}")]
    Malformed(String),
    /// We did not send the request, because it would not have been safe.
    #[error("held back: {0}")]
    Withheld(String),
    /// A live read shows that our cache is behind.
    #[error("{0} has changed")]
    Outdated(String),
    /// The name that we need belongs to an object that is not ours.
    #[error("{0} exists and was not made for this resource: delete it")]
    Taken(String),
}

/// An error reply from the API server.
#[derive(Debug, thiserror::Error)]
#[error("{message} ({code})")]
pub struct Refusal {
    /// Its HTTP status.
    pub code: StatusCode,
    /// Its own words.
    pub message: String,
    /// Whether it is about one object, and not about the path.
    pub(crate) names_an_object: bool,
    /// How long it asks us to wait.
    pub(crate) retry_after: Option<Duration>,
}

impl Error {
    /// Whether the API server refused with this status.
    pub fn is(&self, code: StatusCode) -> bool {
        matches!(self, Self::Refused(refusal) if refusal.code == code)
    }

    /// Whether a write met a newer state than our cache holds. The feed will bring that state.
    pub fn is_stale(&self) -> bool {
        matches!(self, Self::Outdated(_)) || self.is(StatusCode::CONFLICT) || self.is_object_not_found()
    }

    /// Whether the kind is not served at all. That says nothing of its objects, which may well be back with it.
    pub fn is_not_served(&self) -> bool {
        self.is(StatusCode::NOT_FOUND) && !self.is_object_not_found()
    }

    /// Whether the object does not exist.
    pub(crate) fn is_object_not_found(&self) -> bool {
        matches!(self, Self::Refused(Refusal { code: StatusCode::NOT_FOUND, names_an_object: true, .. }))
    }

    /// Whether the API server turned down the request itself, so that someone has to change something.
    pub fn is_rejection(&self) -> bool {
        [StatusCode::BAD_REQUEST, StatusCode::FORBIDDEN, StatusCode::UNPROCESSABLE_ENTITY]
            .into_iter()
            .any(|code| self.is(code))
    }

    /// Whether the write is known not to have happened.
    pub fn has_changed_nothing(&self) -> bool {
        matches!(self, Self::Withheld(_)) || matches!(self, Self::Refused(refusal) if refusal.code.is_client_error())
    }

    /// Whether the authorizer said no. A quota, a webhook or a terminating namespace is a 403 too, in other words.
    pub(crate) fn is_rbac_denial(&self) -> bool {
        self.is(StatusCode::FORBIDDEN) && self.to_string().contains(" is forbidden: User ")
    }

    /// How long the API server asked us to wait, within reason.
    pub(crate) fn retry_after(&self) -> Duration {
        match self {
            Self::Refused(Refusal { retry_after: Some(wait), .. }) => (*wait).min(Duration::from_secs(60)),
            _ => Duration::ZERO,
        }
    }

    pub(crate) fn malformed(error: impl std::fmt::Display) -> Self {
        Self::Malformed(error.to_string())
    }

    /// Keeps only the innermost cause: the layers above it say "client error" in several ways.
    pub(crate) fn unreachable(error: &dyn std::error::Error) -> Self {
        error.source().map_or_else(|| Self::Unreachable(error.to_string()), Self::unreachable)
    }

    pub(crate) fn timed_out(waited: Duration) -> Self {
        Self::Unreachable(format!("no answer within {}s", waited.as_secs_f32().ceil()))
    }
}
