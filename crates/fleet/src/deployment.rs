//! The record of a Deployment.

use crate::{Entry, catalog::entry, wire};

/// Whether a Deployment's strategy lets it run more pods than it has replicas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RolloutStrategy {
    /// The strategy is `RollingUpdate`, with a `maxSurge` above zero.
    Surge,
    /// The strategy is `RollingUpdate`, with a `maxSurge` of zero.
    NoSurge,
    /// The strategy is `Recreate`.
    Recreate,
}

/// A Deployment, reduced to what says whether it can start a new pod before an old one goes.
#[derive(PartialEq)]
pub struct Deployment {
    /// The number of pods that it wants.
    pub replicas: i32,
    /// How it replaces its pods.
    pub strategy: RolloutStrategy,
    /// Whether it is not paused, and has pods of an old template or a spec that its controller has not seen.
    pub is_rolling_out: bool,
    /// How long a new pod must be Ready before it counts as available.
    pub min_ready_seconds: u32,
}

impl From<wire::Deployment> for Entry<Deployment> {
    fn from(wire::Deployment { metadata, spec, status }: wire::Deployment) -> Self {
        let strategy = match &spec.strategy.rolling_update.max_surge {
            _ if spec.strategy.kind == "Recreate" => RolloutStrategy::Recreate,
            Some(wire::NumberOrText::Number(0)) => RolloutStrategy::NoSurge,
            Some(wire::NumberOrText::Text(percent)) if percent.trim_start_matches('0') == "%" => {
                RolloutStrategy::NoSurge
            }
            _ => RolloutStrategy::Surge,
        };
        let is_behind = status.observed_generation < metadata.generation || status.updated_replicas < status.replicas;
        let facts = Deployment {
            replicas: spec.replicas.unwrap_or(1),
            strategy,
            is_rolling_out: is_behind && !spec.paused,
            min_ready_seconds: spec.min_ready_seconds,
        };
        entry(&metadata, facts)
    }
}
