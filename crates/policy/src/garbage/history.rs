//! What earlier sweeps have observed. A restart loses it, which restarts the waits and so only delays deletes.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nodekeep_api::Duration;
use nodekeep_fleet::{Key, KeyRef};

use super::{Finding, GuardCode, Outages, Rule, finding::Fingerprint};

/// How long a finding must be free of all other guards before it is deleted.
const QUARANTINE: Duration = Duration::from_secs(25);

/// One object that matches one rule.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RuleMatch {
    rule: Rule,
    key: Key,
    /// The object's creation time, so that a new object with the same name starts its own wait.
    created: Timestamp,
}

/// The time of the first sweep that saw each match.
type FirstSeen = BTreeMap<RuleMatch, Timestamp>;

/// The state that one sweep passes on to the next: first-seen times, quarantines and outages.
#[derive(Default)]
pub struct GcHistory {
    first_seen: FirstSeen,
    /// For each finding that no other guard blocks, the start of its quarantine.
    unblocked_since: BTreeMap<Fingerprint, Timestamp>,
    pub(super) outages: Outages,
}

impl GcHistory {
    /// Stores a sweep's results in place of the previous sweep's, and blocks the findings that are in quarantine.
    pub(super) fn advance(&mut self, first_seen: FirstSeen, findings: &mut [Finding], now: Timestamp) {
        let previous = std::mem::take(&mut self.unblocked_since);
        for finding in findings.iter_mut().filter(|finding| finding.blocked_by.is_empty()) {
            let fingerprint = finding.fingerprint();
            let since = previous.get(&fingerprint).copied().unwrap_or(now);
            self.unblocked_since.insert(fingerprint, since);
            let until = QUARANTINE.after(since);
            if now < until {
                let why =
                    format!("the object will be deleted after {until:.0}, if no other guard blocks it until then");
                finding.blocked_by.push(GuardCode::Quarantine.because(why));
            }
        }
        self.first_seen = first_seen;
    }

    /// Makes `finding` wait through a whole quarantine again.
    pub fn restart_quarantine(&mut self, finding: &Finding) {
        self.unblocked_since.remove(&finding.fingerprint());
    }

    /// Makes every finding wait through a whole quarantine again.
    pub fn restart_all_quarantines(&mut self) {
        self.unblocked_since.clear();
    }
}

/// Collects the first-seen times during one sweep. A match that the sweep does not see again is forgotten.
pub(super) struct Observations<'a> {
    previous: Option<&'a FirstSeen>,
    seen: FirstSeen,
    now: Timestamp,
}

impl<'a> Observations<'a> {
    pub(super) fn new(history: Option<&'a GcHistory>, now: Timestamp) -> Self {
        let now = nodekeep_api::whole_second(now);
        Self { previous: history.map(|history| &history.first_seen), seen: FirstSeen::new(), now }
    }

    /// Records that an object matches `rule`, and returns when a sweep first saw that. It is for the rules whose start
    /// the object does not record. Without a history, it returns the object's creation time.
    pub(super) fn since(&mut self, rule: Rule, key: KeyRef<'_>, created: Timestamp) -> Timestamp {
        let Some(previous) = self.previous else { return created };
        let rule_match = RuleMatch { rule, key: key.into(), created };
        let first_seen = previous.get(&rule_match).copied().unwrap_or(self.now);
        self.seen.insert(rule_match, first_seen);
        first_seen.max(created)
    }

    pub(super) fn has_history(&self) -> bool {
        self.previous.is_some()
    }

    pub(super) fn into_seen(self) -> FirstSeen {
        self.seen
    }
}
