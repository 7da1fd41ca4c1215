//! What a resource believes its servers to be, when its source fails or suddenly lists nothing.

use jiff::Timestamp;
use nodekeep_api::{Duration, SourceStatus, whole_second};

use crate::source::{Answer, Listing, Server, Trouble, Unusable};

/// It starts from what was published, so that it holds across restarts.
#[derive(Debug, Default)]
pub(crate) struct Recall {
    pub(crate) servers: Vec<Server>,
    pub(crate) unusable: Vec<Unusable>,
    pub(crate) status: SourceStatus,
}

/// How far to believe a source.
#[derive(Clone, Copy)]
pub(crate) struct Trust {
    pub(crate) grace: Duration,
    pub(crate) author: Author,
}

/// Who wrote a list.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Author {
    /// An empty list is meant.
    User,
    Registry,
    /// What looks like a name may be any text, which we must not repeat.
    Anyone,
}

impl Recall {
    /// Takes in the source's latest answer. Returns when time alone will change the outcome.
    pub(crate) fn hear(&mut self, answer: &Answer, trust: Trust, now: Timestamp) -> Option<Timestamp> {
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
                let total = listing.troubles.iter().find(|(_, trouble)| trouble.is_total_failure());
                error = error.or(causes.into_iter().chain(total).find_map(describe));

                let is_empty = listing.servers.is_empty() && trust.author != Author::User;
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
                self.unusable = listing.unusable.clone();
                // Where a source has found nothing at all, the phase says so.
                let absent = listing.troubles.iter().filter(|(_, trouble)| !is_empty && *trouble == Trouble::Absent);
                self.unusable.extend(absent.map(|(name, _)| Unusable {
                    written: if trust.author == Author::Anyone { "(a host name)".into() } else { name.to_string() },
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

type NameTrouble = (nodekeep_fleet::Text, Trouble);

fn trouble<'a>(listing: &'a Listing, server: &Server) -> Option<&'a NameTrouble> {
    let place = listing.troubles.binary_search_by_key(&server.facts.domain.as_ref()?, |(name, _)| name).ok()?;
    listing.troubles.get(place)
}

/// The failed question that would have given this server's address.
fn failure<'a>(listing: &'a Listing, server: &Server) -> Option<&'a NameTrouble> {
    trouble(listing, server).filter(|(_, trouble)| match trouble {
        Trouble::Failed { ipv4, ipv6, .. } => {
            if server.host.is_ipv4() {
                *ipv4
            } else {
                *ipv6
            }
        }
        Trouble::Absent => false,
    })
}

fn describe((name, trouble): &NameTrouble) -> Option<String> {
    if let Trouble::Failed { error, .. } = trouble { Some(format!("cannot resolve {name}: {error}")) } else { None }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::source::{Facts, Serves};

    const TRUST: Trust = Trust { grace: Duration::from_secs(30), author: Author::Registry };

    fn answer(addresses: &[&str], trouble: Option<Trouble>) -> Answer {
        let facts = Facts { domain: Some("db".into()), ..Facts::default() };
        let servers = addresses.iter().map(|ip| Server {
            host: ip.parse().unwrap(),
            serves: Serves::Every,
            facts: facts.clone(),
        });
        let troubles = trouble.map(|trouble| ("db".into(), trouble)).into_iter().collect();
        Answer {
            listing: Some(Arc::new(Listing { servers: servers.collect(), troubles, ..Listing::default() })),
            ..Answer::default()
        }
    }

    fn hear(recall: &mut Recall, answer: &Answer, second: i64) -> Vec<String> {
        recall.hear(answer, TRUST, Timestamp::from_second(second).unwrap());
        recall.servers.iter().map(|server| server.host.to_string()).collect()
    }

    #[test]
    fn an_empty_answer_is_believed_once_it_has_lasted() {
        let (mut recall, full, empty) = (Recall::default(), answer(&["192.0.2.1"], None), answer(&[], None));
        let failing = Answer { error: Some("down".into()), ..empty.clone() };
        let heard = [(&full, 0), (&empty, 10), (&full, 20), (&empty, 30), (&empty, 60), (&failing, 90), (&empty, 91)];
        assert_eq!(heard.map(|(answer, second)| hear(&mut recall, answer, second).len()), [1, 1, 1, 1, 1, 1, 0]);
        assert_eq!(recall.status, SourceStatus::default());

        hear(&mut recall, &full, 100);
        let wake = recall.hear(&empty, TRUST, Timestamp::from_second(100).unwrap()).unwrap();
        assert_eq!(hear(&mut recall, &empty, wake.as_second()), [""; 0]);
    }

    fn changed(mut answer: Answer, change: impl FnOnce(&mut Listing)) -> Answer {
        change(Arc::get_mut(answer.listing.as_mut().unwrap()).unwrap());
        answer
    }

    #[test]
    fn a_list_of_nothing_but_bad_entries_is_as_doubtful_as_an_empty_one() {
        let (mut recall, bad) = (Recall::default(), Unusable { written: "?".into(), name: None, fault: "x".into() });
        let junk = changed(answer(&[], None), |listing| listing.unusable.push(bad));
        let heard = [(&answer(&["192.0.2.1"], None), 0), (&junk, 1), (&junk, 40)];
        assert_eq!(heard.map(|(answer, second)| hear(&mut recall, answer, second).len()), [1, 1, 0]);
    }

    #[test]
    fn a_registry_is_heard_on_a_name_that_does_not_resolve() {
        let mut recall = Recall::default();
        hear(&mut recall, &answer(&["192.0.2.1"], None), 0);
        let failed = Trouble::Failed { ipv4: true, ipv6: true, has_others: false, error: "x".into() };
        let facts = Facts { down: Some("critical".into()), domain: Some("db".into()), ..Facts::default() };
        let entry = Server { host: "db".into(), serves: Serves::Every, facts };
        hear(&mut recall, &changed(answer(&[], Some(failed)), |listing| listing.unresolved.push(entry)), 1);
        assert_eq!(recall.servers[0].facts.down.as_deref(), Some("critical"));
    }

    #[test]
    fn a_name_with_no_address_is_mentioned_but_not_repeated_from_just_anyone() {
        for (author, expected) in [(Author::Registry, "db"), (Author::Anyone, "(a host name)")] {
            let mut recall = Recall::default();
            recall.hear(
                &answer(&["192.0.2.1"], Some(Trouble::Absent)),
                Trust { author, ..TRUST },
                Timestamp::UNIX_EPOCH,
            );
            assert_eq!(recall.unusable[0].written, expected);
        }
    }

    #[test]
    fn a_name_whose_only_family_turns_empty_has_its_grace_though_the_other_fails() {
        let no_ipv6 = Trouble::Failed { ipv4: false, ipv6: true, has_others: false, error: "x".into() };
        let (mut recall, emptied) = (Recall::default(), answer(&[], Some(no_ipv6)));
        hear(&mut recall, &answer(&["192.0.2.1"], None), 0);
        for (second, servers) in [(1, 1), (40, 0)] {
            recall.hear(&emptied, Trust { author: Author::User, ..TRUST }, Timestamp::from_second(second).unwrap());
            assert_eq!(recall.servers.len(), servers);
        }
    }

    #[test]
    fn a_failed_question_keeps_only_what_it_would_have_given() {
        let mut recall = Recall::default();
        let no_ipv6 = || Some(Trouble::Failed { ipv4: false, ipv6: true, has_others: true, error: "x".into() });
        hear(&mut recall, &answer(&["192.0.2.1"], no_ipv6()), 0);
        assert_eq!(recall.status.error, None);
        hear(&mut recall, &answer(&["192.0.2.1", "2001:db8::1"], None), 1);
        assert_eq!(hear(&mut recall, &answer(&["192.0.2.2"], no_ipv6()), 99), ["192.0.2.2", "2001:db8::1"]);
        assert_eq!(recall.status.error.as_deref(), Some("cannot resolve db: x"));
        assert_eq!(hear(&mut recall, &Answer::default(), 999).len(), 2);
    }
}
