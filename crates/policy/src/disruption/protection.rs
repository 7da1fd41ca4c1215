//! What on a node forbids taking it, whatever the rest of the cluster is doing.

use std::sync::LazyLock;

use jiff::Timestamp;
use nodekeep_api::{BlockerCode, Drain, DueReason, LocalData, marks, marks::SAFE_TO_EVICT};
use nodekeep_fleet::{Node, OwnerKind, Pod, Taint, TaintEffect, Unreadable};

use super::{Obstacle, opt_out};

/// Whether the pod could be scheduled on a node that we have marked.
pub(super) fn tolerates_us(pod: &Pod) -> bool {
    static OURS: LazyLock<Taint> = LazyLock::new(|| Taint {
        key: marks::DISRUPTED_TAINT.into(),
        value: "".into(),
        effect: TaintEffect::NoSchedule,
    });
    pod.placement.tolerations.cover(&OURS)
}

/// Whether a drain sees this pod off. The others would only come back, or cannot be evicted.
pub(super) fn must_leave(pod: &Pod) -> bool {
    !(pod.phase.is_finished() || pod.mirror || pod.is_owned_by(&OwnerKind::DaemonSet) && tolerates_us(pod))
}

/// A node that is only empty is never worth force.
pub(super) fn may_force(drain: &Drain, reason: DueReason) -> bool {
    drain.force_after.is_some() && reason != DueReason::Empty
}

/// A node with its pods, from a cache or read live.
pub(super) struct Contents<'a, P> {
    pub(super) node: &'a Node,
    pub(super) pods: P,
    pub(super) unreadable: Option<&'a Unreadable>,
}

impl<'a, P: Iterator<Item = &'a Pod> + Clone> Contents<'a, P> {
    /// At most one of each code. Each names the first pod at fault, by name.
    pub(super) fn obstacles(&self, drain: &Drain, reason: DueReason, now: Timestamp) -> Vec<Obstacle> {
        let pod_opt_out = || self.pods.clone().filter_map(|pod| Some(opt_out::of_pod(pod, now)?.message)).min();
        let opt_out = opt_out::of_node(self.node)
            .or_else(|| {
                let pod = self.unreadable?;
                Some(format!("pod {} cannot be read, and may have opted out: {}", pod.key, pod.error))
            })
            .or_else(|| pod_opt_out().filter(|_| !may_force(drain, reason)));

        let first = |is_at_fault: &dyn Fn(&Pod) -> bool| {
            let at_stake = |pod: &&Pod| is_at_fault(pod) && pod.needs_a_node() && !opt_out::is_expendable(pod);
            self.pods.clone().filter(|pod| !pod.terminating).filter(at_stake).map(Pod::key).min()
        };
        let unmanaged = first(&|pod| pod.owner.is_none()).map(|pod| {
            format!("no controller would recreate pod {pod}: delete it, or annotate it {SAFE_TO_EVICT}=true")
        });
        let keeps = |kind: LocalData, has: fn(&Pod) -> bool| {
            let pod = (!drain.allow_local_data.contains(&kind)).then(|| first(&has))??;
            Some(format!("pod {pod} can write to the node, and drain.allowLocalData lacks {kind:?}"))
        };
        let data = keeps(LocalData::HostPath, |pod| pod.scratch.host_path)
            .or_else(|| keeps(LocalData::EmptyDir, |pod| pod.scratch.empty_dir));

        let found = [
            (BlockerCode::DoNotDisrupt, opt_out),
            (BlockerCode::UnmanagedPod, unmanaged),
            (BlockerCode::LocalData, data),
        ];
        found.into_iter().filter_map(|(code, message)| Some(Obstacle::new(code, message?))).collect()
    }

    /// When the first opt-out with a time limit lapses.
    pub(super) fn changes_at(&self, now: Timestamp) -> Option<Timestamp> {
        self.pods.clone().filter_map(|pod| opt_out::of_pod(pod, now)?.until).min()
    }
}
