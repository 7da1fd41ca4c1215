//! Whose turn it is at a policy's gate, and which pass still counts.
//!
//! One Job runs at a time, for a node that nothing else blocks. Its pass is spent by the policy's next start.

use jiff::Timestamp;
use nodekeep_api::{BlockerCode, BlockerState, Duration, GateRun};

use crate::disruption::{CurrentBlocker, OperationStatus, planner::pool_nodes::AssessedNode};

/// A pass says how things were then.
const PASS_HOLDS_FOR: Duration = Duration::from_secs(60);
const FIRST_PAUSE_SECONDS: u64 = 5;
/// That makes the longest pause about five minutes.
const MAX_DOUBLINGS: i32 = 6;
/// After this many failures since the last start, the gate is not expected to pass without help.
const STUCK_AFTER_FAILURES: i32 = 3;

#[derive(Clone)]
pub(crate) struct GateState {
    /// Why no Job may begin now.
    closed: Option<String>,
    state: BlockerState,
    pub(crate) opens_at: Option<Timestamp>,
}

/// What the gate says to one node.
pub(crate) enum GateDecision {
    Passed,
    /// It may have a Job run, if nothing else blocks it.
    MayAsk,
    Held(CurrentBlocker),
}

impl GateState {
    pub(crate) fn new(members: &[AssessedNode<'_>], last_start: Option<Timestamp>, now: Timestamp) -> Self {
        let runs = members.iter().filter_map(|member| Some((&member.host.node.name, member.status.gate.as_deref()?)));
        let running = runs.clone().find(|(_, run)| run.ended_at.is_none());
        let failed = runs.filter(|(_, run)| run.failure.is_some() && run.ended_at > last_start);
        let failures = failed.clone().fold(0, |sum: i32, (_, run)| sum.saturating_add(run.failures));
        let pause = Duration::from_secs(FIRST_PAUSE_SECONDS << (failures - 1).clamp(0, MAX_DOUBLINGS));
        let latest = failed.filter_map(|(_, run)| Some((pause.after(run.ended_at?), run.failure.as_ref()?))).max();
        let pausing = latest.filter(|(until, _)| *until > now);
        let closed =
            running.map(|_| ASKING.into()).or(pausing.map(|(_, failure)| format!("{failure}; it is tried again")));
        let state = if failures < STUCK_AFTER_FAILURES { BlockerState::Waiting } else { BlockerState::Stuck };
        Self { closed, state, opens_at: pausing.map(|(until, _)| until) }
    }

    pub(crate) fn admit(&self, run: Option<&GateRun>, last_start: Option<Timestamp>, now: Timestamp) -> GateDecision {
        let passed_at =
            run.filter(|run| run.failure.is_none() && Some(run.started_at) > last_start).and_then(|run| run.ended_at);
        match &self.closed {
            _ if passed_at.is_some_and(|at| now < PASS_HOLDS_FOR.after(at)) => GateDecision::Passed,
            None => GateDecision::MayAsk,
            Some(why) => GateDecision::Held(CurrentBlocker::new(BlockerCode::Gate, why).in_state(self.state)),
        }
    }

    /// Gives the turn away.
    pub(crate) fn ask(&mut self) -> CurrentBlocker {
        CurrentBlocker::new(BlockerCode::Gate, &*self.closed.insert(ASKING.into())).in_state(self.state)
    }
}

const ASKING: &str = "a Job of spec.pace.gate must succeed first";

/// A run that is asked for now, after this one.
pub fn next_gate_run(last: Option<&GateRun>, now: Timestamp) -> GateRun {
    GateRun { started_at: now, ended_at: None, failure: None, failures: last.map_or(0, |last| last.failures) }
}

/// The run, once its Job has come this far.
pub fn gate_run_after(run: &GateRun, progress: OperationStatus, timeout: Duration, now: Timestamp) -> GateRun {
    let failure = match progress {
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
