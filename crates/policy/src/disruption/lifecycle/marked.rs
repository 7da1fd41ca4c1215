//! Marked: the node is cordoned, and is checked again before its first eviction.

use nodekeep_api::{DueReason, LocalData, NodePhase};
use nodekeep_fleet::Node;

use super::{AbortReason, Action, Step, StepInput, Transition, ignores_job_pods};
use crate::disruption::{
    Marking, Recheck,
    blockers::availability,
    blockers::local_volumes::LocalVolumes,
    blockers::pods::{Contents, is_running_job, must_leave},
    spec::compiled::CompiledPolicy,
};

impl StepInput<'_> {
    /// What the node and its live pods say against going on.
    pub(super) fn obstacle(&self, node: &Node, pool: &CompiledPolicy, reason: DueReason) -> Option<String> {
        let pods = self.pods.iter().map(|live| &live.pod);
        if reason == DueReason::Empty
            && let Some(pod) = pods.clone().find(|pod| pod.needs_a_node())
        {
            return Some(format!("the node is no longer empty: it has pod {}", pod.key()));
        }
        let ignores_job_pods = ignores_job_pods(&pool.drain, self.status);
        let pods = pods.filter(|pod| !(ignores_job_pods && is_running_job(pod)));
        let contents = Contents { node, pods, unreadable: self.unreadable };
        if let Some(obstacle) = contents.obstacles(&pool.drain, reason, self.clock.now).into_iter().next() {
            return Some(obstacle.message);
        }
        if pool.drain.allow_local_data.contains(&LocalData::LocalVolume) {
            return None;
        }
        let mut volumes = LocalVolumes::find(self.fleet);
        if self.status.phase == NodePhase::Draining {
            volumes = volumes.still_claimed();
        }
        volumes.obstacles(node).next().map(|obstacle| obstacle.message)
    }
}

impl Transition<'_, '_> {
    pub(super) fn settle(self, node: &Node, pool: &CompiledPolicy) -> Step {
        let flight = self.flight;
        let jobs_ended_at = self.disruption.job_wait.and_then(|wait| wait.ended_at);
        if let Some(why) = availability::trouble(node).or_else(|| flight.obstacle(node, pool, self.disruption.reason)) {
            // The planner does not see what is wrong with a Job's pod, and would start the whole wait again at once.
            return self.retreat(if jobs_ended_at.is_some() {
                AbortReason::Failed(why)
            } else {
                AbortReason::Blocked(why)
            });
        }
        let has_surged = self.disruption.surge.is_some();
        if let Some(why) = flight.objection
            && !has_surged
        {
            return self.retreat(AbortReason::Blocked(why.into()));
        }
        if flight.next_step_is_job_wait(pool) {
            return self.wait_for_jobs(pool);
        }

        let settled_at = pool.drain.settle_time.after(self.disruption.since).max(jobs_ended_at.unwrap_or_default());
        let awaits_room = pool.surges(self.disruption.reason) && !has_surged;
        // The planner judges room and budgets from its cache, which will do if it has seen every pod that is there now.
        let is_current = |recheck: &&Recheck| {
            let mut leaving = flight.pods.iter().filter(|live| must_leave(&live.pod));
            let has_seen_all = leaving.all(|live| recheck.pods.iter().any(|seen| **seen == live.pod));
            let has_same_rules = recheck.awaits_room == awaits_room
                && recheck.ignores_job_pods == ignores_job_pods(&pool.drain, flight.status);
            recheck.at >= settled_at && has_same_rules && has_seen_all && !flight.in_doubt()
        };
        let patience =
            if has_surged { pool.drain.timeout.min(self.disruption.provider.timeout) } else { pool.drain.timeout };
        let deadline = if has_surged { self.deadline_within(patience, settled_at) } else { patience.after(settled_at) };
        let has_time = flight.clock.now < deadline;
        // Backing out now would waste a machine or a long wait, and the planner would start the node again at once.
        let is_costly_to_undo = has_surged || jobs_ended_at.is_some();
        let give_up = if is_costly_to_undo { AbortReason::Failed } else { AbortReason::Blocked };

        let Some(recheck) = flight.recheck.filter(is_current) else {
            if has_time {
                return self.wait_for("the node to settle");
            }
            return self.retreat(give_up(format!("the node could not be checked again within {patience}")));
        };
        match flight.objection.or(recheck.obstacles.first().map(|obstacle| obstacle.message.as_str())) {
            Some(why) if is_costly_to_undo && has_time => {
                self.wait_on(&recheck.obstacles, format!("a blocker to clear: {why}")).until(deadline)
            }
            Some(why) => self.retreat(give_up(why.into())),
            None if awaits_room => self.begin_surge(node, pool),
            None => self.begin_drain(pool),
        }
    }

    fn begin_drain(mut self, pool: &CompiledPolicy) -> Step {
        self.disruption.newest_pod = self.flight.pods.iter().map(|live| live.created).max();
        // A delay starts at the next step, when the node is known to have left load balancers.
        if pool.drain.load_balancer_delay.get().is_zero() {
            self.disruption.evicting_since = Some(self.flight.clock.now);
        }
        self.enter(NodePhase::Draining, Action::Mark(Marking::Unlisted))
    }
}
