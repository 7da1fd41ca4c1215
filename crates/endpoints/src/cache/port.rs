//! Ports, in the form that Services, EndpointSlices and Endpoints share.

use nodekeep_api::{Protocol, ServicePort};
use nodekeep_fleet::Text;
use serde::{Deserialize, Serialize};

/// The ports that one address serves, each with the number on which the server listens.
pub(crate) type PortSet = Vec<PortEntry>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PortEntry {
    #[serde(default)]
    pub(crate) name: Text,
    #[serde(default)]
    pub(crate) protocol: Protocol,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) app_protocol: Option<Text>,
    /// The port number. In an EndpointSlice it may be absent or out of range.
    #[serde(default)]
    pub(crate) port: i32,
}

impl From<&ServicePort> for PortEntry {
    fn from(port: &ServicePort) -> Self {
        let app_protocol = port.app_protocol.as_ref().map(Into::into);
        Self { name: (&port.name).into(), protocol: port.protocol, app_protocol, port: port.port.get().into() }
    }
}
