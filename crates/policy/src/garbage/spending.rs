//! How many deletes the last hour has seen.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nodekeep_api::Duration;
use serde::{Deserialize, Serialize};

use super::{Collection, Finding, GuardCode, Rule};

/// From the start of the minute that a delete fell in, so that it counts for at least an hour.
const COUNTS_FOR: Duration = Duration::from_secs(61 * 60);

/// Which limit a delete counts against.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tab {
    /// `maxDeletesPerHour.nodes`
    Nodes,
    /// `maxDeletesPerHour.pods`
    Pods,
}

impl Tab {
    /// The one of a rule.
    pub fn of(rule: Rule) -> Self {
        if rule == Rule::DeadNode { Self::Nodes } else { Self::Pods }
    }
}

/// The deletes of each minute. This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spending(BTreeMap<Tab, BTreeMap<Timestamp, u32>>);

impl Spending {
    /// The same with one more delete, and without those that no longer count.
    pub fn and_one(&self, tab: Tab, now: Timestamp) -> Self {
        let mut minutes = self.0.clone();
        minutes.values_mut().for_each(|counts| counts.retain(|minute, _| now < COUNTS_FOR.after(*minute)));
        let minute = Timestamp::from_second(now.as_second() / 60 * 60).unwrap_or(now);
        let count = minutes.entry(tab).or_default().entry(minute).or_default();
        *count = count.saturating_add(1);
        Self(minutes)
    }

    /// Blocks the findings that the limits leave no room for.
    pub fn ration(&self, config: &Collection, findings: &mut [Finding], now: Timestamp) {
        for tab in [Tab::Nodes, Tab::Pods] {
            let counting =
                self.0.get(&tab).into_iter().flatten().filter(|(minute, _)| now < COUNTS_FOR.after(**minute));
            let (limit, spent) =
                (config.limit(tab), counting.fold(0, |sum: u32, (_, count)| sum.saturating_add(*count)));
            let wanting = findings.iter_mut().filter(|it| Tab::of(it.rule) == tab && it.blocked_by.is_empty());
            for finding in wanting.skip(limit.saturating_sub(spent) as usize) {
                finding.blocked_by.push(GuardCode::Budget.because(format!("gc.maxDeletesPerHour allows {limit}")));
            }
        }
    }
}
