//! The health of one endpoint.

use nodekeep_api::EndpointState;
use nodekeep_fleet::Text;

/// The state of an endpoint, with the reason if the endpoint is not ready.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct EndpointHealth {
    pub(crate) state: EndpointState,
    /// The reason is interned, because thousands of endpoints may have the same one.
    pub(crate) reason: Option<Text>,
}

impl EndpointHealth {
    pub(crate) const READY: Self = Self { state: EndpointState::Ready, reason: None };

    pub(crate) fn because(state: EndpointState, reason: &str) -> Self {
        Self { state, reason: Some(reason.into()) }
    }
}
