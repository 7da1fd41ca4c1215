//! The status of a ThirdPartyService, which the endpoints controller writes.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Port;
use crate::{Conditions, schema::Time};

/// The state of the ThirdPartyService, as the endpoints controller last observed it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ThirdPartyServiceStatus {
    /// The `metadata.generation` that this status describes.
    pub observed_generation: i64,
    /// The conditions of the ThirdPartyService. `Ready` is true while the Service has a ready endpoint.
    pub conditions: Conditions,
    /// A summary of the endpoints. `Pending` means that there is no endpoint yet, or that none is ready and a probe has
    /// no result yet. `Running` means that an endpoint is ready, and that as many are healthy as `spec.expectHealthy`
    /// asks. `Degraded` means that an endpoint is ready, but something else is wrong, which `reason` explains. `Failed`
    /// means that no endpoint can get traffic, or that the spec cannot be carried out.
    pub phase: ServicePhase,
    /// The reason why the phase is not `Running`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// The name of the Service. If `spec.service.selector` is set, this lists the first 10 Services that are filled.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub service: String,
    /// The number of endpoints that are ready.
    pub ready_endpoints: i32,
    /// The total number of endpoints. There is one endpoint for each address and port.
    pub total_endpoints: i32,
    /// The state of each endpoint. If there are more than 100, only 100 are listed, and those that are not ready come
    /// first.
    pub endpoints: Vec<EndpointStatus>,
    /// The problem with the source. This field is absent while the source works.
    #[serde(skip_serializing_if = "SourceStatus::has_no_problem")]
    pub source: SourceStatus,
    /// A summary of the servers that get traffic now, with their priority if the servers have priorities.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub serving: String,
    /// The priority that gets traffic, or that got it last. If the ports differ, this is the highest number.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub serving_priority: Option<u16>,
    /// The holds of `spec.failback: Manual`. They are stored here before a standby gets traffic.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failback: Option<FailbackStatus>,
}

/// The priorities that get no traffic until the annotation `nodekeep.dev/failback` changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct FailbackStatus {
    /// The highest priority number that has served since the holds were last cleared. Every lower number is held.
    #[schemars(with = "i32")]
    pub held_below: u16,
    /// Up to 100 of the servers that are held, as `HOST:PORT`. They stay held whatever priority they are given.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub held: Vec<String>,
    /// Up to 100 of the servers that had the priority `heldBelow`. They are not held, even if their number is lowered.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub served_by: Vec<String>,
    /// The last value of the annotation `nodekeep.dev/failback` that the controller has acted on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub annotation: Option<String>,
}

/// The reason why the endpoints may differ from what the source lists now.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SourceStatus {
    /// The reason why the source cannot be read. The last good list stays published, and is still probed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The time at which the source was last read successfully. It is set only while the source fails.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub stale_since: Option<Timestamp>,
    /// The time at which the source, or a host name in it, lost all of its addresses. It is set only while the previous
    /// addresses are kept because of `spec.emptyGrace`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub empty_since: Option<Timestamp>,
}

impl SourceStatus {
    fn has_no_problem(&self) -> bool {
        *self == Self::default()
    }
}

/// A reference to the pod behind an endpoint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TargetRef {
    /// The kind of the object, which is always `Pod`.
    pub kind: String,
    /// The namespace of the pod.
    pub namespace: String,
    /// The name of the pod.
    pub name: String,
    /// The UID of the pod.
    pub uid: String,
}

/// The health of a ThirdPartyService as a whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ServicePhase {
    /// There is no endpoint yet, or none is ready and a probe has no result yet.
    #[default]
    Pending,
    /// An endpoint is ready, and as many are healthy as expected.
    Running,
    /// An endpoint is ready, but something else is wrong.
    Degraded,
    /// No endpoint can get traffic, or the spec cannot be carried out.
    Failed,
}

/// The state of one endpoint, which is one address and port.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EndpointStatus {
    /// The endpoint's address and port. For an entry that is not a valid address, this is the entry's text or a
    /// placeholder.
    pub address: String,
    /// The name that the source gives the server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The port of the Service that this endpoint serves.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub service_port: Option<Port>,
    /// The pod behind the endpoint. It is set only if the source is another Service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target_ref: Option<Box<TargetRef>>,
    /// The state of the endpoint. `Ready` means that it gets traffic. `NotReady` means that its probe has no result
    /// yet, or that it is a standby or held. `Unhealthy` means that its probe fails, or that the source marks it as down.
    /// `Refused` means that its address is invalid or denied, so it is neither published nor dialled.
    pub status: EndpointState,
    /// The reason why the endpoint is not ready.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
}

/// The state of one endpoint. The variants are ordered from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum EndpointState {
    /// The address is invalid or denied, so it is neither published nor dialled.
    Refused,
    /// The endpoint fails its probe, or the source marks it as down.
    Unhealthy,
    /// The endpoint's probe has no result yet, or the endpoint is a standby or held.
    NotReady,
    /// The endpoint gets traffic.
    Ready,
}

impl EndpointState {
    /// Every state, from worst to best.
    pub const ALL: [Self; 4] = [Self::Refused, Self::Unhealthy, Self::NotReady, Self::Ready];
}
