//! Which nodes a policy looks after, which of them should go, which may start now, and how each one goes.
//!
//! [`NodeContext::assess`] says whether one node is due. [`plan`] chooses among all that are. [`StepInput::next`] takes one
//! that was chosen a step further.

mod blockers;
mod compat;
mod lifecycle;
mod planner;
mod provider;
mod reasons;
mod snapshot;
mod spec;
#[cfg(test)]
mod tests;

pub use blockers::current::CurrentBlocker;
pub use blockers::pdb::{DisruptionBudgets, refusal_of, refused_eviction};
pub(crate) use blockers::pods::{must_leave, tolerates_drain};
pub use compat::*;
pub use lifecycle::marks::Marking;
pub use lifecycle::replacement::DaemonSets;
pub use lifecycle::{
    Action, LivePod, Step, StepInput, SurgeNode, WantedPods, owners_behind_closed_budgets, refused, released,
    short_of_pods,
};
pub use planner::gate::{gate_run_after, next_gate_run};
pub use planner::surge_nodes::SurgeNodes;
pub use planner::{GateTurn, NodeExplanation, Plan, PlanMode, PoolPlan, Recheck, Verdict, plan};
pub use provider::cluster_api;
pub use provider::request::{
    Operation, OperationStatus, ProviderRequest, ProviderStatus, UNRELIABLE_STATE, machine_of, takes_orders,
};
pub use reasons::assessment::{Assessment, Clock, NodeContext};
pub use snapshot::{ClusterSnapshot, ManagedNodeView, PolicyView};
pub use spec::policy_set::{Adoption, PolicyMatch, PolicySet, ProviderStatuses, foreign_label};

pub(crate) use crate::protection::opt_out;
