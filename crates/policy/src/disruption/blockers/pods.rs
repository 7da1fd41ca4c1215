//! What on a node forbids taking it, whatever the rest of the cluster is doing.

use std::sync::LazyLock;

use jiff::Timestamp;
use nodekeep_api::{
    BlockerCode, BlockerState, Drain, DueReason, LocalData,
    marks::{CORDON_TAINT, DISRUPTED_TAINT, SAFE_TO_EVICT},
};
use nodekeep_fleet::{Node, Pod, Role, Taint, TaintEffect, Unreadable};

use crate::disruption::{CurrentBlocker, opt_out};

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

/// Whether the pod is a Job's, and has neither finished nor been deleted.
pub(crate) fn is_running_job(pod: &Pod) -> bool {
    pod.job().is_some() && pod.needs_a_node()
}

/// A node that is only empty is never worth force.
pub(crate) fn may_force(drain: &Drain, reason: DueReason) -> bool {
    drain.force_after.is_some() && reason != DueReason::Empty
}

/// A node with its pods, from a cache or read live.
pub(crate) struct Contents<'a, P> {
    pub(crate) node: &'a Node,
    pub(crate) pods: P,
    pub(crate) unreadable: Option<&'a Unreadable>,
}

impl<'a, P: Iterator<Item = &'a Pod> + Clone> Contents<'a, P> {
    /// One obstacle for each pod at fault and each of its faults, and for the node's own opt-out.
    pub(crate) fn obstacles(&self, drain: &Drain, reason: DueReason, now: Timestamp) -> Vec<CurrentBlocker> {
        let mut obstacles = Vec::new();
        if let Some(message) = opt_out::of_node(self.node) {
            obstacles
                .push(CurrentBlocker::new(BlockerCode::DoNotDisrupt, message).about_named("Node", &self.node.name));
        }
        if let Some(pod) = self.unreadable {
            let message = format!("pod {} cannot be read, and may have opted out: {}", pod.key, pod.error);
            obstacles.push(CurrentBlocker::new(BlockerCode::DoNotDisrupt, message).about("Pod", pod.key.borrowed()));
        }
        obstacles.extend(self.pods.clone().flat_map(|pod| pod_obstacles(pod, drain, reason, now)));
        CurrentBlocker::arrange(&mut obstacles);
        obstacles
    }

    /// When the first opt-out with a time limit lapses.
    pub(crate) fn changes_at(&self, now: Timestamp) -> Option<Timestamp> {
        self.pods.clone().filter_map(|pod| opt_out::of_pod(pod, now)?.until).min()
    }
}

/// Why this pod may not be evicted, apart from its PodDisruptionBudgets.
pub(crate) fn pod_obstacles(pod: &Pod, drain: &Drain, reason: DueReason, now: Timestamp) -> Vec<CurrentBlocker> {
    let mut obstacles = Vec::new();
    if !may_force(drain, reason) {
        obstacles.extend(opted_out(pod, now));
        obstacles.extend(returns_with_volume(pod));
    }
    if pod.needs_a_node() && !pod.terminating && !opt_out::is_expendable(pod) {
        obstacles.extend(unmanaged(pod));
        obstacles.extend(local_data(pod, drain));
    }
    obstacles
}

pub(crate) fn opted_out(pod: &Pod, now: Timestamp) -> Option<CurrentBlocker> {
    let opt_out = opt_out::of_pod(pod, now)?;
    let (state, more) = match opt_out.until {
        Some(until) => (BlockerState::Waiting, format!(", which holds until {until:.0}")),
        None if pod.job().is_some() => {
            (BlockerState::Stuck, "; drain.waitForJobs lets a cordoned node wait for such a Job to finish".into())
        }
        None => (BlockerState::Stuck, String::new()),
    };
    Some(CurrentBlocker::new(BlockerCode::DoNotDisrupt, opt_out.message + &more).in_state(state).about_pod(pod))
}

/// A volume that is attached when its machine goes stays unusable for minutes, and may be left half written.
pub(crate) fn returns_with_volume(pod: &Pod) -> Option<CurrentBlocker> {
    let claim = pod.volume_claims().iter().find(|claim| !claim.is_generated)?;
    if !can_return(pod) || pod.phase.is_finished() || pod.terminating {
        return None;
    }
    let message = format!(
        "pod {} tolerates the cordon and our taint, so it could return and go down with the node while it uses \
         PersistentVolumeClaim {}: narrow its tolerations",
        pod.key(),
        claim.name
    );
    Some(CurrentBlocker::new(BlockerCode::ToleratesDrain, message).about_pod(pod))
}

fn unmanaged(pod: &Pod) -> Option<CurrentBlocker> {
    if pod.owner.is_some() {
        return None;
    }
    let message =
        format!("no controller would recreate pod {}: delete it, or annotate it {SAFE_TO_EVICT}=true", pod.key());
    Some(CurrentBlocker::new(BlockerCode::UnmanagedPod, message).about_pod(pod))
}

fn local_data(pod: &Pod, drain: &Drain) -> Option<CurrentBlocker> {
    // The host paths of an operator's agent are its tools. A pod that is pinned to its host may be there for its data.
    if pod.role == Role::OperatorPerNode && !pod.placement.is_pinned() {
        return None;
    }
    let kinds = [(LocalData::HostPath, pod.scratch.host_path), (LocalData::EmptyDir, pod.scratch.empty_dir)];
    let (kind, _) = kinds.into_iter().find(|(kind, is_used)| *is_used && !drain.allow_local_data.contains(kind))?;
    let message = format!("pod {} can write to the node, and drain.allowLocalData lacks {kind:?}", pod.key());
    Some(CurrentBlocker::new(BlockerCode::LocalData, message).about_pod(pod))
}
