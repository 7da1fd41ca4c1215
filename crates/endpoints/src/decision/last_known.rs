//! Keeps a resource's servers when its source fails, or when the source suddenly lists nothing.

use jiff::Timestamp;
use nodekeep_api::{Duration, Reason, SourceStatus, whole_second};
use nodekeep_fleet::Text;

use super::spec::CheckedSpec;
use crate::{
    cache::{Cache, resource::Resource},
    model::server::{InvalidEntry, Server},
    source::{
        listing::{DnsProblem, Listing, SourceState},
        query::Query,
    },
};

/// The servers that a resource uses. They are the source's latest list, plus the servers that are kept from earlier
/// lists because of an error or because `spec.emptyGrace` has not passed.
#[derive(Clone, Debug, Default)]
pub(crate) struct LastKnownServers {
    pub(crate) servers: Vec<Server>,
    pub(crate) invalid: Vec<InvalidEntry>,
    pub(crate) status: SourceStatus,
    /// The time at which `spec.emptyGrace` ends. The resource must be reconciled then, even if nothing else changes.
    pub(crate) changes_at: Option<Timestamp>,
}

/// The settings that say how a source's list is interpreted.
#[derive(Clone, Copy)]
struct ListRules {
    empty_grace: Duration,
    origin: ListOrigin,
}

#[derive(Clone, Copy, PartialEq)]
enum ListOrigin {
    /// The list is in the spec. An empty list is deliberate, and takes effect at once.
    Spec,
    /// The list comes from DNS, a Service, Consul or Eureka.
    Discovery,
    /// The list comes from an arbitrary URL. What looks like a host name could be any text from that URL, so the
    /// status must not show it.
    AnyUrl,
}

impl LastKnownServers {
    /// Restores the servers from the resource's slices and status, so that they survive a restart.
    pub(crate) fn restore(cache: &Cache, resource: &Resource) -> Self {
        let published = cache.slices_of(resource).flat_map(|slice| slice.published());
        Self {
            servers: published.map(|published| published.server).collect(),
            status: resource.status.source.clone(),
            ..Self::default()
        }
    }

    /// Returns the servers to use from now on, given the latest state of the source.
    pub(crate) fn next(&self, checked: &CheckedSpec<'_>, source: &SourceState, now: Timestamp) -> Self {
        let origin = match &checked.query {
            Ok(Query::Static(_)) => ListOrigin::Spec,
            Ok(Query::Http(..)) => ListOrigin::AnyUrl,
            Ok(Query::Dns(_) | Query::Service(_) | Query::Consul(..) | Query::Eureka(..)) => ListOrigin::Discovery,
            // When the owner of a source Service stops exporting it, its addresses are withdrawn at once.
            Err(error) if error.reason == Reason::NotExported => return Self::default(),
            Err(_) => return self.unchanged(),
        };
        self.with_source(source, ListRules { empty_grace: checked.spec.empty_grace, origin }, now)
    }

    fn unchanged(&self) -> Self {
        Self { changes_at: None, ..self.clone() }
    }

    fn with_source(&self, source: &SourceState, rules: ListRules, now: Timestamp) -> Self {
        // A status holds whole seconds. Rounding up ensures that the grace period never starts in the past.
        let now = Timestamp::from_second(now.as_second() + 1).unwrap_or(now);
        let mut next = match (&source.listing, &source.error) {
            (None, None) => return self.unchanged(),
            (None, Some(_)) => self.unchanged(),
            (Some(listing), error) => self.with_listing(listing, error.is_some(), rules, now),
        };
        if source.error.is_some() {
            next.status.error.clone_from(&source.error);
        }
        next.status.stale_since = if next.status.error.is_some() {
            Some(self.status.stale_since.or(source.listed_at.map(whole_second)).unwrap_or(now))
        } else {
            None
        };
        next
    }

