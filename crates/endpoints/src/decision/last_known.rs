//! What a resource believes its servers to be, when its source fails or suddenly lists nothing.

use jiff::Timestamp;
use nodekeep_api::{Duration, SourceStatus, whole_second};

use crate::source::{DnsProblem, InvalidEntry, Listing, Server, SourceState};

/// It starts from what was published, so that it holds across restarts.
#[derive(Debug, Default)]
pub(crate) struct LastKnownServers {
    pub(crate) servers: Vec<Server>,
    pub(crate) invalid: Vec<InvalidEntry>,
    pub(crate) status: SourceStatus,
}

/// How far to believe a source.
#[derive(Clone, Copy)]
pub(crate) struct Trust {
    pub(crate) grace: Duration,
    pub(crate) author: ListOrigin,
}

/// Who wrote a list.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ListOrigin {
    /// An empty list is meant.
    User,
    Registry,
    /// What looks like a name may be any text, which we must not repeat.
    AnyUrl,
}

impl LastKnownServers {
    /// Takes in the source's latest answer. Returns when time alone will change the outcome.
    pub(crate) fn hear(&mut self, answer: &SourceState, trust: Trust, now: Timestamp) -> Option<Timestamp> {
        let now = Timestamp::from_second(now.as_second() + 1).unwrap_or(now);
        let mut error = answer.error.clone();
        let mut believed_at = None;
        match &answer.listing {
            None if error.is_none() => return None,
            None => {}
            Some(listing) => {
                let unconfirmed = self.servers.iter().filter_map(|server| Some((server, failure(listing, server)?)));
                let (mut kept, causes): (Vec<_>, Vec<_>) =
                    unconfirmed.map(|(server, cause)| (listing.as_now_listed(server), cause)).unzip();
                let total = listing.dns_problems.iter().find(|(_, trouble)| trouble.is_total_failure());
                error = error.or(causes.into_iter().chain(total).find_map(describe));

                let is_empty = listing.servers.is_empty() && trust.author != ListOrigin::User;
                let has_vanished = |server: &&Server| {
                    failure(listing, server).is_none()
                        && (is_empty || trouble(listing, server).is_some_and(|(_, it)| it.leaves_no_address()))
                };
                let vanished: Vec<_> = self.servers.iter().filter(has_vanished).cloned().collect();
                let since = self.status.empty_since.unwrap_or(now);
                // A source that has failed since has not confirmed it.
                let is_doubted =
                    !trust.grace.get().is_zero() && (now <= trust.grace.after(since) || answer.error.is_some());
                self.status.empty_since = Some(since).filter(|_| is_doubted && !vanished.is_empty());
                believed_at =
                    self.status.empty_since.map(|since| trust.grace.after(since)).filter(|_| answer.error.is_none());
                kept.extend(vanished.into_iter().filter(|_| is_doubted));

                self.servers = listing.servers.iter().cloned().chain(kept).collect();
                self.invalid = listing.invalid.clone();
                // Where a source has found nothing at all, the phase says so.
                let absent =
                    listing.dns_problems.iter().filter(|(_, trouble)| !is_empty && *trouble == DnsProblem::Absent);
                self.invalid.extend(absent.map(|(name, _)| InvalidEntry {
                    written: if trust.author == ListOrigin::AnyUrl { "(a host name)".into() } else { name.to_string() },
                    name: None,
                    fault: "the name has no address".into(),
                }));
            }
        }
        let last_good = answer.listed_at.map(whole_second);
        self.status.stale_since = error.as_ref().map(|_| self.status.stale_since.or(last_good).unwrap_or(now));
        self.status.error = error;
        believed_at
    }
}

type NameProblem = (nodekeep_fleet::Text, DnsProblem);

fn trouble<'a>(listing: &'a Listing, server: &Server) -> Option<&'a NameProblem> {
    let place = listing.dns_problems.binary_search_by_key(&server.info.domain.as_ref()?, |(name, _)| name).ok()?;
    listing.dns_problems.get(place)
}

/// The failed question that would have given this server's address.
fn failure<'a>(listing: &'a Listing, server: &Server) -> Option<&'a NameProblem> {
    trouble(listing, server).filter(|(_, trouble)| match trouble {
        DnsProblem::Failed { ipv4, ipv6, .. } => {
            if server.host.is_ipv4() {
                *ipv4
            } else {
                *ipv6
            }
        }
        DnsProblem::Absent => false,
    })
}

