//! Draining: the node's pods are evicted in waves.

use std::collections::BTreeSet;

use jiff::Timestamp;
use nodekeep_api::{Call, Duration, NodePhase};
use nodekeep_fleet::{Node, Pod, Role};

use super::{
    AbortReason, Action, LivePod, Step, Transition,
    recovery::{controls, owners_of},
};
use crate::disruption::{
    blockers::local_volumes::volumes_of,
    blockers::pods::{can_return, may_force, must_leave},
    machine_of, opt_out,
    spec::compiled::CompiledPolicy,
    takes_orders,
};

/// The scheduler may bind a pod just after the node is marked, and an evicted pod may come back.
pub(super) const QUIET_TIME: Duration = Duration::from_secs(5);
/// The label that takes a node out of load balancers is written within this time of the drain's start.
const UNLISTING_TAKES_AT_MOST: Duration = Duration::from_secs(30);
/// A forced drain gives up on a pod that is this far past its grace.
const STUCK_AFTER: Duration = Duration::from_secs(60);
/// Only `system-cluster-critical` and `system-node-critical` reach this.
const CRITICAL_PRIORITY: i32 = 2_000_000_000;

/// The groups in which pods are evicted, in order. A pod may need those of later waves to shut down.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Wave {
    Ordinary,
    Daemons,
    Critical,
    CriticalDaemons,
    /// The pods whose successors could be scheduled on this node again.
    MayReturn,
}

fn wave(pod: &Pod) -> Wave {
    let is_critical = pod.placement.priority >= CRITICAL_PRIORITY;
    match pod.role {
        // An operator may need its DaemonSets to let such a pod go, whatever the pod's priority.
        Role::OperatorPerNode => Wave::Ordinary,
        Role::Daemon if is_critical => Wave::CriticalDaemons,
        Role::Daemon => Wave::Daemons,
        Role::Workload if can_return(pod) => Wave::MayReturn,
        Role::Workload if is_critical => Wave::Critical,
        Role::Workload => Wave::Ordinary,
    }
}

