//! Which pods a drain evicts, and which could come back to the node afterwards.

use std::sync::LazyLock;

use nodekeep_api::marks::{CORDON_TAINT, DISRUPTED_TAINT};
use nodekeep_fleet::{Pod, Role, Taint, TaintEffect};

use super::opt_out;

static OUR_TAINT: LazyLock<Taint> = LazyLock::new(|| no_schedule(DISRUPTED_TAINT));
static CORDON: LazyLock<Taint> = LazyLock::new(|| no_schedule(CORDON_TAINT));

fn no_schedule(key: &str) -> Taint {
    Taint { key: key.into(), value: "".into(), effect: TaintEffect::NoSchedule }
}

/// Whether the scheduler could put the pod on a node that we have cordoned and tainted.
pub(crate) fn tolerates_drain(pod: &Pod) -> bool {
    pod.placement.tolerations.cover(&OUR_TAINT) && pod.placement.tolerations.cover(&CORDON)
}

/// Whether the pod is a workload whose successor could be scheduled on the node that is being drained.
pub(crate) fn can_return(pod: &Pod) -> bool {
    pod.role == Role::Workload && pod.owner.is_some() && !pod.mirror && tolerates_drain(pod)
}

/// Whether a drain evicts this pod. The others have finished, cannot be evicted, or would only come back.
pub(crate) fn must_leave(pod: &Pod) -> bool {
    if pod.phase.is_finished() || pod.mirror {
        return false;
    }
    let stays_to_the_end = pod.placement.tolerations.cover(&OUR_TAINT) || opt_out::declines_eviction(pod);
    !(pod.role == Role::Daemon && stays_to_the_end)
}
