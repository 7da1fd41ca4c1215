//! The findings of a preflight, and how those of one workload are put together.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use nodekeep_api::{BlockerCode, BlockingObject};
use nodekeep_fleet::{Entry, Labels, Pod, Store, Text};
use serde::Serialize;

use super::RelatedObjects;

/// How much a finding matters. The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Severity {
    /// A node would never finish.
    Blocks,
    /// The rotation would go on, and hurt a workload.
    Harms,
    /// The rotation may be slow, or may disturb something.
    Note,
}

/// What a finding is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum FindingCode {
    /// A workload would have no Ready pod.
    Outage,
    /// An eviction would fail a Job for good.
    JobLost,
    /// Data on a node's disk would be lost.
    DataLost,
    /// An admission webhook that fails closed would have no Ready pod.
    WebhookOutage,
    /// A pod may take very long to stop.
    LongGracePeriod,
    /// A PodDisruptionBudget lets only one node of the pool drain at a time.
    OneNodeAtATime,
    /// `drain.replaceFirst` starts the successor of a pod before the pod is evicted.
    ReplacedFirst,
    /// The controller would show this blocker.
    #[serde(untagged)]
    Blocker(BlockerCode),
}

impl fmt::Display for FindingCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Blocker(code) => write!(f, "{code:?}"),
            other => write!(f, "{other:?}"),
        }
    }
}

/// One problem of one workload, or of a node or policy if no workload is at fault.
#[derive(Debug, Serialize)]
pub struct Finding {
    /// How much the finding matters.
    pub severity: Severity,
    /// The stable code of the finding.
    pub code: FindingCode,
    /// The namespace of the object. It is empty for a cluster-scoped object.
    pub namespace: String,
    /// The kind of the object.
    pub kind: String,
    /// The name of the object.
    pub name: String,
    /// The value of the owner label, if one was asked for and is set.
    pub owner: Option<String>,
    /// The nodes that the finding affects.
    pub nodes: BTreeSet<Text>,
    /// A sentence that says what would happen.
    pub message: String,
    /// A sentence that says what to do.
    pub fix: String,
}

/// What a finding says.
pub(super) struct Problem {
    pub(super) severity: Severity,
    pub(super) code: FindingCode,
    pub(super) message: String,
    pub(super) fix: String,
}

/// The object that a finding is filed under.
#[derive(Clone, Copy)]
pub(super) enum Subject<'a> {
    /// The workload of this pod.
    WorkloadOf(&'a Pod),
    /// An object that is no workload, with its labels if they are known.
    Object(&'a BlockingObject, Option<&'a Labels>),
}

/// Collects findings. A workload gets one for each code, which lists all the nodes and has the words that came first.
pub(super) struct Findings<'a> {
    pub(super) related: &'a RelatedObjects,
    namespaces: &'a Store<Entry<Labels>>,
    owner_label: Option<&'a str>,
    by_object: BTreeMap<BlockingObject, Vec<Finding>>,
}

impl<'a> Findings<'a> {
    pub(super) fn new(
        related: &'a RelatedObjects,
        namespaces: &'a Store<Entry<Labels>>,
        owner_label: Option<&'a str>,
    ) -> Self {
        Self { related, namespaces, owner_label, by_object: BTreeMap::new() }
    }

    pub(super) fn add<'n>(
        &mut self,
        subject: Subject<'_>,
        nodes: impl IntoIterator<Item = &'n Text>,
        problem: Problem,
    ) {
        let (object, labels) = match subject {
            Subject::WorkloadOf(pod) => (self.related.workload_of(pod), Some(&*pod.labels)),
            Subject::Object(object, labels) => (object.clone(), labels),
        };
        let owner = self.owner_of(&object, labels);
        let BlockingObject { kind, namespace, name } = object.clone();
        let Problem { severity, code, message, fix } = problem;
        let findings = self.by_object.entry(object).or_default();
        let nodes = nodes.into_iter().cloned();
        match findings.iter_mut().find(|finding| (finding.severity, finding.code) == (severity, code)) {
            Some(finding) => finding.nodes.extend(nodes),
            None => {
                findings.push(Finding {
                    severity,
                    code,
                    namespace,
                    kind,
                    name,
                    owner,
                    nodes: nodes.collect(),
                    message,
                    fix,
                });
            }
        }
    }

    /// The pod's labels stand in for those of a workload that was not read, such as a custom resource.
    fn owner_of(&self, object: &BlockingObject, labels: Option<&Labels>) -> Option<String> {
        let label = self.owner_label?;
        let of_workload = self.related.label_of(object, label).or_else(|| labels?.value(label));
        Some(of_workload.or_else(|| self.namespaces.facts("", &object.namespace)?.value(label))?.into())
    }

    /// Changes each finding of the pod's workload.
    pub(super) fn edit(&mut self, pod: &Pod, edit: impl FnMut(&mut Finding)) {
        self.by_object.get_mut(&self.related.workload_of(pod)).into_iter().flatten().for_each(edit);
    }

    /// Whether the pod's workload has a finding that satisfies `test`.
    pub(super) fn has(&self, pod: &Pod, test: impl Fn(&Finding) -> bool) -> bool {
        self.by_object.get(&self.related.workload_of(pod)).is_some_and(|findings| findings.iter().any(test))
    }

    /// Within a severity, the findings of a workload stay together. Outages come before the other harms, and then the
    /// workloads that affect the most nodes come first.
    pub(super) fn into_sorted(self) -> Vec<Finding> {
        let mut groups = Vec::new();
        for mut findings in self.by_object.into_values() {
            findings.sort_by_key(|finding| (finding.severity, finding.code));
            while let Some(severity) = findings.first().map(|finding| finding.severity) {
                groups.push(findings.extract_if(.., |finding| finding.severity == severity).collect::<Vec<_>>());
            }
        }
        groups.sort_by_cached_key(|group| {
            let most_nodes = Reverse(group.iter().map(|finding| finding.nodes.len()).max());
            group.first().map(|it| {
                let harm = (it.severity == Severity::Harms).then_some(it.code);
                (it.severity, harm, most_nodes, it.namespace.clone(), it.name.clone())
            })
        });
        groups.into_iter().flatten().collect()
    }
}

/// A count with its noun, such as `1 pod` or `3 pods`.
pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
