//! Recovering: the node has been removed, and holds its slot until it is replaced and its workloads are Ready again.

use jiff::Timestamp;
use nodekeep_api::{Duration, EvictedWorkload, NodePhase, Probation, Reason};
use nodekeep_fleet::Selector;

use super::{
    Action, Step, Transition, WantedPods,
    replacement::{Requirements, awaits_replacement, joined_pool_since, usable_replacement},
    workloads::shortfalls,
};
use crate::disruption::{ManagedNodeView, reasons::empty::is_initialized};

pub(super) const A_REPLACEMENT: &str = "a new node to be Ready";
/// An owner that wanted another pod would have created it within this time.
const OWNER_REACTS_WITHIN: Duration = Duration::from_secs(60);

impl Transition<'_, '_> {
    /// This runs even if the policy has been deleted, so that a policy which is created again finds the slot taken.
    pub(super) fn recover(mut self) -> Step {
        if self.disruption.late_at.is_some_and(|late_at| self.is_accepted(late_at)) {
            return self.complete();
        }
        // The deletion of the ManagedNode is tried again without a resume, if its refusal is what halted the policy.
        if let Some(failure) = &self.status.mishap
            && failure.reason != Reason::WriteRefused
            && !self.is_accepted(failure.at)
        {
            return self.wait_for("the policy to be resumed");
        }
        let needs_replacement = self.disruption.in_place || awaits_replacement(&self.disruption);
        if needs_replacement && self.disruption.replaced_at.is_none() {
            if let Some(awaited) = self.missing_replacement() {
                let began_at = self.disruption.since;
                return self.wait_or_halt(Action::Wait, awaited, began_at);
            }
            self.disruption.replaced_at = Some(self.now());
            self.disruption.late_at = None;
        }
        self.await_workloads()
    }

    /// Completes the disruption once its evicted workloads are Ready again.
    pub(super) fn await_workloads(self) -> Step {
        if let Some(awaited) = self.missing_pods() {
            let began_at = self.disruption.replaced_at.unwrap_or(self.disruption.since);
            let owners_react_by = OWNER_REACTS_WITHIN.after(self.disruption.since);
            let is_ahead = self.now() < owners_react_by;
            return self.wait_or_halt(Action::Wait, awaited, began_at).until(is_ahead.then_some(owners_react_by));
        }
        self.complete()
    }

    /// Whether the user has accepted what halted the policy at this time, by resuming the policy or by deleting it.
    pub(super) fn is_accepted(&self, halted_at: Timestamp) -> bool {
        self.input.policy.is_none() || Some(halted_at) <= self.input.resumed_at()
    }

    /// What the node waits for, if one of its evicted workloads has too few Ready pods.
    fn missing_pods(&self) -> Option<String> {
        let input = self.input;
        let owners_have_reacted = OWNER_REACTS_WITHIN.after(self.disruption.since) <= self.now();
        for (workload, count) in shortfalls(input.fleet, input.node_name, &self.disruption) {
            let needed = match input.wanted.get(workload) {
                Some(WantedPods::Pods(wanted)) => workload.ready.min(*wanted),
                // The owner has had time to create a pod, and none is starting, so it wants no more.
                Some(WantedPods::Unknown) if owners_have_reacted && count.unready == 0 => 0,
                Some(WantedPods::Unknown) | None => workload.ready,
            };
            if count.ready < needed {
                let EvictedWorkload { kind, namespace, name, .. } = workload;
                return Some(format!("{kind} {namespace}/{name} to have {needed} of its pods Ready"));
            }
        }
        None
    }

    /// What the node waits for, if it has no usable replacement yet.
    fn missing_replacement(&self) -> Option<String> {
        if self.disruption.in_place {
            return self.missing_replacement_in_place();
        }
        let slot = self.input.reservation();
        if slot.is_some_and(|slot| slot.replacement.is_some()) {
            return None;
        }
        if self.input.policy.is_none() && self.is_replaced_without_policy() {
            return None;
        }
        match slot.and_then(|slot| slot.unusable_replacement.as_ref()) {
            Some(why) => Some(usable_replacement(why)),
            None => Some(A_REPLACEMENT.into()),
        }
    }

    fn missing_replacement_in_place(&self) -> Option<String> {
        let input = self.input;
        let is_ready = input.node.is_some_and(|node| node.ready) && self.status.probation != Some(Probation::Pending);
        match input.fleet.host(&input.node_name.into()) {
            Some(host) if is_ready => self.requirements().unmet_by(host).map(|why| usable_replacement(&why)),
            _ => Some("the node to be Ready and as expected".into()),
        }
    }

    fn requirements(&self) -> Requirements<'_> {
        let needs = self.disruption.replacement_needs.as_ref();
        Requirements { needs, policy: self.input.policy_spec(), daemon_sets: self.input.daemon_sets }
    }

    /// With the policy deleted, no ledger says which new node replaces which old one. So this holds once there are as
    /// many usable new nodes as that policy has nodes that wait for one.
    fn is_replaced_without_policy(&self) -> bool {
        let input = self.input;
        let Some(needs) = &self.disruption.replacement_needs else { return false };
        let Ok(selector) = needs.selector.parse::<Selector>() else { return false };
        let is_waiting_too = |other: &ManagedNodeView<'_>| {
            other.policy == Some(input.policy_name)
                && other.status.phase >= NodePhase::Removing
                && other.status.disruption.as_deref().is_some_and(awaits_replacement)
        };
        let waiting_nodes = 1 + input.others.iter().filter(|(_, other)| is_waiting_too(other)).count();
        let new_nodes =
            input.fleet.hosts().filter(|host| joined_pool_since(host.node, &selector, needs.newcomers_after));
        let usable =
            new_nodes.filter(|host| is_initialized(host.node) && self.requirements().unmet_by(*host).is_none());
        usable.count() >= waiting_nodes
    }
}
