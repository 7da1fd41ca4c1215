//! Whether a node differs from what its policy expects.

use nodekeep_api::{self as api, Expect, Finding, NodeBaselineSpec, Reason};
use nodekeep_fleet::{Labels, Node, Requirement, System, Taint, TaintEffect, check_label_key, check_label_value};
use wildmatch::WildMatch;

use crate::selector::{equalities, invalid, requirements};

/// `spec.due.expect`, validated. An invalid key is an error, or no node could match it and the whole pool would drift.
pub(crate) struct Expectation {
    labels: Labels,
    annotations: Labels,
    taints: Vec<Taint>,
    requirements: Vec<Requirement>,
}

impl Expectation {
    pub(crate) fn new(expect: &Expect) -> Result<Self, Finding> {
        equalities("spec.due.expect.labels", &expect.labels)?;
        for key in expect.annotations.keys() {
            // The keys of annotations, unlike those of labels, may have capitals in their domain.
            check_label_key(&key.to_ascii_lowercase())
                .map_err(|error| invalid("spec.due.expect.annotations", error))?;
        }
        Ok(Self {
            labels: expect.labels.iter().collect(),
            annotations: expect.annotations.iter().collect(),
            taints: expect.taints.iter().map(taint).collect::<Result<_, _>>()?,
            requirements: requirements("spec.due.expect.requirements", &expect.requirements)?,
        })
    }

    pub(crate) fn has_taint(&self, taint: &Taint) -> bool {
        self.taints.contains(taint)
    }

    /// The first way in which `node` differs.
    pub(crate) fn drift(&self, node: &Node) -> Option<Finding> {
        if let Some(difference) = first_difference("label", &self.labels, &node.labels) {
            return Some(Reason::MetadataDrifted.because(difference));
        }
        if let Some(difference) = first_difference("annotation", &self.annotations, &node.annotations) {
            return Some(Reason::MetadataDrifted.because(difference));
        }
        if let Some(missing) = self.taints.iter().find(|taint| !node.taints.contains(taint)) {
            return Some(Reason::MetadataDrifted.because(format!("taint {missing} is missing")));
        }
        let failed = self.requirements.iter().find(|requirement| !requirement.matches(&node.labels))?;
        Some(Reason::RequirementsDrifted.because(format!("the node's labels fail the requirement `{failed}`")))
    }
}

fn taint(taint: &api::Taint) -> Result<Taint, Finding> {
    let checked = check_label_key(&taint.key).and_then(|()| check_label_value(&taint.value));
    checked.map_err(|error| invalid("spec.due.expect.taints", error))?;
    let effect = match taint.effect {
        api::TaintEffect::NoSchedule => TaintEffect::NoSchedule,
        api::TaintEffect::PreferNoSchedule => TaintEffect::PreferNoSchedule,
        api::TaintEffect::NoExecute => TaintEffect::NoExecute,
    };
    Ok(Taint { key: (&taint.key).into(), value: (&taint.value).into(), effect })
}

fn first_difference(what: &str, expected: &Labels, actual: &Labels) -> Option<String> {
    let (key, value) = expected.iter().find(|(key, value)| actual.get(key) != Some(value))?;
    Some(match actual.get(key) {
        Some(other) => format!("{what} {key} is \"{other:.80}\", not \"{value:.80}\""),
        None => format!("{what} {key} is missing"),
    })
}

type Field = fn(&System) -> &str;

/// A NodeBaseline with its patterns compiled.
pub(crate) struct Baseline {
    name: String,
    patterns: Vec<(&'static str, Field, WildMatch)>,
}

impl Baseline {
    pub(crate) fn new(name: &str, spec: &NodeBaselineSpec) -> Self {
        let fields: [(_, Field, _); 4] = [
            ("kubeletVersion", |system| &system.kubelet_version, &spec.kubelet_version),
            ("osImage", |system| &system.os_image, &spec.os_image),
            ("kernelVersion", |system| &system.kernel_version, &spec.kernel_version),
            ("containerRuntimeVersion", |system| &system.container_runtime_version, &spec.container_runtime_version),
        ];
        let compile =
            |(name, field, pattern): (_, _, &Option<String>)| Some((name, field, WildMatch::new(pattern.as_ref()?)));
        Self { name: name.into(), patterns: fields.into_iter().filter_map(compile).collect() }
    }

    /// The first field that differs. A field that the kubelet has not reported is skipped.
    pub(crate) fn drift(&self, node: &Node) -> Option<Finding> {
        for (name, field, pattern) in &self.patterns {
            let actual = field(&node.system);
            if !actual.is_empty() && !pattern.matches(actual) {
                let message = format!("{name} is \"{actual:.80}\", and NodeBaseline {} wants \"{pattern}\"", self.name);
                return Some(Reason::BaselineDrifted.because(message));
            }
        }
        None
    }
}
