//! The status of one adopted node.

use std::time::Duration;

use jiff::Timestamp;
use nodekeep_api::{
    BlockerCode, ConditionType, Conditions, DueReason, Finding, ManagedNodeStatus, Observed, Period, Probation,
    ProviderType, Reason, marks, whole_second,
};
use nodekeep_fleet::{Host, Node};

use crate::disruption::{CurrentBlocker, PolicyMatch, reasons::empty as emptiness};

/// How long a new node has, once Ready, to become as its policy expects.
const TIME_TO_SETTLE: nodekeep_api::Duration = nodekeep_api::Duration::from_secs(300);
/// A node that is older than this when we first see it is not new.
const NEW_FOR: nodekeep_api::Duration = nodekeep_api::Duration::from_secs(86_400);

/// The time, and whether to trust it.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    /// Our time.
    pub now: Timestamp,
    /// Whether it is too far from the API server's.
    pub skewed: bool,
}

impl Clock {
    pub(crate) fn fault(self) -> Option<Finding> {
        let message = "the controller's clock is over 30s from the API server's: check time synchronisation on both";
        self.skewed.then(|| Reason::ClockSkew.because(message))
    }
}

/// All that a node is judged by.
#[derive(Clone, Copy)]
pub struct NodeContext<'a> {
    /// The node and its pods.
    pub host: Host<'a>,
    /// Its policy.
    pub claim: &'a PolicyMatch<'a>,
    /// The status that its ManagedNode has.
    pub previous: &'a ManagedNodeStatus,
    /// The generation of its ManagedNode.
    pub generation: i64,
    /// Nodes created after this joined since the policy first started one.
    pub newcomers_after: Option<Timestamp>,
    /// The time.
    pub clock: Clock,
}

/// The status that a ManagedNode should have.
#[derive(Debug)]
pub struct Assessment {
    /// That status, with the blockers and the phase that it had.
    pub status: ManagedNodeStatus,
    /// What blocks the node whether or not it is due.
    pub obstacles: Vec<CurrentBlocker>,
    /// When time alone will change it.
    pub changes_at: Option<Timestamp>,
}

