//! The objects of a manifest that are not workloads, and still matter to the answer.

use nodekeep_fleet::Catalog;

use super::NotCounted;

/// The objects that are applied together with a manifest's workloads.
#[derive(Clone, Default)]
pub struct Companions {
    /// The objects that may run pods, and whose pods are unknown.
    pub not_counted: Vec<NotCounted>,
    /// The LimitRanges, ResourceQuotas, PriorityClasses and autoscalers.
    pub catalog: Catalog,
}

impl Companions {
    /// The number of bounds, defaults and scopes in the LimitRanges and ResourceQuotas, each of which is checked against
    /// each container. An object or an item with none counts as one.
    pub fn admission_rules(&self) -> usize {
        let mut rules = 0;
        for range in self.catalog.limit_ranges.iter() {
            rules += 1;
            for item in &range.facts {
                rules += 1 + item.min.len() + item.max.len() + item.max_limit_request_ratio.len();
                rules += item.default_limit.len() + item.default_request.len();
            }
        }
        for quota in self.catalog.quotas.iter() {
            let scopes: usize = quota.facts.scopes.iter().map(|scope| 1 + scope.values.len()).sum();
            rules += 1 + quota.facts.hard.len() + scopes;
        }
        rules
    }
}
