//! Label selectors, and their text form as `kubectl -l` takes it.

use std::{fmt, str::FromStr};

use crate::{Labels, Text};

/// A label selector: a list of requirements that must all hold. An empty selector matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selector(Box<[Requirement]>);

/// A test of one label.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Requirement {
    /// The label to test.
    pub key: Text,
    /// The condition that the label's value must meet.
    pub operator: Operator,
}

/// A condition on a label's value. An absent label meets only `NotIn` and `DoesNotExist`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Operator {
    /// The value is one of these.
    In(Box<[Text]>),
    /// The value is none of these, or the label is absent.
    NotIn(Box<[Text]>),
    /// The label is present, with any value.
    Exists,
    /// The label is absent.
    DoesNotExist,
    /// The value is an integer greater than this.
    GreaterThan(i64),
    /// The value is an integer less than this.
    LessThan(i64),
}

/// The error for text that is not a valid selector, label key or label value.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SelectorError {
    /// The key breaks Kubernetes' rules.
    #[error("{0:?} is not a label key: write up to 63 letters, digits, '-', '_' or '.', after an optional `domain/`")]
    Key(String),
    /// The value breaks Kubernetes' rules.
    #[error("{0:?} is not a label value: write up to 63 letters, digits, '-', '_' or '.'")]
    Value(String),
    /// The term has none of the known forms.
    #[error("{0:?} is not a selector term: write key=value, key!=value, key in (a,b), key notin (a,b), key or !key")]
    Term(String),
}

impl Selector {
    /// The selector's requirements.
    pub fn requirements(&self) -> &[Requirement] {
        &self.0
    }

    /// Whether `labels` meet every requirement.
    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| requirement.matches(labels))
    }
}

impl FromIterator<Requirement> for Selector {
    fn from_iter<I: IntoIterator<Item = Requirement>>(requirements: I) -> Self {
        Self(requirements.into_iter().collect())
    }
}

impl Requirement {
    /// Creates a requirement, after checking its key and values against Kubernetes' rules for labels.
    pub fn checked(key: &str, operator: Operator) -> Result<Self, SelectorError> {
        check_label_key(key)?;
        if let Operator::In(values) | Operator::NotIn(values) = &operator {
            values.iter().try_for_each(|value| check_label_value(value))?;
        }
        Ok(Self { key: key.into(), operator })
    }

    /// Whether `labels` meet the requirement.
    pub fn matches(&self, labels: &Labels) -> bool {
        self.operator.accepts(labels.get(&self.key))
    }
}

impl Operator {
    pub(crate) fn accepts(&self, value: Option<&Text>) -> bool {
        let number = || value.and_then(|value| value.parse::<i64>().ok());
        match self {
            Operator::In(values) => value.is_some_and(|value| values.contains(value)),
            Operator::NotIn(values) => value.is_none_or(|value| !values.contains(value)),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::GreaterThan(bound) => number().is_some_and(|number| number > *bound),
            Operator::LessThan(bound) => number().is_some_and(|number| number < *bound),
        }
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = &self.key;
        let list = |values: &[Text]| values.iter().map(Text::as_str).collect::<Vec<_>>().join(",");
        match &self.operator {
            Operator::In(values) => write!(f, "{key} in ({})", list(values)),
            Operator::NotIn(values) => write!(f, "{key} notin ({})", list(values)),
            Operator::Exists => write!(f, "{key}"),
            Operator::DoesNotExist => write!(f, "!{key}"),
            Operator::GreaterThan(bound) => write!(f, "{key}>{bound}"),
            Operator::LessThan(bound) => write!(f, "{key}<{bound}"),
        }
    }
}

impl FromStr for Selector {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        // A comma ends a term, unless it is inside the parentheses of `in` or `notin`.
        let mut in_list = false;
        let ends_term = |character| {
            in_list = character == '(' || (in_list && character != ')');
            character == ',' && !in_list
        };
        text.split(ends_term).map(|term| parse_term(term.trim())).collect()
    }
}

fn parse_term(term: &str) -> Result<Requirement, SelectorError> {
    if let Some(key) = term.strip_prefix('!') {
        return Requirement::checked(key.trim(), Operator::DoesNotExist);
    }
    let key_length = term.find(|next: char| next.is_whitespace() || "=!<>()".contains(next)).unwrap_or(term.len());
    let (key, rest) = term.split_at(key_length);
    let operator = parse_operator(rest.trim()).ok_or_else(|| SelectorError::Term(term.into()))?;
    Requirement::checked(key, operator)
}

