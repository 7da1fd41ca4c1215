//! Which nodes a policy looks after, which of them should go, which may start now, and how each one goes.
//!
//! [`Situation::assess`] says whether one node is due. [`plan`] chooses among all that are. [`Flight::next`] takes one
//! that was chosen a step further.

mod adoption;
mod allowance;
mod assessment;
mod availability;
mod commons;
mod course;
mod drift;
mod emptiness;
mod flight;
mod ledger;
mod local_volumes;
mod marking;
mod obstacle;
pub(crate) mod opt_out;
mod pace;
mod plan;
mod pool;
mod protection;
mod roster;
mod scene;
mod schedule;
mod summary;
#[cfg(test)]
mod tests;

pub use adoption::{Adoption, Claim, Pools};
pub use allowance::{DisruptionBudgets, refusal_of};
pub use assessment::{Assessment, Clock, Situation};
pub use flight::{Act, Flight, LivePod, Step, Wanted, refused, released, short_of_pods};
pub use marking::Marking;
pub use obstacle::Obstacle;
pub use plan::{Focus, Intent, Plan, PoolPlan, Recheck, Verdict, plan};
pub use scene::{PolicyState, RecordState, Scene};
