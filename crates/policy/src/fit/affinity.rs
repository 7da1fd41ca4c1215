//! The inter-pod affinity filter: the pod's own affinity and anti-affinity, and the anti-affinity of existing pods.

use std::cell::Cell;

use hashbrown::HashSet;
use nodekeep_fleet::{AffinityTerm, CatalogKind, LabelGroup, Labels, Node, Pod, Selector, Text};

use super::{Reason, WhatIf};

/// A set of topology domains, which are values of one node label.
type Domains<'a> = HashSet<&'a Text>;

/// The cluster-wide affinity state for one pod, computed once and then checked against each node.
pub(super) struct Affinity<'a> {
    matcher: Matcher<'a>,
    pod: &'a Pod,
    /// For each of the pod's affinity terms, the domains with a pod that matches all of those terms.
    required: Vec<Domains<'a>>,
    /// Whether no existing pod matches the affinity terms, but the pod itself does. As in kube-scheduler, the first pod
    /// of a group that must run together may then go to any domain.
    is_first_of_group: bool,
    /// For each of the pod's anti-affinity terms, the domains with a pod that matches the term.
    avoided: Vec<Domains<'a>>,
    /// The domains that the anti-affinity of existing pods forbids to this pod, sorted by key and namespace.
    forbidden: Vec<ForbiddenDomains<'a>>,
}

/// The domains of one topology key that existing pods of one namespace forbid.
struct ForbiddenDomains<'a> {
    key: Text,
    namespace: Text,
    domains: Domains<'a>,
}

/// Matches affinity terms against pods.
struct Matcher<'a> {
    view: &'a WhatIf<'a>,
    /// Whether a match depended on a namespace's labels while Namespaces cannot be read.
    needed_namespaces: Cell<bool>,
}

impl<'a> Matcher<'a> {
    /// Whether `term`, which belongs to a pod in `term_namespace`, matches a pod with this namespace and these labels.
    fn matches(&self, term: &AffinityTerm, term_namespace: &Text, namespace: &Text, labels: &Labels) -> bool {
        if !term.selector.as_ref().is_some_and(|selector| selector.matches(labels)) {
            return false;
        }
        if term.namespaces.contains(namespace) {
            return true;
        }
        let Some(selector) = &term.namespace_selector else {
            return term.namespaces.is_empty() && namespace == term_namespace;
        };
        if *selector == Selector::default() {
            return true;
        }
        if !self.view.can_read(CatalogKind::Namespace) {
            self.needed_namespaces.set(true);
            return false;
        }
        match self.view.catalog().namespaces.facts("", namespace) {
            Some(namespace_labels) => selector.matches(namespace_labels),
            // A namespace that does not exist yet will get at least this label from the API server.
            None => selector.matches(&[("kubernetes.io/metadata.name", namespace.as_str())].into_iter().collect()),
        }
    }

    /// The label groups that match all of `terms`, which belong to `pod`.
    fn groups_matching_all(&self, pod: &Pod, terms: &[AffinityTerm]) -> Vec<LabelGroup> {
        let Some(selector) = terms.first().and_then(|term| term.selector.as_ref()) else { return Vec::new() };
        let mut groups = self.view.groups_matching(selector);
        groups.retain(|group| {
            terms.iter().all(|term| self.matches(term, &pod.namespace, &group.namespace, &group.labels))
        });
        groups
    }

    fn required_domains(&self, pod: &Pod) -> Vec<Domains<'a>> {
        let terms = &pod.placement.affinity;
        let groups = self.groups_matching_all(pod, terms);
        let domains_of = |term: &AffinityTerm| -> Domains<'a> {
            let nodes = groups.iter().flat_map(|group| self.view.nodes_of_label_group(group));
            nodes.filter_map(|(node, _)| node.labels.get(&term.topology_key)).collect()
        };
        terms.iter().map(domains_of).collect()
    }

    fn avoided_domains(&self, pod: &Pod, term: &AffinityTerm) -> Domains<'a> {
        let groups = self.groups_matching_all(pod, std::slice::from_ref(term));
        let nodes = groups.iter().flat_map(|group| self.view.nodes_to_avoid(group));
        nodes.filter_map(|node| node.labels.get(&term.topology_key)).collect()
    }

    fn forbidden_domains(&self, pod: &Pod) -> Vec<ForbiddenDomains<'a>> {
        let mut forbidden: Vec<ForbiddenDomains<'a>> = Vec::new();
        for existing in self.view.anti_affinity_candidates(&pod.labels) {
            let (namespace, _) = &existing.group;
            let Some(term) = existing.term() else { continue };
            if !self.matches(term, namespace, &pod.namespace, &pod.labels) {
                continue;
            }
            let key = &term.topology_key;
            let domains =
                self.view.nodes_of_anti_affinity_group(&existing.group).filter_map(|node| node.labels.get(key));
            match forbidden.iter_mut().find(|known| known.key == *key && known.namespace == *namespace) {
                Some(known) => known.domains.extend(domains),
                None => forbidden.push(ForbiddenDomains {
                    key: key.clone(),
                    namespace: namespace.clone(),
                    domains: domains.collect(),
                }),
            }
        }
        forbidden.sort_by(|a, b| a.key.cmp(&b.key).then_with(|| a.namespace.cmp(&b.namespace)));
        forbidden
    }
}

