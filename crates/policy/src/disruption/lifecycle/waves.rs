//! Which of a node's pods are evicted next. Pods leave in waves, and each wave is gone before the next begins.

use nodekeep_api::Duration;
use nodekeep_fleet::{Pod, Role};

use super::{Action, LivePod, Step, Transition, workloads::new_owners};
use super::{exit::AbortReason, replacing::NextForPod};
use crate::disruption::history::log::{is_running, is_same};
use crate::disruption::spec::compiled::CompiledPolicy;
use crate::disruption::{CurrentBlocker, blockers::pdb::Allowances, opt_out};
use crate::protection::pods::{can_return, must_leave};

/// A forced drain stops waiting for a pod that is this far past its grace period.
const STUCK_AFTER: Duration = Duration::from_secs(60);
/// Only `system-cluster-critical` and `system-node-critical` reach this priority.
const CRITICAL_PRIORITY: i32 = 2_000_000_000;

/// The waves, in order. A pod may need the pods of later waves to shut down cleanly.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Wave {
    Ordinary,
    Daemons,
    Critical,
    CriticalDaemons,
    /// The pods that tolerate the cordon, so that their successors could be scheduled on this node again.
    MayReturn,
}

impl Wave {
    fn of(pod: &Pod) -> Self {
        let is_critical = pod.placement.priority >= CRITICAL_PRIORITY;
        match pod.role {
            // An operator may need its DaemonSets to let such a pod go, whatever the pod's priority.
            Role::OperatorPerNode => Self::Ordinary,
            Role::Daemon if is_critical => Self::CriticalDaemons,
            Role::Daemon => Self::Daemons,
            Role::Workload if can_return(pod) => Self::MayReturn,
            Role::Workload if is_critical => Self::Critical,
            Role::Workload => Self::Ordinary,
        }
    }
}

/// A pod that the drain still waits for.
pub(super) struct LeavingPod<'a> {
    /// The pod's index in [`StepInput::pods`](super::StepInput::pods).
    index: usize,
    wave: Wave,
    pub(super) live: &'a LivePod,
}

