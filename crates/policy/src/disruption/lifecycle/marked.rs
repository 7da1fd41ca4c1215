//! The steps of a cordoned node before its first eviction. It settles, and the planner checks it again.

use std::sync::Arc;

use jiff::Timestamp;
use nodekeep_api::{BlockerCode, Duration, NodePhase};
use nodekeep_fleet::{Node, OwnerKind, Pod, Role};

use super::{AbortReason, Action, Step, Transition, ignores_job_pods, workloads::new_owners};
use crate::disruption::{CurrentBlocker, Marking, spec::compiled::CompiledPolicy};
use crate::protection::pods::must_leave;

pub(super) const SETTLING: &str = "the node to settle";

/// The planner's check of a cordoned node, once `drain.settleTime` has passed.
#[derive(Debug)]
pub struct Recheck {
    /// When the check was made.
    pub at: Timestamp,
    /// The node's pods, as the planner's cache had them.
    pub pods: Vec<Arc<Pod>>,
    /// Whether the check skipped fit, because a surge has yet to add the room.
    pub(crate) awaits_room: bool,
    /// Whether the check left out the pods of running Jobs.
    pub(crate) ignores_job_pods: bool,
    /// What blocks the node now.
    pub obstacles: Vec<CurrentBlocker>,
}

/// The times that limit the wait for a clean recheck.
struct Settling {
    /// A recheck counts only from this time on.
    settled_at: Timestamp,
    timeout: Duration,
    deadline: Timestamp,
    /// Whether an abort would waste an added machine or a long wait for Jobs.
    is_costly_to_abort: bool,
}

impl Settling {
    /// A costly abort gets a backoff, or the planner would start the node again at once.
    fn abort_reason(&self, why: String) -> AbortReason {
        if self.is_costly_to_abort { AbortReason::Failed(why) } else { AbortReason::Blocked(why) }
    }
}

impl<'a> Transition<'a, '_> {
    /// Waits for a recheck that finds no blocker. Then it begins the surge, if one is due, or else the drain.
    pub(super) fn settle(self, node: &Node, policy: &CompiledPolicy) -> Step {
        let input = self.input;
        if input.next_step_is_job_wait(policy) {
            return self.wait_for_jobs(node, policy);
        }
        let settling = self.settling(policy);
        let has_time = self.now() < settling.deadline;
        let needs_surge = policy.surges(self.disruption.treated_as()) && self.disruption.surge.is_none();
        let Some(recheck) = self.current_recheck(policy, settling.settled_at, needs_surge) else {
            if has_time {
                return self.wait_for(SETTLING).until(settling.deadline);
            }
            let why = format!("the node could not be checked again within {}", settling.timeout);
            return self.abort(settling.abort_reason(why));
        };
        let first_blocker = recheck.obstacles.first().map(|blocker| blocker.message.as_str());
        if let Some(why) = input.objection.or(first_blocker) {
            if settling.is_costly_to_abort && has_time {
                return self.wait_on(&recheck.obstacles, format!("a blocker to clear: {why}")).until(settling.deadline);
            }
            return self.abort(settling.abort_reason(why.into()));
        }
        if let Some(error) = input.provider_error {
            if has_time {
                let blocker = CurrentBlocker::new(BlockerCode::Provider, error);
                return self.wait_on(&[blocker], format!("a blocker to clear: {error}")).until(settling.deadline);
            }
            return self.abort(AbortReason::Failed(error.into()));
        }
        if needs_surge {
            return self.begin_surge(node, policy);
        }
        self.begin_drain(policy, &settling)
    }

    fn settling(&self, policy: &CompiledPolicy) -> Settling {
        let jobs_ended_at = self.disruption.job_wait.and_then(|wait| wait.ended_at);
        let settled_at = policy.drain.settle_time.after(self.disruption.since).max(jobs_ended_at.unwrap_or_default());
        if self.disruption.surge.is_some() {
            let timeout = policy.drain.timeout.min(self.disruption.provider.timeout);
            let deadline = self.input.deadline(settled_at, timeout);
            return Settling { settled_at, timeout, deadline, is_costly_to_abort: true };
        }
        let timeout = policy.drain.timeout;
        Settling {
            settled_at,
            timeout,
            deadline: timeout.after(settled_at),
            is_costly_to_abort: jobs_ended_at.is_some(),
        }
    }

    /// The planner checks from its cache. Its recheck counts only if that cache held every pod that must now leave.
    fn current_recheck(
        &self,
        policy: &CompiledPolicy,
        settled_at: Timestamp,
        needs_surge: bool,
    ) -> Option<&'a Recheck> {
        let input = self.input;
        let recheck = input.recheck?;
        if input.is_unreliable() || recheck.at < settled_at {
            return None;
        }
        let used_same_rules = recheck.awaits_room == needs_surge
            && recheck.ignores_job_pods == ignores_job_pods(&policy.drain, input.status);
        let mut leaving = input.node_pods().filter(|pod| must_leave(pod));
        let saw_every_pod = leaving.all(|pod| recheck.pods.iter().any(|seen| **seen == *pod));
        if used_same_rules && saw_every_pod { Some(recheck) } else { None }
    }

    /// Takes the node out of load balancers, and enters Draining.
    fn begin_drain(mut self, policy: &CompiledPolicy, settling: &Settling) -> Step {
        if let Some(refusal) = self.input.refusal {
            // After a surge, even a rejection is waited out, because someone may still correct the rule behind it.
            let is_final = self.input.is_abort_refused() || (refusal.is_rejection && self.disruption.surge.is_none());
            if is_final || self.now() >= settling.deadline {
                return self.abort(AbortReason::Refused(refusal.message.clone()));
            }
            let awaited = "the API server to accept the label that takes the node out of load balancers";
            return self.wait_for(awaited).until(settling.deadline);
        }
        self.disruption.newest_pod = self.input.pods.iter().map(|live| live.created).max();
        let is_bound_by_owner = |pod: &Pod| pod.role != Role::Workload && !pod.is_owned_by(&OwnerKind::DaemonSet);
        self.disruption.may_end_early = !self.input.node_pods().any(is_bound_by_owner);
        // A delay is counted from the next step, when the label is known to have been written.
        if policy.drain.load_balancer_delay.get().is_zero() {
            self.disruption.evicting_since = Some(self.now());
            let leaving = self.input.node_pods().filter(|pod| must_leave(pod));
            self.disruption.workloads = new_owners(self.input.fleet, leaving, &[]);
        }
        self.enter(NodePhase::Draining, Action::Mark(Marking::Unlisted))
    }
}
