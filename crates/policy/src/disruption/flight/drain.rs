//! Marked and Draining.

use std::collections::BTreeSet;

use nodekeep_api::{Call, DueReason, Duration, LocalData, NodePhase};
use nodekeep_fleet::{Node, OwnerKind, Pod};

use super::{Act, Flight, Leg, LivePod, Retreat, Step, recovery::owners_of};
use crate::disruption::{
    Marking, Recheck, availability,
    local_volumes::{LocalVolumes, volumes_of},
    machine_of, opt_out,
    pool::Pool,
    protection::{Contents, may_force, must_leave, tolerates_us},
    takes_orders,
};

/// The scheduler may bind a pod just after the node is marked, and an evicted pod may come back.
pub(super) const QUIET_TIME: Duration = Duration::from_secs(5);
/// A forced drain gives up on a pod that is this far past its grace.
const STUCK_AFTER: Duration = Duration::from_secs(60);
/// Only `system-cluster-critical` and `system-node-critical` reach this.
const CRITICAL_PRIORITY: i32 = 2_000_000_000;

/// Ordinary pods, then DaemonSets', critical ones, and critical DaemonSets'. Each may need those after it to shut down.
fn wave(pod: &Pod) -> (bool, bool) {
    (pod.placement.priority >= CRITICAL_PRIORITY, pod.is_owned_by(&OwnerKind::DaemonSet))
}

impl Flight<'_> {
    /// What the node and its live pods say against going on.
    pub(super) fn obstacle(&self, node: &Node, pool: &Pool, reason: DueReason) -> Option<String> {
        let pods = self.pods.iter().map(|live| &live.pod);
        let occupant = pods.clone().find(|pod| reason == DueReason::Empty && pod.needs_a_node());
        let contents = Contents { node, pods, unreadable: self.unreadable };
        let minds_volumes = !pool.drain.allow_local_data.contains(&LocalData::LocalVolume);
        (occupant.map(|pod| format!("the node is no longer empty: it has pod {}", pod.key())))
            .or_else(|| Some(contents.obstacles(&pool.drain, reason, self.clock.now).into_iter().next()?.message))
            .or_else(|| minds_volumes.then(|| LocalVolumes::find(self.fleet).objection(node))?)
    }
}

impl Leg<'_, '_> {
    pub(super) fn settle(mut self, node: &Node, pool: &Pool) -> Step {
        let flight = self.flight;
        if let Some(why) = availability::trouble(node).or_else(|| flight.obstacle(node, pool, self.disruption.reason)) {
            return self.retreat(Retreat::Blocked(why));
        }
        let (settled_at, has_surged) =
            (pool.drain.settle_time.after(self.disruption.since), self.disruption.surge.is_some());
        if let Some(why) = flight.objection.filter(|_| !has_surged) {
            return self.retreat(Retreat::Blocked(why.into()));
        }
        let awaits_room = pool.surges(self.disruption.reason) && !has_surged;
        // The planner judges room and budgets from its cache, which will do if it has seen every pod that is there now.
        let is_current = |recheck: &&Recheck| {
            let mut leaving = flight.pods.iter().filter(|live| must_leave(&live.pod));
            let has_seen_all = leaving.all(|live| recheck.pods.iter().any(|seen| **seen == live.pod));
            recheck.at >= settled_at && recheck.awaits_room == awaits_room && has_seen_all
        };
        let patience =
            if has_surged { pool.drain.timeout.min(self.disruption.provider.timeout) } else { pool.drain.timeout };
        let deadline = if has_surged { self.deadline_within(patience, settled_at) } else { patience.after(settled_at) };
        // Backing out after a surge costs a machine, and the planner would not see what would stop the next attempt.
        let give_up = if has_surged { Retreat::Failed } else { Retreat::Blocked };
        let recheck = flight.recheck.filter(is_current).filter(|_| !flight.in_doubt());
        match recheck.map(|recheck| flight.objection.or(recheck.obstacles.first().map(|it| it.message.as_str()))) {
            None if deadline <= flight.clock.now => {
                self.retreat(give_up(format!("the node could not be checked again within {patience}")))
            }
            None => self.wait_for("the node to settle"),
            Some(Some(obstacle)) if has_surged && flight.clock.now < deadline => {
                self.wait_for(format!("this to pass: {obstacle}")).until(deadline)
            }
            Some(Some(obstacle)) => self.retreat(give_up(obstacle.into())),
            Some(None) if awaits_room => self.begin_surge(node, pool),
            Some(None) => {
                self.disruption.newest_pod = flight.pods.iter().map(|live| live.created).max();
                self.enter(NodePhase::Draining, Act::Mark(Marking::Unlisted))
            }
        }
    }

