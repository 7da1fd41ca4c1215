//! Inter-pod affinity and anti-affinity, both ways.

use std::cell::Cell;

use hashbrown::HashSet;
use nodekeep_fleet::{AffinityTerm, Cohort, Labels, Node, Pod, Section, Selector, Text};

use super::{Reason, WhatIf};

/// The values of one topology key.
type Domains<'a> = HashSet<&'a Text>;

pub(super) struct Affinity<'a> {
    matcher: Matcher<'a>,
    pod: &'a Pod,
    /// For each affinity term, the domains that hold a pod which matches them all.
    attracting: Vec<Domains<'a>>,
    /// The first pod of a group that must stay together has nobody to join, and may go anywhere.
    is_first: bool,
    /// For each anti-affinity term, the domains that hold a pod which matches it.
    avoided: Vec<Domains<'a>>,
    /// The terms of others that match this pod: their key, their namespace, and the domains that they guard.
    guarded: Vec<(Text, Text, Domains<'a>)>,
}

struct Matcher<'a> {
    view: &'a WhatIf<'a>,
    /// Whether an answer has turned on the labels of a namespace, and we cannot read those.
    has_guessed: Cell<bool>,
}

impl Matcher<'_> {
    /// Whether a term of a pod in namespace `home` matches a pod with this namespace and these labels.
    fn matches(&self, term: &AffinityTerm, home: &Text, namespace: &Text, labels: &Labels) -> bool {
        if !term.selector.as_ref().is_some_and(|selector| selector.matches(labels)) {
            return false;
        }
        match &term.namespace_selector {
            _ if term.namespaces.contains(namespace) => true,
            None => term.namespaces.is_empty() && namespace == home,
            Some(selector) if *selector == Selector::default() => true,
            Some(selector) if self.view.can_read(Section::Namespace) => {
                // One that does not exist yet will have at least this label.
                let new = || [("kubernetes.io/metadata.name", namespace.as_str())].into_iter().collect();
                self.view
                    .catalog()
                    .namespaces
                    .facts("", namespace)
                    .map_or_else(|| selector.matches(&new()), |labels| selector.matches(labels))
            }
            Some(_) => {
                self.has_guessed.set(true);
                false
            }
        }
    }
}

impl<'a> Affinity<'a> {
    pub(super) fn new(view: &'a WhatIf<'a>, pod: &'a Pod) -> Self {
        let (matcher, rules) = (Matcher { view, has_guessed: Cell::new(false) }, &pod.placement);
        let matching = |terms: &[AffinityTerm]| -> Vec<Cohort> {
            let Some(selector) = terms.first().and_then(|term| term.selector.as_ref()) else { return Vec::new() };
            let mut cohorts = view.cohorts_matching(selector);
            cohorts.retain(|cohort| {
                terms.iter().all(|term| matcher.matches(term, &pod.namespace, &cohort.namespace, &cohort.labels))
            });
            cohorts
        };
        let holding = |cohorts: &[Cohort], key: &Text| -> Domains<'a> {
            let nodes = cohorts.iter().flat_map(|cohort| view.nodes_of_cohort(cohort));
            nodes.filter_map(|(node, _)| node.labels.get(key)).collect()
        };
        let company = matching(&rules.affinity);
        let attracting: Vec<_> = rules.affinity.iter().map(|term| holding(&company, &term.topology_key)).collect();
        let matches_itself =
            || rules.affinity.iter().all(|term| matcher.matches(term, &pod.namespace, &pod.namespace, &pod.labels));
        let is_first = attracting.iter().all(HashSet::is_empty) && matches_itself();
        let avoid = |term: &'a AffinityTerm| -> Domains<'a> {
            let cohorts = matching(std::slice::from_ref(term));
            let nodes = cohorts.iter().flat_map(|cohort| view.nodes_to_avoid(cohort));
            nodes.filter_map(|node| node.labels.get(&term.topology_key)).collect()
        };
        let avoided = rules.anti_affinity.iter().map(avoid).collect();

        let mut guarded: Vec<(Text, Text, Domains<'a>)> = Vec::new();
        for theirs in view.anti_affinity_candidates(&pod.labels) {
            let (home, _) = &theirs.repeller;
            let Some(term) = theirs.term() else { continue };
            if !matcher.matches(term, home, &pod.namespace, &pod.labels) {
                continue;
            }
            let key = &term.topology_key;
            let domains = view.nodes_of_repeller(&theirs.repeller).filter_map(|node| node.labels.get(key));
            match guarded.iter_mut().find(|(other_key, other_home, _)| (other_key, other_home) == (key, home)) {
                Some((.., known)) => known.extend(domains),
                None => guarded.push((key.clone(), home.clone(), domains.collect())),
            }
        }
        guarded.sort_by_key(|(key, home, _)| (key.clone(), home.clone()));
        Self { matcher, pod, attracting, is_first, avoided, guarded }
    }

    pub(super) fn check(&self, node: &Node, nominated: &[&Pod], reasons: &mut Vec<Reason>) {
        let (pod, matcher) = (self.pod, &self.matcher);
        let is_among = |key: &Text, domains: &Domains<'_>| node.labels.get(key).map(|domain| domains.contains(domain));
        let mut terms = pod.placement.affinity.iter().map(|term| &term.topology_key).zip(&self.attracting);
        let unmet = terms.find(|(key, domains)| is_among(key, domains).is_none_or(|found| !found && !self.is_first));
        reasons.extend(
            unmet.filter(|_| !matcher.has_guessed.get()).map(|(key, _)| Reason::PodAffinity { key: key.clone() }),
        );

        for (term, domains) in pod.placement.anti_affinity.iter().zip(&self.avoided) {
            let is_coming =
                || nominated.iter().any(|other| matcher.matches(term, &pod.namespace, &other.namespace, &other.labels));
            if is_among(&term.topology_key, domains).is_some_and(|found| found || is_coming()) {
                reasons.push(Reason::PodAntiAffinity { key: term.topology_key.clone() });
            }
        }

        let running = self.guarded.iter().filter(|(key, _, domains)| is_among(key, domains) == Some(true));
        let coming = nominated
            .iter()
            .flat_map(|other| other.placement.anti_affinity.iter().map(|term| (term, &other.namespace)));
        let coming = coming.filter(|(term, home)| {
            node.labels.get(&term.topology_key).is_some() && matcher.matches(term, home, &pod.namespace, &pod.labels)
        });
        for (key, namespace) in
            running.map(|(key, home, _)| (key, home)).chain(coming.map(|(term, home)| (&term.topology_key, home)))
        {
            reasons.push(Reason::ExistingAntiAffinity { key: key.clone(), namespace: namespace.clone() });
        }
        reasons.extend(matcher.has_guessed.get().then_some(Reason::UnreadableKind(Section::Namespace)));
    }
}
