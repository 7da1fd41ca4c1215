//! Finds the pods that a selector may match, and the anti-affinity terms that may match a pod, without a scan.
//!
//! A plan places thousands of pods, and a scan of every workload for each of them would be quadratic. The index belongs
//! to one what-if view and is built on first use, so it costs an idle controller no memory.
//!
//! Pods are indexed in groups. A cohort is the pods that share a namespace and labels. A repeller is the pods that share
//! a namespace and scheduling rules which include anti-affinity.

use hashbrown::{HashMap, HashSet};
use nodekeep_fleet::{AffinityTerm, Census, Cohort, Labels, Operator, Pod, Repeller, Requirement, Selector, Text};

/// The key and the values of an `In` requirement. Only such requirements can be looked up in an index.
fn required_values(requirement: &Requirement) -> Option<(&Text, &[Text])> {
    match &requirement.operator {
        Operator::In(values) => Some((&requirement.key, values)),
        _ => None,
    }
}

/// The cohorts of the running pods and of the pods that a view has placed, by label.
#[derive(Default)]
pub(super) struct CohortIndex {
    /// The cohorts that only placed pods belong to.
    placed_only: HashSet<Cohort>,
    /// The cohorts by label key and then by value. A key is indexed when a selector first names it.
    by_label: HashMap<Text, HashMap<Text, Vec<Cohort>>>,
}

impl CohortIndex {
    pub(super) fn add_placed(&mut self, running: &Census, pod: &Pod) {
        let cohort = Cohort::of(pod);
        if running.nodes_of_cohort(&cohort).is_some() || !self.placed_only.insert(cohort.clone()) {
            return;
        }
        for (key, value) in pod.labels.iter() {
            if let Some(by_value) = self.by_label.get_mut(key) {
                by_value.entry(value.clone()).or_default().push(cohort.clone());
            }
        }
    }

    /// The cohorts whose labels `selector` matches, in any namespace.
    pub(super) fn matching(&mut self, running: &Census, selector: &Selector) -> Vec<Cohort> {
        let all = || running.cohorts().map(|(cohort, _)| cohort).chain(&self.placed_only);
        let requirements = || selector.requirements().iter().filter_map(required_values);
        for (key, _) in requirements() {
            if !self.by_label.contains_key(key) {
                self.by_label.insert(key.clone(), by_value_of(key, all()));
            }
        }
        let with_values = |(key, values): (&Text, &[Text])| {
            let by_value = self.by_label.get(key);
            // A selector may list a value twice, which must not return its cohorts twice.
            let distinct: HashSet<_> = values.iter().collect();
            distinct.into_iter().filter_map(|value| by_value?.get(value)).collect::<Vec<_>>()
        };
        // Every requirement must match, so only the cohorts of the most selective requirement need testing.
        let fewest = requirements().map(with_values).min_by_key(|lists| lists.iter().map(|it| it.len()).sum::<usize>());
        let is_match = |cohort: &&Cohort| selector.matches(&cohort.labels);
        match fewest {
            Some(lists) => lists.into_iter().flatten().filter(is_match).cloned().collect(),
            None => all().filter(is_match).cloned().collect(),
        }
    }
}

fn by_value_of<'a>(key: &Text, cohorts: impl Iterator<Item = &'a Cohort>) -> HashMap<Text, Vec<Cohort>> {
    let mut by_value = HashMap::<_, Vec<_>>::new();
    for cohort in cohorts {
        if let Some(value) = cohort.labels.get(key) {
            by_value.entry(value.clone()).or_default().push(cohort.clone());
        }
    }
    by_value
}

/// One anti-affinity term of some running or placed pods.
#[derive(Clone)]
pub(super) struct RepellingTerm {
    pub(super) repeller: Repeller,
    /// The term's position among the anti-affinity terms of those pods.
    position: usize,
}

impl RepellingTerm {
    pub(super) fn term(&self) -> Option<&AffinityTerm> {
        self.repeller.1.anti_affinity.get(self.position)
    }
}

/// The anti-affinity terms of the running and placed pods, each indexed by one label that it requires.
#[derive(Default)]
pub(super) struct TermIndex {
    /// Whether the terms of the running pods have been indexed yet.
    has_running_pods: bool,
    /// The repellers that only placed pods belong to.
    placed_only: HashSet<Repeller>,
    /// The terms by label key and then by value.
    by_label: HashMap<Text, HashMap<Text, Vec<RepellingTerm>>>,
    /// The terms that require no particular label value.
    unindexed: Vec<RepellingTerm>,
}

impl TermIndex {
    pub(super) fn add_placed(&mut self, running: &Census, pod: &Pod) {
        if pod.placement.anti_affinity.is_empty() {
            return;
        }
        let repeller = (pod.namespace.clone(), pod.placement.clone());
        if running.nodes_of_repeller(&repeller).is_none() && self.placed_only.insert(repeller.clone()) {
            self.insert(&repeller);
        }
    }

    /// The terms that may match a pod with these labels. The caller tests each of them.
    pub(super) fn candidates(&mut self, running: &Census, labels: &Labels) -> Vec<RepellingTerm> {
        if !self.has_running_pods {
            self.has_running_pods = true;
            for repeller in running.repeller_keys() {
                self.insert(repeller);
            }
        }
        let indexed = labels.iter().filter_map(|(key, value)| self.by_label.get(key)?.get(value));
        indexed.flatten().chain(&self.unindexed).cloned().collect()
    }

    fn insert(&mut self, repeller: &Repeller) {
        for (position, term) in repeller.1.anti_affinity.iter().enumerate() {
            let Some(selector) = &term.selector else { continue };
            let entry = RepellingTerm { repeller: repeller.clone(), position };
            // Many workloads share a label such as `component: server`, so the least used label is chosen.
            let use_count = |(key, values): &(&Text, &[Text])| -> usize {
                values.iter().filter_map(|value| self.by_label.get(*key)?.get(value)).map(Vec::len).sum()
            };
            let requirements = selector.requirements().iter().filter_map(required_values);
            let Some((key, values)) = requirements.min_by_key(use_count) else {
                self.unindexed.push(entry);
                continue;
            };
            let by_value = self.by_label.entry(key.clone()).or_default();
            for value in values {
                by_value.entry(value.clone()).or_default().push(entry.clone());
            }
        }
    }
}
