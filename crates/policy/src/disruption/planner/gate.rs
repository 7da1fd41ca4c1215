//! Whose turn it is at a policy's gate, and whether a pass still counts.
//!
//! One Job of the gate runs at a time, for a node that nothing else blocks. The policy's next start uses up every pass.

use jiff::Timestamp;
use nodekeep_api::{BlockerCode, BlockerState, Duration, GateRun};

use super::pool_nodes::AssessedNode;
use crate::disruption::{CurrentBlocker, OperationStatus};

/// A pass says only how things were when its Job ended, so it expires after this long.
const PASS_COUNTS_FOR: Duration = Duration::from_secs(60);
/// The backoff after a first failure. It doubles with each further one, up to 320 seconds.
const FIRST_BACKOFF_SECONDS: u64 = 5;
const MAX_DOUBLINGS: i32 = 6;
/// After this many failures since the last start, the gate is not expected to pass without help.
const STUCK_AFTER_FAILURES: i32 = 3;
const MUST_SUCCEED: &str = "a Job of spec.pace.gate must succeed first";

#[derive(Clone)]
pub(super) struct GateState {
    /// Why no Job may begin now.
    closed_because: Option<String>,
    blocker_state: BlockerState,
    /// When the backoff after a failure ends.
    pub(super) opens_at: Option<Timestamp>,
}

/// What the gate says to one node.
pub(super) enum GateDecision {
    Passed,
    /// The node may have the gate's Job run, if nothing else blocks it.
    MayRun,
    Blocked(CurrentBlocker),
}

impl GateState {
    pub(super) fn new(nodes: &[AssessedNode<'_>], last_start: Option<Timestamp>, now: Timestamp) -> Self {
        let runs = nodes.iter().filter_map(|node| node.status.gate.as_deref());
        let failed_runs = runs.clone().filter(|run| run.failure.is_some() && run.ended_at > last_start);
        let failures = failed_runs.clone().fold(0, |sum: i32, run| sum.saturating_add(run.failures));
        let blocker_state = if failures < STUCK_AFTER_FAILURES { BlockerState::Waiting } else { BlockerState::Stuck };
        let mut gate = Self { closed_because: None, blocker_state, opens_at: None };

        let backoff = Duration::from_secs(FIRST_BACKOFF_SECONDS << (failures - 1).clamp(0, MAX_DOUBLINGS));
        if let Some((ended_at, failure)) = failed_runs.filter_map(|run| run.ended_at.zip(run.failure.as_ref())).max()
            && now < backoff.after(ended_at)
        {
            gate.closed_because = Some(format!("{failure}; the gate will be tried again"));
            gate.opens_at = Some(backoff.after(ended_at));
        }
        if runs.clone().any(|run| run.ended_at.is_none()) {
            gate.closed_because = Some(MUST_SUCCEED.into());
        }
        gate
    }

    pub(super) fn decide(&self, run: Option<&GateRun>, last_start: Option<Timestamp>, now: Timestamp) -> GateDecision {
        if let Some(GateRun { started_at, ended_at: Some(ended_at), failure: None, .. }) = run
            && Some(*started_at) > last_start
            && now < PASS_COUNTS_FOR.after(*ended_at)
        {
            return GateDecision::Passed;
        }
        match &self.closed_because {
            None => GateDecision::MayRun,
            Some(why) => GateDecision::Blocked(self.blocker(why)),
        }
    }

    /// Closes the gate for the other nodes of this plan, and returns the blocker of the node whose turn it is.
    pub(super) fn give_turn(&mut self) -> CurrentBlocker {
        self.closed_because = Some(MUST_SUCCEED.into());
        self.blocker(MUST_SUCCEED)
    }

    fn blocker(&self, why: &str) -> CurrentBlocker {
        CurrentBlocker::new(BlockerCode::Gate, why).in_state(self.blocker_state)
    }
}

/// The record of a run that starts now. `last` is the node's previous run.
pub fn next_gate_run(last: Option<&GateRun>, now: Timestamp) -> GateRun {
    GateRun { started_at: now, ended_at: None, failure: None, failures: last.map_or(0, |last| last.failures) }
}

/// The record of a run, updated with the status of its Job.
pub fn gate_run_after(run: &GateRun, job_status: OperationStatus, timeout: Duration, now: Timestamp) -> GateRun {
    let failure = match job_status {
        OperationStatus::Done(at) => {
            return GateRun { ended_at: Some(at.min(now)), failure: None, failures: 0, ..*run };
        }
        OperationStatus::Refused(why) | OperationStatus::Denied(why) | OperationStatus::Failed(why) => why,
        OperationStatus::Idle(awaited) | OperationStatus::Unknown(awaited) | OperationStatus::Running(awaited) => {
            if now < timeout.after(run.started_at) {
                return run.clone();
            }
            format!("the gate waited {timeout} for {awaited}")
        }
    };
    GateRun { ended_at: Some(now), failure: Some(failure), failures: run.failures.saturating_add(1), ..*run }
}
