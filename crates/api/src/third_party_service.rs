//! The ThirdPartyService resource, which puts servers outside the cluster behind an ordinary Service.

mod probe;
mod service;
mod source;
mod status;

use std::num::NonZeroU16;

use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

pub use self::{probe::*, service::*, source::*, status::*};
use crate::Duration;

/// The spec says which ports the Service has, where the servers are, and how their health is checked.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "nodekeep.dev",
    version = "v1alpha1",
    kind = "ThirdPartyService",
    namespaced,
    category = "nodekeep",
    shortname = "tps",
    status = "ThirdPartyServiceStatus",
    doc = "A ThirdPartyService puts servers outside the cluster behind a Service that routes only to the healthy ones.",
    validation = Rule::new(
        "has(self.spec.service) && (has(self.spec.service.name) || has(self.spec.service.selector)) \
         || self.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')"
    )
    .message(
        "a Service cannot have this name: write at most 63 letters, digits or '-', \
         or set spec.service.name"
    ),
    printcolumn(name = "Service", type_ = "string", json_path = ".status.service"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Ready", type_ = "integer", json_path = ".status.readyEndpoints"),
    printcolumn(name = "Total", type_ = "integer", json_path = ".status.totalEndpoints"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Reason", type_ = "string", priority = 1, json_path = ".status.reason"),
    printcolumn(name = "Serving", type_ = "string", priority = 1, json_path = ".status.serving")
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.endpointSource)",
    "fieldPath": ".endpointSource",
    "reason": "FieldValueRequired",
    "message": "the spec must say where the servers are, such as endpointSource: {endpoints: [{address: 192.0.2.10}]}",
}]))]
pub struct ThirdPartyServiceSpec {
    /// The ports that the Service exposes.
    #[schemars(length(min = 1, max = 100), extend("x-kubernetes-validations" = [{
        "rule": "size(self) == 1 || self.all(a, has(a.name) && self.exists_one(b, has(b.name) && b.name == a.name))",
        "message": "when there are several ports, each port needs a name of its own",
    }, {
        "rule": "self.all(a, self.exists_one(b, b.port == a.port && b.protocol == a.protocol))",
        "message": "each combination of port and protocol may appear only once",
    }]))]
    pub ports: Vec<ServicePort>,
    /// Configures the Service that the controller creates, or selects existing Services to fill with endpoints. By
    /// default, the controller creates a Service with the name of the ThirdPartyService.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<ServiceOptions>,
    /// The source that lists the servers. This field is required, and exactly one source must be set in it.
    // A validation rule enforces this in place of `required`, because the message of a rule can show an example.
    #[serde(default, skip_serializing_if = "EndpointSource::is_unset")]
    pub endpoint_source: EndpointSource,
    /// The health check that the controller runs against each server. Without a probe, a server is healthy unless its
    /// source says otherwise.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probe: Option<Probe>,
    /// What happens when a preferred priority is healthy again after a standby has served. With `Automatic`, traffic
    /// returns to it. With `Manual`, it is held: it gets no traffic, even if the standby fails, until the annotation
    /// `nodekeep.dev/failback` gets a new value. Use `Manual` for a database.
    #[serde(default)]
    pub failback: Failback,
    /// The number of addresses that must be healthy on each port for the phase to be `Running`. By default, all must be.
    /// Set it to 1 for a pair of which only the primary passes the probe.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 1, max = 5000))]
    pub expect_healthy: Option<u16>,
    /// How long the previous addresses stay published after the source starts to list nothing, or after a host name
    /// loses all of its addresses. An `endpoints` list that is emptied in the spec takes effect at once.
    #[serde(default = "half_a_minute")]
    pub empty_grace: Duration,
    /// Whether the controller also writes an Endpoints object, for clients that do not read EndpointSlices.
    #[serde(default = "yes")]
    pub legacy_endpoints: bool,
}

/// Whether traffic returns to a preferred priority by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Failback {
    /// Traffic returns as soon as the preferred priority is healthy.
    #[default]
    Automatic,
    /// Traffic returns only after the annotation `nodekeep.dev/failback` has changed.
    Manual,
}

fn half_a_minute() -> Duration {
    Duration::from_secs(30)
}

fn yes() -> bool {
    true
}

/// A port number from 1 to 65535.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Port(pub NonZeroU16);

impl Port {
    /// Returns the port as an integer.
    pub fn get(self) -> u16 {
        self.0.get()
    }
}

impl JsonSchema for Port {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Port".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "integer",
            "x-kubernetes-validations": [{
                "rule": "self >= 1 && self <= 65535",
                "message": "write a port from 1 to 65535",
            }],
        })
    }
}

/// One port of the Service.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServicePort {
    /// The name of the port. A name is required if there is more than one port.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 63), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')",
        "message": "write lower-case letters, digits or '-', such as sql",
    }]))]
    pub name: String,
    /// The port on which clients connect to the Service.
    pub port: Port,
    /// The port on which the servers listen, unless a server's address includes a port. The default is the value of
    /// `port`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_port: Option<Port>,
    /// The transport protocol of the port.
    #[serde(default)]
    pub protocol: Protocol,
    /// The application protocol of the port, such as `https`. It is copied to the `appProtocol` of the Service.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 317), extend("x-kubernetes-validations" = [{
        "rule": "self.indexOf('/') <= 253 && \
                 self.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?\
                 [A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$')",
        "message": "write a name such as https or kubernetes.io/h2c",
    }]))]
    pub app_protocol: Option<String>,
}

/// A transport protocol that a Service supports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    /// The port uses TCP.
    #[default]
    Tcp,
    /// The port uses UDP.
    Udp,
    /// The port uses SCTP.
    Sctp,
}
