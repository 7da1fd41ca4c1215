//! Records of the kinds that decide which pods of a workload are created, and with what requests and priority.

use crate::{Entry, catalog::entry, wire};

/// A ResourceQuota.
#[derive(PartialEq)]
pub struct Quota {
    /// The limit of each resource, by the quota's name for it, such as `requests.cpu`.
    pub hard: Vec<wire::Amount>,
    /// The usage that the quota controller has recorded. It is empty for a new quota.
    pub used: Vec<wire::Amount>,
    /// The entries of `scopes` and of `scopeSelector`. The quota covers the pods that meet all of them.
    pub scopes: Vec<wire::ScopeRequirement>,
}

/// A PriorityClass.
#[derive(Clone, Copy, PartialEq)]
pub struct PriorityClass {
    /// The priority of the class's pods.
    pub value: i32,
    /// Whether a pod that names no class gets this one.
    pub is_default: bool,
}

/// A HorizontalPodAutoscaler.
#[derive(PartialEq)]
pub struct Autoscaler {
    /// The kind of the workload that it scales.
    pub target_kind: String,
    /// The name of that workload.
    pub target_name: String,
    /// The fewest replicas that it keeps.
    pub min_replicas: u32,
    /// Whether it also raises a workload that has no replicas. KEDA does, and a HorizontalPodAutoscaler does not.
    pub scales_from_zero: bool,
}

impl From<wire::LimitRange> for Entry<Vec<wire::LimitRangeItem>> {
    fn from(wire::LimitRange { metadata, spec }: wire::LimitRange) -> Self {
        let mut items = spec.limits.unwrap_or_default();
        // The API server fills in these defaults when it stores a LimitRange, so one from a manifest lacks them.
        for item in items.iter_mut().filter(|item| item.kind == "Container") {
            wire::Amount::add_missing(&mut item.default_limit, &item.max);
            wire::Amount::add_missing(&mut item.default_request, &item.default_limit);
            wire::Amount::add_missing(&mut item.default_request, &item.min);
        }
        entry(&metadata, items)
    }
}

impl From<wire::ResourceQuota> for Entry<Quota> {
    fn from(wire::ResourceQuota { metadata, spec, status }: wire::ResourceQuota) -> Self {
        let exists = |scope_name| wire::ScopeRequirement { scope_name, operator: "Exists".into(), values: Vec::new() };
        let scopes = spec.scopes.into_iter().map(exists).chain(spec.scope_selector.match_expressions).collect();
        entry(&metadata, Quota { hard: spec.hard, used: status.used, scopes })
    }
}

impl From<wire::PriorityClass> for Entry<PriorityClass> {
    fn from(class: wire::PriorityClass) -> Self {
        entry(&class.metadata, PriorityClass { value: class.value, is_default: class.global_default })
    }
}

impl From<wire::Autoscaler> for Entry<Autoscaler> {
    fn from(wire::Autoscaler { metadata, spec }: wire::Autoscaler) -> Self {
        let wire::ScaleTarget { kind, name } = spec.scale_target_ref;
        let min_replicas = spec.min_replicas.unwrap_or(1);
        entry(&metadata, Autoscaler { target_kind: kind, target_name: name, min_replicas, scales_from_zero: false })
    }
}

impl wire::Amount {
    /// Returns the entry of `list` that has this name.
    pub fn find<'a>(list: &'a [Self], name: &str) -> Option<&'a Self> {
        list.iter().find(|amount| amount.name == name)
    }

    /// Adds each of `defaults` whose name `list` lacks.
    pub fn add_missing(list: &mut Vec<Self>, defaults: &[Self]) {
        for default in defaults {
            if Self::find(list, &default.name).is_none() {
                list.push(default.clone());
            }
        }
    }
}
