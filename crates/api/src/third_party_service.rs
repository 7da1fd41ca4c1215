//! ThirdPartyService: servers outside the cluster, behind an ordinary Service.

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

/// The ports to offer, where the servers are, and how to tell that they are healthy.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "nodekeep.dev",
    version = "v1alpha1",
    kind = "ThirdPartyService",
    namespaced,
    category = "nodekeep",
    shortname = "tps",
    status = "ThirdPartyServiceStatus",
    doc = "Puts servers outside the cluster behind a Service that routes only to the healthy ones.",
    validation = Rule::new(
        "has(self.spec.service) && (has(self.spec.service.name) || has(self.spec.service.selector)) \
         || self.metadata.name.matches('^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$')"
    )
    .message(
        "a Service cannot have this name: start with a letter and write at most 63 letters, digits or '-', \
         or set spec.service.name"
    ),
    printcolumn(name = "Service", type_ = "string", json_path = ".status.service"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Ready", type_ = "integer", json_path = ".status.readyEndpoints"),
    printcolumn(name = "Total", type_ = "integer", json_path = ".status.totalEndpoints"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Reason", type_ = "string", priority = 1, json_path = ".status.reason")
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.endpointSource)",
    "fieldPath": ".endpointSource",
    "reason": "FieldValueRequired",
    "message": "say where the servers are, such as endpointSource: {endpoints: [{address: 192.0.2.10}]}",
}]))]
pub struct ThirdPartyServiceSpec {
    /// The ports of the Service.
    #[schemars(length(min = 1, max = 100), extend("x-kubernetes-validations" = [{
        "rule": "size(self) == 1 || self.all(a, has(a.name) && self.exists_one(b, has(b.name) && b.name == a.name))",
        "message": "with several ports, give each a name of its own",
    }, {
        "rule": "self.all(a, self.exists_one(b, b.port == a.port && b.protocol == a.protocol))",
        "message": "write each pair of port and protocol only once",
    }]))]
    pub ports: Vec<ServicePort>,
    /// The Service to make, or those to fill.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<ServiceOptions>,
    /// Where the servers are. Required.
    // A rule asks for it rather than `required`, whose message could not say what to write.
    #[serde(default, skip_serializing_if = "EndpointSource::is_unset")]
    pub endpoint_source: EndpointSource,
    /// How to tell that a server is healthy. Without a probe, every server is ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probe: Option<Probe>,
    /// A source that turns empty is believed only after this long. So is a host name that loses its addresses.
    #[serde(default = "half_a_minute")]
    pub empty_grace: Duration,
    /// Whether to write an Endpoints object too, for readers that do not know EndpointSlices.
    #[serde(default = "yes")]
    pub legacy_endpoints: bool,
}

fn half_a_minute() -> Duration {
    Duration::from_secs(30)
}

fn yes() -> bool {
    true
}

/// A port number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Port(pub NonZeroU16);

impl Port {
    /// The number.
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
    /// Its name. Required where there are several ports.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 63), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')",
        "message": "write lower-case letters, digits or '-', such as sql",
    }]))]
    pub name: String,
    /// The port that clients dial.
    pub port: Port,
    /// The port that the servers listen on, unless their address has one. By default the same as `port`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_port: Option<Port>,
    /// Its transport protocol.
    #[serde(default)]
    pub protocol: Protocol,
    /// Its application protocol, as in a Service, such as `https`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 317), extend("x-kubernetes-validations" = [{
        "rule": "self.indexOf('/') <= 253 && \
                 self.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?\
                 [A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$')",
        "message": "write a name such as https or kubernetes.io/h2c",
    }]))]
    pub app_protocol: Option<String>,
}

/// A transport protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    /// TCP.
    #[default]
    Tcp,
    /// UDP.
    Udp,
    /// SCTP.
    Sctp,
}
