//! Finds the PodDisruptionBudgets that select a pod, without testing every budget of its namespace.

use hashbrown::HashMap;
use nodekeep_fleet::{DisruptionBudget, Entry, Labels, Pod, Shared, Text};

use super::pdb::DisruptionBudgets;

type Budget = Entry<DisruptionBudget>;

/// An index of the budgets, which is built one namespace at a time, on first use.
pub(super) struct CoveringBudgets<'a> {
    budgets: &'a DisruptionBudgets,
    namespaces: HashMap<Text, NamespaceIndex<'a>>,
}

#[derive(Default)]
struct NamespaceIndex<'a> {
    /// The budgets by one label that they require. A budget that requires none is under `None`.
    by_label: HashMap<Option<(&'a Text, &'a Text)>, Vec<&'a Budget>>,
    /// The budgets that select the pods with these labels. The replicas of a workload share one entry.
    found: HashMap<Shared<Labels>, Vec<&'a Budget>>,
}

impl<'a> CoveringBudgets<'a> {
    pub(super) fn new(budgets: &'a DisruptionBudgets) -> Self {
        Self { budgets, namespaces: HashMap::new() }
    }

    /// The budgets that select `pod`, sorted by name.
    pub(super) fn of(&mut self, pod: &'a Pod) -> &[&'a Budget] {
        let NamespaceIndex { by_label, found } = self.namespaces.entry_ref(&pod.namespace).or_insert_with(|| {
            let mut index = NamespaceIndex::default();
            for budget in self.budgets.in_namespace(&pod.namespace) {
                index.by_label.entry(budget.facts.required_label()).or_default().push(budget);
            }
            index
        });
        found.entry_ref(&pod.labels).or_insert_with(|| {
            let candidates = pod.labels.iter().map(Some).chain([None]).filter_map(|label| by_label.get(&label));
            let mut covering: Vec<_> = candidates.flatten().copied().filter(|it| it.facts.selects(pod)).collect();
            covering.sort_by_key(|budget| &budget.key.name);
            covering
        })
    }
}
