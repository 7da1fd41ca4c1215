//! The wait of a cordoned node for its Jobs to finish, under `drain.waitForJobs`.

use nodekeep_api::{BlockerCode, ConditionType, Drain, JobWait, ManagedNodeStatus, NodePhase};
use nodekeep_fleet::Pod;

use super::{AbortReason, Step, StepInput, Transition};
use crate::disruption::{
    CurrentBlocker,
    blockers::pods::{is_running_job, may_force},
    opt_out,
    spec::compiled::CompiledPolicy,
};

/// Whether the pods of running Jobs block nothing, because the node's wait for them is yet to come or under way.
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

    fn running_jobs(&self) -> impl Iterator<Item = &'a Pod> + use<'a> {
        self.pods.iter().map(|live| &live.pod).filter(|pod| is_running_job(pod))
    }

    /// Whether the next step of a Marked node is [`Transition::wait_for_jobs`].
    pub(super) fn next_step_is_job_wait(&self, pool: &CompiledPolicy) -> bool {
        self.is_waiting_for_jobs()
            || (ignores_job_pods(&pool.drain, self.status) && self.running_jobs().next().is_some())
    }
}

impl Transition<'_, '_> {
    pub(super) fn wait_for_jobs(mut self, pool: &CompiledPolicy) -> Step {
        let flight = self.flight;
        let now = flight.clock.now;
        // Hours can pass before the first eviction, so whatever stops new starts stops this node too.
        if flight.policy.is_some_and(|policy| policy.is_paused()) {
            return self
                .retreat(AbortReason::Blocked("the policy was paused while the node waited for its Jobs".into()));
        }
        if flight.policy.is_some_and(|policy| policy.status.conditions.holds(ConditionType::Halted)) {
            return self.retreat(AbortReason::Blocked("the policy halted while the node waited for its Jobs".into()));
        }
        self.disruption.job_wait = Some(JobWait::default());
        // If the field has been removed meanwhile, the time is up.
        let limit = pool.drain.wait_for_jobs.unwrap_or_default();
        let deadline = limit.after(self.disruption.since);

        if let Some(first) = flight.running_jobs().map(Pod::key).min()
            && now < deadline
        {
            let running = |pod: &Pod| {
                let job = pod.job().unwrap_or_default();
                let message = format!("pod {} of Job {job} is running, and is awaited until {deadline:.0}", pod.key());
                CurrentBlocker::new(BlockerCode::RunningJob, message).about_pod(pod)
            };
            let mut obstacles: Vec<_> = flight.running_jobs().map(running).collect();
            CurrentBlocker::arrange(&mut obstacles);
            return self.wait_on(&obstacles, format!("the Job of pod {first} to finish")).until(deadline);
        }
        let opt_out = flight.running_jobs().filter_map(|pod| opt_out::of_pod(pod, now)).map(|it| it.message).min();
        if let Some(opt_out) = opt_out
            && !may_force(&pool.drain, self.disruption.reason)
        {
            return self.retreat(AbortReason::Failed(format!("the node waited {limit} for its Jobs, and {opt_out}")));
        }
        // A freeze has made the node back out before this step, so only a window can be closed.
        let closures = pool.pace.as_ref().map(|pace| pace.closures(now)).unwrap_or_default();
        if !closures.is_empty() {
            return self.wait_on(&closures, "the next window, before its pods are evicted");
        }
        self.disruption.job_wait = Some(JobWait { ended_at: Some(now) });
        self.wait_for("the node to settle")
    }
}
