//! The health of one endpoint.

use nodekeep_api::EndpointState;

/// The state of an endpoint, with the reason if the endpoint is not ready.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct EndpointHealth {
    pub(crate) state: EndpointState,
    pub(crate) reason: String,
}

impl EndpointHealth {
    pub(crate) const READY: Self = Self::because(EndpointState::Ready, String::new());

    pub(crate) const fn because(state: EndpointState, reason: String) -> Self {
        Self { state, reason }
    }
}
