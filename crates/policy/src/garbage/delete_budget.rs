//! The hourly limit on deletes, `gc.maxDeletesPerHour`.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nodekeep_api::Duration;
use serde::{Deserialize, Serialize};

use super::{Finding, GcConfig, GuardCode, Rule};

/// How long a delete counts. Its time is rounded down to the minute, so the extra minute makes this at least an hour.
const COUNTS_FOR: Duration = Duration::from_secs(61 * 60);

/// Which limit a delete counts against.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DeleteKind {
    /// The limit `maxDeletesPerHour.nodes`.
    Nodes,
    /// The limit `maxDeletesPerHour.pods`.
    Pods,
}

impl DeleteKind {
    /// The limit that applies to the garbage of `rule`.
    pub fn of(rule: Rule) -> Self {
        if rule == Rule::DeadNode { Self::Nodes } else { Self::Pods }
    }
}

/// The number of recent deletes, by kind and minute. Its JSON is stored in a ConfigMap, so it must stay readable.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DeleteBudget(BTreeMap<DeleteKind, BTreeMap<Timestamp, u32>>);

impl DeleteBudget {
    /// Returns a copy with one more delete, and without the deletes that are too old to count.
    pub fn with_delete(&self, kind: DeleteKind, now: Timestamp) -> Self {
        let mut minutes = self.0.clone();
        for counts in minutes.values_mut() {
            counts.retain(|minute, _| now < COUNTS_FOR.after(*minute));
        }
        let minute = Timestamp::from_second(now.as_second() / 60 * 60).unwrap_or(now);
        let count = minutes.entry(kind).or_default().entry(minute).or_default();
        *count = count.saturating_add(1);
        Self(minutes)
    }

    /// Adds the `Budget` guard to the unblocked findings that would exceed an hourly limit.
    pub fn block_excess(&self, config: &GcConfig, findings: &mut [Finding], now: Timestamp) {
        for (kind, field) in [(DeleteKind::Nodes, "nodes"), (DeleteKind::Pods, "pods")] {
            let limit = config.limit(kind);
            let remaining = limit.saturating_sub(self.recent_deletes(kind, now));
            let unblocked = findings
                .iter_mut()
                .filter(|finding| DeleteKind::of(finding.rule) == kind && finding.blocked_by.is_empty());
            for finding in unblocked.skip(remaining as usize) {
                let why = format!("gc.maxDeletesPerHour.{field} is {limit}, and other deletes have used that up");
                finding.blocked_by.push(GuardCode::Budget.because(why));
            }
        }
    }

    fn recent_deletes(&self, kind: DeleteKind, now: Timestamp) -> u32 {
        let Some(counts) = self.0.get(&kind) else { return 0 };
        let recent = counts.iter().filter(|(minute, _)| now < COUNTS_FOR.after(**minute));
        recent.map(|(_, count)| *count).fold(0, u32::saturating_add)
    }
}
