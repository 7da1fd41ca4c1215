//! Which pods a ResourceQuota covers, and what it requires of their containers.

use nodekeep_fleet::{
    Demand, Pod, ResourceName,
    wire::{self, Amount, ScopeRequirement},
};

use super::Measure;
use crate::fit::admission::PriorityClasses;

/// A quota on one of these resources requires every container to set it. They also decide a pod's QoS class.
const REQUIRED_RESOURCES: [ResourceName; 2] = [ResourceName::Cpu, ResourceName::Memory];

/// What quotas read of a new pod, apart from its requests and limits.
pub(in crate::fit) struct PodTraits {
    priority_class: String,
    has_deadline: bool,
    is_best_effort: bool,
    has_cross_namespace_affinity: bool,
    /// Each cpu or memory request or limit that a container leaves out, with the first such container's name.
    unset: Vec<(Measure, String)>,
}

impl PodTraits {
    pub(in crate::fit) fn new(spec: &wire::PodSpec, priority_class: &str, has_deadline: bool) -> Self {
        let without_overhead = wire::PodSpec { overhead: Vec::new(), ..spec.clone() };
        let demand = Demand::of(&without_overhead, &wire::PodStatus::default()).unwrap_or_default();
        let mut terms = spec.affinity.pod_affinity.required.iter().chain(&spec.affinity.pod_anti_affinity.required);
        Self {
            priority_class: priority_class.into(),
            has_deadline,
            is_best_effort: is_best_effort(&demand),
            has_cross_namespace_affinity: terms
                .any(|term| !term.namespaces.is_empty() || term.namespace_selector.is_some()),
            unset: unset_resources(spec),
        }
    }

    /// Whether a quota with these scopes covers the pod.
    pub(super) fn is_in(&self, scopes: &[ScopeRequirement]) -> bool {
        scopes.iter().all(|scope| match scope.scope_name.as_str() {
            "Terminating" => self.has_deadline,
            "NotTerminating" => !self.has_deadline,
            "BestEffort" => self.is_best_effort,
            "NotBestEffort" => !self.is_best_effort,
            "CrossNamespacePodAffinity" => self.has_cross_namespace_affinity,
            "PriorityClass" => {
                selects_class(scope, !self.priority_class.is_empty(), scope.values.contains(&self.priority_class))
            }
            _ => false,
        })
    }

    /// The name of a container that a quota on `measure` refuses, because it does not set that request or limit.
    pub(super) fn container_without(&self, measure: &Measure) -> Option<&str> {
        self.unset.iter().find(|(unset, _)| unset == measure).map(|(_, container)| container.as_str())
    }
}

fn unset_resources(spec: &wire::PodSpec) -> Vec<(Measure, String)> {
    // A pod with pod-level resources need not set any on its containers.
    if spec.resources.as_ref().is_some_and(|pod| !(pod.requests.is_empty() && pod.limits.is_empty())) {
        return Vec::new();
    }
    let mut unset = Vec::new();
    for name in REQUIRED_RESOURCES {
        let first_without = |list: fn(&wire::Requirements) -> &[Amount]| {
            let mut containers = spec.containers.iter().chain(&spec.init_containers);
            let container = containers.find(|it| Amount::find(list(&it.resources), name.as_str()).is_none())?;
            Some(container.name.to_string())
        };
        unset.extend(first_without(|it| &it.requests).map(|container| (Measure::Requests(name.clone()), container)));
        unset.extend(first_without(|it| &it.limits).map(|container| (Measure::Limits(name.clone()), container)));
    }
    unset
}

fn is_best_effort(demand: &Demand) -> bool {
    REQUIRED_RESOURCES.iter().all(|name| demand.requests.get(name) == 0 && demand.limits.get(name) == 0)
}

fn selects_class(scope: &ScopeRequirement, has_class: bool, is_listed: bool) -> bool {
    match scope.operator.as_str() {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "DoesNotExist" => !has_class,
        _ => has_class,
    }
}

/// Whether a quota with these scopes covers a running pod. The pod's record has no deadline and no class name, so a
/// Job's pod counts as having a deadline or not, whichever the quota covers, and a class is recognized by its priority.
pub(super) fn may_cover(scopes: &[ScopeRequirement], pod: &Pod, classes: &PriorityClasses<'_>) -> bool {
    let placement = &pod.placement;
    scopes.iter().all(|scope| match scope.scope_name.as_str() {
        "Terminating" => pod.job().is_some(),
        "NotTerminating" => true,
        "BestEffort" => is_best_effort(&pod.demand),
        "NotBestEffort" => !is_best_effort(&pod.demand),
        "CrossNamespacePodAffinity" => {
            let mut terms = placement.affinity.iter().chain(&placement.anti_affinity);
            terms.any(|term| !term.namespaces.is_empty() || term.namespace_selector.is_some())
        }
        "PriorityClass" => {
            let mut listed = scope.values.iter().filter_map(|name| classes.resolve(name));
            selects_class(scope, placement.priority != 0, listed.any(|(_, value)| value == placement.priority))
        }
        _ => false,
    })
}

/// Whether [`may_cover`] is exact for these scopes.
pub(super) fn is_exact(scopes: &[ScopeRequirement]) -> bool {
    scopes.iter().all(|scope| matches!(scope.scope_name.as_str(), "BestEffort" | "NotBestEffort"))
}
