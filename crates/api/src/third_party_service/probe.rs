//! Health checks, with the kubelet's fields and defaults.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Port;

/// A health check, run against each address.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.tcpSocket), has(self.httpGet), has(self.grpc)].exists_one(given, given)",
    "message": "write exactly one of tcpSocket: {}, httpGet: {path: /healthz} and grpc: {}",
}]))]
pub struct Probe {
    /// Passes if a TCP connection opens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tcp_socket: Option<TcpSocket>,
    /// Passes if a GET is answered with a status from 200 to 399.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http_get: Option<HttpGet>,
    /// Passes if the gRPC health service says SERVING. As with the kubelet, there is no TLS.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grpc: Option<Grpc>,
    /// What to do when no address of a port is healthy.
    #[serde(default)]
    pub when_all_fail: WhenAllFail,
    /// How long to wait before a new address's first check.
    #[serde(default = "number::<0>")]
    #[schemars(range(min = 0, max = 86400))]
    pub initial_delay_seconds: i32,
    /// How often to check.
    #[serde(default = "number::<10>")]
    #[schemars(range(min = 1, max = 86400))]
    pub period_seconds: i32,
    /// How long one check may take.
    #[serde(default = "number::<1>")]
    #[schemars(range(min = 1, max = 600))]
    pub timeout_seconds: i32,
    /// How many checks in a row must pass to make an address ready.
    #[serde(default = "number::<1>")]
    #[schemars(range(min = 1, max = 1000))]
    pub success_threshold: i32,
    /// How many checks in a row must fail to make an address unhealthy.
    #[serde(default = "number::<3>")]
    #[schemars(range(min = 1, max = 1000))]
    pub failure_threshold: i32,
}

fn number<const N: i32>() -> i32 {
    N
}

/// A check that opens a connection.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TcpSocket {
    /// The port to check. By default each port of each address is checked by itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<Port>,
}

/// A gRPC health check.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Grpc {
    /// The port to check. By default each port of each address is checked by itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<Port>,
    /// The service to ask about. By default the whole server.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 256))]
    pub service: String,
}

/// What to do when no address is healthy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WhenAllFail {
    /// None is ready, and connections are refused.
    #[default]
    Withdraw,
    /// Those that were last ready stay so, in case it is the probe's own way to them that has failed.
    KeepLast,
}

/// A check that sends a request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HttpGet {
    /// The path, with any query.
    #[serde(default = "root")]
    #[schemars(length(max = 2048))]
    pub path: String,
    /// The port to check. By default each port of each address is checked by itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<Port>,
    /// By default the address's own scheme, else HTTP. As with the kubelet, certificates are not verified.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheme: Option<Scheme>,
    /// Headers to send. `Host` may be one of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub http_headers: Vec<HttpHeader>,
}

fn root() -> String {
    "/".into()
}

/// Whether a request uses TLS.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Scheme {
    /// Without TLS.
    Http,
    /// With TLS.
    Https,
}

/// A request header.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HttpHeader {
    /// Its name.
    #[schemars(length(max = 256), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^[-A-Za-z0-9_.]+$')",
        "message": "write letters, digits or '-', such as X-Tenant",
    }]))]
    pub name: String,
    /// Its value.
    #[schemars(length(max = 4096))]
    pub value: String,
}