/// Parses what follows the key in a selector term, such as `=web` or `in (a,b)`.
fn parse_operator(text: &str) -> Option<Operator> {
    let after = |prefix| text.strip_prefix(prefix).map(str::trim);
    let list = |word| {
        let values = after(word)?.strip_prefix('(')?.strip_suffix(')')?;
        Some(values.split(',').map(|value| value.trim().into()).collect())
    };
    if text.is_empty() {
        return Some(Operator::Exists);
    }
    if let Some(value) = after("==").or_else(|| after("=")) {
        return Some(Operator::In([value.into()].into()));
    }
    if let Some(value) = after("!=") {
        return Some(Operator::NotIn([value.into()].into()));
    }
    if let Some(bound) = after(">") {
        return bound.parse().ok().map(Operator::GreaterThan);
    }
    if let Some(bound) = after("<") {
        return bound.parse().ok().map(Operator::LessThan);
    }
    if let Some(values) = list("in") {
        return Some(Operator::In(values));
    }
    list("notin").map(Operator::NotIn)
}

/// Checks that Kubernetes would accept `key` as the key of a label, annotation or taint.
pub fn check_label_key(key: &str) -> Result<(), SelectorError> {
    let is_domain = |domain: &str| {
        let inner = |character: char| character.is_ascii_lowercase() || character.is_ascii_digit() || character == '-';
        domain.len() <= 253 && domain.split('.').all(|part| is_word(part, inner))
    };
    let valid = match key.split_once('/') {
        Some((domain, name)) => is_domain(domain) && is_name(name),
        None => is_name(key),
    };
    if valid { Ok(()) } else { Err(SelectorError::Key(key.into())) }
}

/// Checks that Kubernetes would accept `value` as the value of a label or taint.
pub fn check_label_value(value: &str) -> Result<(), SelectorError> {
    if value.is_empty() || is_name(value) { Ok(()) } else { Err(SelectorError::Value(value.into())) }
}

fn is_name(name: &str) -> bool {
    name.len() <= 63 && is_word(name, |character| character.is_ascii_alphanumeric() || "-_.".contains(character))
}

/// Whether `word` has only `allowed` characters, and starts and ends with a letter or digit.
fn is_word(word: &str, allowed: impl Fn(char) -> bool) -> bool {
    let edge = |character: char| character.is_ascii_alphanumeric();
    word.starts_with(edge) && word.ends_with(edge) && word.chars().all(allowed)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn selectors_match_as_in_kubectl() {
        let labels: Labels = [("a.io/pool", "web"), ("size", "8"), ("blank", "")].into_iter().collect();
        let matches = |text: &str| text.parse::<Selector>().unwrap().matches(&labels);
        #[rustfmt::skip]
        let (hits, misses) = (
            ["", "a.io/pool=web", "a.io/pool == web", "size!=9", "gone!=x", "size", "! gone", "blank=", "size>7",
             "size<9", "size in (7, 8),a.io/pool notin(db,ci)", "gone notin (x)", "blank in ()"],
            [
                "a.io/pool=db",
                "size!=8",
                "gone",
                "!size",
                "gone=",
                "size>8",
                "a.io/pool>1",
                "size=8,gone",
                "gone in (x)",
            ],
        );
        hits.into_iter().for_each(|text| assert!(matches(text), "{text}"));
        misses.into_iter().for_each(|text| assert!(!matches(text), "{text}"));
    }

    #[test]
    fn an_error_names_the_part_at_fault() {
        for (text, expected) in [
            ("a=b,", SelectorError::Key(String::new())),
            ("A.io/b", SelectorError::Key("A.io/b".into())),
            ("!a=b", SelectorError::Key("a=b".into())),
            ("a=b c", SelectorError::Value("b c".into())),
            ("a===b", SelectorError::Value("=b".into())),
            ("x,a in (b", SelectorError::Term("a in (b".into())),
            ("a>b", SelectorError::Term("a>b".into())),
        ] {
            assert_eq!(text.parse::<Selector>(), Err(expected), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn what_parses_prints_as_itself(text in "(a|b|1|é|in|notin|[ ,=!<>()/]){0,7}") {
            if let Ok(selector) = text.parse::<Selector>() {
                let printed: Vec<_> = selector.0.iter().map(Requirement::to_string).collect();
                prop_assert_eq!(printed.join(",").parse(), Ok(selector));
            }
        }

        #[test]
        fn any_text_is_read_or_refused_whatever_surrounds_it(text in r"[a-c0-9 ,=!<>()/._-]{0,30}|\PC{0,12}") {
            prop_assert_eq!(text.parse::<Selector>().ok(), format!(" {text} ").parse().ok());
        }
    }
}
