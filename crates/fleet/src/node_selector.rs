//! Node affinity, and the conversion of selectors from their form in Kubernetes objects.

use crate::{Labels, Node, Operator, Requirement, Selector, Text, wire};

/// A list of node selector terms. A node matches if it meets at least one term.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NodeSelector(Box<[Term]>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Term {
    labels: Selector,
    /// The tests of `metadata.name`, which is the only field that `matchFields` supports.
    name: Box<[Operator]>,
}

impl NodeSelector {
    /// Whether `node` meets at least one term.
    pub fn matches(&self, node: &Node) -> bool {
        self.0.iter().any(|term| {
            term.labels.matches(&node.labels) && term.name.iter().all(|test| test.accepts(Some(&node.name)))
        })
    }

    /// Returns the label selector of each term.
    pub fn terms(&self) -> impl Iterator<Item = &Selector> {
        self.0.iter().map(|term| &term.labels)
    }

    /// Whether the selector has exactly one term, and that term selects one node by name or by hostname label.
    pub(crate) fn names_one_node(&self) -> bool {
        let [term] = &*self.0 else { return false };
        term.name.iter().any(is_one_value) || names_one_host(&term.labels)
    }

    /// Converts a selector and ignores its `matchFields`, as the scheduler does for a volume's node affinity.
    pub(crate) fn by_labels_alone(selector: &wire::NodeSelector) -> Self {
        Self(Self::from(selector).0.into_iter().map(|term| Term { name: [].into(), ..term }).collect())
    }
}

impl From<&wire::NodeSelector> for NodeSelector {
    fn from(selector: &wire::NodeSelector) -> Self {
        // An empty term matches no node, so it is dropped.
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

/// Whether `selector` requires one particular value of the hostname label.
pub(crate) fn names_one_host(selector: &Selector) -> bool {
    let mut requirements = selector.requirements().iter();
    requirements.any(|requirement| *requirement.key == *"kubernetes.io/hostname" && is_one_value(&requirement.operator))
}

/// Converts a label selector. For each of `keys`, as in `matchLabelKeys`, it also requires the value that the key has
/// in `pod_labels`.
pub(crate) fn selector(selector: &wire::LabelSelector, keys: &[String], pod_labels: &Labels) -> Selector {
    let expressions = selector.match_expressions.iter().map(requirement);
    let same_as_pod = keys.iter().filter_map(|key| Some(equality(key, pod_labels.value(key)?)));
    equalities(&selector.match_labels).chain(expressions).chain(same_as_pod).collect()
}

pub(crate) fn equalities(pairs: &[wire::Pair]) -> impl Iterator<Item = Requirement> {
    pairs.iter().map(|pair| equality(&pair.key, &pair.value))
}

fn equality(key: &str, value: &str) -> Requirement {
    Requirement { key: key.into(), operator: Operator::In([value.into()].into()) }
}

/// Converts a match expression. An invalid expression matches nothing, as in the scheduler.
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
