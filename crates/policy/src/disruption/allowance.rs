//! What PodDisruptionBudgets allow, less what the nodes that are going count on.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashMap;
use nodekeep_api::BlockerCode;
use nodekeep_fleet::{DisruptionBudget, Entry, Key, KeyRef, Labels, Pod, Shared, Store, Text};

use super::{Obstacle, protection::must_leave};

/// Every PodDisruptionBudget.
pub type DisruptionBudgets = Store<Entry<DisruptionBudget>>;
type Budget = Entry<DisruptionBudget>;

pub(super) struct Allowances<'a> {
    budgets: &'a DisruptionBudgets,
    /// Replicas have the same budgets.
    covering: HashMap<(Text, Shared<Labels>), Vec<&'a Budget>>,
    /// How many going nodes count on each.
    reserved: BTreeMap<&'a Key, i64>,
}

/// What evicting one node's pods asks of the budgets.
pub(super) struct Charges<'a> {
    /// Each with the first of its pods.
    budgets: BTreeMap<&'a Key, (i64, KeyRef<'a>)>,
    /// The Eviction API refuses a pod that has several.
    ambiguous: BTreeSet<String>,
}

impl<'a> Allowances<'a> {
    pub(super) fn new(budgets: &'a DisruptionBudgets) -> Self {
        Self { budgets, covering: HashMap::new(), reserved: BTreeMap::new() }
    }

    pub(super) fn charges(&mut self, pods: impl Iterator<Item = &'a Pod>) -> Charges<'a> {
        let mut charges = Charges { budgets: BTreeMap::new(), ambiguous: BTreeSet::new() };
        for pod in pods.filter(|pod| DisruptionBudget::applies_to(pod) && must_leave(pod)) {
            let covering = self.covering.entry((pod.namespace.clone(), pod.labels.clone())).or_insert_with(|| {
                let nearby = self.budgets.in_namespace(&pod.namespace);
                nearby.filter(|budget| budget.facts.selects(pod)).map(AsRef::as_ref).collect()
            });
            if let [first, second, ..] = covering.as_slice() {
                let (pod, first, second) = (pod.key(), &first.key.name, &second.key.name);
                charges
                    .ambiguous
                    .insert(format!("pod {pod} has two PodDisruptionBudgets, {first} and {second}: keep one"));
            }
            for budget in covering.iter().filter(|budget| budget.facts.charges_for(pod)) {
                let (_, first) = charges.budgets.entry(&budget.key).or_insert((budget.facts.allowed, pod.key()));
                *first = pod.key().min(*first);
            }
        }
        charges
    }

    /// Unless `is_strict`, a node may try a budget that allows nothing, but only one node at a time.
    pub(super) fn obstacle(&self, charges: &Charges<'a>, is_strict: bool) -> Option<Obstacle> {
        let spent = charges.budgets.iter().find_map(|(budget, (allowed, pod))| {
            match self.reserved.get(budget).copied().unwrap_or_default() {
                reserved if reserved < *allowed => None,
                0 => is_strict.then(|| format!("PodDisruptionBudget {budget} allows no disruption of pod {pod}")),
                _ => Some(format!(
                    "nodes that are going need all that PodDisruptionBudget {budget} allows; it covers pod {pod}"
                )),
            }
        });
        let ambiguous = charges.ambiguous.first().filter(|_| is_strict).cloned();
        Some(Obstacle::new(BlockerCode::PodDisruptionBudget, ambiguous.or(spent)?))
    }

    /// A node takes one disruption of each budget, however many of its pods it holds: they leave one by one.
    pub(super) fn reserve(&mut self, charges: &Charges<'a>) {
        charges.budgets.keys().for_each(|budget| *self.reserved.entry(budget).or_default() += 1);
    }
}

/// Why the Eviction API would refuse a pod, as far as the budgets show.
pub fn refusal_of<'a>(budgets: &'a DisruptionBudgets, pod: &'a Pod) -> Option<Obstacle> {
    let mut allowances = Allowances::new(budgets);
    let charges = allowances.charges([pod].into_iter());
    allowances.obstacle(&charges, true)
}
