//! Evicts, deletes or detaches the pods that a step has picked. A refusal for one pod does not stop the others.

use nodekeep_fleet::{Node, Pod};

use super::{Backend, Cache, ErrorKind, PodRemoval, cache::quote};
use crate::disruption::{CurrentBlocker, LivePod, opt_out, refused_eviction};

/// The pod removals of one step.
pub(super) struct Removals<'p, B: Backend> {
    batch: B::RemovalBatch,
    /// The removals that have succeeded.
    pub(super) done: Vec<(&'p Pod, PodRemoval)>,
}

impl<B: Backend> Default for Removals<'_, B> {
    fn default() -> Self {
        Self { batch: Default::default(), done: Vec::new() }
    }
}

/// Evicts `pods`, and returns a blocker for each refusal.
pub(super) async fn evict<'p, B: Backend>(
    backend: &B,
    node: &Node,
    pods: &[&'p LivePod],
    removals: &mut Removals<'p, B>,
) -> Result<Vec<CurrentBlocker>, B::Error> {
    let mut blockers = Vec::new();
    for live in pods {
        let Some(error) = try_removal(backend, node, live, PodRemoval::Eviction, removals).await? else { continue };
        blockers.push(backend.with_cache(|cache, _| {
            let disruptions = cache.managed_nodes().filter_map(|(_, other)| other.status.disruption.as_deref());
            let evicted = disruptions.flat_map(|disruption| &disruption.workloads);
            refused_eviction(cache.budgets(), evicted, &live.pod, &error.to_string())
        }));
    }
    CurrentBlocker::arrange(&mut blockers);
    Ok(blockers)
}

/// Evicts each of `pods` that can be evicted, and deletes the others. Returns a blocker for each refused deletion.
pub(super) async fn force<'p, B: Backend>(
    backend: &B,
    node: &Node,
    pods: &[&'p LivePod],
    removals: &mut Removals<'p, B>,
) -> Result<Vec<CurrentBlocker>, B::Error> {
    let mut blockers = Vec::new();
    for live in pods {
        // An eviction would succeed for a pod that has opted out, and hide from its owner that it was forced.
        let has_opted_out = opt_out::of_pod(&live.pod, backend.clock().now).is_some();
        if !has_opted_out && try_removal(backend, node, live, PodRemoval::Eviction, removals).await?.is_none() {
            continue;
        }
        if let Some(error) = try_removal(backend, node, live, PodRemoval::Deletion, removals).await? {
            let message = format!("pod {} could not be deleted: {}", live.pod.key(), quote(&error));
            blockers.push(CurrentBlocker::write_refused(&message).about_pod(&live.pod));
        }
    }
    CurrentBlocker::arrange(&mut blockers);
    Ok(blockers)
}

/// Detaches `pods` from their ReplicaSets, and returns a blocker for each refusal.
pub(super) async fn detach<B: Backend>(
    backend: &B,
    node: &Node,
    pods: &[&LivePod],
) -> Result<Vec<CurrentBlocker>, B::Error> {
    let mut blockers = Vec::new();
    for live in pods {
        if let Some(error) = refusal::<B>(backend.detach_pod(node, live).await)? {
            let message =
                format!("pod {} could not be detached from its ReplicaSet: {}", live.pod.key(), quote(&error));
            blockers.push(CurrentBlocker::write_refused(&message).about_pod(&live.pod));
        }
    }
    CurrentBlocker::arrange(&mut blockers);
    Ok(blockers)
}

/// Returns the API server's refusal, if it refuses. A pod that has changed is left to the next step.
async fn try_removal<'p, B: Backend>(
    backend: &B,
    node: &Node,
    live: &'p LivePod,
    how: PodRemoval,
    removals: &mut Removals<'p, B>,
) -> Result<Option<B::Error>, B::Error> {
    let result = backend.remove_pod(node, live, how, &mut removals.batch).await;
    if result.is_ok() {
        removals.done.push((&live.pod, how));
    }
    refusal::<B>(result)
}

fn refusal<B: Backend>(result: Result<(), B::Error>) -> Result<Option<B::Error>, B::Error> {
    let Err(error) = result else { return Ok(None) };
    match B::kind_of(&error) {
        ErrorKind::Stale => Ok(None),
        ErrorKind::Rejected | ErrorKind::ServerError => Ok(Some(error)),
        ErrorKind::Unanswered => Err(error),
    }
}
