//! Keeps the log of a disruption up to date: the phases that the node enters, and how each of its pods leaves.

use jiff::Timestamp;
use nodekeep_api::{
    DepartedPod, Departure, DisruptionLog, DueReason, ManagedNodeStatus, NodePhase, PhaseStart, PodIdentity,
    RemainingPod, marks, whole_second,
};
use nodekeep_fleet::{Node, Pod};

use crate::disruption::{
    LivePod,
    reasons::{drifted, reboot},
    reconcile::PodRemoval,
};

/// No more pods than this are listed, so that a status and a record stay far below the size limit of an object.
const MAX_PODS: usize = 1000;

/// What one step has seen and done.
pub(crate) struct StepFacts<'a> {
    pub(crate) node: Option<&'a Node>,
    /// The node's pods, as they were before the step.
    pub(crate) pods: &'a [LivePod],
    /// The pods that the step has evicted or deleted.
    pub(crate) removed: &'a [(&'a Pod, PodRemoval)],
    /// Whether an earlier step may have removed pods and failed to store that, as in a crash.
    pub(crate) may_have_lost_removals: bool,
    pub(crate) now: Timestamp,
}

/// The log of a disruption that has done nothing yet.
pub(super) fn begin(status: &ManagedNodeStatus, node: Option<&Node>) -> DisruptionLog {
    let requested_by = node.and_then(|node| match status.due {
        Some(DueReason::Unhealthy) => None,
        Some(DueReason::RebootRequired) => {
            node.annotations.value(marks::REQUESTED_BY).filter(|_| reboot::is_requested(node))
        }
        _ => drifted::rotation_requester(node),
    });
    DisruptionLog {
        message: status.cause().map(|cause| cause.message.clone()).unwrap_or_default(),
        requested_by: requested_by.map(|user| format!("{user:.200}")),
        provider_id: node.map(|node| node.provider_id.to_string()).unwrap_or_default(),
        ..DisruptionLog::default()
    }
}

impl StepFacts<'_> {
    /// Adds these facts to the log in `status`, if that holds a disruption.
    pub(crate) fn add_to(&self, status: &mut ManagedNodeStatus) {
        let stored = status.disruption.as_mut().and_then(|disruption| disruption.log.take());
        let mut log = stored.unwrap_or_else(|| begin(status, self.node));
        let Some(disruption) = &mut status.disruption else { return };
        let last_phase = log.phases.last().map(|last| last.phase);
        let skips_drain = last_phase == Some(NodePhase::Marked) && status.phase == NodePhase::Removing;
        if last_phase != Some(status.phase) {
            let at = whole_second(disruption.since).max(disruption.started_at);
            log.phases.push(PhaseStart { phase: status.phase, at });
        }
        if skips_drain || last_phase == Some(NodePhase::Draining) || status.phase == NodePhase::Draining {
            self.list_pods(&mut log);
            self.note_departures(&mut log, status.phase, disruption.forced);
        }
        disruption.log = Some(log);
    }

    fn list_pods(&self, log: &mut DisruptionLog) {
        for LivePod { pod, .. } in self.pods.iter().filter(|live| is_running(&live.pod)) {
            let detached = pod.detached_at().is_some();
            let has_room = log.remaining.len() + log.departed.len() < MAX_PODS;
            if let Some(known) = log.remaining.iter_mut().find(|known| is_same(&known.pod, pod)) {
                known.detached = detached;
            } else if has_room && !log.departed.iter().any(|known| is_same(&known.pod, pod)) {
                log.remaining.push(RemainingPod { pod: identity(pod), detached });
            }
        }
    }

    fn note_departures(&self, log: &mut DisruptionLog, phase: NodePhase, is_forced: bool) {
        // A cache that was behind may have shown a pod as gone, and this step has removed it after all.
        for departed in log.departed.iter_mut().filter(|it| it.how == Departure::EndedOtherwise) {
            departed.how = self.removal_of(&departed.pod).unwrap_or(departed.how);
        }
        log.remaining.retain(|remaining| {
            let how = self.removal_of(&remaining.pod).or_else(|| self.other_departure(remaining, phase, is_forced));
            log.departed.extend(how.map(|how| DepartedPod {
                pod: remaining.pod.clone(),
                how,
                at: whole_second(self.now),
            }));
            how.is_none()
        });
    }

    fn removal_of(&self, listed: &PodIdentity) -> Option<Departure> {
        let (pod, removal) = self.removed.iter().find(|(pod, _)| is_same(listed, pod))?;
        Some(match removal {
            PodRemoval::Eviction if pod.detached_at().is_some() => Departure::ReplacedFirst,
            PodRemoval::Eviction => Departure::Evicted,
            PodRemoval::Deletion => Departure::Deleted,
        })
    }

    /// How a pod has left that this step did not remove. Returns `None` if it has yet to leave.
    fn other_departure(&self, remaining: &RemainingPod, phase: NodePhase, is_forced: bool) -> Option<Departure> {
        let pod = self.pods.iter().map(|live| &live.pod).find(|pod| is_same(&remaining.pod, pod));
        if self.node.is_none() || pod.is_some_and(is_running) {
            return (phase >= NodePhase::Removing).then_some(Departure::LeftOnNode);
        }
        let has_finished = pod.is_some_and(|pod| !pod.terminating);
        Some(if has_finished || !self.may_have_lost_removals {
            Departure::EndedOtherwise
        } else if is_forced {
            Departure::Deleted
        } else if remaining.detached {
            Departure::ReplacedFirst
        } else {
            Departure::Evicted
        })
    }
}

pub(crate) fn is_running(pod: &Pod) -> bool {
    !pod.terminating && !pod.phase.is_finished()
}

pub(crate) fn is_same(listed: &PodIdentity, pod: &Pod) -> bool {
    listed.name == *pod.name && listed.namespace == *pod.namespace
}

fn identity(pod: &Pod) -> PodIdentity {
    let owner = match pod.deployment() {
        Some(deployment) => Some(format!("Deployment/{deployment}")),
        None => pod.owner.as_ref().map(|owner| format!("{}/{}", owner.kind.name(), owner.name)),
    };
    PodIdentity { namespace: pod.namespace.to_string(), name: pod.name.to_string(), owner }
}
