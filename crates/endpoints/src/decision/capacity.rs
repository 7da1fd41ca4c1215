//! Shares the controller's limit on endpoints between the resources, which keeps its memory bounded.

use std::collections::{BTreeMap, BTreeSet};

use nodekeep_api::{Finding, Reason};
use nodekeep_fleet::{Key, Text};

use crate::cache::Cache;

/// A resource with fewer endpoints counts as having this many, because its other objects take about as much memory.
const LEAST_COUNTED: usize = 20;

/// The number of endpoints that each resource has been allowed.
pub(crate) struct Capacity {
    limit: usize,
    total: usize,
    by_namespace: BTreeMap<Text, usize>,
    by_resource: BTreeMap<Key, usize>,
    /// The resources that want more than they have been allowed.
    refused: BTreeSet<Key>,
}

/// The answer to a resource's request for endpoints.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Allowance {
    pub(crate) endpoints: usize,
    /// This is set if the resource wants more.
    pub(crate) refusal: Option<Finding>,
}

impl Capacity {
    /// Starts from what is published, so that a restart takes nothing from one resource to give it to another.
    pub(crate) fn restore(limit: usize, cache: &Cache) -> Self {
        let mut capacity = Self::new(limit);
        for resource in cache.resources.iter() {
            let published = cache.slices_of(resource).map(|slice| slice.content.endpoint_count()).sum();
            capacity.set(&resource.header.key, counted(published));
        }
        capacity
    }

    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, total: 0, by_namespace: BTreeMap::new(), by_resource: BTreeMap::new(), refused: BTreeSet::new() }
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit
    }

    pub(crate) fn total(&self) -> usize {
        self.total
    }

    /// Returns all of the `wanted` endpoints if there is room for them, and otherwise as many as the resource has now.
    pub(crate) fn allowance(&self, resource: &Key, wanted: usize) -> Allowance {
        let current = self.by_resource.get(resource).copied().unwrap_or_default();
        let growth = counted(wanted).saturating_sub(current);
        let of_namespace = self.by_namespace.get(&resource.namespace).copied().unwrap_or_default();
        // The last tenth is for small namespaces, so that one tenant cannot lock all others out.
        let is_small_namespace = of_namespace + growth <= self.limit / 100;
        let usable = if is_small_namespace { self.limit } else { self.limit - self.limit / 10 };
        if growth == 0 || self.total + growth <= usable {
            return Allowance { endpoints: wanted, refusal: None };
        }
        let message = format!(
            "the controller has no room for this resource's {wanted} endpoints within its limit of {} for all \
             ThirdPartyServices, so only those that were already published are kept: remove endpoints, or raise the \
             chart's value endpoints.maxEndpoints and memory limit",
            self.limit
        );
        Allowance { endpoints: current, refusal: Some(Reason::OverCapacity.because(message)) }
    }

    /// Records an allowance. If that frees capacity, returns the refused resources, which should ask again.
    pub(crate) fn grant(&mut self, resource: &Key, allowance: &Allowance) -> Vec<Key> {
        if allowance.refusal.is_some() {
            self.refused.insert(resource.clone());
            return Vec::new();
        }
        self.refused.remove(resource);
        let before = self.total;
        self.set(resource, counted(allowance.endpoints));
        if self.total < before { self.refused.iter().cloned().collect() } else { Vec::new() }
    }

    /// Frees the capacity of a resource that publishes nothing any more. Returns the resources that should ask again.
    pub(crate) fn release(&mut self, resource: &Key) -> Vec<Key> {
        self.grant(resource, &Allowance { endpoints: 0, refusal: None })
    }

    fn set(&mut self, resource: &Key, count: usize) {
        let previous = self.by_resource.get(resource).copied().unwrap_or_default();
        if count == previous {
            return;
        }
        self.total = self.total - previous + count;
        let of_namespace = self.by_namespace.remove(&resource.namespace).unwrap_or_default() - previous + count;
        if of_namespace > 0 {
            self.by_namespace.insert(resource.namespace.clone(), of_namespace);
        }
        self.by_resource.remove(resource);
        if count > 0 {
            self.by_resource.insert(resource.clone(), count);
        }
    }
}

fn counted(endpoints: usize) -> usize {
    if endpoints == 0 { 0 } else { endpoints.max(LEAST_COUNTED) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ask(capacity: &mut Capacity, namespace: &str, name: &str, wanted: usize) -> usize {
        let key = Key::new(namespace, name);
        let allowance = capacity.allowance(&key, wanted);
        assert_eq!(allowance.refusal.is_some(), allowance.endpoints < wanted);
        capacity.grant(&key, &allowance);
        allowance.endpoints
    }

    #[test]
    fn a_resource_that_cannot_grow_keeps_what_it_has_and_is_told_when_there_is_room() {
        let mut capacity = Capacity::new(10_000);
        assert_eq!(ask(&mut capacity, "a", "one", 5000), 5000);
        assert_eq!(ask(&mut capacity, "a", "two", 4000), 4000);
        assert_eq!(ask(&mut capacity, "a", "two", 4001), 4000);
        assert_eq!(ask(&mut capacity, "a", "three", 1), 0);
        assert_eq!(capacity.release(&Key::new("a", "one")), [Key::new("a", "three"), Key::new("a", "two")]);
        assert_eq!(ask(&mut capacity, "a", "two", 4001), 4001);
        assert_eq!(capacity.total(), 4001);
    }

    #[test]
    fn the_last_tenth_is_left_to_small_namespaces() {
        let mut capacity = Capacity::new(10_000);
        assert_eq!(ask(&mut capacity, "large", "one", 9000), 9000);
        assert_eq!(ask(&mut capacity, "large", "two", 1), 0);
        assert_eq!(ask(&mut capacity, "medium", "one", 101), 0);
        for number in 0..10 {
            assert_eq!(ask(&mut capacity, &format!("small-{number}"), "one", 100), 100);
        }
        assert_eq!(ask(&mut capacity, "late", "one", 1), 0);
        assert_eq!(ask(&mut capacity, "large", "one", 9000), 9000);
    }
}
