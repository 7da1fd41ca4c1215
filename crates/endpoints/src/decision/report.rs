//! The facts from which the status and the Events of a ThirdPartyService are built.

use nodekeep_api::{EndpointState, EndpointStatus, Finding, SourceStatus, TargetRef};

use crate::model::{
    backend::Backend,
    health::EndpointHealth,
    server::{InvalidEntry, ObjectReference},
};

#[derive(Default)]
pub(crate) struct Report {
    /// One entry for each backend and each invalid entry of the source. The status shows at most 100 of them.
    pub(crate) entries: Vec<EndpointStatus>,
    /// The names of the Services that the resource fills.
    pub(crate) services: Vec<String>,
    pub(crate) source: SourceStatus,
    /// Whether endpoints that are not healthy still get traffic, because of `whenAllFail: KeepLast`.
    pub(crate) keeps_last: bool,
    /// The reason why the endpoints cannot be published as the spec asks.
    pub(crate) error: Option<Finding>,
}

impl Report {
    pub(crate) fn count(&self, state: EndpointState) -> usize {
        self.entries.iter().filter(|entry| entry.status == state).count()
    }
}

pub(super) fn backend_status(backend: &Backend<'_>, health: EndpointHealth) -> EndpointStatus {
    EndpointStatus {
        address: backend.socket.to_string(),
        name: backend.info.name.as_deref().or(backend.info.domain.as_deref()).map(Into::into),
        target_ref: backend.info.pod.as_ref().map(|pod| Box::new(target_ref(&pod.reference))),
        service_port: Some(backend.port.port),
        status: health.state,
        reason: health.reason,
    }
}

pub(super) fn invalid_entry_status(entry: &InvalidEntry) -> EndpointStatus {
    EndpointStatus {
        address: entry.written.clone(),
        name: entry.name.as_deref().map(Into::into),
        target_ref: None,
        service_port: None,
        status: EndpointState::Refused,
        reason: entry.error.clone(),
    }
}

fn target_ref(reference: &ObjectReference) -> TargetRef {
    TargetRef {
        kind: reference.kind.to_string(),
        namespace: reference.namespace.to_string(),
        name: reference.name.to_string(),
        uid: reference.uid.to_string(),
    }
}
