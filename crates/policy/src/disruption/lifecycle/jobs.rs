//! The wait of a cordoned node for its Jobs to finish, under `drain.waitForJobs`.

use jiff::Timestamp;
use nodekeep_api::{BlockerCode, Drain, JobWait, ManagedNodeStatus, NodePhase};
use nodekeep_fleet::{Node, Pod};

use super::{AbortReason, Step, StepInput, Transition, marked::SETTLING};
use crate::disruption::{
    CurrentBlocker,
    blockers::pods::{is_running_job, may_force},
    opt_out,
    reasons::urgency::Urgency,
    spec::compiled::CompiledPolicy,
};

/// Whether the pods of running Jobs block nothing, because the node will wait for them or is waiting for them.
pub(crate) fn ignores_job_pods(drain: &Drain, status: &ManagedNodeStatus) -> bool {
    match status.disruption.as_ref().and_then(|disruption| disruption.job_wait) {
        Some(wait) => wait.ended_at.is_none(),
        None => drain.wait_for_jobs.is_some() && status.phase <= NodePhase::Marked,
    }
}

impl<'a> StepInput<'a> {
    /// Whether the node has begun to wait for its Jobs, and that wait has not ended.
    pub(super) fn is_waiting_for_jobs(&self) -> bool {
        let wait = self.status.disruption.as_ref().and_then(|disruption| disruption.job_wait);
        wait.is_some_and(|wait| wait.ended_at.is_none())
    }

    fn running_job_pods(&self) -> impl Iterator<Item = &'a Pod> + use<'a> {
        self.node_pods().filter(|pod| is_running_job(pod))
    }

    /// Whether the next step of a Marked node is [`Transition::wait_for_jobs`].
    pub(super) fn next_step_is_job_wait(&self, policy: &CompiledPolicy) -> bool {
        if self.is_waiting_for_jobs() {
            return true;
        }
        ignores_job_pods(&policy.drain, self.status) && self.running_job_pods().next().is_some()
    }
}

impl Transition<'_, '_> {
    pub(super) fn wait_for_jobs(mut self, node: &Node, policy: &CompiledPolicy) -> Step {
        let input = self.input;
        let now = self.now();
        self.disruption.job_wait = Some(JobWait::default());
        // If `waitForJobs` has been removed from the policy during the wait, the time is up.
        let limit = policy.drain.wait_for_jobs.unwrap_or_default();
        let deadline = limit.after(self.disruption.since);

        if let Some(first) = input.running_job_pods().map(Pod::key).min()
            && now < deadline
        {
            let mut blockers: Vec<_> = input.running_job_pods().map(|pod| running_job(pod, deadline)).collect();
            CurrentBlocker::arrange(&mut blockers);
            return self.wait_on(&blockers, format!("the Job of pod {first} to finish")).until(deadline);
        }
        let opt_outs = input.running_job_pods().filter_map(|pod| opt_out::of_pod(pod, now));
        if let Some(opt_out) = opt_outs.map(|opt_out| opt_out.message).min()
            && !may_force(&policy.drain, self.disruption.treated_as())
        {
            return self.abort(AbortReason::Failed(format!("the node waited {limit} for its Jobs, and {opt_out}")));
        }
        // A freeze would have aborted the disruption before this step, so a closure here is the end of a window.
        let closures = policy
            .pace
            .as_ref()
            .map(|pace| pace.closures_for(Urgency::of(node, self.disruption.reason), now))
            .unwrap_or_default();
        if !closures.is_empty() {
            return self.wait_on(&closures, "the next window, before its pods are evicted");
        }
        self.disruption.job_wait = Some(JobWait { ended_at: Some(now) });
        self.wait_for(SETTLING)
    }
}

fn running_job(pod: &Pod, deadline: Timestamp) -> CurrentBlocker {
    let job = pod.job().unwrap_or_default();
    let message = format!("pod {} of Job {job} is running, and the node waits for it until {deadline:.0}", pod.key());
    CurrentBlocker::new(BlockerCode::RunningJob, message).about_pod(pod)
}