impl<'a> Transition<'a, '_> {
    /// The pods that the drain still waits for, in the order of their waves.
    pub(super) fn leaving_pods(&self) -> Vec<LeavingPod<'a>> {
        let mut leaving = Vec::new();
        for (index, live) in self.input.pods.iter().enumerate() {
            if must_leave(&live.pod) && !self.stays(live) && !self.is_abandoned(live) {
                leaving.push(LeavingPod { index, wave: Wave::of(&live.pod), live });
            }
        }
        leaving.sort_by_key(|pod| (pod.wave, pod.live.pod.terminating, pod.live.pod.key()));
        leaving
    }

    /// Whether a forced drain leaves the pod on the node, because it keeps coming back or does not terminate.
    fn is_abandoned(&self, live: &LivePod) -> bool {
        let is_stuck = live.deadline.is_some_and(|grace_ends_at| STUCK_AFTER.after(grace_ends_at) <= self.now());
        self.disruption.forced && (is_stuck || self.is_bound_again(live))
    }

    /// Evicts the pods of the first wave. It evicts none if the status must first record something about them.
    pub(super) fn evict_next_wave(
        mut self,
        leaving: &[LeavingPod<'a>],
        mut awaited: String,
        policy: &CompiledPolicy,
    ) -> Step {
        let Some(wave) = leaving.first().map(|pod| pod.wave) else { return self.wait_for(awaited) };
        // A workload's number of Ready pods is stored before it loses one, since Recovering waits for that number.
        let owners = new_owners(self.input.fleet, leaving.iter().map(|pod| &pod.live.pod), &self.disruption.workloads);
        let mut must_store_status_first = !owners.is_empty();
        self.disruption.workloads.extend(owners);
        if wave == Wave::MayReturn {
            must_store_status_first |= self.note_single_eviction(leaving);
        }
        must_store_status_first |= leaving.iter().any(|pod| self.is_detachment_unlogged(&pod.live.pod));
        if must_store_status_first || self.input.is_unreliable() {
            return self.wait_for(awaited);
        }

        let mut allowances = Allowances::new(self.input.budgets, std::iter::empty());
        if !self.disruption.forced {
            allowances.reserve_for_lost_pods(self.pods_going_down_elsewhere());
        }
        let mut indexes = Vec::new();
        let mut blockers = Vec::new();
        let mut detaching: Vec<&LeavingPod<'a>> = Vec::new();
        let mut wait_ends_at = None;
        let may_replace_first =
            policy.drain.replace_first.is_some() || leaving.iter().any(|it| it.live.pod.detached_at().is_some());
        let other_nodes = if may_replace_first { self.other_leaving_nodes() } else { Vec::new() };
        for pod in pods_with_turn(leaving, wave).filter(|pod| self.may_remove(pod.live)) {
            match self.next_for_pod(&pod.live.pod, policy.drain.replace_first, &other_nodes) {
                NextForPod::Evict => {}
                NextForPod::Detach => {
                    // A Deployment has one pod replaced at a time.
                    let workload = |it: &LeavingPod<'a>| (&it.live.pod.namespace, it.live.pod.deployment());
                    if detaching.iter().all(|other| workload(other) != workload(pod)) {
                        detaching.push(pod);
                    }
                    continue;
                }
                NextForPod::Wait { awaited: successor, until } => {
                    awaited = successor;
                    wait_ends_at = wait_ends_at.into_iter().chain(until).min();
                    continue;
                }
                // A drain that may be forced does not fail, so the pod keeps serving until then.
                NextForPod::Abort(_) if self.force_after(policy).is_some() => continue,
                NextForPod::Abort(why) => return self.abort(AbortReason::Failed(why)),
            }
            match allowances.reserve_beside_lost_pods(&pod.live.pod) {
                Ok(()) => indexes.push(pod.index),
                Err(blocker) => blockers.push(blocker),
            }
        }
        if !detaching.is_empty() {
            return self.step(Action::Detach(detaching.iter().map(|pod| pod.index).collect()), awaited);
        }
        if indexes.is_empty() {
            CurrentBlocker::arrange(&mut blockers);
            return self.wait_on(&blockers, awaited).until(wait_ends_at);
        }
        let action = if self.disruption.forced { Action::Force(indexes) } else { Action::Evict(indexes) };
        self.step(action, awaited).until(wait_ends_at)
    }

    /// Whether a crash has kept the pod's detachment out of the log. Once the pod has gone, nothing else shows it.
    fn is_detachment_unlogged(&self, pod: &Pod) -> bool {
        let mut logged = self.disruption.log.iter().flat_map(|log| &log.remaining);
        pod.detached_at().is_some()
            && is_running(pod)
            && logged.any(|remaining| is_same(&remaining.pod, pod) && !remaining.detached)
    }

    fn may_remove(&self, live: &LivePod) -> bool {
        if live.pod.terminating {
            return false;
        }
        let is_protected = self.is_bound_again(live) || opt_out::of_pod(&live.pod, self.now()).is_some();
        self.disruption.forced || !is_protected
    }
}

/// The pods of `wave`, and sometimes pods of later waves that `wave` is waiting for.
///
/// A storage operator keeps its per-node pod for as long as any pod on the node uses one of its volumes. So when only
/// such per-node pods are left in the wave, the pods that use volumes do not wait for their own wave.
fn pods_with_turn<'p, 'a>(leaving: &'p [LeavingPod<'a>], wave: Wave) -> impl Iterator<Item = &'p LeavingPod<'a>> {
    let mut pods_of_wave = leaving.iter().filter(|pod| pod.wave == wave);
    let only_operators_are_left = pods_of_wave.all(|pod| pod.live.pod.role == Role::OperatorPerNode);
    leaving.iter().filter(move |pod| {
        let uses_volume = !pod.live.pod.volume_claims().is_empty() && pod.wave != Wave::MayReturn;
        pod.wave == wave || (only_operators_are_left && uses_volume)
    })
}
