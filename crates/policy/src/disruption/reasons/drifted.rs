//! Whether a node has drifted from what its policy expects, or someone has asked for its rotation.

use nodekeep_api::{ConditionType, Finding, Reason, marks};

use crate::disruption::{NodeContext, reports_on_nodes};

impl NodeContext<'_> {
    /// The first way in which the node has drifted.
    pub(super) fn drift(&self) -> Option<Finding> {
        let checks =
            [Self::drift_from_expectation, Self::drift_from_baseline, Self::drift_by_provider, Self::rotation_request];
        checks.iter().find_map(|check| check(self))
    }

    /// Why one of the checks for drift cannot be made.
    pub(super) fn drift_error(&self) -> Option<Finding> {
        self.claim.spec.expectation.as_ref().err().or(self.claim.baseline.as_ref().err()).cloned()
    }

    fn drift_from_expectation(&self) -> Option<Finding> {
        match &self.claim.spec.expectation {
            Ok(expectation) => expectation.drift(self.host.node),
            Err(_) => self.stored_drift(&[Reason::MetadataDrifted, Reason::RequirementsDrifted]),
        }
    }

    fn drift_from_baseline(&self) -> Option<Finding> {
        match &self.claim.baseline {
            Ok(baseline) => baseline.as_ref()?.drift(self.host.node),
            Err(_) => self.stored_drift(&[Reason::BaselineDrifted]),
        }
    }

    fn drift_by_provider(&self) -> Option<Finding> {
        if !self.claim.spec.provider.as_ref().is_some_and(reports_on_nodes) {
            return None;
        }
        match self.claim.inspection.report(self.host.node) {
            Some(report) => Some(Reason::ProviderDrifted.because(report.drift.as_ref()?)),
            None => self.stored_drift(&[Reason::ProviderDrifted]),
        }
    }

    fn rotation_request(&self) -> Option<Finding> {
        if let Some(before) = self.claim.spec.due.rotate_before
            && self.machine_created_at() < before
            && before <= self.clock.now
        {
            return Some(Reason::RotationRequested.because(format!("the node was created before {before}")));
        }
        if self.host.node.annotations.value(marks::ROTATE)? == "false" {
            return None;
        }
        Some(Reason::RotationRequested.because(match rotation_requester(self.host.node) {
            Some(user) => format!("{user:.200} has given the node the annotation {}", marks::ROTATE),
            None => format!("the node has the annotation {}", marks::ROTATE),
        }))
    }

    /// The stored drift, if it has one of these reasons. What a check found stays until the check can be made again.
    fn stored_drift(&self, reasons: &[Reason]) -> Option<Finding> {
        let stored = self.previous.conditions.get(ConditionType::Drifted).filter(|it| reasons.contains(&it.reason))?;
        Some(stored.reason.because(&stored.message))
    }
}

/// Who has run `kubectl nodekeep rotate`. Beside a value that the plugin never writes, that name is left from an earlier request.
pub(crate) fn rotation_requester(node: &nodekeep_fleet::Node) -> Option<&str> {
    let value = node.annotations.value(marks::ROTATE)?;
    let is_from_plugin = value == marks::ROTATE_NOW || value.parse::<jiff::Timestamp>().is_ok();
    node.annotations.value(marks::REQUESTED_BY).filter(|_| is_from_plugin)
}
