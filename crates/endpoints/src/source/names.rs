//! Keeps the host names in one source's list resolved.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    time::Duration,
};

use futures_util::{StreamExt, stream};
use hickory_resolver::proto::rr::RecordType;
use nodekeep_fleet::Text;
use tokio::time::{Instant, sleep_until};

use super::{
    listing::DnsProblem,
    resolver::{Records, Resolver},
};

const CONCURRENT_LOOKUPS: usize = 32;
/// The time limit for one refresh of all the names in a list.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(15);

/// The addresses of each host name in one list.
#[derive(Default)]
pub(super) struct Names(BTreeMap<Text, AddressRecords>);

/// The A and AAAA records of one name. They are looked up separately, and each expires on its own.
struct AddressRecords {
    ipv4: Records<IpAddr>,
    ipv6: Records<IpAddr>,
}

/// One lookup that a refresh has to make.
struct Lookup {
    name: Text,
    kind: RecordType,
    due: Instant,
}

impl Names {
    /// Returns the earliest time at which a lookup must be repeated.
    pub(super) fn next_due(&self) -> Option<Instant> {
        self.0.values().map(|records| records.ipv4.due.min(records.ipv6.due)).min()
    }

    /// Forgets every name that is not in `names`, and looks up the records that are new or have expired.
    pub(super) async fn refresh(&mut self, resolver: &Resolver, names: &BTreeSet<Text>) {
        let now = Instant::now();
        self.0.retain(|name, _| names.contains(name));
        let mut lookups = Vec::new();
        for name in names {
            // This error is only seen if the refresh times out before the first lookup of the name has finished.
            let pending = || Records { found: Err("the DNS server is too slow".into()), due: now };
            let records =
                self.0.entry(name.clone()).or_insert_with(|| AddressRecords { ipv4: pending(), ipv6: pending() });
            for (kind, due) in [(RecordType::A, records.ipv4.due), (RecordType::AAAA, records.ipv6.due)] {
                if due <= now {
                    lookups.push(Lookup { name: name.clone(), kind, due });
                }
            }
        }
        // The most overdue lookups go first, so those that one refresh has no time for are made by the next.
        lookups.sort_by_key(|lookup| lookup.due);
        let run = |lookup: Lookup| async move { (resolver.address_records(&lookup.name, lookup.kind).await, lookup) };
        let answers = stream::iter(lookups).map(run).buffer_unordered(CONCURRENT_LOOKUPS);
        let answers: Vec<_> = answers.take_until(sleep_until(now + REFRESH_TIMEOUT)).collect().await;
        for (found, lookup) in answers {
            let Some(records) = self.0.get_mut(&lookup.name) else { continue };
            if lookup.kind == RecordType::A {
                records.ipv4 = found;
            } else {
                records.ipv6 = found;
            }
        }
    }

    pub(super) fn addresses(&self, name: &Text) -> impl Iterator<Item = IpAddr> {
        self.0.get(name).into_iter().flat_map(AddressRecords::addresses)
    }

    /// Returns the names that have a problem, in sorted order.
    pub(super) fn dns_problems(&self) -> Vec<(Text, DnsProblem)> {
        self.0.iter().filter_map(|(name, records)| Some((name.clone(), records.problem()?))).collect()
    }
}

impl AddressRecords {
    fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.ipv4.found.iter().chain(&self.ipv6.found).flatten().copied()
    }

    fn problem(&self) -> Option<DnsProblem> {
        let has_addresses = self.addresses().next().is_some();
        match self.ipv4.found.as_ref().and(self.ipv6.found.as_ref()) {
            Err(error) => Some(DnsProblem::Failed {
                ipv4: self.ipv4.found.is_err(),
                ipv6: self.ipv6.found.is_err(),
                has_addresses,
                error: error.clone(),
            }),
            Ok(_) if has_addresses => None,
            Ok(_) => Some(DnsProblem::Absent),
        }
    }
}
