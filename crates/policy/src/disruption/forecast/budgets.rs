//! Keeps the status of each PodDisruptionBudget up to date, as kube-controller-manager does.

use std::sync::Arc;

use hashbrown::HashMap;
use nodekeep_fleet::{DisruptionBudget, Entry, Fleet, Labels, Pod, Shared, Text, Update};

use crate::disruption::DisruptionBudgets;

pub(crate) struct Budgets {
    store: DisruptionBudgets,
    states: Vec<State>,
    /// The indexes in `states` of the budgets that select the pods with a namespace and labels.
    covering: HashMap<(Text, Shared<Labels>), Vec<usize>>,
}

struct State {
    /// The budget as it was read.
    original: Arc<Entry<DisruptionBudget>>,
    /// How many pods it selected then, and how many of those were Ready.
    pods: i64,
    ready_before: i64,
    ready: i64,
}

impl Budgets {
    pub(super) fn new(store: DisruptionBudgets, fleet: &Fleet) -> Self {
        let state = |budget| State { original: Arc::clone(budget), pods: 0, ready_before: 0, ready: 0 };
        let mut budgets = Self { states: store.iter().map(state).collect(), store, covering: HashMap::new() };
        for pod in fleet.pods().filter(|pod| !pod.phase.is_finished()) {
            let is_ready = i64::from(pod.ready && !pod.terminating);
            for index in budgets.covering(pod) {
                let Some(state) = budgets.states.get_mut(index) else { continue };
                state.pods += i64::from(!pod.terminating);
                state.ready_before += is_ready;
                state.ready += is_ready;
            }
        }
        for index in 0..budgets.states.len() {
            budgets.change(index, 0);
        }
        budgets
    }

    pub(super) fn store(&self) -> &DisruptionBudgets {
        &self.store
    }

    /// Counts `change` more Ready pods, which is 1 or -1, in the budgets that select `pod`.
    pub(super) fn count_ready(&mut self, pod: &Pod, change: i64) {
        for index in self.covering(pod) {
            self.change(index, change);
        }
    }

    fn covering(&mut self, pod: &Pod) -> Vec<usize> {
        let indexes = self.covering.entry((pod.namespace.clone(), pod.labels.clone())).or_insert_with(|| {
            let first = self.states.partition_point(|state| state.original.key.namespace < pod.namespace);
            let budgets = self.states.iter().map(|state| &state.original).enumerate().skip(first);
            let nearby = budgets.take_while(|(_, budget)| budget.key.namespace == pod.namespace);
            nearby.filter(|(_, budget)| budget.facts.selects(pod)).map(|(index, _)| index).collect()
        });
        indexes.clone()
    }

    fn change(&mut self, index: usize, change: i64) {
        let Some(state) = self.states.get_mut(index) else { return };
        state.ready += change;
        let facts = state.original.facts.recounted(state.pods, state.ready_before, state.ready);
        self.store.update(Update::Put(Entry { key: state.original.key.clone(), facts }), |_, _| ());
    }
}
