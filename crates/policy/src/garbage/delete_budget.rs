//! How many deletes the last hour has seen.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nodekeep_api::Duration;
use serde::{Deserialize, Serialize};

use super::{Finding, GcConfig, GuardCode, Rule};

/// From the start of the minute that a delete fell in, so that it counts for at least an hour.
const COUNTS_FOR: Duration = Duration::from_secs(61 * 60);

/// Which limit a delete counts against.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DeleteKind {
    /// `maxDeletesPerHour.nodes`
    Nodes,
    /// `maxDeletesPerHour.pods`
    Pods,
}

impl DeleteKind {
    /// The one of a rule.
    pub fn of(rule: Rule) -> Self {
        if rule == Rule::DeadNode { Self::Nodes } else { Self::Pods }
    }
}

/// The deletes of each minute. This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DeleteBudget(BTreeMap<DeleteKind, BTreeMap<Timestamp, u32>>);

impl DeleteBudget {
    /// The same with one more delete, and without those that no longer count.
    pub fn with_delete(&self, kind: DeleteKind, now: Timestamp) -> Self {
        let mut minutes = self.0.clone();
        minutes.values_mut().for_each(|counts| counts.retain(|minute, _| now < COUNTS_FOR.after(*minute)));
        let minute = Timestamp::from_second(now.as_second() / 60 * 60).unwrap_or(now);
        let count = minutes.entry(kind).or_default().entry(minute).or_default();
        *count = count.saturating_add(1);
        Self(minutes)
    }

    /// Blocks the findings that the limits leave no room for.
    pub fn block_excess(&self, config: &GcConfig, findings: &mut [Finding], now: Timestamp) {
        for kind in [DeleteKind::Nodes, DeleteKind::Pods] {
            let counting =
                self.0.get(&kind).into_iter().flatten().filter(|(minute, _)| now < COUNTS_FOR.after(**minute));
            let (limit, spent) =
                (config.limit(kind), counting.fold(0, |sum: u32, (_, count)| sum.saturating_add(*count)));
            let wanting = findings.iter_mut().filter(|it| DeleteKind::of(it.rule) == kind && it.blocked_by.is_empty());
            for finding in wanting.skip(limit.saturating_sub(spent) as usize) {
                finding.blocked_by.push(GuardCode::Budget.because(format!("gc.maxDeletesPerHour allows {limit}")));
            }
        }
    }
}
