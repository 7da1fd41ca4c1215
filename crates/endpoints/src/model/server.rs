//! The servers that a source lists.

use std::{net::IpAddr, sync::Arc};

use nodekeep_api::{Port, Scheme};
use nodekeep_fleet::Text;
use serde::{Deserialize, Serialize};

/// One entry of a source's list. `H` is a host name or an IP address before DNS resolution, and an IP address after.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Server<H = IpAddr> {
    pub(crate) host: H,
    pub(crate) serves: ServedPorts,
    pub(crate) info: ServerInfo,
}

/// Which ports of our Service a server handles. `backend.rs` matches this against the Service's ports.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ServedPorts {
    /// The server was listed without a port, so it serves every port.
    Every,
    /// The server was listed with this port.
    Number(Port),
    /// This is a second port of a server that is also listed with another. It is used only if the Service has several
    /// ports, and one of them has this number.
    Second(Port),
    /// The server came from an EndpointSlice, where its port has a name.
    Named {
        number: Port,
        name: Text,
        /// Whether the Service of that slice has no other port. If ours has one port too, they match whatever their names.
        is_only_port: bool,
    },
}

impl ServedPorts {
    pub(crate) fn port(&self) -> Option<Port> {
        match self {
            Self::Every => None,
            Self::Number(number) | Self::Second(number) | Self::Named { number, .. } => Some(*number),
        }
    }
}

/// What a source says about a server, apart from its address and port.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ServerInfo {
    /// Why the source considers the server unhealthy, or `None` if it does not. Keep this field first: the derived order
    /// then puts the healthy entry first when a server is listed twice.
    pub(crate) down: Option<Text>,
    /// Traffic goes to the healthy servers with the lowest number. The default is 0.
    pub(crate) priority: u16,
    /// The name that the spec or the source gives the server. The status shows it.
    pub(crate) name: Option<Text>,
    /// Whether the source lists the server as HTTP or HTTPS. An HTTP probe uses this if it sets no scheme itself.
    pub(crate) scheme: Option<Scheme>,
    /// The host name that resolved to the server's address.
    pub(crate) domain: Option<Text>,
    pub(crate) pod: Option<Arc<PodInfo>>,
}

/// The pod behind a server, when the source is another Service.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PodInfo {
    pub(crate) reference: ObjectReference,
    pub(crate) node: Option<Text>,
}

/// An endpoint's `targetRef`. The `resourceVersion` is left out, because it changes with every update of the pod.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ObjectReference {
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
    /// What the status shows as the address: the entry's own text, or a placeholder if that text may hold a secret.
    pub(crate) written: String,
    /// The name that the spec or the source gives the entry.
    pub(crate) name: Option<Text>,
    pub(crate) error: String,
}
