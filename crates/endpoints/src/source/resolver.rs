//! Looks up DNS records.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use hickory_resolver::{
    TokioResolver,
    config::{NameServerConfig, ResolverConfig},
    net::{DnsError, NetError, runtime::TokioRuntimeProvider},
    proto::{
        op::ResponseCode,
        rr::{RData, RecordType},
    },
};
use tokio::time::Instant;

const SHORTEST_TTL: Duration = Duration::from_secs(1);
const LONGEST_TTL: Duration = Duration::from_secs(30);
/// The time until the next lookup after an error, or after an empty answer that has no TTL.
const RETRY: Duration = Duration::from_secs(2);

/// The resolver of the whole process. Sources that have a name in common share its lookups through the cache.
pub(crate) struct Resolver(Result<TokioResolver, String>);

/// The result of looking up one type of record for one name.
pub(super) struct Records<T> {
    pub(super) found: Result<Vec<T>, String>,
    /// The time at which the lookup must be repeated.
    pub(super) due: Instant,
}

impl Resolver {
    /// Uses `server`, or else the system's configuration. If neither is usable, every lookup fails, but the sources
    /// that need no DNS still work.
    pub(crate) fn new(server: Option<SocketAddr>) -> Self {
        Self(build(server).map_err(|error| format!("no DNS server is configured: set --dns-server ({error})")))
    }

    /// Looks up the records of one type, and returns what `pick` extracts from each.
    pub(super) async fn records<T>(&self, name: &str, kind: RecordType, pick: fn(&RData) -> Option<T>) -> Records<T> {
        let failure = |why: &str| Records { found: Err(why.into()), due: Instant::now() + RETRY };
        let resolver = match &self.0 {
            Ok(resolver) => resolver,
            Err(error) => return failure(error),
        };
        // The final dot stops the resolver from trying search domains.
        match resolver.lookup(format!("{}.", name.trim_end_matches('.')), kind).await {
            Ok(lookup) => Records {
                found: Ok(lookup.answers().iter().filter_map(|record| pick(&record.data)).collect()),
                due: Instant::from(lookup.valid_until())
                    .clamp(Instant::now() + SHORTEST_TTL, Instant::now() + LONGEST_TTL),
            },
            Err(NetError::Dns(DnsError::NoRecordsFound(none)))
                if matches!(none.response_code, ResponseCode::NXDomain | ResponseCode::NoError) =>
            {
                let ttl = none.negative_ttl.map_or(RETRY, |seconds| Duration::from_secs(seconds.into()));
                Records { found: Ok(Vec::new()), due: Instant::now() + ttl.clamp(SHORTEST_TTL, LONGEST_TTL) }
            }
            Err(NetError::Dns(DnsError::ResponseCode(code))) => failure(&format!("the DNS server answered {code}")),
            Err(_) => failure("the DNS server gave no usable answer"),
        }
    }

    /// Looks up the A or the AAAA records of a name.
    pub(super) async fn address_records(&self, name: &str, kind: RecordType) -> Records<IpAddr> {
        // An IPv4-mapped address is converted to IPv4, so that the guard's IPv4 ranges apply to it.
        self.records(name, kind, |data| data.ip_addr().map(|ip| ip.to_canonical())).await
    }

    /// Returns the addresses of a name, with the IPv4 addresses first. A name without an address is an error.
    pub(super) async fn addresses(&self, name: &str) -> Result<Vec<IpAddr>, String> {
        let (v4, v6) =
            tokio::join!(self.address_records(name, RecordType::A), self.address_records(name, RecordType::AAAA));
        let found: Vec<_> = v4.found.iter().chain(&v6.found).flatten().copied().collect();
        if !found.is_empty() {
            return Ok(found);
        }
        match v4.found.and(v6.found) {
            Ok(_) => Err(format!("the name {name} has no A or AAAA record")),
            Err(error) => Err(format!("the name {name} cannot be resolved: {error}")),
        }
    }
}

fn build(server: Option<SocketAddr>) -> Result<TokioResolver, NetError> {
    let mut builder = match server {
        Some(server) => {
            let mut config = NameServerConfig::udp_and_tcp(server.ip());
            for connection in &mut config.connections {
                connection.port = server.port();
            }
            let config = ResolverConfig::from_name_servers(vec![config]);
            TokioResolver::builder_with_config(config, TokioRuntimeProvider::default())
        }
        None => TokioResolver::builder_tokio()?,
    };
    let options = builder.options_mut();
    options.timeout = Duration::from_secs(2);
    options.attempts = 1;
    options.positive_max_ttl = Some(LONGEST_TTL);
    options.negative_max_ttl = Some(SHORTEST_TTL);
    builder.build()
}