impl<'a> Affinity<'a> {
    pub(super) fn new(view: &'a WhatIf<'a>, pod: &'a Pod) -> Self {
        let matcher = Matcher { view, needed_namespaces: Cell::new(false) };
        let required = matcher.required_domains(pod);
        let matches_itself = |term| matcher.matches(term, &pod.namespace, &pod.namespace, &pod.labels);
        let is_first_of_group =
            required.iter().all(HashSet::is_empty) && pod.placement.affinity.iter().all(matches_itself);
        let avoided = pod.placement.anti_affinity.iter().map(|term| matcher.avoided_domains(pod, term)).collect();
        let forbidden = matcher.forbidden_domains(pod);
        Self { matcher, pod, required, is_first_of_group, avoided, forbidden }
    }

    /// Adds the reasons why affinity rejects `node`. `nominated` holds the pods that are nominated to that node.
    pub(super) fn check(&self, node: &Node, nominated: &[&Pod], reasons: &mut Vec<Reason>) {
        // Without Namespaces, a matching pod may have been missed, so an unmet affinity term proves nothing.
        if !self.matcher.needed_namespaces.get() {
            self.check_affinity(node, reasons);
        }
        self.check_anti_affinity(node, nominated, reasons);
        self.check_existing_anti_affinity(node, nominated, reasons);
        if self.matcher.needed_namespaces.get() {
            reasons.push(Reason::UnreadableKind(CatalogKind::Namespace));
        }
    }

    /// Reports the first of the pod's affinity terms that the node does not meet.
    fn check_affinity(&self, node: &Node, reasons: &mut Vec<Reason>) {
        for (term, domains) in self.pod.placement.affinity.iter().zip(&self.required) {
            let domain = node.labels.get(&term.topology_key);
            if !domain.is_some_and(|domain| self.is_first_of_group || domains.contains(domain)) {
                reasons.push(Reason::PodAffinity { key: term.topology_key.clone() });
                return;
            }
        }
    }

    fn check_anti_affinity(&self, node: &Node, nominated: &[&Pod], reasons: &mut Vec<Reason>) {
        for (term, domains) in self.pod.placement.anti_affinity.iter().zip(&self.avoided) {
            let Some(domain) = node.labels.get(&term.topology_key) else { continue };
            let is_avoided =
                |other: &&Pod| self.matcher.matches(term, &self.pod.namespace, &other.namespace, &other.labels);
            if domains.contains(domain) || nominated.iter().any(is_avoided) {
                reasons.push(Reason::PodAntiAffinity { key: term.topology_key.clone() });
            }
        }
    }

    fn check_existing_anti_affinity(&self, node: &Node, nominated: &[&Pod], reasons: &mut Vec<Reason>) {
        for ForbiddenDomains { key, namespace, domains } in &self.forbidden {
            if node.labels.get(key).is_some_and(|domain| domains.contains(domain)) {
                reasons.push(Reason::ExistingAntiAffinity { key: key.clone(), namespace: namespace.clone() });
            }
        }
        for other in nominated {
            for term in &other.placement.anti_affinity {
                let key = &term.topology_key;
                if node.labels.get(key).is_some()
                    && self.matcher.matches(term, &other.namespace, &self.pod.namespace, &self.pod.labels)
                {
                    reasons.push(Reason::ExistingAntiAffinity { key: key.clone(), namespace: other.namespace.clone() });
                }
            }
        }
    }
}
