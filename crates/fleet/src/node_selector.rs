//! Node affinity, and selectors as objects carry them.

use crate::{Labels, Node, Operator, Requirement, Selector, Text, wire};

/// Terms of which a node must meet one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NodeSelector(Box<[Term]>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Term {
    labels: Selector,
    /// Tests of `metadata.name`, the one field that can be selected on.
    name: Box<[Operator]>,
}

impl NodeSelector {
    /// Whether `node` meets a term.
    pub fn matches(&self, node: &Node) -> bool {
        self.0.iter().any(|term| {
            term.labels.matches(&node.labels) && term.name.iter().all(|test| test.accepts(Some(&node.name)))
        })
    }

    /// The tests of labels in each of its terms.
    pub fn terms(&self) -> impl Iterator<Item = &Selector> {
        self.0.iter().map(|term| &term.labels)
    }

    /// Whether it has one term, which names one node by its name or its host name.
    pub(crate) fn names_one_node(&self) -> bool {
        let [term] = &*self.0 else { return false };
        term.name.iter().any(is_one_value) || names_one_host(&term.labels)
    }

    /// As the scheduler reads a volume's affinity.
    pub(crate) fn by_labels_alone(selector: &wire::NodeSelector) -> Self {
        Self(Self::from(selector).0.into_iter().map(|term| Term { name: [].into(), ..term }).collect())
    }
}

impl From<&wire::NodeSelector> for NodeSelector {
    fn from(selector: &wire::NodeSelector) -> Self {
        // A term with nothing in it matches no node.
        let terms = selector
            .node_selector_terms
            .iter()
            .filter(|term| term.match_expressions.len() + term.match_fields.len() > 0);
        let terms = terms.map(|term| Term {
            labels: term.match_expressions.iter().map(requirement).collect(),
            name: term.match_fields.iter().map(|field| requirement(field).operator).collect(),
        });
        Self(terms.collect())
    }
}

fn is_one_value(operator: &Operator) -> bool {
    matches!(operator, Operator::In(values) if values.len() == 1)
}

pub(crate) fn names_one_host(selector: &Selector) -> bool {
    let mut requirements = selector.requirements().iter();
    requirements.any(|requirement| *requirement.key == *"kubernetes.io/hostname" && is_one_value(&requirement.operator))
}

/// A label selector, and the labels of `own` that `keys` name.
pub(crate) fn selector(selector: &wire::LabelSelector, keys: &[String], own: &Labels) -> Selector {
    let of_own = keys.iter().filter_map(|key| Some(equality(key, own.value(key)?)));
    equalities(&selector.match_labels).chain(selector.match_expressions.iter().map(requirement)).chain(of_own).collect()
}

pub(crate) fn equalities(pairs: &[wire::Pair]) -> impl Iterator<Item = Requirement> {
    pairs.iter().map(|pair| equality(&pair.key, &pair.value))
}

fn equality(key: &str, value: &str) -> Requirement {
    Requirement { key: key.into(), operator: Operator::In([value.into()].into()) }
}

/// As with the scheduler, an expression that makes no sense matches nothing.
fn requirement(expression: &wire::Expression) -> Requirement {
    let values = || expression.values.iter().map(Text::from).collect();
    let bound = expression.values.first().and_then(|bound| bound.parse().ok());
    let operator = match (expression.operator.as_str(), bound) {
        ("In", _) => Operator::In(values()),
        ("NotIn", _) => Operator::NotIn(values()),
        ("Exists", _) => Operator::Exists,
        ("DoesNotExist", _) => Operator::DoesNotExist,
        ("Gt", Some(bound)) => Operator::GreaterThan(bound),
        ("Lt", Some(bound)) => Operator::LessThan(bound),
        _ => Operator::In([].into()),
    };
    Requirement { key: Text::from(&expression.key), operator }
}