impl NodeContext<'_> {
    /// Runs the three checks. One that cannot be made is reported in `Ready`, and does not stop the others.
    pub fn assess(&self) -> Assessment {
        let (now, due) = (self.clock.now, &self.claim.pool.due);
        let observed = Observed { at: now, generation: self.generation };
        let expires_at = self.expires_at();
        let initialized_at = self
            .previous
            .initialized_at
            .or_else(|| emptiness::is_initialized(self.host.node).then(|| whole_second(now)));

        let expired = expires_at.filter(|at| *at <= now);
        let expired = expired.map(|at| Reason::LifetimeReached.because(format!("the node expired at {at}")));
        let (drifted, drift_fault) = self.drift();
        let may_be_empty = due.empty_after != Period::Never && initialized_at.is_some();
        let empty = if may_be_empty { emptiness::check(self.host) } else { Ok(None) };
        let fault = drift_fault.clone().or(empty.clone().err());

        let probation = self.probation(drifted.as_ref(), drift_fault.is_some());
        let mut conditions = self.previous.conditions.clone();
        conditions.set_or_clear(ConditionType::Expired, expired, observed);
        conditions.set_or_clear(ConditionType::Drifted, drifted, observed);
        conditions.set_or_clear(ConditionType::Empty, empty.unwrap_or_default(), observed);
        conditions
            .set_ready(fault.map_or_else(|| Ok(Reason::Reconciled.because("every check was made")), Err), observed);

        let empty_due_at = match (conditions.get(ConditionType::Empty), due.empty_after) {
            (Some(empty), Period::After(wait)) => Some(wait.after(empty.last_transition_time)),
            _ => None,
        };
        let status = ManagedNodeStatus {
            observed_generation: self.generation,
            due: due_reason(&conditions, empty_due_at.is_some_and(|at| at <= now)),
            conditions,
            expires_at,
            initialized_at,
            probation,
            born_drifted_at: (probation == Some(Probation::BornDrifted))
                .then(|| self.previous.born_drifted_at.unwrap_or(self.probation_end())),
            ..self.previous.clone()
        };
        let probation_ends = (probation == Some(Probation::Pending)).then(|| self.probation_end());
        let times = [expires_at, empty_due_at, due.rotate_before, probation_ends];
        Assessment {
            status,
            obstacles: self.obstacles(),
            changes_at: times.into_iter().flatten().filter(|at| *at > now).min(),
        }
    }

    fn probation(&self, drift: Option<&Finding>, is_unchecked: bool) -> Option<Probation> {
        let (node, now) = (self.host.node, self.clock.now);
        let is_unseen = self.previous.conditions.get(ConditionType::Ready).is_none();
        let is_new =
            self.newcomers_after.is_some_and(|after| node.created > after) && now < NEW_FOR.after(node.created);
        let probation = self.previous.probation.or((is_unseen && is_new).then_some(Probation::Pending))?;
        match drift.filter(|drift| drift.reason != Reason::RotationRequested) {
            Some(_) if node.ready && self.probation_end() <= now => Some(Probation::BornDrifted),
            // A new node that cannot be checked for drift is not known to be a good replacement.
            None if emptiness::is_initialized(node) && !is_unchecked => None,
            _ => Some(probation),
        }
    }

    /// When a new node that is still drifted has had its time.
    fn probation_end(&self) -> Timestamp {
        TIME_TO_SETTLE.after(self.host.node.ready_since.unwrap_or_default().max(self.born()))
    }

    fn born(&self) -> Timestamp {
        self.previous.renewed_at.unwrap_or(self.host.node.created)
    }

    fn expires_at(&self) -> Option<Timestamp> {
        let due = &self.claim.pool.due;
        let Period::After(lifetime) = due.expire_after else { return None };
        let jitter = due.expire_jitter.min(lifetime).get().as_secs();
        let early = Duration::from_secs(stable_hash(self.host.node) % jitter.saturating_add(1));
        Some(nodekeep_api::Duration::from(lifetime.get().saturating_sub(early)).after(self.born()))
    }

    /// The first sign of drift, and the first check that could not be made.
    fn drift(&self) -> (Option<Finding>, Option<Finding>) {
        let node = self.host.node;
        let expectation = self.claim.pool.expectation.as_ref().map(|expectation| expectation.drift(node));
        let baseline = self.claim.baseline.as_ref().map(|baseline| baseline.and_then(|baseline| baseline.drift(node)));
        // What a check found before it broke stands until it can be made again.
        let standing = |reasons: &[Reason]| {
            let before = self.previous.conditions.get(ConditionType::Drifted)?;
            reasons.contains(&before.reason).then(|| before.reason.because(&before.message))
        };
        let of_provider = || match self.claim.inspection.report(node) {
            Some(report) => report.drift.as_ref().map(|drift| Reason::ProviderDrifted.because(drift)),
            None => {
                let provider = self.claim.pool.provider.as_ref();
                provider.filter(|it| it.kind == ProviderType::ClusterApi).and(standing(&[Reason::ProviderDrifted]))
            }
        };
        let fault = expectation.as_ref().err().or(baseline.as_ref().err()).map(|fault| (*fault).clone());
        let drifted = (expectation
            .unwrap_or_else(|_| standing(&[Reason::MetadataDrifted, Reason::RequirementsDrifted])))
        .or_else(|| baseline.unwrap_or_else(|_| standing(&[Reason::BaselineDrifted])))
        .or_else(of_provider)
        .or_else(|| self.rotation_request().map(|message| Reason::RotationRequested.because(message)));
        (drifted, fault)
    }

    fn rotation_request(&self) -> Option<String> {
        let node = self.host.node;
        match self.claim.pool.due.rotate_before {
            Some(before) if self.born() < before && before <= self.clock.now => {
                Some(format!("the node was created before {before}"))
            }
            _ => node
                .annotations
                .value(marks::ROTATE)
                .filter(|value| *value != "false")
                .map(|_| format!("the node has the annotation {}", marks::ROTATE)),
        }
    }

    fn obstacles(&self) -> Vec<CurrentBlocker> {
        let overlap =
            self.claim.overlap(self.host.node).map(|overlap| CurrentBlocker::new(BlockerCode::Overlap, overlap));
        overlap
            .into_iter()
            .chain(self.clock.fault().map(|skew| CurrentBlocker::new(BlockerCode::ClockSkew, skew.message)))
            .collect()
    }
}

fn due_reason(conditions: &Conditions, empty_long_enough: bool) -> Option<DueReason> {
    let reasons = [
        (DueReason::Expired, conditions.holds(ConditionType::Expired)),
        (DueReason::Drifted, conditions.holds(ConditionType::Drifted)),
        (DueReason::Empty, empty_long_enough),
    ];
    reasons.into_iter().find_map(|(reason, holds)| holds.then_some(reason))
}

/// FNV-1a of the UID. Changing this would move every node's expiry.
fn stable_hash(node: &Node) -> u64 {
    node.uid.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3))
}
