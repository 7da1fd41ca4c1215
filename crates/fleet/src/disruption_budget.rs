//! The record of a PodDisruptionBudget.

use crate::{Entry, Labels, Phase, Pod, Selector, node_selector::selector, wire};

/// A PodDisruptionBudget, interpreted as the Eviction API interprets it.
#[derive(PartialEq)]
pub struct DisruptionBudget {
    /// The pods that the budget covers. `None` matches no pod.
    selector: Option<Selector>,
    /// The number of pods that may be evicted now. It is zero while the budget's status is older than its spec.
    pub allowed: i64,
    /// The budget's UID, which an Event about the budget needs.
    pub uid: Box<str>,
    /// The number of healthy pods that the budget requires (`status.desiredHealthy`).
    pub required_pods: i64,
    /// The number of pods that the covered workloads should have (`status.expectedPods`).
    pub expected_pods: i64,
    /// Whether a pod that is not Ready can be evicted without counting against `allowed`.
    unready_pods_are_exempt: bool,
}

impl DisruptionBudget {
    /// Whether the Eviction API checks any budget before it evicts this pod.
    pub fn applies_to(pod: &Pod) -> bool {
        !(pod.terminating || pod.phase == Phase::Pending || pod.phase.is_finished())
    }

    /// Whether the budget's selector matches `pod`. The caller must check that the two are in the same namespace.
    pub fn selects(&self, pod: &Pod) -> bool {
        self.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
    }

    /// Whether evicting `pod`, which the budget covers, counts against `allowed`.
    pub fn charges_for(&self, pod: &Pod) -> bool {
        pod.ready || !self.unready_pods_are_exempt
    }
}

impl From<wire::DisruptionBudget> for Entry<DisruptionBudget> {
    fn from(wire::DisruptionBudget { metadata, spec, status }: wire::DisruptionBudget) -> Self {
        let is_healthy = status.current_healthy >= status.desired_healthy && status.desired_healthy > 0;
        let facts = DisruptionBudget {
            uid: metadata.uid.as_str().into(),
            required_pods: status.desired_healthy,
            expected_pods: status.expected_pods,
            selector: spec.selector.map(|given| selector(&given, &[], &Labels::default())),
            allowed: if status.observed_generation < metadata.generation { 0 } else { status.disruptions_allowed },
            unready_pods_are_exempt: spec.unhealthy_pod_eviction_policy == "AlwaysAllow" || is_healthy,
        };
        Self { key: metadata.key().into(), facts }
    }
}
