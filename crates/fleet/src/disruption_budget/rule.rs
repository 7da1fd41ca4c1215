//! The `minAvailable` or `maxUnavailable` of a PodDisruptionBudget.

use std::fmt;

use crate::wire;

/// A number of pods, or a percentage of the expected pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodAmount {
    /// This many pods.
    Pods(i64),
    /// This percentage, rounded up.
    Percent(i64),
}

/// How many of its pods a PodDisruptionBudget keeps healthy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BudgetRule {
    /// The budget has `spec.minAvailable`.
    MinAvailable(PodAmount),
    /// The budget has `spec.maxUnavailable`.
    MaxUnavailable(PodAmount),
}

impl PodAmount {
    fn new(given: &wire::NumberOrText) -> Option<Self> {
        match given {
            wire::NumberOrText::Number(pods) => Some(Self::Pods(*pods)),
            wire::NumberOrText::Text(text) => text.strip_suffix('%')?.parse().ok().map(Self::Percent),
        }
    }

    fn of(self, expected_pods: i64) -> i64 {
        match self {
            Self::Pods(pods) => pods,
            Self::Percent(percent) => percent.saturating_mul(expected_pods).saturating_add(99) / 100,
        }
    }
}

impl BudgetRule {
    pub(super) fn new(spec: &wire::DisruptionBudgetSpec) -> Option<Self> {
        match (&spec.max_unavailable, &spec.min_available) {
            (Some(amount), _) => PodAmount::new(amount).map(Self::MaxUnavailable),
            (None, amount) => PodAmount::new(amount.as_ref()?).map(Self::MinAvailable),
        }
    }

    pub(super) fn required_pods(self, expected_pods: i64) -> i64 {
        match self {
            Self::MinAvailable(amount) => amount.of(expected_pods),
            Self::MaxUnavailable(amount) => expected_pods.saturating_sub(amount.of(expected_pods)).max(0),
        }
    }

    /// Whether the rule allows no eviction, however many replicas there are.
    pub fn forbids_every_eviction(self) -> bool {
        use PodAmount::{Percent, Pods};
        matches!(self, Self::MaxUnavailable(Pods(0) | Percent(0)) | Self::MinAvailable(Percent(100)))
    }
}

impl fmt::Display for BudgetRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (field, amount) = match self {
            Self::MinAvailable(amount) => ("minAvailable", amount),
            Self::MaxUnavailable(amount) => ("maxUnavailable", amount),
        };
        match amount {
            PodAmount::Pods(pods) => write!(f, "{field}: {pods}"),
            PodAmount::Percent(percent) => write!(f, "{field}: {percent}%"),
        }
    }
}
