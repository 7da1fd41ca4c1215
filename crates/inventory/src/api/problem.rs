//! The API's error replies.

use std::fmt::Display;

use axum::{
    Json,
    extract::rejection::{PathRejection, QueryRejection},
    http::{
        StatusCode,
        header::{RETRY_AFTER, WWW_AUTHENTICATE},
    },
    response::{IntoResponse, Response},
};
use schemars::JsonSchema;
use serde::Serialize;

pub(super) struct Problem {
    status: StatusCode,
    message: String,
}

/// The reason why a request failed.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Problem")]
pub(super) struct ProblemBody {
    /// The name of the HTTP status, such as `BadRequest`.
    code: String,
    /// The reason, as a sentence for people.
    message: String,
}

impl Problem {
    pub(super) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    /// The reply to a request in which the parameter `name` is invalid.
    pub(super) fn parameter(name: &str, error: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, format!("{name}: {error}"))
    }
}

impl From<QueryRejection> for Problem {
    fn from(rejection: QueryRejection) -> Self {
        Self::new(rejection.status(), rejection.body_text())
    }
}

impl From<PathRejection> for Problem {
    fn from(rejection: PathRejection) -> Self {
        Self::new(rejection.status(), rejection.body_text())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let code = self.status.canonical_reason().unwrap_or_default().replace(' ', "");
        let headers = match self.status {
            StatusCode::UNAUTHORIZED => Some([(WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => Some([(RETRY_AFTER, "1")]),
            _ => None,
        };
        (self.status, headers, Json(ProblemBody { code, message: self.message })).into_response()
    }
}
