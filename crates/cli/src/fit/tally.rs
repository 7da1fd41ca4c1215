//! Sums the outcomes of a fit question into one verdict.

use nodekeep_policy::fit::Outcome;
use serde::Serialize;

/// The answer to a whole question. The variants are ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) enum Conclusion {
    /// Every pod fits.
    Yes,
    /// No pod is known not to fit, but some pod is not known to fit.
    Unknown,
    /// Some pod does not fit.
    No,
}

#[derive(Serialize)]
pub(super) struct Tally {
    pub(super) verdict: Conclusion,
    #[serde(rename = "replicas")]
    pub(super) pods: usize,
    #[serde(rename = "replicasThatFit")]
    pub(super) fitting: usize,
}

impl Tally {
    pub(super) fn of(outcomes: &[Outcome]) -> Self {
        let conclusion = |outcome: &Outcome| match (outcome.is_complete(), outcome.may_fit) {
            (true, _) => Conclusion::Yes,
            (false, true) => Conclusion::Unknown,
            (false, false) => Conclusion::No,
        };
        Self {
            verdict: outcomes.iter().map(conclusion).max().unwrap_or(Conclusion::Yes),
            pods: outcomes.iter().map(|outcome| outcome.replicas).sum(),
            fitting: outcomes.iter().map(|outcome| outcome.replicas_that_fit).sum(),
        }
    }
}
