//! Which nodes a policy looks after, which of them should go, which may start now, and how each one goes.
//!
//! [`Situation::assess`] says whether one node is due. [`plan`] chooses among all that are. [`Flight::next`] takes one
//! that was chosen a step further.

mod blockers;
mod lifecycle;
mod planner;
mod provider;
mod reasons;
mod snapshot;
mod spec;
#[cfg(test)]
mod tests;

pub use blockers::current::Obstacle;
pub use blockers::pdb::{DisruptionBudgets, refusal_of, refused_eviction};
pub(crate) use blockers::pods::{must_leave, tolerates_drain};
pub use lifecycle::marks::Marking;
pub use lifecycle::replacement::DaemonSets;
pub use lifecycle::{
    Act, Flight, LivePod, Newcomer, Step, Wanted, owners_behind_closed_budgets, refused, released, short_of_pods,
};
pub use planner::gate::{gate_run_after, next_gate_run};
pub use planner::surge_nodes::Surges;
pub use planner::{Focus, GateTurn, Intent, Plan, PoolPlan, Recheck, Verdict, plan};
pub use provider::cluster_api;
pub use provider::request::{DOUBT, Operation, Order, Progress, Standing, machine_of, takes_orders};
pub use reasons::assessment::{Assessment, Clock, Situation};
pub use snapshot::{PolicyState, RecordState, Scene};
pub use spec::policy_set::{Adoption, Claim, Pools, Standings, foreign_label};

pub(crate) use crate::protection::opt_out;