    /// `source_is_failing` is true if an attempt to read the source has failed since it gave `listing`.
    fn with_listing(&self, listing: &Listing, source_is_failing: bool, rules: ListRules, now: Timestamp) -> Self {
        let is_empty = listing.servers.is_empty() && rules.origin != ListOrigin::Spec;
        let mut next = Self { servers: listing.servers.clone(), invalid: listing.invalid.clone(), ..Self::default() };
        let mut vanished = Vec::new();
        for server in &self.servers {
            let problem = listing.dns_problem_of(server);
            if let Some((name, problem)) = problem
                && problem.affects(server.host)
            {
                // The lookup that would have confirmed this server has failed, so the server is kept.
                next.servers.push(listing.with_current_info(server));
                if next.status.error.is_none() {
                    next.status.error = lookup_error(name, problem);
                }
            } else if is_empty || problem.is_some_and(|(_, problem)| problem.leaves_no_address()) {
                vanished.push(server.clone());
            }
        }
        if next.status.error.is_none() {
            let failed = listing.dns_problems.iter().find(|(_, problem)| problem.is_total_failure());
            next.status.error = failed.and_then(|(name, problem)| lookup_error(name, problem));
        }

        let empty_since = self.status.empty_since.unwrap_or(now);
        let grace_ends = rules.empty_grace.after(empty_since);
        // A failing source has not confirmed that it is still empty, so the grace period does not end while it fails.
        let is_in_grace = !rules.empty_grace.get().is_zero() && (now <= grace_ends || source_is_failing);
        if is_in_grace && !vanished.is_empty() {
            next.servers.extend(vanished);
            next.status.empty_since = Some(empty_since);
            if !source_is_failing {
                next.changes_at = Some(grace_ends);
            }
        }
        // If the whole source is empty, the phase already says so, and no entry is needed for each name.
        if !is_empty {
            next.invalid.extend(names_without_address(listing, rules.origin));
        }
        next
    }
}

fn lookup_error(name: &Text, problem: &DnsProblem) -> Option<String> {
    match problem {
        DnsProblem::Failed { error, .. } => Some(format!("the name {name} cannot be resolved: {error}")),
        DnsProblem::Absent => None,
    }
}

