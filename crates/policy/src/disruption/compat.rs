//! The names under which an earlier release exported these items.

#[doc(hidden)]
pub use super::lifecycle::exit::refused;
#[doc(hidden)]
pub use super::{
    Action as Act, ClusterSnapshot as Scene, CurrentBlocker as Obstacle, ManagedNodeView as RecordState,
    NodeContext as Situation, NodeExplanation as Focus, OperationStatus as Progress, PlanMode as Intent,
    PolicyMatch as Claim, PolicySet as Pools, PolicyView as PolicyState, ProviderRequest as Order,
    ProviderStatus as Standing, ProviderStatuses as Standings, StepInput as Flight, SurgeNode as Newcomer,
    SurgeNodes as Surges, UNRELIABLE_STATE as DOUBT, WantedPods as Wanted, terminates_machines as takes_orders,
};
