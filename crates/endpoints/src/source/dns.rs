//! DNS: the addresses of names, and SRV records as a source.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
    num::NonZeroU16,
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, stream};
use hickory_resolver::{
    TokioResolver,
    config::{NameServerConfig, ResolverConfig},
    net::{DnsError, NetError, runtime::TokioRuntimeProvider},
    proto::{
        op::ResponseCode,
        rr::{RData, RecordType},
    },
};
use nodekeep_api::{DnsSource, Port};
use nodekeep_fleet::Text;
use tokio::time::{Instant, sleep_until};

use super::{Entry, ServerInfo, Source, SourceContext, entry, short_name};

const SHORTEST_TTL: Duration = Duration::from_secs(1);
const LONGEST_TTL: Duration = Duration::from_secs(30);
/// For an error, and for an answer with no record.
const RETRY: Duration = Duration::from_secs(2);
const AT_ONCE: usize = 32;
/// For all the names of one list.
const ROUND: Duration = Duration::from_secs(15);
const FAMILIES: [RecordType; 2] = [RecordType::A, RecordType::AAAA];

/// One resolver, whose cache lets sources share the names that they have in common.
pub(crate) struct Dns(Result<TokioResolver, String>);

/// The records of one type, or why there is no telling; and when to ask again.
struct Records<T> {
    found: Result<Vec<T>, String>,
    due: Instant,
}

impl Dns {
    /// Without a server to ask, only the sources that need one fail.
    pub(crate) fn new(server: Option<SocketAddr>) -> Self {
        let given = |server: SocketAddr| {
            let mut config = NameServerConfig::udp_and_tcp(server.ip());
            config.connections.iter_mut().for_each(|connection| connection.port = server.port());
            let config = ResolverConfig::from_name_servers(vec![config]);
            Ok(TokioResolver::builder_with_config(config, TokioRuntimeProvider::default()))
        };
        let resolver = server.map_or_else(TokioResolver::builder_tokio, given).and_then(|mut builder| {
            let options = builder.options_mut();
            (options.timeout, options.attempts) = (Duration::from_secs(2), 1);
            (options.positive_max_ttl, options.negative_max_ttl) = (Some(LONGEST_TTL), Some(SHORTEST_TTL));
            builder.build()
        });
        Self(resolver.map_err(|error| format!("there is no DNS server to ask; set --dns-server ({error})")))
    }

    async fn records<T>(&self, name: &str, kind: RecordType, pick: fn(&RData) -> Option<T>) -> Records<T> {
        let failure = |why: &str| Records { found: Err(why.into()), due: Instant::now() + RETRY };
        let resolver = match &self.0 {
            Ok(resolver) => resolver,
            Err(fault) => return failure(fault),
        };
        // With the final dot, no search domain is tried.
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
            Err(NetError::Dns(DnsError::ResponseCode(code))) => failure(&format!("the DNS server says: {code}")),
            Err(_) => failure("the DNS server gave no usable answer"),
        }
    }

    async fn family(&self, name: &str, kind: RecordType) -> Records<IpAddr> {
        // An IPv4 address dressed as IPv6 must meet the guard as what it is.
        self.records(name, kind, |data| data.ip_addr().map(|ip| ip.to_canonical())).await
    }

    /// At least one, IPv4 first.
    pub(super) async fn addresses(&self, name: &str) -> Result<Vec<IpAddr>, String> {
        let (v4, v6) = tokio::join!(self.family(name, RecordType::A), self.family(name, RecordType::AAAA));
        let found: Vec<_> = v4.found.iter().chain(&v6.found).flatten().copied().collect();
        let why = || v4.found.and(v6.found).err().unwrap_or("it has no address".into());
        if found.is_empty() { Err(format!("cannot resolve {name}: {}", why())) } else { Ok(found) }
    }
}

/// Why we may not know every address of a name.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum DnsProblem {
    /// It has none, of either family.
    Absent,
    /// The question for IPv4, for IPv6 or for both failed.
    Failed { ipv4: bool, ipv6: bool, has_others: bool, error: String },
}