    pub(super) fn drain(mut self, node: &Node, pool: &Pool) -> Step {
        let (flight, drain, now) = (self.flight, &pool.drain, self.flight.clock.now);
        if let Some(why) = flight.obstacle(node, pool, self.disruption.reason) {
            return self.retreat(Retreat::Blocked(why));
        }
        let force_after = drain.force_after.filter(|_| may_force(drain, self.disruption.reason));
        let deadline = force_after.unwrap_or(drain.timeout).after(self.disruption.since);
        let is_forced = force_after.is_some() && now >= deadline;
        let returned = flight.pods.iter().find(|live| self.has_returned(live));
        if let Some(live) = returned.filter(|_| force_after.is_none()) {
            return self.retreat(Retreat::Failed(format!("pod {} came to the node despite our taint", live.pod.key())));
        }

        let is_abandoned =
            |live: &LivePod| self.has_returned(live) || live.deadline.is_some_and(|at| STUCK_AFTER.after(at) <= now);
        let leaving = flight.pods.iter().enumerate().filter(|(_, live)| must_leave(&live.pod));
        let mut leaving: Vec<_> = leaving.filter(|(_, live)| !(is_forced && is_abandoned(live))).collect();
        leaving.sort_by_key(|(_, live)| (wave(&live.pod), live.pod.terminating, live.pod.key()));
        let pod = leaving.first().map(|(_, LivePod { pod, .. })| {
            let has_opted_out = opt_out::of_pod(pod, now).is_some();
            format!("pod {}{} to leave", pod.key(), if has_opted_out { ", which has opted out," } else { "" })
        });
        self.disruption.forced = is_forced;
        let Some(awaited) = pod.or_else(|| self.attached_volume(node).filter(|_| !is_forced)) else {
            return self.hand_over(node, pool);
        };
        if force_after.is_none() && now >= deadline {
            return self.retreat(Retreat::Failed(format!("the drain waited {} for {awaited}", drain.timeout)));
        }

        self.disruption.drained_at = None;
        // An owner is on record before it loses a pod.
        let owners = owners_of(flight.fleet, leaving.iter().map(|(_, live)| &live.pod), &self.disruption.workloads);
        let is_on_record = owners.is_empty();
        self.disruption.workloads.extend(owners);
        let this_wave = leaving.first().map(|(_, live)| wave(&live.pod));
        let is_next = |live: &LivePod| {
            let is_spared = !is_forced && (self.has_returned(live) || opt_out::of_pod(&live.pod, now).is_some());
            Some(wave(&live.pod)) == this_wave && !live.pod.terminating && !is_spared
        };
        let act = match leaving.iter().filter(|(_, live)| is_next(live)).map(|(place, _)| *place).collect::<Vec<_>>() {
            next if next.is_empty() || !is_on_record || flight.in_doubt() => Act::Wait,
            next if is_forced => Act::Force(next),
            next => Act::Evict(next),
        };
        self.step(act, awaited).until(Some(deadline).filter(|at| *at > now))
    }

    /// Evicting such a pod would only bring on the next: it tolerates our taint, or its owner binds its pods itself.
    fn has_returned(&self, LivePod { pod, created, .. }: &LivePod) -> bool {
        let is_new = Some(*created) > self.disruption.newest_pod && pod.needs_a_node() && !pod.terminating;
        let has_lost_one = |owner: &str| {
            self.disruption.workloads.iter().any(|known| known.name == owner && *known.namespace == *pod.namespace)
        };
        is_new && (tolerates_us(pod) || pod.owner.as_ref().is_some_and(|owner| has_lost_one(&owner.name)))
    }

    /// A machine that goes with a volume attached keeps it from its new node for minutes.
    fn attached_volume(&self, node: &Node) -> Option<String> {
        let fleet = self.flight.fleet;
        let staying = self.flight.pods.iter().map(|live| &live.pod).filter(|pod| !pod.phase.is_finished());
        let in_use: BTreeSet<_> = staying.flat_map(|pod| volumes_of(fleet, pod)).collect();
        let mut attachments = fleet.catalog.attachments.iter().map(|entry| &entry.facts);
        let attachment = attachments
            .find(|each| each.node == node.name && !each.volume.is_empty() && !in_use.contains(&each.volume))?;
        Some(format!("PersistentVolume {} to detach", attachment.volume))
    }

    fn hand_over(mut self, node: &Node, pool: &Pool) -> Step {
        let unlisted_at = pool.drain.load_balancer_delay.after(self.disruption.since);
        let ready_at =
            unlisted_at.max(QUIET_TIME.after(*self.disruption.drained_at.get_or_insert(self.flight.clock.now)));
        if ready_at > self.flight.clock.now || self.flight.in_doubt() {
            return self.wait_for("load balancers and the scheduler to let go of the node").until(ready_at);
        }
        // Whichever provider has added a machine also removes one.
        if let Some(provider) = pool.provider.as_ref().filter(|_| self.disruption.surge.is_none()) {
            self.disruption.provider = provider.clone();
        }
        self.disruption.machine = takes_orders(&self.disruption.provider).then(|| machine_of(node));
        self.disruption.call = Call::default();
        self.enter(NodePhase::Removing, Act::Wait)
    }
}
