//! The health check of a ThirdPartyService, which is modelled on the kubelet's probes and has the same timing defaults.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Port;

/// A health check that the controller runs against each address.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.tcpSocket), has(self.httpGet), has(self.grpc)].exists_one(given, given)",
    "message": "write exactly one of tcpSocket: {}, httpGet: {path: /healthz} and grpc: {}",
}]))]
pub struct Probe {
    /// A TCP probe passes if a connection can be opened.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tcp_socket: Option<TcpSocket>,
    /// An HTTP probe passes if a GET request is answered with a status from 200 to 399.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http_get: Option<HttpGet>,
    /// A gRPC probe passes if the server's health service reports SERVING. As with the kubelet, the connection does not
    /// use TLS.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grpc: Option<Grpc>,
    /// What happens when no address of a port is healthy. `Withdraw` makes every address unready, so connections are
    /// refused. `KeepLast` keeps sending traffic to the addresses that were last ready, in case only the controller's
    /// own route to them has failed.
    #[serde(default)]
    pub when_all_fail: WhenAllFail,
    /// The number of seconds to wait before the first probe of a new address.
    #[serde(default = "number::<0>")]
    #[schemars(range(min = 0, max = 86400))]
    pub initial_delay_seconds: i32,
    /// The number of seconds between two probes of an address.
    #[serde(default = "number::<10>")]
    #[schemars(range(min = 1, max = 86400))]
    pub period_seconds: i32,
    /// The number of seconds after which a probe that has no answer fails.
    #[serde(default = "number::<1>")]
    #[schemars(range(min = 1, max = 600))]
    pub timeout_seconds: i32,
    /// The number of probes in a row that must pass before an address counts as healthy.
    #[serde(default = "number::<1>")]
    #[schemars(range(min = 1, max = 1000))]
    pub success_threshold: i32,
    /// The number of probes in a row that must fail before an address counts as unhealthy.
    #[serde(default = "number::<3>")]
    #[schemars(range(min = 1, max = 1000))]
    pub failure_threshold: i32,
}

fn number<const N: i32>() -> i32 {
    N
}

/// A probe that opens a TCP connection.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TcpSocket {
    /// The port to probe. If it is set, one probe decides the health of all ports of an address. By default, each port
    /// of each address is probed separately.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<Port>,
}

/// A probe that calls the standard gRPC health service.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Grpc {
    /// The port to probe. If it is set, one probe decides the health of all ports of an address. By default, each port
    /// of each address is probed separately.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<Port>,
    /// The name of the gRPC service whose health is requested. By default, the probe asks about the whole server.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 256))]
    pub service: String,
}

/// What happens when no address of a port is healthy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WhenAllFail {
    /// Every address is unready, so connections are refused.
    #[default]
    Withdraw,
    /// The addresses that were last ready stay ready, in case only the controller's own route to them has failed.
    KeepLast,
}

/// A probe that sends an HTTP GET request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HttpGet {
    /// The path to request, including any query string.
    #[serde(default = "root")]
    #[schemars(length(max = 2048))]
    pub path: String,
    /// The port to probe. If it is set, one probe decides the health of all ports of an address. By default, each port
    /// of each address is probed separately.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<Port>,
    /// Whether the probe uses HTTP or HTTPS. The default is the scheme of the server's address, or HTTP if the address
    /// has none. As with the kubelet, certificates are not verified.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheme: Option<Scheme>,
    /// Extra headers to send with the request. They may include `Host`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub http_headers: Vec<HttpHeader>,
}

fn root() -> String {
    "/".into()
}

/// Whether an HTTP request uses TLS.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Scheme {
    /// The request does not use TLS.
    Http,
    /// The request uses TLS.
    Https,
}

/// One header of an HTTP probe's request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HttpHeader {
    /// The name of the header.
    #[schemars(length(max = 256), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^[-A-Za-z0-9_.]+$')",
        "message": "write letters, digits or '-', such as X-Tenant",
    }]))]
    pub name: String,
    /// The value of the header.
    #[schemars(length(max = 4096))]
    pub value: String,
}
