//! Validates the label selectors and requirements in custom resources, and compiles them for matching.

use std::collections::BTreeMap;

use nodekeep_api::{Finding, LabelOperator, LabelRequirement, LabelSelector, Reason};
use nodekeep_fleet::{Operator, Requirement, Selector, Text};

/// Compiles the selector at the path `field`, or says why it is invalid. An empty selector is invalid.
pub fn compile(field: &str, selector: &LabelSelector) -> Result<Selector, Finding> {
    let mut tests = equalities(&format!("{field}.matchLabels"), &selector.match_labels)?;
    tests.extend(requirements(&format!("{field}.matchExpressions"), &selector.match_expressions)?);
    if tests.is_empty() {
        Err(invalid(field, "the selector is empty: write at least one label"))
    } else {
        Ok(tests.into_iter().collect())
    }
}

/// Writes the requirements of a `-l` selector as a custom resource has them.
pub fn of_requirements<'a>(requirements: impl IntoIterator<Item = &'a Requirement>) -> LabelSelector {
    let expression = |Requirement { key, operator }: &Requirement| {
        let texts = |values: &[Text]| values.iter().map(Text::to_string).collect();
        let (operator, values) = match operator {
            Operator::In(values) => (LabelOperator::In, texts(values)),
            Operator::NotIn(values) => (LabelOperator::NotIn, texts(values)),
            Operator::Exists => (LabelOperator::Exists, Vec::new()),
            Operator::DoesNotExist => (LabelOperator::DoesNotExist, Vec::new()),
            Operator::GreaterThan(bound) => (LabelOperator::Gt, vec![bound.to_string()]),
            Operator::LessThan(bound) => (LabelOperator::Lt, vec![bound.to_string()]),
        };
        LabelRequirement { key: key.to_string(), operator, values }
    };
    LabelSelector {
        match_labels: BTreeMap::new(),
        match_expressions: requirements.into_iter().map(expression).collect(),
    }
}

/// An `InvalidSpec` finding for the field at the path `field`.
pub(crate) fn invalid(field: &str, error: impl std::fmt::Display) -> Finding {
    Reason::InvalidSpec.because(format!("{field}: {error}"))
}

/// Compiles a map such as `matchLabels` into one requirement for each label.
pub(crate) fn equalities(field: &str, labels: &BTreeMap<String, String>) -> Result<Vec<Requirement>, Finding> {
    let equality = |(key, value): (&String, &String)| Requirement::checked(key, Operator::In([value.into()].into()));
    labels.iter().map(equality).collect::<Result<_, _>>().map_err(|error| invalid(field, error))
}

/// Compiles a list such as `matchExpressions`.
pub(crate) fn requirements(field: &str, list: &[LabelRequirement]) -> Result<Vec<Requirement>, Finding> {
    let compile = |(index, entry): (usize, &LabelRequirement)| {
        let field = format!("{field}[{index}]");
        let operator = operator(entry).ok_or_else(|| {
            invalid(&field, "the operators Gt, Lt, Gte and Lte need exactly one whole number in values")
        })?;
        Requirement::checked(&entry.key, operator).map_err(|error| invalid(&field, error))
    };
    list.iter().enumerate().map(compile).collect()
}

/// Returns `None` if a numeric operator does not have exactly one integer value in range.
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
