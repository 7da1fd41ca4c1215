//! Label selectors, in the same form as Kubernetes' own.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Selects the objects whose labels meet all of `matchLabels` and `matchExpressions`. It must not be empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.matchLabels) && size(self.matchLabels) > 0 || \
             has(self.matchExpressions) && size(self.matchExpressions) > 0",
    "message": "an empty selector would select everything: write at least one label, \
                such as matchLabels: {pool: workers}",
}]))]
pub struct LabelSelector {
    /// The labels that an object must have, with exactly these values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 100))]
    pub match_labels: BTreeMap<String, String>,
    /// The requirements that an object's labels must all meet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub match_expressions: Vec<LabelRequirement>,
}

/// A requirement on one label. An object that lacks the label meets only NotIn and DoesNotExist.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!(self.operator in ['In', 'NotIn']) || has(self.values) && size(self.values) > 0",
    "message": "the operators In and NotIn need at least one value, such as values: [a, b]",
}, {
    "rule": "!(self.operator in ['Exists', 'DoesNotExist']) || !has(self.values) || size(self.values) == 0",
    "message": "the operators Exists and DoesNotExist take no values: remove the values, or use In or NotIn",
}, {
    "rule": "!(self.operator in ['Gt', 'Lt', 'Gte', 'Lte']) || has(self.values) && size(self.values) == 1 && \
             self.values[0].matches('^[0-9]{1,18}$')",
    "message": "the operators Gt, Lt, Gte and Lte need exactly one whole number, such as values: ['4']",
}]))]
pub struct LabelRequirement {
    /// The key of the label that the requirement applies to.
    #[schemars(length(min = 1, max = 317))]
    pub key: String,
    /// How the label is compared with `values`.
    ///
    /// - `In`: The label's value is one of `values`.
    /// - `NotIn`: The label is absent, or its value is none of `values`.
    /// - `Exists`: The label is present.
    /// - `DoesNotExist`: The label is absent.
    /// - `Gt`: The label's value is an integer greater than the given value.
    /// - `Lt`: The label's value is an integer less than the given value.
    /// - `Gte`: The label's value is an integer greater than or equal to the given value.
    /// - `Lte`: The label's value is an integer less than or equal to the given value.
    pub operator: LabelOperator,
    /// The values to compare the label with. In and NotIn need at least one. Gt, Lt, Gte and Lte need exactly one whole
    /// number. Exists and DoesNotExist take none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 500), inner(length(max = 63)))]
    pub values: Vec<String>,
}

/// How a label is compared with the values of a requirement.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum LabelOperator {
    /// The label's value is one of `values`.
    In,
    /// The label is absent, or its value is none of `values`.
    NotIn,
    /// The label is present.
    Exists,
    /// The label is absent.
    DoesNotExist,
    /// The label's value is an integer greater than the given value.
    Gt,
    /// The label's value is an integer less than the given value.
    Lt,
    /// The label's value is an integer greater than or equal to the given value.
    Gte,
    /// The label's value is an integer less than or equal to the given value.
    Lte,
}
