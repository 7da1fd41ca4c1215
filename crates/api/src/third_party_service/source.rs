//! Where the servers of a ThirdPartyService are.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The most addresses that one source may list.
pub const MAX_ADDRESSES: usize = 5000;

/// Where the servers are. Exactly one of these.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.endpoints), has(self.dns), has(self.kubernetesService), has(self.http), has(self.consul), \
             has(self.eureka)].exists_one(given, given)",
    "message": "write exactly one source, such as endpointSource: {endpoints: [{address: 192.0.2.10}]}",
}]))]
pub struct EndpointSource {
    /// A fixed list.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_ADDRESSES))]
    pub endpoints: Option<Vec<StaticEndpoint>>,
    /// The records of a DNS name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dns: Option<DnsSource>,
    /// The endpoints of another Service.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubernetes_service: Option<ServiceSource>,
    /// Prometheus' HTTP service discovery, or any API that gives JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http: Option<HttpSource>,
    /// The instances of a Consul service.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consul: Option<ConsulSource>,
    /// The instances of a Eureka application.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eureka: Option<EurekaSource>,
}

impl EndpointSource {
    pub(super) fn is_unset(&self) -> bool {
        *self == Self::default()
    }
}

/// One server in a fixed list.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct StaticEndpoint {
    /// An IP address or a host name, which serves every port; or one with a port, such as `db.example.com:5433`,
    /// `[2001:db8::1]:5433` or `https://192.0.2.10`.
    #[schemars(length(max = 300))]
    pub address: String,
    /// A name to show for it in status. Under a headless Service, also its host name.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63))]
    pub name: Option<String>,
    /// Only the lowest priority that has a healthy address gets traffic. By default 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 0, max = 65535))]
    pub priority: Option<u16>,
}

/// A DNS name, which is asked for again at its TTL, from every second to every 30.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct DnsSource {
    /// The whole name. No search domain is added.
    #[schemars(length(min = 1, max = 254))]
    pub name: String,
    /// Which records.
    #[serde(default, rename = "type")]
    pub kind: DnsType,
}

/// Which records of a name to read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum DnsType {
    /// A and AAAA.
    #[default]
    Address,
    /// SRV, with their ports and priorities.
    #[serde(rename = "SRV")]
    Srv,
}

/// Another Service.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServiceSource {
    /// Its name.
    #[schemars(length(max = 63), regex(pattern = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// By default our own. A Service elsewhere must name ours in its annotation `nodekeep.dev/export-to`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), regex(pattern = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub namespace: Option<String>,
}

/// How to reach a registry.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Registry {
    /// Its URL, with `http://` or `https://`.
    #[schemars(length(max = 2048), regex(pattern = "^https?://"))]
    pub url: String,
    /// A Secret of this namespace, labelled `nodekeep.dev/credentials: "true"`. It may hold `token`, or `username` and
    /// `password`, and `ca.crt`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretRef>,
    /// The certificate authorities to trust in place of the public ones, as PEM or its base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 65536))]
    pub ca_bundle: Option<String>,
}

/// A Secret of the same namespace.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct SecretRef {
    /// Its name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

/// A URL that lists servers. With none of the JSON pointers, it speaks Prometheus' http_sd.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HttpSource {
    /// Where.
    #[serde(flatten)]
    pub registry: Registry,
    /// How often to ask.
    #[serde(default = "ten")]
    #[schemars(with = "i32", range(min = 1, max = 60))]
    pub period_seconds: u8,
    /// Points to the list of servers, such as `/data/hosts`. By default the reply is that list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub items: Option<JsonPointer>,
    /// Points to the address in an item, such as `/ip`. By default the item is the address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<JsonPointer>,
    /// Points to its port, unless the address has one or serves every port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<JsonPointer>,
    /// Points to whether it is healthy: true, a number above zero, or `UP`, `passing`, `healthy`, `ok` or `true`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub healthy: Option<JsonPointer>,
    /// Points to a number that must be above zero, too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight: Option<JsonPointer>,
}

/// A JSON pointer, such as `/data/hosts`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct JsonPointer(#[schemars(length(max = 256), regex(pattern = "^(/.*)?$"))] pub String);

fn ten() -> u8 {
    10
}

/// A service in Consul's catalog, which is followed with blocking queries.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConsulSource {
    /// Where.
    #[serde(flatten)]
    pub registry: Registry,
    /// Its name.
    #[schemars(length(min = 1, max = 256))]
    pub service: String,
    /// By default that of the agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub datacenter: Option<String>,
    /// Only the instances that have all of these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(length(max = 256)))]
    pub tags: Vec<String>,
    /// Whether an instance whose worst check is a warning counts as healthy.
    #[serde(default)]
    pub warning_is_ready: bool,
}

/// An application in Eureka. Its URL usually ends in `/eureka`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EurekaSource {
    /// Where.
    #[serde(flatten)]
    pub registry: Registry,
    /// Its name.
    #[schemars(length(min = 1, max = 256))]
    pub application: String,
    /// How often to ask.
    #[serde(default = "ten")]
    #[schemars(with = "i32", range(min = 1, max = 60))]
    pub period_seconds: u8,
}
