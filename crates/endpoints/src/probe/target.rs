//! The address that a check dials.

use std::net::SocketAddr;

use nodekeep_api::Scheme;
use nodekeep_fleet::Text;

/// What a check dials. Backends that have the same target share one probe result.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Target {
    pub(super) socket: SocketAddr,
    pub(super) scheme: Scheme,
    /// The host name that resolved to the address. The check sends it as the `Host` header and as the TLS server name.
    pub(super) domain: Option<Text>,
}

impl Target {
    /// Returns the `host:port` part of the target's URL.
    pub(super) fn authority(&self) -> String {
        match &self.domain {
            Some(name) => format!("{name}:{}", self.socket.port()),
            None => self.socket.to_string(),
        }
    }
}
