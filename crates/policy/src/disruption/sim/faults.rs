//! What can go wrong between the simulated controller and its API server.

use std::{collections::BTreeMap, fmt};

use crate::disruption::reconcile::ErrorKind;

/// The kinds of write that the simulated API server can be told to refuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum WriteKind {
    /// A patch that adds a soft taint or the scale-down annotation.
    SoftMark,
    Cordon,
    LoadBalancerLabel,
    LiftMarks,
    DeleteNode,
    Eviction,
    DeletePod,
    /// The patch that detaches a pod from its ReplicaSet, or gives it back.
    PatchPod,
    /// The creation of a ManagedNode, or a change to its label or status.
    WriteManagedNode,
    DeleteManagedNode,
    PolicyStatus,
    /// The write with which the provider begins an operation.
    OfProvider,
}

#[derive(Default)]
pub(crate) struct Faults {
    /// The writes that are refused, and how.
    pub(crate) refusals: BTreeMap<WriteKind, ErrorKind>,
    /// If this is set, `refusals` applies only to the objects that have these names.
    pub(crate) refused_objects: Option<Vec<&'static str>>,
    /// How many writes have been refused. Each refusal quotes this, as a webhook might quote a request ID.
    pub(crate) refused_count: usize,
    /// After this many more writes, the controller is dead until it is restarted. The last write still takes effect.
    pub(crate) writes_until_crash: Option<usize>,
    /// Whether the cache has stopped following the cluster, without the controller knowing.
    pub(crate) is_cache_stale: bool,
    /// Whether the controller knows that its cache or its clock cannot be trusted.
    pub(crate) is_unreliable: bool,
}

impl Faults {
    pub(crate) fn has_crashed(&self) -> bool {
        self.writes_until_crash == Some(0)
    }

    /// Fails if this write does not reach the API server, or is refused by it. Otherwise it counts towards a crash.
    pub(super) fn admit(&mut self, write: WriteKind, object: &str) -> Result<(), SimError> {
        if self.has_crashed() {
            return Err(SimError { kind: ErrorKind::Unanswered, message: "the controller has crashed".into() });
        }
        if let Some(kind) = self.refusals.get(&write)
            && self.refused_objects.as_ref().is_none_or(|names| names.contains(&object))
        {
            self.refused_count += 1;
            let message = format!("the webhook denied {write:?} in request {}", self.refused_count);
            return Err(SimError { kind: *kind, message });
        }
        self.writes_until_crash = self.writes_until_crash.map(|writes| writes - 1);
        Ok(())
    }
}

#[derive(Debug)]
pub(crate) struct SimError {
    pub(crate) kind: ErrorKind,
    pub(super) message: String,
}

impl fmt::Display for SimError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