impl<'a> Transition<'a, '_> {
    pub(super) fn drain(mut self, node: &Node, pool: &CompiledPolicy) -> Step {
        let (flight, drain, now) = (self.flight, &pool.drain, self.flight.clock.now);
        if let Some(why) = flight.obstacle(node, pool, self.disruption.reason) {
            return self.retreat(AbortReason::Blocked(why));
        }
        let evicting_since = self.evicting_since(pool);
        if now < evicting_since {
            return self.wait_for("load balancers to let go of the node").until(evicting_since);
        }
        let force_after = if may_force(drain, self.disruption.reason) { drain.force_after } else { None };
        let deadline = force_after.unwrap_or(drain.timeout).after(evicting_since);
        let is_forced = force_after.is_some() && now >= deadline;
        self.disruption.forced = is_forced;
        if let Some(live) = flight.pods.iter().find(|live| self.is_bound_again(live))
            && force_after.is_none()
        {
            return self
                .retreat(AbortReason::Failed(format!("pod {} came to the node despite our taint", live.pod.key())));
        }

        let leaving = self.leaving_pods(is_forced);
        let staying_obstacles = self.staying_obstacles();
        let awaited = if let Some((_, LivePod { pod, .. })) = leaving.first() {
            let has_opted_out = opt_out::of_pod(pod, now).is_some();
            format!("pod {}{} to leave", pod.key(), if has_opted_out { ", which has opted out," } else { "" })
        } else if let Some(obstacle) = staying_obstacles.first() {
            format!("a blocker to clear: {}", obstacle.message)
        } else {
            match self.attached_volume(node) {
                Some(awaited) if !is_forced => awaited,
                _ => return self.hand_over(node, pool),
            }
        };
        if force_after.is_none() && now >= deadline {
            return self.retreat(AbortReason::Failed(format!("the drain waited {} for {awaited}", drain.timeout)));
        }

        self.disruption.drained_at = None;
        let step = if leaving.is_empty() {
            self.wait_on(&staying_obstacles, awaited)
        } else {
            let act = self.evict_next_wave(&leaving);
            self.step(act, awaited)
        };
        step.until(Some(deadline).filter(|at| *at > now))
    }

    /// When evictions may begin. It is noted at the first step after the node has left load balancers.
    fn evicting_since(&mut self, pool: &CompiledPolicy) -> Timestamp {
        // A drain that an earlier version began has no such time, and may have evicted pods already.
        let has_evicted = !self.disruption.workloads.is_empty() || self.disruption.drained_at.is_some();
        // The bound keeps the time from moving on for ever if an outdated CRD drops it from the status.
        let unlisted_at = self.flight.clock.now.min(UNLISTING_TAKES_AT_MOST.after(self.disruption.since));
        let after_delay = pool.drain.load_balancer_delay.after(unlisted_at);
        let first = if has_evicted { self.disruption.since } else { after_delay };
        *self.disruption.evicting_since.get_or_insert(first)
    }

    /// The pods that the drain still waits for, in the order of their waves, each with its place in the node's pods.
    fn leaving_pods(&self, is_forced: bool) -> Vec<(usize, &'a LivePod)> {
        let now = self.flight.clock.now;
        let is_abandoned =
            |live: &LivePod| self.is_bound_again(live) || live.deadline.is_some_and(|at| STUCK_AFTER.after(at) <= now);
        let mut leaving: Vec<_> = self.flight.pods.iter().enumerate().collect();
        leaving.retain(|(_, live)| must_leave(&live.pod) && !self.stays(live) && !(is_forced && is_abandoned(live)));
        leaving.sort_by_key(|(_, live)| (wave(&live.pod), live.pod.terminating, live.pod.key()));
        leaving
    }

    /// Records the owners of the pods that must leave, and then picks the pods of the first wave that has any.
    fn evict_next_wave(&mut self, leaving: &[(usize, &LivePod)]) -> Action {
        let flight = self.flight;
        // An owner is on record before it loses a pod.
        let owners = owners_of(flight.fleet, leaving.iter().map(|(_, live)| &live.pod), &self.disruption.workloads);
        let has_new_owners = !owners.is_empty();
        self.disruption.workloads.extend(owners);
        let this_wave = leaving.first().map(|(_, live)| wave(&live.pod));
        let begins_last_wave = this_wave == Some(Wave::MayReturn) && self.note_only_eviction(leaving);
        if has_new_owners || begins_last_wave || flight.in_doubt() {
            return Action::Wait;
        }
        // A storage operator keeps its per-node pod for as long as any pod on the node uses one of its volumes.
        let mut pods_of_wave = leaving.iter().map(|(_, live)| &live.pod).filter(|pod| Some(wave(pod)) == this_wave);
        let awaits_only_operators = pods_of_wave.all(|pod| pod.role == Role::OperatorPerNode);
        let has_turn = |pod: &Pod| {
            let uses_volume = !pod.volume_claims().is_empty() && wave(pod) != Wave::MayReturn;
            Some(wave(pod)) == this_wave || (awaits_only_operators && uses_volume)
        };
        let is_next = |live: &LivePod| {
            let is_protected = self.is_bound_again(live) || opt_out::of_pod(&live.pod, flight.clock.now).is_some();
            has_turn(&live.pod) && !live.pod.terminating && (self.disruption.forced || !is_protected)
        };
        let next: Vec<_> = leaving.iter().filter(|(_, live)| is_next(live)).map(|(place, _)| *place).collect();
        match next {
            _ if next.is_empty() => Action::Wait,
            _ if self.disruption.forced => Action::Force(next),
            _ => Action::Evict(next),
        }
    }

    /// Whether the pod's owner has bound it to the node in place of an evicted one, with no regard for taints.
    fn is_bound_again(&self, live: &LivePod) -> bool {
        let pod = &live.pod;
        if !self.is_new(live) || !pod.needs_a_node() || pod.terminating || self.stays(live) || can_return(pod) {
            return false;
        }
        self.disruption.workloads.iter().any(|workload| controls(workload, pod))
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

    fn hand_over(mut self, node: &Node, pool: &CompiledPolicy) -> Step {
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
        self.enter(NodePhase::Removing, Action::Wait)
    }
}
