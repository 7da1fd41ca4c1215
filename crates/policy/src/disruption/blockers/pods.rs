//! What on a node forbids its drain, whatever the rest of the cluster is doing.

use jiff::Timestamp;
use nodekeep_api::{BlockerCode, BlockerState, Drain, DueReason, LocalData, marks::SAFE_TO_EVICT};
use nodekeep_fleet::{Node, Pod, Role, Unreadable};

use crate::disruption::{CurrentBlocker, opt_out, reasons::rules::ReasonRules};
use crate::protection::pods::can_return;

/// Whether the pod is a Job's, and has neither finished nor been deleted.
pub(crate) fn is_running_job(pod: &Pod) -> bool {
    pod.job().is_some() && pod.needs_a_node()
}

/// Whether the drain deletes the remaining pods once `drain.forceAfter` has passed.
pub(crate) fn may_force(drain: &Drain, reason: DueReason) -> bool {
    drain.force_after.is_some() && ReasonRules::of(reason).may_force
}

/// A node with its pods, from a cache or read live.
pub(crate) struct Contents<'a, P> {
    pub(crate) node: &'a Node,
    pub(crate) pods: P,
    pub(crate) unreadable: Option<&'a Unreadable>,
}

impl<'a, P: Iterator<Item = &'a Pod> + Clone> Contents<'a, P> {
    /// One blocker for each pod at fault and each of its faults, and for the node's own opt-out.
    pub(crate) fn blockers(&self, drain: &Drain, reason: DueReason, now: Timestamp) -> Vec<CurrentBlocker> {
        let mut blockers = Vec::new();
        if let Some(opt_out) = opt_out::of_node(self.node, now) {
            let state = if opt_out.until.is_some() { BlockerState::Waiting } else { BlockerState::Stuck };
            let blocker = CurrentBlocker::new(BlockerCode::DoNotDisrupt, opt_out.message).in_state(state);
            blockers.push(blocker.about_named("Node", &self.node.name));
        }
        if let Some(pod) = self.unreadable {
            let message = format!("pod {} cannot be read, and may have opted out: {}", pod.key, pod.error);
            blockers.push(CurrentBlocker::new(BlockerCode::DoNotDisrupt, message).about("Pod", pod.key.borrowed()));
        }
        blockers.extend(self.pods.clone().flat_map(|pod| pod_blockers(pod, drain, reason, now)));
        CurrentBlocker::arrange(&mut blockers);
        blockers
    }

    /// When the first opt-out with a time limit ends.
    pub(crate) fn changes_at(&self, now: Timestamp) -> Option<Timestamp> {
        let of_pods = self.pods.clone().filter_map(|pod| opt_out::of_pod(pod, now));
        of_pods.chain(opt_out::of_node(self.node, now)).filter_map(|opt_out| opt_out.until).min()
    }
}

/// Why this pod may not be evicted, apart from its PodDisruptionBudgets.
pub(crate) fn pod_blockers(pod: &Pod, drain: &Drain, reason: DueReason, now: Timestamp) -> Vec<CurrentBlocker> {
    let mut blockers = Vec::new();
    if !may_force(drain, reason) {
        blockers.extend(opted_out(pod, now));
        blockers.extend(returns_with_volume(pod));
    }
    if pod.needs_a_node() && !pod.terminating && !opt_out::is_expendable(pod) {
        blockers.extend(unmanaged(pod));
        blockers.extend(local_data(pod, drain));
    }
    blockers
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

pub(crate) fn unmanaged(pod: &Pod) -> Option<CurrentBlocker> {
    if pod.owner.is_some() {
        return None;
    }
    let message =
        format!("no controller would recreate pod {}: delete it, or annotate it {SAFE_TO_EVICT}=true", pod.key());
    Some(CurrentBlocker::new(BlockerCode::UnmanagedPod, message).about_pod(pod))
}

pub(crate) fn local_data(pod: &Pod, drain: &Drain) -> Option<CurrentBlocker> {
    // An operator's agent mounts host paths to do its work, and keeps no data there. A pod that is pinned to its host may.
    if pod.role == Role::OperatorPerNode && !pod.placement.is_pinned() {
        return None;
    }
    let kinds = [(LocalData::HostPath, pod.scratch.host_path), (LocalData::EmptyDir, pod.scratch.empty_dir)];
    let (kind, _) = kinds.into_iter().find(|(kind, is_used)| *is_used && !drain.allow_local_data.contains(kind))?;
    let message = format!(
        "pod {} has a writable {kind:?} volume, whose data would be lost: add {kind:?} to drain.allowLocalData to allow that",
        pod.key()
    );
    Some(CurrentBlocker::new(BlockerCode::LocalData, message).about_pod(pod))
}
