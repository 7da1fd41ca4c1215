//! Why a call to AWS has failed.

/// Why a call to AWS has failed. Each message is a whole sentence.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// The region, an endpoint, the credentials or a permission must be corrected.
    #[error("{0}")]
    Misconfigured(String),
    /// The call has had no effect, and may succeed later.
    #[error("{0}")]
    NotNow(String),
    /// AWS has rejected the call.
    #[error("{0}")]
    Rejected(String),
    /// A launch template that the call names has been deleted.
    #[error("the launch template does not exist: give the group another")]
    NoSuchTemplate,
    /// The call has no usable reply, so it may have had its effect.
    #[error("{0}")]
    Unanswered(String),
}

impl Error {
    /// Whether the same call may succeed later, with nobody doing anything.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::NotNow(_) | Self::Unanswered(_))
    }
}

/// Writes an error with its causes.
pub(crate) fn with_causes(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(error.source(), |cause| cause.source());
    causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}"))
}
