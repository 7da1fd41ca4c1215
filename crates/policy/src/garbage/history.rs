//! What earlier sweeps have seen. It is lost with the process, which only ever makes us wait longer.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nodekeep_api::Duration;
use nodekeep_fleet::{Key, KeyRef};

use super::{Finding, GuardCode, Outages, Rule, finding::Fingerprint};

const QUARANTINE: Duration = Duration::from_secs(25);

/// When each rule was first seen to hold of an object, by its name and the time of its creation.
type FirstSeen = BTreeMap<(Rule, Key, Timestamp), Timestamp>;

/// What earlier sweeps have seen.
#[derive(Default)]
pub struct GcHistory {
    first_seen: FirstSeen,
    /// Since when nothing has blocked a finding.
    unblocked: BTreeMap<Fingerprint, Timestamp>,
    pub(super) outages: Outages,
}

impl GcHistory {
    /// Forgets what no longer holds, and blocks what is in quarantine.
    pub(super) fn advance(&mut self, first_seen: FirstSeen, findings: &mut [Finding], now: Timestamp) {
        let before = std::mem::take(&mut self.unblocked);
        for finding in findings.iter_mut().filter(|finding| finding.blocked_by.is_empty()) {
            let since = before.get(&finding.fingerprint()).copied().unwrap_or(now);
            self.unblocked.insert(finding.fingerprint(), since);
            if now < QUARANTINE.after(since) {
                let why = format!("nothing else must block it until {:.0}", QUARANTINE.after(since));
                finding.blocked_by.push(GuardCode::Quarantine.because(why));
            }
        }
        self.first_seen = first_seen;
    }

    /// Starts the quarantine of a finding anew.
    pub fn restart_quarantine(&mut self, finding: &Finding) {
        self.unblocked.remove(&finding.fingerprint());
    }

    /// Starts every quarantine anew.
    pub fn restart_all_quarantines(&mut self) {
        self.unblocked.clear();
    }
}

/// What one sweep sees.
pub(super) struct Observations<'a> {
    before: Option<&'a FirstSeen>,
    seen: FirstSeen,
    now: Timestamp,
}

impl<'a> Observations<'a> {
    pub(super) fn new(history: Option<&'a GcHistory>, now: Timestamp) -> Self {
        let now = nodekeep_api::whole_second(now);
        Self { before: history.map(|history| &history.first_seen), seen: FirstSeen::new(), now }
    }

    /// Since when a rule has held that no timestamp tells of. With no memory, that is since the object was made.
    pub(super) fn since(&mut self, rule: Rule, key: KeyRef<'_>, created: Timestamp) -> Timestamp {
        let Some(before) = self.before else { return created };
        let what = (rule, key.into(), created);
        let first = before.get(&what).copied().unwrap_or(self.now);
        self.seen.insert(what, first);
        first.max(created)
    }

    pub(super) fn has_history(&self) -> bool {
        self.before.is_some()
    }

    pub(super) fn into_seen(self) -> FirstSeen {
        self.seen
    }
}
