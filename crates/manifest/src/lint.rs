//! Catches typos in a pod's spec that would silently change where the pod fits. The API server would reject them too.

use serde_json::Value;

use crate::FieldError;

/// Returns the known fields of the map under the key `parent`. The list is empty for a map that is not checked, because
/// a typo in it would not affect fit or would be noticed anyway.
fn fields_of(parent: &str) -> &'static [&'static str] {
    match parent {
        "spec" => &[
            "affinity",
            "containers",
            "hostNetwork",
            "initContainers",
            "nodeName",
            "nodeSelector",
            "resourceClaims",
            "resources",
            "runtimeClassName",
            "schedulerName",
            "tolerations",
            "topologySpreadConstraints",
            "volumes",
        ],
        "containers" | "initContainers" => &["ports", "resources", "restartPolicy"],
        "ports" => &["containerPort", "hostIP", "hostPort", "protocol"],
        "resources" => &["claims", "limits", "requests"],
        "affinity" => &["nodeAffinity", "podAffinity", "podAntiAffinity"],
        "nodeAffinity" | "podAffinity" | "podAntiAffinity" => &[REQUIRED],
        REQUIRED => &["labelSelector", "namespaceSelector", "namespaces", "nodeSelectorTerms", "topologyKey"],
        "topologySpreadConstraints" => &["labelSelector", "maxSkew", "minDomains", "topologyKey", "whenUnsatisfiable"],
        "nodeSelectorTerms" | "labelSelector" | "namespaceSelector" => {
            &["matchExpressions", "matchFields", "matchLabels"]
        }
        "matchExpressions" | "matchFields" => &["operator", "values"],
        "tolerations" => &["effect", "operator", "value"],
        _ => &[],
    }
}

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// Returns the allowed values of an enum field. The list is empty for any other field.
fn choices_of(parent: &str, field: &str) -> &'static [&'static str] {
    match (parent, field) {
        ("tolerations", "operator") => &["Equal", "Exists", "Gt", "Lt"],
        ("tolerations", "effect") => &["NoSchedule", "PreferNoSchedule", "NoExecute"],
        (_, "operator") => &["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"],
        (_, "whenUnsatisfiable") => &["DoNotSchedule", "ScheduleAnyway"],
        _ => &[],
    }
}

/// Checks `value`, which is under the key `parent`, for misspelled fields and invalid enum values.
pub(crate) fn check(value: &Value, parent: &str) -> Result<(), FieldError> {
    let known = fields_of(parent);
    if known.is_empty() {
        return Ok(());
    }
    match value {
        Value::Array(items) => {
            (0..).zip(items).try_for_each(|(index, item)| check(item, parent).map_err(|error| error.at_index(index)))
        }
        Value::Object(fields) => fields
            .iter()
            .try_for_each(|(name, field)| check_field(name, field, parent).map_err(|error| error.under(&[name]))),
        _ => Ok(()),
    }
}

fn check_field(name: &str, field: &Value, parent: &str) -> Result<(), FieldError> {
    let known = fields_of(parent);
    if parent == "resources" && !known.contains(&name) {
        return Err(FieldError::new("unknown field: write it under requests or limits"));
    }
    if !known.contains(&name) {
        let is_close = |other: &&&str| {
            name.len() < 64 && strsim::osa_distance(&name.to_lowercase(), &other.to_lowercase()) <= 1 + other.len() / 10
        };
        // An unknown field is an error only if it looks like a typo of a known one.
        return match known.iter().find(is_close) {
            Some(meant) => Err(FieldError::new(format!("unknown field: did you mean {meant}?"))),
            None => Ok(()),
        };
    }
    let choices = choices_of(parent, name);
    if let Some(given) = field.as_str()
        && !given.is_empty()
        && !choices.is_empty()
        && !choices.contains(&given)
    {
        return Err(FieldError::new(format!("write one of {}", choices.join(", "))));
    }
    check(field, name)
}
