//! `drain.replaceFirst`: a Deployment starts a new pod before its old one is evicted.
//!
//! The old pod is detached: its controller reference is pointed at its Deployment. Its ReplicaSet then starts another pod,
//! while the old one still serves and still counts for its PodDisruptionBudget. Nothing that a user has declared changes.
//!
//! This file says which pods need that and may have it. `lifecycle/replacing.rs` holds the steps.

mod patches;

use nodekeep_api::marks::REPLACE_FIRST;
use nodekeep_fleet::{ClaimAccess, Deployment, DisruptionBudget, Fleet, OwnerKind, Pod, RolloutStrategy};

pub use self::patches::{patch_to_detach, patch_to_reattach};
use super::DisruptionBudgets;
use crate::protection::pods::can_return;

/// The objects that say whether a pod is replaced first.
#[derive(Clone, Copy)]
pub struct Replacements<'a> {
    /// The pods, and the Deployments in its catalog.
    pub fleet: &'a Fleet,
    /// The PodDisruptionBudgets.
    pub budgets: &'a DisruptionBudgets,
}

impl<'a> Replacements<'a> {
    /// Returns `None` if a drain of the pod's node alone can simply evict it. Otherwise it says whether the pod is
    /// replaced first, and the error is a clause that says why not.
    pub fn coverage(self, pod: &Pod) -> Option<Result<(), String>> {
        let owner = pod.owner.as_ref().filter(|_| pod.ready && pod.would_move() && pod.job().is_none())?;
        let pods_on_node = self.fleet.pods_on(pod.node.as_ref()?).iter();
        let ready_here = pods_on_node
            .filter(|it| it.ready && !it.terminating && it.namespace == pod.namespace && it.owner == pod.owner);
        let is_last =
            ready_here.count() as i32 >= self.fleet.pods_of_owner(&pod.namespace, owner.kind.name(), &owner.name).ready;
        (is_last || self.has_closed_budget(pod)).then(|| self.deployment_of(pod).map(drop))
    }

    /// Whether a budget of the pod allows no eviction, and would allow none even if every replica were Ready.
    pub(super) fn has_closed_budget(self, pod: &Pod) -> bool {
        self.budgets_of(pod).any(|budget| budget.allowed <= 0 && budget.requires_every_pod())
    }

    /// Whether a new pod would open the pod's closed budget, because all the others are Ready.
    pub(super) fn opens_budget(self, pod: &Pod) -> bool {
        let (Ok(deployment), Some(owner)) = (self.deployment_of(pod), &pod.owner) else { return false };
        let ready = self.fleet.pods_of_owner(&pod.namespace, owner.kind.name(), &owner.name).ready;
        // One more pod does not help a budget that asks for more pods than there are.
        let is_one_short =
            |budget: &DisruptionBudget| budget.expected_pods > 0 && budget.required_pods == budget.expected_pods;
        pod.ready
            && ready >= deployment.replicas
            && self.budgets_of(pod).all(is_one_short)
            && self.has_closed_budget(pod)
    }

    fn budgets_of(self, pod: &Pod) -> impl Iterator<Item = &'a DisruptionBudget> {
        self.budgets.in_namespace(&pod.namespace).map(|budget| &budget.facts).filter(|budget| budget.selects(pod))
    }

    /// The pod's Deployment, or why two copies of the pod must not run.
    pub(super) fn deployment_of(self, pod: &Pod) -> Result<&'a Deployment, String> {
        let wish = pod.wishes.as_ref().and_then(|it| it.annotations.value(REPLACE_FIRST));
        if wish == Some("false") {
            return Err(format!("the pod has {REPLACE_FIRST}: false"));
        }
        if pod.is_owned_by(&OwnerKind::StatefulSet) {
            return Err("a StatefulSet never runs two copies of a pod".into());
        }
        let name = pod.deployment().ok_or("the pod does not belong to a Deployment")?;
        let deployment = self.fleet.catalog.deployments.facts(&pod.namespace, name);
        let deployment = deployment.ok_or_else(|| format!("Deployment {name} could not be read"))?;
        match deployment.strategy {
            RolloutStrategy::Surge => {}
            RolloutStrategy::NoSurge => return Err(format!("Deployment {name} has a maxSurge of 0")),
            RolloutStrategy::Recreate => return Err(format!("Deployment {name} has the strategy Recreate")),
        }
        for claim in pod.volume_claims().iter().filter(|claim| !claim.is_generated) {
            let facts = self.fleet.catalog.volume_claims.facts(&pod.namespace, &claim.name);
            if facts.is_none_or(|facts| facts.access != ClaimAccess::ManyNodes) {
                return Err(format!("PersistentVolumeClaim {} cannot be used from two nodes", claim.name));
            }
        }
        if pod.placement.is_pinned() {
            return Err("the pod can run on no other node".into());
        }
        if can_return(pod) {
            return Err("the pod tolerates the cordon, so its successor could start on the same node".into());
        }
        if self.budgets_of(pod).nth(1).is_some() {
            return Err("the pod has two PodDisruptionBudgets".into());
        }
        let never = self.budgets_of(pod).find_map(|budget| budget.rule.filter(|rule| rule.forbids_every_eviction()));
        match never.filter(|_| wish != Some("true")) {
            Some(rule) => Err(format!(
                "its PodDisruptionBudget has {rule}, and the pod lacks the annotation {REPLACE_FIRST}: true"
            )),
            None => Ok(deployment),
        }
    }
}
