//! Error replies.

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

/// Why a request was refused.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Problem")]
pub(super) struct ProblemBody {
    /// The name of the HTTP status, such as `BadRequest`.
    code: String,
    message: String,
}

impl Problem {
    pub(super) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub(super) fn parameter(name: &str, fault: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, format!("{name}: {fault}"))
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
        let advice = match self.status {
            StatusCode::UNAUTHORIZED => Some([(WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => Some([(RETRY_AFTER, "1")]),
            _ => None,
        };
        (self.status, advice, Json(ProblemBody { code, message: self.message })).into_response()
    }
}
