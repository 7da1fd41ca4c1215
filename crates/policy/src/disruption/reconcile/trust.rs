//! Which steps may be taken from the cache alone, without live reads.
//!
//! Most steps only wait, or record progress. If the cache is behind, the status write of such a step fails, or the next
//! step corrects it. A step that changes a Node, a pod or a machine, that aborts, or that halts a policy is always decided
//! again from live reads.

use nodekeep_api::{Disruption, ManagedNodeStatus, NodePhase};

use crate::disruption::{Action, Step};

/// Whether `step` may be taken although it was decided from the cache. `stored` is the status that it began from.
pub(super) fn may_come_from_cache(stored: &ManagedNodeStatus, step: &Step) -> bool {
    let (Some(before), Some(after)) = (stored.disruption.as_deref(), step.status.disruption.as_deref()) else {
        return false;
    };
    if step.status.mishap != stored.mishap {
        return false;
    }
    match (&step.act, stored.phase, step.status.phase) {
        // The removal itself checks the node and its pods again, on live reads.
        (Action::Wait, NodePhase::Draining, NodePhase::Removing) => true,
        (Action::Wait, NodePhase::Removing, NodePhase::Recovering) => true,
        (Action::Finish, NodePhase::Recovering, _) => true,
        (Action::Wait, from, to) => from == to && only_records_progress(before, after),
        _ => false,
    }
}

fn only_records_progress(before: &Disruption, after: &Disruption) -> bool {
    // A workload's `newest_evicted_pod` decides which of its pods are left on the node, so only a live list may set it.
    let workloads_with_cutoff =
        |it: &Disruption| it.workloads.iter().filter(|it| it.newest_evicted_pod.is_some()).count();
    let with_progress = Disruption {
        waiting_for: after.waiting_for.clone(),
        workloads: after.workloads.clone(),
        drained_at: after.drained_at,
        replaced_at: after.replaced_at,
        ..before.clone()
    };
    with_progress == *after && workloads_with_cutoff(before) == workloads_with_cutoff(after)
}
