//! A DisruptionPolicy, checked and ready to apply to nodes.

use std::collections::BTreeMap;

use nodekeep_api::{
    DisruptionPolicySpec, Drain, Due, Finding, LabelOperator, LabelRequirement, Mode, Provider, Reason,
};
use nodekeep_fleet::{Operator, Requirement, Selector, Text};

use super::{Obstacle, drift::Expectation, pace::Pace};

/// A policy whose selector is sound.
pub(super) struct Pool {
    pub(super) selector: Selector,
    pub(super) due: Due,
    /// A fault here stops only the drift check.
    pub(super) expectation: Result<Expectation, Finding>,
    pub(super) mode: Mode,
    /// A fault here stops every start.
    pub(super) pace: Result<Pace, Obstacle>,
    pub(super) drain: Drain,
    pub(super) provider: Option<Provider>,
}

impl Pool {
    pub(super) fn new(spec: &DisruptionPolicySpec) -> Result<Self, Finding> {
        let selector = &spec.node_selector;
        let mut tests = equalities("spec.nodeSelector.matchLabels", &selector.match_labels)?;
        tests.extend(requirements("spec.nodeSelector.matchExpressions", &selector.match_expressions)?);
        if tests.is_empty() {
            return Err(invalid("spec.nodeSelector", "it is empty: write at least one label"));
        }
        // The API server refuses these, but has not seen a file that is only previewed.
        let (drain, provider) = (&spec.drain, spec.provider.as_ref());
        let lengths = [
            ("drain.timeout", Some(drain.timeout)),
            ("drain.forceAfter", drain.force_after),
            ("provider.timeout", provider.map(|it| it.timeout)),
        ];
        if let Some((field, _)) =
            lengths.into_iter().find(|(_, length)| length.is_some_and(|length| length.get().is_zero()))
        {
            return Err(invalid(&format!("spec.{field}"), "write a duration above zero"));
        }
        if spec.mode == Mode::Enforce && provider.is_none() {
            return Err(invalid("spec.provider", "mode Enforce needs one, such as provider: {type: DrainOnly}"));
        }
        let expectation = Expectation::new(&spec.due.expect.clone().unwrap_or_default());
        Ok(Self {
            selector: tests.into_iter().collect(),
            due: spec.due.clone(),
            expectation,
            mode: spec.mode,
            pace: Pace::new(&spec.pace),
            drain: spec.drain.clone(),
            provider: spec.provider.clone(),
        })
    }

    pub(super) fn baseline(&self) -> Option<&str> {
        self.due.expect.as_ref()?.baseline.as_deref()
    }
}

pub(super) fn invalid(field: &str, fault: impl std::fmt::Display) -> Finding {
    Reason::InvalidSpec.because(format!("{field}: {fault}"))
}

pub(super) fn equalities(field: &str, labels: &BTreeMap<String, String>) -> Result<Vec<Requirement>, Finding> {
    let equality = |(key, value): (&String, &String)| Requirement::checked(key, Operator::In([value.into()].into()));
    labels.iter().map(equality).collect::<Result<_, _>>().map_err(|error| invalid(field, error))
}

pub(super) fn requirements(field: &str, list: &[LabelRequirement]) -> Result<Vec<Requirement>, Finding> {
    let compile = |(index, entry): (usize, &LabelRequirement)| {
        let field = format!("{field}[{index}]");
        let operator = operator(entry).ok_or_else(|| invalid(&field, "Gt, Lt, Gte and Lte need one whole number"))?;
        Requirement::checked(&entry.key, operator).map_err(|error| invalid(&field, error))
    };
    list.iter().enumerate().map(compile).collect()
}

fn operator(requirement: &LabelRequirement) -> Option<Operator> {
    let values = || requirement.values.iter().map(Text::from).collect();
    let bound = || match requirement.values.as_slice() {
        [only] => only.parse::<i64>().ok(),
        _ => None,
    };
    Some(match requirement.operator {
        LabelOperator::In => Operator::In(values()),
        LabelOperator::NotIn => Operator::NotIn(values()),
        LabelOperator::Exists => Operator::Exists,
        LabelOperator::DoesNotExist => Operator::DoesNotExist,
        LabelOperator::Gt => Operator::GreaterThan(bound()?),
        LabelOperator::Lt => Operator::LessThan(bound()?),
        LabelOperator::Gte => Operator::GreaterThan(bound()?.checked_sub(1)?),
        LabelOperator::Lte => Operator::LessThan(bound()?.checked_add(1)?),
    })
}
