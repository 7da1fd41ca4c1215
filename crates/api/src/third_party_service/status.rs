//! What the endpoints controller reports.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Port;
use crate::{Conditions, schema::Time};

/// What the endpoints controller last saw.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ThirdPartyServiceStatus {
    /// The generation that this status describes.
    pub observed_generation: i64,
    /// `Ready` is true while the Service has a ready endpoint.
    pub conditions: Conditions,
    /// Pending: no endpoint is known to be healthy or not. Running: all are healthy. Degraded: some, or the source is
    /// stale.
    /// Failed: none.
    pub phase: ServicePhase,
    /// Why the phase is not Running.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// The name of the Service, or those of the first few.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub service: String,
    /// How many endpoints are ready.
    pub ready_endpoints: i32,
    /// How many endpoints there are: one for each address and port.
    pub total_endpoints: i32,
    /// The endpoints. Of more than 100, those in trouble are shown first.
    pub endpoints: Vec<EndpointStatus>,
    /// What is wrong with the source, if anything is.
    #[serde(skip_serializing_if = "SourceStatus::is_well")]
    pub source: SourceStatus,
}

/// Why the endpoints may not be those that the source lists now.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SourceStatus {
    /// Why it cannot be read. Its last good list is kept, and probed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// When it was last read.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub stale_since: Option<Timestamp>,
    /// When it turned empty, while that is not yet believed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub empty_since: Option<Timestamp>,
}

impl SourceStatus {
    fn is_well(&self) -> bool {
        *self == Self::default()
    }
}

/// The pod behind an endpoint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TargetRef {
    /// `Pod`.
    pub kind: String,
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its UID.
    pub uid: String,
}

/// The health of a ThirdPartyService as a whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ServicePhase {
    /// No endpoint is known to be healthy or not.
    #[default]
    Pending,
    /// No endpoint is in trouble.
    Running,
    /// Some endpoints are unhealthy or refused, or the source is stale.
    Degraded,
    /// No endpoint is healthy.
    Failed,
}

/// One address and port.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EndpointStatus {
    /// The address with its port, or the text that could not be read as one.
    pub address: String,
    /// The name that the source gave it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The port of the Service that it serves.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub service_port: Option<Port>,
    /// Its pod, if the source is a Service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target_ref: Option<Box<TargetRef>>,
    /// Ready; NotReady without a verdict, or as a standby; Unhealthy; or Refused, and then neither published nor
    /// dialled.
    pub status: EndpointState,
    /// Why it is not ready.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
}

/// The health of one endpoint, worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum EndpointState {
    /// It is neither published nor dialled.
    Refused,
    /// It fails its probe, or its source says so.
    Unhealthy,
    /// Its probe has no verdict yet, or it stands by.
    NotReady,
    /// It receives traffic.
    Ready,
}

impl EndpointState {
    /// Every state.
    pub const ALL: [Self; 4] = [Self::Refused, Self::Unhealthy, Self::NotReady, Self::Ready];
}