impl DnsProblem {
    /// Many servers fail every question for AAAA, which is no news while the name has an A.
    pub(crate) fn is_total_failure(&self) -> bool {
        matches!(self, Self::Failed { has_others: false, .. })
    }

    pub(crate) fn leaves_no_address(&self) -> bool {
        *self == Self::Absent || self.is_total_failure()
    }
}

/// The names in one list. The two families of each are followed apart.
#[derive(Default)]
pub(super) struct Names(BTreeMap<Text, [Records<IpAddr>; 2]>);

impl Names {
    pub(super) fn next_due(&self) -> Option<Instant> {
        self.0.values().flatten().map(|records| records.due).min()
    }

    /// Follows just these names from now on, and asks about those that are new or due.
    pub(super) async fn refresh(&mut self, dns: &Dns, names: BTreeSet<Text>) {
        let now = Instant::now();
        self.0.retain(|name, _| names.contains(name));
        let mut questions = Vec::new();
        for name in names {
            let unasked = || Records { found: Err("the DNS server is too slow".into()), due: now };
            let families = self.0.entry(name.clone()).or_insert_with(|| [unasked(), unasked()]);
            let due = families.iter().zip(FAMILIES).enumerate().filter(|(_, (records, _))| records.due <= now);
            questions.extend(due.map(|(place, (records, kind))| (records.due, name.clone(), place, kind)));
        }
        // Those that a round has no time for come first in the next.
        questions.sort_by_key(|(due, ..)| *due);
        let ask = |(_, name, place, kind): (Instant, Text, usize, RecordType)| async move {
            (dns.family(&name, kind).await, name, place)
        };
        let answers = stream::iter(questions).map(ask).buffer_unordered(AT_ONCE).take_until(sleep_until(now + ROUND));
        for (records, name, place) in answers.collect::<Vec<_>>().await {
            if let Some(known) = self.0.get_mut(&name).and_then(|families| families.get_mut(place)) {
                *known = records;
            }
        }
    }

    pub(super) fn addresses(&self, name: &Text) -> impl Iterator<Item = IpAddr> {
        self.0.get(name).into_iter().flatten().flat_map(|records| &records.found).flatten().copied()
    }

    pub(super) fn dns_problems(&self) -> Vec<(Text, DnsProblem)> {
        let trouble = |name, [v4, v6]: &[Records<IpAddr>; 2]| {
            let has_others = self.addresses(name).next().is_some();
            match v4.found.as_ref().and(v6.found.as_ref()) {
                Err(error) => Some(DnsProblem::Failed {
                    ipv4: v4.found.is_err(),
                    ipv6: v6.found.is_err(),
                    has_others,
                    error: error.clone(),
                }),
                Ok(_) => (!has_others).then_some(DnsProblem::Absent),
            }
        };
        self.0.iter().filter_map(|(name, families)| Some((name.clone(), trouble(name, families)?))).collect()
    }
}

/// The SRV records of a name. Slices carry no weights, so those are dropped.
pub(super) struct Srv {
    name: String,
    context: Arc<SourceContext>,
    due: Instant,
}

impl Srv {
    pub(super) fn new(spec: &DnsSource, context: Arc<SourceContext>) -> Self {
        Self { name: spec.name.clone(), context, due: Instant::now() }
    }
}

impl Source for Srv {
    async fn next(&mut self) -> Result<Vec<Entry>, String> {
        sleep_until(self.due).await;
        let server = |data: &RData| match data {
            // A target of `.` says that there is no such service.
            RData::SRV(record) if !record.target.is_root() => {
                let target = record.target.to_ascii();
                let info = ServerInfo {
                    priority: record.priority,
                    name: target.split('.').next().and_then(short_name),
                    ..ServerInfo::default()
                };
                Some(entry(&target, NonZeroU16::new(record.port).map(Port), info))
            }
            _ => None,
        };
        let Records { found, due } = self.context.dns.records(&self.name, RecordType::SRV, server).await;
        self.due = due;
        found.map_err(|error| format!("cannot resolve {}: {error}", self.name))
    }
}
