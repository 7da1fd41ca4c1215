//! The record of a PodDisruptionBudget.

use crate::{Entry, Labels, Phase, Pod, Selector, node_selector::selector, wire};

/// A PodDisruptionBudget, read as the Eviction API reads it.
#[derive(PartialEq)]
pub struct DisruptionBudget {
    /// `None` matches no pod.
    selector: Option<Selector>,
    /// How many pods may be evicted now. None while its status is behind its spec.
    pub allowed: i64,
    /// Its UID, by which an Event is tied to it.
    pub uid: Box<str>,
    /// How many healthy pods it requires.
    pub required_pods: i64,
    /// How many pods its workloads should have.
    pub expected_pods: i64,
    unready_pods_are_exempt: bool,
}

impl DisruptionBudget {
    /// Whether any budget has a say in the eviction of this pod.
    pub fn applies_to(pod: &Pod) -> bool {
        !(pod.terminating || pod.phase == Phase::Pending || pod.phase.is_finished())
    }

    /// Whether it covers this pod of its namespace.
    pub fn selects(&self, pod: &Pod) -> bool {
        self.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
    }

    /// Whether evicting a pod that it covers takes from `allowed`.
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
