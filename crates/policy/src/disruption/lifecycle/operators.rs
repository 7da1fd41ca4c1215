//! The check that avoids a cordon which cannot help an operator.
//!
//! Under `checkPDBsFirst: false`, a node is cordoned even if a PodDisruptionBudget allows no disruption, so that the
//! operator can move its primary. An operator with a single instance has nowhere to move it, and never opens its budget.

use nodekeep_api::{DueReason, EvictedWorkload};
use nodekeep_fleet::{Pod, Role};

use super::{LivePod, StepInput, WantedPods, workloads::owner_of};
use crate::disruption::{DisruptionBudgets, blockers::pods::may_force, refusal_of, spec::compiled::CompiledPolicy};

fn is_behind_closed_budget(budgets: &DisruptionBudgets, pod: &Pod) -> bool {
    let is_of_operator = pod.owner.as_ref().is_some_and(|owner| owner.is_custom_resource());
    is_of_operator && pod.role == Role::Workload && refusal_of(budgets, pod).is_some()
}

/// The custom resources that control one of `pods` whose PodDisruptionBudget allows no disruption.
pub(crate) fn owners_behind_closed_budgets(budgets: &DisruptionBudgets, pods: &[LivePod]) -> Vec<EvictedWorkload> {
    let guarded = pods.iter().map(|live| &live.pod).filter(|pod| is_behind_closed_budget(budgets, pod));
    guarded.filter_map(owner_of).collect()
}

impl StepInput<'_> {
    /// Why the drain would fail, if one of the node's pods is an operator's only instance and may not be evicted.
    pub(super) fn single_instance(&self, policy: &CompiledPolicy, reason: DueReason) -> Option<String> {
        if may_force(&policy.drain, reason) {
            return None;
        }
        let mut owners = owners_behind_closed_budgets(self.budgets, self.pods).into_iter();
        let EvictedWorkload { kind, namespace, name, .. } =
            owners.find(|owner| self.wanted.get(owner) == Some(&WantedPods::Pods(1)))?;
        Some(format!(
            "{kind} {namespace}/{name} has a single instance, and its PodDisruptionBudget allows no disruption: \
             add an instance, or turn off the PodDisruptionBudget"
        ))
    }
}
