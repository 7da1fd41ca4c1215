//! Denied address ranges, and the reasons for which they are denied.

use std::net::IpAddr;

use ipnet::IpNet;
use nodekeep_fleet::{Key, Keyed, Text};

/// The reason why an address is denied.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub(crate) enum Denial {
    #[error("the address is in a range that --deny-cidr denies")]
    Flag,
    #[error("the address is a loopback address")]
    Loopback,
    #[error("the address is a link-local address")]
    LinkLocal,
    #[error("the address is an unspecified address, such as 0.0.0.0")]
    Unspecified,
    #[error("the address is a multicast or broadcast address")]
    Multicast,
    #[error("the address belongs to a cloud's metadata service")]
    Metadata,
    #[error("the address belongs to a node of this cluster")]
    Node,
    /// The value is the pod's namespace.
    #[error("the address belongs to a pod of this cluster")]
    Pod(Text),
    #[error("the address is in the podCIDR of a node of this cluster")]
    PodNetwork,
    #[error("the address is in this cluster's range of Service addresses")]
    ServiceNetwork,
}

/// The address ranges that belong to one pod, node or ServiceCIDR.
#[derive(PartialEq)]
pub(crate) struct OwnedRanges {
    pub(crate) key: Key,
    pub(crate) ranges: Box<[(IpNet, Denial)]>,
}

impl Keyed for OwnedRanges {
    fn key(&self) -> &Key {
        &self.key
    }
}

/// Parses a single address or a CIDR, and pairs it with `denial`. Any other text, such as a host name, gives `None`.
pub(crate) fn denied_range(text: &str, denial: Denial) -> Option<(IpNet, Denial)> {
    let range = match text.parse::<IpAddr>() {
        Ok(ip) => ip.to_canonical().into(),
        Err(_) => text.parse::<IpNet>().ok()?.trunc(),
    };
    Some((range, denial))
}
