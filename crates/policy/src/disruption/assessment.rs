//! The status of one adopted node.

use std::time::Duration;

use jiff::Timestamp;
use nodekeep_api::{
    Blocker, BlockerCode, ConditionType, Conditions, DueReason, Finding, ManagedNodeStatus, Observed, Period, Reason,
    marks,
};
use nodekeep_fleet::{Host, Node};

use super::{Claim, emptiness};

/// The time, and whether to trust it.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    /// Our time.
    pub now: Timestamp,
    /// Whether it is too far from the API server's.
    pub skewed: bool,
}

impl Clock {
    pub(super) fn fault(self) -> Option<Finding> {
        let message = "the controller's clock is over 30s from the API server's: check time synchronisation on both";
        self.skewed.then(|| Reason::ClockSkew.because(message))
    }
}

/// All that a node is judged by.
pub struct Situation<'a> {
    /// The node and its pods.
    pub host: Host<'a>,
    /// Its policy.
    pub claim: &'a Claim<'a>,
    /// The status that its ManagedNode has.
    pub previous: &'a ManagedNodeStatus,
    /// The generation of its ManagedNode.
    pub generation: i64,
    /// The time.
    pub clock: Clock,
}

/// The status that a ManagedNode should have.
#[derive(Debug)]
pub struct Assessment {
    /// That status.
    pub status: ManagedNodeStatus,
    /// When time alone will change it.
    pub changes_at: Option<Timestamp>,
}

impl Situation<'_> {
    /// Runs the three checks. One that cannot be made is reported in `Ready`, and does not stop the others.
    pub fn assess(&self) -> Assessment {
        let (now, due) = (self.clock.now, &self.claim.pool.due);
        let observed = Observed { at: now, generation: self.generation };
        let expires_at = self.expires_at();
        let initialized_at = self
            .previous
            .initialized_at
            .or_else(|| emptiness::is_initialized(self.host.node).then(|| observed.second()));

        let expired = expires_at.filter(|at| *at <= now);
        let expired = expired.map(|at| Reason::LifetimeReached.because(format!("the node expired at {at}")));
        let (drifted, drift_fault) = self.drift();
        let may_be_empty = due.empty_after != Period::Never && initialized_at.is_some();
        let empty = if may_be_empty { emptiness::check(self.host) } else { Ok(None) };
        let fault = drift_fault.or(empty.clone().err());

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
            blocked_by: self.blockers(observed),
        };
        let changes_at =
            [expires_at, empty_due_at, due.rotate_before].into_iter().flatten().filter(|at| *at > now).min();
        Assessment { status, changes_at }
    }

    fn expires_at(&self) -> Option<Timestamp> {
        let due = &self.claim.pool.due;
        let Period::After(lifetime) = due.expire_after else { return None };
        let jitter = due.expire_jitter.min(lifetime).get().as_secs();
        let early = Duration::from_secs(stable_hash(self.host.node) % jitter.saturating_add(1));
        Some(nodekeep_api::Duration::from(lifetime.get().saturating_sub(early)).after(self.host.node.created))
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
        let fault = expectation.as_ref().err().or(baseline.as_ref().err()).map(|fault| (*fault).clone());
        let drifted = (expectation
            .unwrap_or_else(|_| standing(&[Reason::MetadataDrifted, Reason::RequirementsDrifted])))
        .or_else(|| baseline.unwrap_or_else(|_| standing(&[Reason::BaselineDrifted])))
        .or_else(|| self.rotation_request().map(|message| Reason::RotationRequested.because(message)));
        (drifted, fault)
    }

    fn rotation_request(&self) -> Option<String> {
        let node = self.host.node;
        match self.claim.pool.due.rotate_before {
            Some(before) if node.created < before && before <= self.clock.now => {
                Some(format!("the node was created before {before}"))
            }
            _ => {
                node.annotations.value(marks::ROTATE).map(|_| format!("the node has the annotation {}", marks::ROTATE))
            }
        }
    }

    fn blockers(&self, observed: Observed) -> Vec<Blocker> {
        let found = [
            (BlockerCode::Overlap, self.claim.overlap(self.host.node)),
            (BlockerCode::ClockSkew, self.clock.fault().map(|fault| fault.message)),
        ];
        let blocker = |(code, message): (_, Option<String>)| {
            let before = self.previous.blocked_by.iter().find(|blocker| blocker.code == code);
            Some(Blocker { code, message: message?, since: before.map_or(observed.second(), |blocker| blocker.since) })
        };
        found.into_iter().filter_map(blocker).collect()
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