fn names_without_address(listing: &Listing, origin: ListOrigin) -> impl Iterator<Item = InvalidEntry> {
    let absent = listing.dns_problems.iter().filter(|(_, problem)| *problem == DnsProblem::Absent);
    absent.map(move |(name, _)| InvalidEntry {
        written: if origin == ListOrigin::AnyUrl { "(a host name)".into() } else { name.to_string() },
        name: None,
        error: "the host name has no A or AAAA record".into(),
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::server::{ServedPorts, ServerInfo};

    const RULES: ListRules = ListRules { empty_grace: Duration::from_secs(30), origin: ListOrigin::Discovery };

    /// Returns the state of a source that lists the name `db`, which resolves to these addresses.
    fn source(addresses: &[&str], problem: Option<DnsProblem>) -> SourceState {
        let info = ServerInfo { domain: Some("db".into()), ..ServerInfo::default() };
        let server = |ip: &&str| Server { host: ip.parse().unwrap(), serves: ServedPorts::Every, info: info.clone() };
        let dns_problems = problem.map(|problem| ("db".into(), problem)).into_iter().collect();
        let listing = Listing { servers: addresses.iter().map(server).collect(), dns_problems, ..Listing::default() };
        SourceState { listing: Some(Arc::new(listing)), ..SourceState::default() }
    }

    fn edited(mut source: SourceState, edit: impl FnOnce(&mut Listing)) -> SourceState {
        edit(Arc::get_mut(source.listing.as_mut().unwrap()).unwrap());
        source
    }

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// Applies the source's state at this second, and returns the addresses that are then in use.
    fn update(last_known: &mut LastKnownServers, source: &SourceState, second: i64) -> Vec<String> {
        *last_known = last_known.with_source(source, RULES, at(second));
        last_known.servers.iter().map(|server| server.host.to_string()).collect()
    }

    #[test]
    fn an_empty_list_takes_effect_after_the_grace_period() {
        let mut last_known = LastKnownServers::default();
        let full = source(&["192.0.2.1"], None);
        let empty = source(&[], None);
        let failing = SourceState { error: Some("down".into()), ..empty.clone() };
        let steps = [(&full, 0), (&empty, 10), (&full, 20), (&empty, 30), (&empty, 60), (&failing, 90), (&empty, 91)];
        assert_eq!(steps.map(|(source, second)| update(&mut last_known, source, second).len()), [1, 1, 1, 1, 1, 1, 0]);
        assert_eq!(last_known.status, SourceStatus::default());

        update(&mut last_known, &full, 100);
        update(&mut last_known, &empty, 100);
        let changes_at = last_known.changes_at.unwrap();
        assert_eq!(update(&mut last_known, &empty, changes_at.as_second()), [""; 0]);
    }

    #[test]
    fn a_list_of_only_invalid_entries_counts_as_empty() {
        let mut last_known = LastKnownServers::default();
        let invalid = InvalidEntry { written: "?".into(), name: None, error: "x".into() };
        let junk = edited(source(&[], None), |listing| listing.invalid.push(invalid));
        let steps = [(&source(&["192.0.2.1"], None), 0), (&junk, 1), (&junk, 40)];
        assert_eq!(steps.map(|(source, second)| update(&mut last_known, source, second).len()), [1, 1, 0]);
    }

    #[test]
    fn a_registry_can_mark_a_server_as_down_while_its_name_does_not_resolve() {
        let mut last_known = LastKnownServers::default();
        update(&mut last_known, &source(&["192.0.2.1"], None), 0);
        let failed = DnsProblem::Failed { ipv4: true, ipv6: true, has_addresses: false, error: "x".into() };
        let info = ServerInfo { down: Some("critical".into()), domain: Some("db".into()), ..ServerInfo::default() };
        let entry = Server { host: "db".into(), serves: ServedPorts::Every, info };
        update(&mut last_known, &edited(source(&[], Some(failed)), |listing| listing.unresolved.push(entry)), 1);
        assert_eq!(last_known.servers[0].info.down.as_deref(), Some("critical"));
    }

    #[test]
    fn a_name_with_no_address_is_shown_unless_it_came_from_an_arbitrary_url() {
        let source = source(&["192.0.2.1"], Some(DnsProblem::Absent));
        for (origin, expected) in [(ListOrigin::Discovery, "db"), (ListOrigin::AnyUrl, "(a host name)")] {
            let last_known = LastKnownServers::default().with_source(&source, ListRules { origin, ..RULES }, at(0));
            assert_eq!(last_known.invalid[0].written, expected);
        }
    }

    #[test]
    fn a_name_that_loses_its_ipv4_address_gets_the_grace_period_while_its_ipv6_lookup_fails() {
        let no_ipv6 = DnsProblem::Failed { ipv4: false, ipv6: true, has_addresses: false, error: "x".into() };
        let emptied = source(&[], Some(no_ipv6));
        let mut last_known = LastKnownServers::default();
        update(&mut last_known, &source(&["192.0.2.1"], None), 0);
        for (second, servers) in [(1, 1), (40, 0)] {
            last_known = last_known.with_source(&emptied, ListRules { origin: ListOrigin::Spec, ..RULES }, at(second));
            assert_eq!(last_known.servers.len(), servers);
        }
    }

    #[test]
    fn a_failed_lookup_keeps_only_the_addresses_of_its_own_family() {
        let mut last_known = LastKnownServers::default();
        let no_ipv6 = || Some(DnsProblem::Failed { ipv4: false, ipv6: true, has_addresses: true, error: "x".into() });
        update(&mut last_known, &source(&["192.0.2.1"], no_ipv6()), 0);
        assert_eq!(last_known.status.error, None);
        update(&mut last_known, &source(&["192.0.2.1", "2001:db8::1"], None), 1);
        assert_eq!(update(&mut last_known, &source(&["192.0.2.2"], no_ipv6()), 99), ["192.0.2.2", "2001:db8::1"]);
        assert_eq!(last_known.status.error.as_deref(), Some("the name db cannot be resolved: x"));
        assert_eq!(update(&mut last_known, &SourceState::default(), 999).len(), 2);
    }
}
