//! The sources that can list the servers of a ThirdPartyService.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The most addresses that one source may list.
pub const MAX_ADDRESSES: usize = 5000;

/// The source that lists the servers. Exactly one field must be set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.endpoints), has(self.dns), has(self.kubernetesService), has(self.http), has(self.consul), \
             has(self.eureka)].exists_one(given, given)",
    "message": "write exactly one source, such as endpointSource: {endpoints: [{address: 192.0.2.10}]}",
}]))]
pub struct EndpointSource {
    /// The servers are listed here, in the spec.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_ADDRESSES))]
    pub endpoints: Option<Vec<StaticEndpoint>>,
    /// The servers are read from the records of a DNS name. The name is looked up again when its TTL expires, but at
    /// most once a second and at least every 30 seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dns: Option<DnsSource>,
    /// The servers are the endpoints of another Service.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubernetes_service: Option<ServiceSource>,
    /// The servers are read from a URL that returns JSON. If none of `items`, `address`, `port`, `healthy` and `weight`
    /// is set, the reply must be in the format of Prometheus' HTTP service discovery (http_sd).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http: Option<HttpSource>,
    /// The servers are the instances of a service in Consul.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consul: Option<ConsulSource>,
    /// The servers are the instances of an application in Eureka. Eureka's URL usually ends in `/eureka`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eureka: Option<EurekaSource>,
}

impl EndpointSource {
    pub(super) fn is_unset(&self) -> bool {
        *self == Self::default()
    }
}

/// One server that is listed in the spec.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct StaticEndpoint {
    /// The server's IP address or host name. An address without a port serves every port of the Service. An address may
    /// also have a port or a scheme, as in `db.example.com:5433`, `[2001:db8::1]:5433` or `https://192.0.2.10`.
    #[schemars(length(max = 300))]
    pub address: String,
    /// A name for the server, which is shown in the status. For a headless Service, it is also the server's host name
    /// in DNS.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63))]
    pub name: Option<String>,
    /// The server's priority. Only the servers with the lowest number that has a healthy address get traffic, and the
    /// others are standbys. The default is 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 0, max = 65535))]
    pub priority: Option<u16>,
}

/// A DNS name. It is looked up again when its TTL expires, but at most once a second and at least every 30 seconds.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct DnsSource {
    /// The fully qualified name to look up. No search domain is added to it.
    #[schemars(length(min = 1, max = 254))]
    pub name: String,
    /// The type of records to read. `Address` reads A and AAAA records. `SRV` reads SRV records, including their ports
    /// and priorities.
    #[serde(default, rename = "type")]
    pub kind: DnsType,
}

/// The type of DNS records to read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum DnsType {
    /// The source reads A and AAAA records.
    #[default]
    Address,
    /// The source reads SRV records, including their ports and priorities.
    #[serde(rename = "SRV")]
    Srv,
}

/// A Service whose endpoints are the servers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServiceSource {
    /// The name of the source Service.
    #[schemars(length(max = 63), regex(pattern = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// The namespace of the source Service. The default is the namespace of the ThirdPartyService. A Service in another
    /// namespace must list the ThirdPartyService's namespace in its annotation `nodekeep.dev/export-to`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), regex(pattern = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub namespace: Option<String>,
}

/// The connection settings that the HTTP, Consul and Eureka sources share.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Registry {
    /// The URL of the registry, starting with `http://` or `https://`.
    #[schemars(length(max = 2048), regex(pattern = "^https?://"))]
    pub url: String,
    /// The Secret that holds the credentials for the registry. It must be in the same namespace and have the label
    /// `nodekeep.dev/credentials: "true"`. It may hold either `token`, or `username` and `password`, and it may also
    /// hold `ca.crt`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretRef>,
    /// The certificate authorities to trust in place of the public authorities, as PEM or as base64-encoded PEM.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 65536))]
    pub ca_bundle: Option<String>,
}

/// A reference to a Secret in the namespace of the ThirdPartyService.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct SecretRef {
    /// The name of the Secret.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

/// A URL that lists servers as JSON. If no JSON pointer is set, the reply must be in Prometheus' http_sd format.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HttpSource {
    /// The URL and the credentials of the API.
    #[serde(flatten)]
    pub registry: Registry,
    /// The number of seconds between two requests.
    #[serde(default = "ten")]
    #[schemars(with = "i32", range(min = 1, max = 60))]
    pub period_seconds: u8,
    /// A JSON pointer to the list of servers in the reply, such as `/data/hosts`. By default, the whole reply is the
    /// list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub items: Option<JsonPointer>,
    /// A JSON pointer to the address in each item, such as `/ip`. By default, the whole item is the address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<JsonPointer>,
    /// A JSON pointer to the port in each item. Leave it out if the address includes the port, or if each server serves
    /// every port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<JsonPointer>,
    /// A JSON pointer to the health value in each item. A server is healthy if the value is true, a number above zero,
    /// or one of the strings `UP`, `passing`, `healthy`, `ok` and `true`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub healthy: Option<JsonPointer>,
    /// A JSON pointer to the weight in each item. A server whose weight is not above zero is unhealthy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight: Option<JsonPointer>,
}

/// A JSON pointer, such as `/data/hosts`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct JsonPointer(#[schemars(length(max = 256), regex(pattern = "^(/.*)?$"))] pub String);

fn ten() -> u8 {
    10
}

/// A service in Consul's catalog. The controller follows it with blocking queries.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConsulSource {
    /// The URL and the credentials of the Consul agent.
    #[serde(flatten)]
    pub registry: Registry,
    /// The name of the service in Consul.
    #[schemars(length(min = 1, max = 256))]
    pub service: String,
    /// The Consul datacenter to query. The default is the datacenter of the agent at `url`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub datacenter: Option<String>,
    /// Only the instances that have all of these tags are used.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(length(max = 256)))]
    pub tags: Vec<String>,
    /// Whether an instance counts as healthy if its worst check has the status `warning`.
    #[serde(default)]
    pub warning_is_ready: bool,
}

/// An application in Eureka. Eureka's URL usually ends in `/eureka`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EurekaSource {
    /// The URL and the credentials of the Eureka server.
    #[serde(flatten)]
    pub registry: Registry,
    /// The name of the application in Eureka.
    #[schemars(length(min = 1, max = 256))]
    pub application: String,
    /// The field of an instance that gives its address. `IPAddress` reads `ipAddr`. `HostName` resolves `hostName`,
    /// which helps if `ipAddr` is a container's private address.
    #[serde(default, rename = "use")]
    pub address: EurekaAddress,
    /// The number of seconds between two requests.
    #[serde(default = "ten")]
    #[schemars(with = "i32", range(min = 1, max = 60))]
    pub period_seconds: u8,
}

/// The field of a Eureka instance that gives its address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum EurekaAddress {
    /// The address is the instance's `ipAddr`.
    #[default]
    #[serde(rename = "IPAddress")]
    IpAddress,
    /// The address is the instance's `hostName`, which is resolved with DNS.
    HostName,
}
