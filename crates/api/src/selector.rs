//! Label selectors, in the shape that Kubernetes gives them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Selects the objects whose labels meet everything here. It may not be empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.matchLabels) && size(self.matchLabels) > 0 || \
             has(self.matchExpressions) && size(self.matchExpressions) > 0",
    "message": "an empty selector would select everything: write at least one label, \
                such as matchLabels: {pool: workers}",
}]))]
pub struct LabelSelector {
    /// Labels that must have exactly these values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 100))]
    pub match_labels: BTreeMap<String, String>,
    /// Further tests of labels.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub match_expressions: Vec<LabelRequirement>,
}

/// A test of one label. An absent label passes only NotIn and DoesNotExist.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!(self.operator in ['In', 'NotIn']) || has(self.values) && size(self.values) > 0",
    "message": "In and NotIn need at least one value, such as values: [a, b]",
}, {
    "rule": "!(self.operator in ['Exists', 'DoesNotExist']) || !has(self.values) || size(self.values) == 0",
    "message": "Exists and DoesNotExist take no values: remove them, or write In or NotIn",
}, {
    "rule": "!(self.operator in ['Gt', 'Lt', 'Gte', 'Lte']) || has(self.values) && size(self.values) == 1 && \
             self.values[0].matches('^[0-9]{1,18}$')",
    "message": "Gt, Lt, Gte and Lte need one whole number, such as values: ['4']",
}]))]
pub struct LabelRequirement {
    /// The label to test.
    #[schemars(length(min = 1, max = 317))]
    pub key: String,
    /// How to test it.
    pub operator: LabelOperator,
    /// What to test it against.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 500), inner(length(max = 63)))]
    pub values: Vec<String>,
}

/// How a label is tested.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum LabelOperator {
    /// Its value is one of `values`.
    In,
    /// It is absent, or its value is none of `values`.
    NotIn,
    /// It is present.
    Exists,
    /// It is absent.
    DoesNotExist,
    /// Its value is an integer above the one given.
    Gt,
    /// Its value is an integer below the one given.
    Lt,
    /// Its value is an integer not below the one given.
    Gte,
    /// Its value is an integer not above the one given.
    Lte,
}
