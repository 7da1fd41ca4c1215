//! The output of a source, which is the input of the decision.

use std::{net::IpAddr, sync::Arc};

use jiff::Timestamp;
use nodekeep_fleet::Text;

use crate::model::server::{InvalidEntry, ServedPorts, Server};

/// The latest state of a source. Every field is `None` until the first attempt to read the source has finished.
#[derive(Clone, Default)]
pub(crate) struct SourceState {
    /// The last list that was read successfully.
    pub(crate) listing: Option<Arc<Listing>>,
    /// The error of the latest attempt, if that attempt failed.
    pub(crate) error: Option<String>,
    /// The time at which the list was last known to be current.
    pub(crate) listed_at: Option<Timestamp>,
}

/// A source's list with its host names resolved. Every field is sorted, so a source that only reorders its entries
/// causes no change.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Listing {
    pub(crate) servers: Vec<Server>,
    pub(crate) invalid: Vec<InvalidEntry>,
    /// The host names that have no address, or for which a lookup failed.
    pub(crate) dns_problems: Vec<(Text, DnsProblem)>,
    /// The entries whose host name is in `dns_problems`.
    pub(crate) unresolved: Vec<Server<Text>>,
}

impl Listing {
    /// Returns the problem with the host name that resolved to the server's address, if there is one.
    pub(crate) fn dns_problem_of(&self, server: &Server) -> Option<&(Text, DnsProblem)> {
        let domain = server.info.domain.as_ref()?;
        let index = self.dns_problems.binary_search_by_key(&domain, |(name, _)| name).ok()?;
        self.dns_problems.get(index)
    }

    /// Takes a known server whose host name no longer resolves, and updates it with what the source now says about it.
    pub(crate) fn with_current_info(&self, known: &Server) -> Server {
        let Some(domain) = &known.info.domain else { return known.clone() };
        let first = self.unresolved.partition_point(|entry| entry.host < *domain);
        let mut same_name = self.unresolved.iter().skip(first).take_while(|entry| entry.host == *domain);
        match same_name.find(|entry| entry.serves == ServedPorts::Every || entry.serves.port() == known.serves.port()) {
            Some(entry) => Server { info: entry.info.clone(), ..known.clone() },
            None => known.clone(),
        }
    }
}

/// The reason why a host name has no addresses, or may have addresses that are not known.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum DnsProblem {
    /// The name has neither an A nor an AAAA record.
    Absent,
    /// At least one of the two lookups failed.
    Failed {
        /// Whether the lookup of A records failed.
        ipv4: bool,
        /// Whether the lookup of AAAA records failed.
        ipv6: bool,
        /// Whether the other lookup found an address.
        has_addresses: bool,
        error: String,
    },
}

impl DnsProblem {
    /// Returns whether the lookup for the IP family of this address failed.
    pub(crate) fn affects(&self, ip: IpAddr) -> bool {
        match (self, ip) {
            (Self::Failed { ipv4, .. }, IpAddr::V4(_)) => *ipv4,
            (Self::Failed { ipv6, .. }, IpAddr::V6(_)) => *ipv6,
            (Self::Absent, _) => false,
        }
    }

    /// Returns whether a lookup failed and no address was found. Many DNS servers fail every AAAA lookup, which is not
    /// worth reporting as long as the name has an A record.
    pub(crate) fn is_total_failure(&self) -> bool {
        matches!(self, Self::Failed { has_addresses: false, .. })
    }

    pub(crate) fn leaves_no_address(&self) -> bool {
        *self == Self::Absent || self.is_total_failure()
    }
}
