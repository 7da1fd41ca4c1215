//! The record of a PodDisruptionBudget.

mod rule;

pub use self::rule::{BudgetRule, PodAmount};
use crate::{Entry, Labels, Operator, Phase, Pod, Selector, Text, node_selector::selector, wire};

/// A PodDisruptionBudget, interpreted as the Eviction API interprets it.
#[derive(Clone, PartialEq)]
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
    /// Whether `unhealthyPodEvictionPolicy` is `AlwaysAllow`.
    always_exempts_unready_pods: bool,
    /// The budget's `minAvailable` or `maxUnavailable`.
    pub rule: Option<BudgetRule>,
    /// Whether kube-controller-manager has written a status for the current spec, or has said why it cannot.
    has_status: bool,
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

    /// Whether the budget requires every expected pod to be healthy, so that it allows no eviction even at rest.
    pub fn requires_every_pod(&self) -> bool {
        self.required_pods >= self.expected_pods
    }

    /// A label that every selected pod has, with its value, if the selector has such a requirement.
    pub fn required_label(&self) -> Option<(&Text, &Text)> {
        self.selector.as_ref()?.requirements().iter().rev().find_map(|requirement| match &requirement.operator {
            Operator::In(values) if values.len() == 1 => Some((&requirement.key, values.first()?)),
            _ => None,
        })
    }

    /// Whether evicting `pod`, which the budget covers, counts against `allowed`.
    pub fn charges_for(&self, pod: &Pod) -> bool {
        pod.ready || !self.unready_pods_are_exempt
    }

    /// The budget as it would be with `ready` Ready pods. When it was read, it selected `pods` pods, of which
    /// `ready_before` were Ready.
    pub fn recounted(&self, pods: i64, ready_before: i64, ready: i64) -> Self {
        let mut budget = self.clone();
        if let Some(rule) = self.rule.filter(|_| !self.has_status) {
            (budget.expected_pods, budget.required_pods) = (pods, rule.required_pods(pods));
        }
        let spare_pods = if self.allowed > 0 {
            self.allowed.saturating_add(ready - ready_before)
        } else if budget.expected_pods > 0 {
            ready.saturating_sub(budget.required_pods)
        } else {
            // A budget that expects no pod allows no disruption, however many it selects.
            0
        };
        budget.allowed = spare_pods.max(0);
        budget.unready_pods_are_exempt =
            self.always_exempts_unready_pods || (spare_pods >= 0 && budget.required_pods > 0);
        budget
    }
}

impl From<wire::DisruptionBudget> for Entry<DisruptionBudget> {
    fn from(wire::DisruptionBudget { metadata, spec, status }: wire::DisruptionBudget) -> Self {
        let is_healthy = status.current_healthy >= status.desired_healthy && status.desired_healthy > 0;
        let always_exempts_unready_pods = spec.unhealthy_pod_eviction_policy == "AlwaysAllow";
        let is_current = status.observed_generation >= metadata.generation;
        let has_counted = status.observed_generation > 0 || status.expected_pods > 0 || status.disruptions_allowed > 0;
        let has_failed = status.conditions.iter().flatten().any(|condition| condition.reason == "SyncFailed");
        let facts = DisruptionBudget {
            rule: BudgetRule::new(&spec),
            has_status: (is_current && has_counted) || has_failed,
            always_exempts_unready_pods,
            uid: metadata.uid.as_str().into(),
            required_pods: status.desired_healthy,
            expected_pods: status.expected_pods,
            selector: spec.selector.map(|given| selector(&given, &[], &Labels::default())),
            allowed: if is_current { status.disruptions_allowed } else { 0 },
            unready_pods_are_exempt: always_exempts_unready_pods || is_healthy,
        };
        Self { key: metadata.key().into(), facts }
    }
}
