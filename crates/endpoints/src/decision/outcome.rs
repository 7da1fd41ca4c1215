//! The result of a decision, which is the input of the publishing stage.

use std::net::SocketAddr;

use nodekeep_api::ThirdPartyServiceSpec;
use nodekeep_fleet::Text;

use super::{readiness::Endpoint, report::Report, services::TargetServices};

/// What to do with the objects of one resource, and what to say in its status.
pub(crate) struct Decision<'a> {
    pub(crate) action: Action<'a>,
    pub(crate) report: Report,
}

pub(crate) enum Action<'a> {
    /// Bring the resource's Services, slices and Endpoints up to date.
    Publish(Publication<'a>),
    /// Delete the resource's slices and Endpoints, because there is no Service that it may fill.
    Withdraw,
    /// Change nothing, because the spec does not say which Services the resource wants.
    LeaveUnchanged,
}

/// Everything that is published for one resource.
pub(crate) struct Publication<'a> {
    pub(crate) spec: &'a ThirdPartyServiceSpec,
    pub(crate) services: &'a TargetServices,
    pub(crate) endpoints: Vec<Endpoint<'a>>,
    /// The value of the `domain` annotation, which is set if a static list has a host name.
    pub(crate) domain: Option<Text>,
}

impl Publication<'_> {
    /// Returns the addresses of the endpoints that get traffic, in sorted order.
    pub(crate) fn ready_sockets(&self) -> impl Iterator<Item = SocketAddr> {
        self.endpoints.iter().filter(|endpoint| endpoint.ready).map(|endpoint| endpoint.backend.socket)
    }
}
