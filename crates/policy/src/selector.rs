//! The label selectors and requirements of our resources, checked.

use std::collections::BTreeMap;

use nodekeep_api::{Finding, LabelOperator, LabelRequirement, LabelSelector, Reason};
use nodekeep_fleet::{Operator, Requirement, Selector, Text};

/// The selector at `field`, or what is wrong with it. An empty one is a fault.
pub fn compile(field: &str, selector: &LabelSelector) -> Result<Selector, Finding> {
    let mut tests = equalities(&format!("{field}.matchLabels"), &selector.match_labels)?;
    tests.extend(requirements(&format!("{field}.matchExpressions"), &selector.match_expressions)?);
    if tests.is_empty() {
        Err(invalid(field, "it is empty: write at least one label"))
    } else {
        Ok(tests.into_iter().collect())
    }
}

pub(crate) fn invalid(field: &str, fault: impl std::fmt::Display) -> Finding {
    Reason::InvalidSpec.because(format!("{field}: {fault}"))
}

pub(crate) fn equalities(field: &str, labels: &BTreeMap<String, String>) -> Result<Vec<Requirement>, Finding> {
    let equality = |(key, value): (&String, &String)| Requirement::checked(key, Operator::In([value.into()].into()));
    labels.iter().map(equality).collect::<Result<_, _>>().map_err(|error| invalid(field, error))
}

pub(crate) fn requirements(field: &str, list: &[LabelRequirement]) -> Result<Vec<Requirement>, Finding> {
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
