//! What the endpoints controller reports.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Port;
use crate::Conditions;

/// What the endpoints controller last saw.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ThirdPartyServiceStatus {
    /// The generation that this status describes.
    pub observed_generation: i64,
    /// `Ready` is true while the Service has a ready endpoint.
    pub conditions: Conditions,
    /// Pending: no endpoint is known to be healthy or not. Running: all are healthy. Degraded: some. Failed: none.
    pub phase: ServicePhase,
    /// Why the phase is not Running.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// The name of the Service.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub service: String,
    /// How many endpoints are ready.
    pub ready_endpoints: i32,
    /// How many endpoints there are: one for each address and port.
    pub total_endpoints: i32,
    /// The endpoints. Of more than 100, those in trouble are shown first.
    pub endpoints: Vec<EndpointStatus>,
}

/// The health of a ThirdPartyService as a whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ServicePhase {
    /// No endpoint is known to be healthy or not.
    #[default]
    Pending,
    /// No endpoint is in trouble.
    Running,
    /// Some endpoints are unhealthy or refused.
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
    /// Ready; NotReady until the probe has a verdict; Unhealthy; or Refused, and then neither published nor dialled.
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
    /// It fails its probe.
    Unhealthy,
    /// Its probe has no verdict yet.
    NotReady,
    /// It receives traffic.
    Ready,
}
