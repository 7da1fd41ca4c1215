//! Which Services a ThirdPartyService fills.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{LabelRequirement, LabelSelector};

/// The Service to make, or those to fill.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.selector) || !(has(self.name) || self.headless || has(self.labels) || has(self.annotations))",
    "message": "a selector fills Services that exist, so it goes with none of name, headless, labels and annotations",
}]))]
pub struct ServiceOptions {
    /// Its name. By default that of the ThirdPartyService.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')",
        "message": "start with a letter, and write lower-case letters, digits or '-', such as db",
    }]))]
    pub name: Option<String>,
    /// Whether it has no cluster IP, so that DNS gives the servers' own addresses. A change makes the Service anew.
    pub headless: bool,
    /// Labels for it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 100))]
    pub labels: BTreeMap<String, String>,
    /// Annotations for it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 100))]
    pub annotations: BTreeMap<String, String>,
    /// Make no Service. Fill those of this namespace that have these labels, no selector of their own, and the
    /// annotation `nodekeep.dev/fill-from` with our name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<ServiceSelector>,
}

/// A label selector, or plain labels as in a Service's own selector.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct ServiceSelector {
    /// Labels that must have exactly these values.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 100))]
    match_labels: BTreeMap<String, String>,
    /// Further tests of labels.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    match_expressions: Vec<LabelRequirement>,
    #[serde(flatten)]
    #[schemars(skip)]
    plain: BTreeMap<String, String>,
}

impl From<&ServiceSelector> for LabelSelector {
    fn from(selector: &ServiceSelector) -> Self {
        let ServiceSelector { mut match_labels, match_expressions, plain } = selector.clone();
        match_labels.extend(plain);
        Self { match_labels, match_expressions }
    }
}