fn describe((name, trouble): &NameProblem) -> Option<String> {
    if let DnsProblem::Failed { error, .. } = trouble { Some(format!("cannot resolve {name}: {error}")) } else { None }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::source::{ServedPorts, ServerInfo};

    const TRUST: Trust = Trust { grace: Duration::from_secs(30), author: ListOrigin::Registry };

    fn answer(addresses: &[&str], trouble: Option<DnsProblem>) -> SourceState {
        let info = ServerInfo { domain: Some("db".into()), ..ServerInfo::default() };
        let servers = addresses.iter().map(|ip| Server {
            host: ip.parse().unwrap(),
            serves: ServedPorts::Every,
            info: info.clone(),
        });
        let dns_problems = trouble.map(|trouble| ("db".into(), trouble)).into_iter().collect();
        SourceState {
            listing: Some(Arc::new(Listing { servers: servers.collect(), dns_problems, ..Listing::default() })),
            ..SourceState::default()
        }
    }

    fn hear(last_known: &mut LastKnownServers, answer: &SourceState, second: i64) -> Vec<String> {
        last_known.hear(answer, TRUST, Timestamp::from_second(second).unwrap());
        last_known.servers.iter().map(|server| server.host.to_string()).collect()
    }

    #[test]
    fn an_empty_answer_is_believed_once_it_has_lasted() {
        let (mut last_known, full, empty) =
            (LastKnownServers::default(), answer(&["192.0.2.1"], None), answer(&[], None));
        let failing = SourceState { error: Some("down".into()), ..empty.clone() };
        let heard = [(&full, 0), (&empty, 10), (&full, 20), (&empty, 30), (&empty, 60), (&failing, 90), (&empty, 91)];
        assert_eq!(heard.map(|(answer, second)| hear(&mut last_known, answer, second).len()), [1, 1, 1, 1, 1, 1, 0]);
        assert_eq!(last_known.status, SourceStatus::default());

        hear(&mut last_known, &full, 100);
        let wake = last_known.hear(&empty, TRUST, Timestamp::from_second(100).unwrap()).unwrap();
        assert_eq!(hear(&mut last_known, &empty, wake.as_second()), [""; 0]);
    }

    fn changed(mut answer: SourceState, change: impl FnOnce(&mut Listing)) -> SourceState {
        change(Arc::get_mut(answer.listing.as_mut().unwrap()).unwrap());
        answer
    }

    #[test]
    fn a_list_of_nothing_but_bad_entries_is_as_doubtful_as_an_empty_one() {
        let (mut last_known, bad) =
            (LastKnownServers::default(), InvalidEntry { written: "?".into(), name: None, fault: "x".into() });
        let junk = changed(answer(&[], None), |listing| listing.invalid.push(bad));
        let heard = [(&answer(&["192.0.2.1"], None), 0), (&junk, 1), (&junk, 40)];
        assert_eq!(heard.map(|(answer, second)| hear(&mut last_known, answer, second).len()), [1, 1, 0]);
    }

    #[test]
    fn a_registry_is_heard_on_a_name_that_does_not_resolve() {
        let mut last_known = LastKnownServers::default();
        hear(&mut last_known, &answer(&["192.0.2.1"], None), 0);
        let failed = DnsProblem::Failed { ipv4: true, ipv6: true, has_others: false, error: "x".into() };
        let info = ServerInfo { down: Some("critical".into()), domain: Some("db".into()), ..ServerInfo::default() };
        let entry = Server { host: "db".into(), serves: ServedPorts::Every, info };
        hear(&mut last_known, &changed(answer(&[], Some(failed)), |listing| listing.unresolved.push(entry)), 1);
        assert_eq!(last_known.servers[0].info.down.as_deref(), Some("critical"));
    }

    #[test]
    fn a_name_with_no_address_is_mentioned_but_not_repeated_from_just_anyone() {
        for (author, expected) in [(ListOrigin::Registry, "db"), (ListOrigin::AnyUrl, "(a host name)")] {
            let mut last_known = LastKnownServers::default();
            last_known.hear(
                &answer(&["192.0.2.1"], Some(DnsProblem::Absent)),
                Trust { author, ..TRUST },
                Timestamp::UNIX_EPOCH,
            );
            assert_eq!(last_known.invalid[0].written, expected);
        }
    }

    #[test]
    fn a_name_whose_only_family_turns_empty_has_its_grace_though_the_other_fails() {
        let no_ipv6 = DnsProblem::Failed { ipv4: false, ipv6: true, has_others: false, error: "x".into() };
        let (mut last_known, emptied) = (LastKnownServers::default(), answer(&[], Some(no_ipv6)));
        hear(&mut last_known, &answer(&["192.0.2.1"], None), 0);
        for (second, servers) in [(1, 1), (40, 0)] {
            last_known.hear(
                &emptied,
                Trust { author: ListOrigin::User, ..TRUST },
                Timestamp::from_second(second).unwrap(),
            );
            assert_eq!(last_known.servers.len(), servers);
        }
    }

    #[test]
    fn a_failed_question_keeps_only_what_it_would_have_given() {
        let mut last_known = LastKnownServers::default();
        let no_ipv6 = || Some(DnsProblem::Failed { ipv4: false, ipv6: true, has_others: true, error: "x".into() });
        hear(&mut last_known, &answer(&["192.0.2.1"], no_ipv6()), 0);
        assert_eq!(last_known.status.error, None);
        hear(&mut last_known, &answer(&["192.0.2.1", "2001:db8::1"], None), 1);
        assert_eq!(hear(&mut last_known, &answer(&["192.0.2.2"], no_ipv6()), 99), ["192.0.2.2", "2001:db8::1"]);
        assert_eq!(last_known.status.error.as_deref(), Some("cannot resolve db: x"));
        assert_eq!(hear(&mut last_known, &SourceState::default(), 999).len(), 2);
    }
}
