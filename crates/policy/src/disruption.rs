//! Which nodes a policy looks after, which of them should go, which may start now, and how each one goes.
//!
//! [`Situation::assess`] says whether one node is due. [`plan`] chooses among all that are. [`Flight::next`] takes one
//! that was chosen a step further.

mod adoption;
mod allowance;
mod assessment;
mod availability;
pub mod cluster_api;
mod commons;
mod course;
mod drift;
mod emptiness;
mod flight;
mod gate;
mod halt;
mod ledger;
mod local_volumes;
mod marking;
mod obstacle;
pub(crate) mod opt_out;
mod pace;
mod plan;
mod pool;
mod protection;
mod provision;
mod replacement;
mod room;
mod roster;
mod scene;
mod schedule;
mod spares;
mod summary;
mod surges;
#[cfg(test)]
mod tests;

pub use adoption::{Adoption, Claim, Pools, Standings, foreign_label};
pub use allowance::{DisruptionBudgets, refusal_of, refused_eviction};
pub use assessment::{Assessment, Clock, Situation};
pub use flight::{
    Act, Flight, LivePod, Newcomer, Step, Wanted, owners_behind_closed_budgets, refused, released, short_of_pods,
};
pub use gate::{gate_run_after, next_gate_run};
pub use marking::Marking;
pub use obstacle::Obstacle;
pub use plan::{Focus, GateTurn, Intent, Plan, PoolPlan, Recheck, Verdict, plan};
pub(crate) use protection::{must_leave, tolerates_drain};
pub use provision::{DOUBT, Operation, Order, Progress, Standing, machine_of, takes_orders};
pub use replacement::DaemonSets;
pub use scene::{PolicyState, RecordState, Scene};
pub use surges::Surges;
