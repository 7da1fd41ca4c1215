//! The servers that a source lists.

use std::{net::IpAddr, sync::Arc};

use nodekeep_api::{Port, Scheme};
use nodekeep_fleet::Text;
use serde::{Deserialize, Serialize};

/// One entry of a source's list. `H` is an IP address, unless the server's host name is not resolved yet.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Server<H = IpAddr> {
    pub(crate) host: H,
    pub(crate) serves: ServedPorts,
    pub(crate) info: ServerInfo,
}

/// The ports of the Service that a server serves.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ServedPorts {
    /// The server was listed without a port, so it serves every port.
    Every,
    /// The server was listed with this port.
    Number(Port),
    /// The server came from an EndpointSlice, where its port has a name.
    Named {
        number: Port,
        name: Text,
        /// Whether the Service of that slice has no other port.
        is_only: bool,
    },
}

impl ServedPorts {
    pub(crate) fn port(&self) -> Option<Port> {
        match self {
            Self::Every => None,
            Self::Number(number) | Self::Named { number, .. } => Some(*number),
        }
    }
}

/// What a source says about a server, apart from its address and port.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ServerInfo {
    /// Why the source considers the server unhealthy. This field sorts first, so that the healthy entry wins when a
    /// server is listed twice.
    pub(crate) down: Option<Text>,
    pub(crate) priority: u16,
    pub(crate) name: Option<Text>,
    pub(crate) scheme: Option<Scheme>,
    /// The host name that resolved to the server's address.
    pub(crate) domain: Option<Text>,
    pub(crate) pod: Option<Arc<PodInfo>>,
}

/// The pod behind a server, when the source is another Service.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PodInfo {
    pub(crate) reference: Reference,
    pub(crate) node: Option<Text>,
}

/// An endpoint's `targetRef`. The `resourceVersion` is left out, because it changes with every update of the pod.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Reference {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) api_version: Option<Text>,
    pub(crate) kind: Text,
    pub(crate) namespace: Text,
    pub(crate) name: Text,
    pub(crate) uid: Text,
}

/// An entry of a source's list that cannot be used as a server.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct InvalidEntry {
    /// The text that the status shows in place of an address.
    pub(crate) written: String,
    pub(crate) name: Option<Text>,
    pub(crate) error: String,
}
