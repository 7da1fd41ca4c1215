//! The options for the Services that a ThirdPartyService fills with endpoints.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{LabelRequirement, LabelSelector};

/// Configures the Service that the controller creates, or selects existing Services to fill with endpoints.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.selector) || !(has(self.name) || self.headless || has(self.labels) || has(self.annotations))",
    "message": "a selector fills existing Services, so it cannot be combined with name, headless, labels or annotations",
}]))]
pub struct ServiceOptions {
    /// The name of the Service. The default is the name of the ThirdPartyService.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')",
        "message": "start with a letter or digit, and write lower-case letters, digits or '-', such as db",
    }]))]
    pub name: Option<String>,
    /// Whether the Service is headless. A headless Service has no cluster IP, so DNS returns the servers' own
    /// addresses. Changing this field deletes and recreates the Service.
    pub headless: bool,
    /// The labels that the controller sets on the Service.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 100))]
    pub labels: BTreeMap<String, String>,
    /// The annotations that the controller sets on the Service.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 100))]
    pub annotations: BTreeMap<String, String>,
    /// If a selector is set, the controller creates no Service. It fills the existing Services in this namespace that
    /// match the selector, have no pod selector of their own, and have the annotation `nodekeep.dev/fill-from` set to
    /// the name of this ThirdPartyService.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<ServiceSelector>,
}

/// A label selector. It may also be written as a plain map of labels, like the selector of a Service.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct ServiceSelector {
    /// A Service matches only if it has each of these labels with exactly this value.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 100))]
    match_labels: BTreeMap<String, String>,
    /// A Service matches only if its labels meet each of these requirements.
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
