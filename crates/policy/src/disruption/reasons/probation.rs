//! The probation of a new node: it is not a replacement, and does not start, until it is seen Ready and not drifted.
//!
//! Without this, a wrong machine template would have a policy replace one new node after another for ever.

use jiff::Timestamp;
use nodekeep_api::{ConditionType, Duration, Finding, Probation, Reason};

use super::empty::is_initialized;
use crate::disruption::{NodeContext, reports_on_nodes};

/// How long a new node has, once it is Ready, to become as its policy expects.
const PROBATION_LASTS: Duration = Duration::from_secs(300);
/// A node that is older than this when we first see it is not new.
const NEW_FOR: Duration = Duration::from_secs(86_400);

impl NodeContext<'_> {
    pub(super) fn probation(&self, drift: Option<&Finding>) -> Option<Probation> {
        let node = self.host.node;
        let current = match self.previous.probation {
            Some(stored) => stored,
            None if self.is_new_and_unseen() => Probation::Pending,
            None => return None,
        };
        // A request for rotation says nothing about the template that the machine was made from.
        if drift.is_some_and(|drift| drift.reason != Reason::RotationRequested) {
            let has_failed = node.ready && self.probation_ends_at() <= self.clock.now;
            return Some(if has_failed { Probation::BornDrifted } else { current });
        }
        // A node that cannot be checked for drift is not known to be a good replacement.
        let awaits_report =
            self.claim.spec.provider.as_ref().is_some_and(reports_on_nodes) && self.claim.inspection.lacks_report(node);
        let has_passed = is_initialized(node) && self.drift_error().is_none() && !awaits_report;
        if has_passed { None } else { Some(current) }
    }

    /// When a new node that is still drifted fails its probation.
    pub(super) fn probation_ends_at(&self) -> Timestamp {
        PROBATION_LASTS.after(self.host.node.ready_since.unwrap_or_default().max(self.machine_created_at()))
    }

    /// Whether the node has joined since its policy first started a node, and has never been assessed.
    fn is_new_and_unseen(&self) -> bool {
        let created = self.host.node.created;
        let is_new =
            self.newcomers_after.is_some_and(|after| created > after) && self.clock.now < NEW_FOR.after(created);
        is_new && self.previous.conditions.get(ConditionType::Ready).is_none()
    }
}
