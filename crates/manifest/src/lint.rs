//! Catches mistakes in a pod's spec that would silently change where the pod fits.
//!
//! A custom resource may add its own fields to a pod template, so only the fields that fit reads are checked here. For a
//! built-in kind, `schema` has checked every field already, and this module adds only the values of enums.

use serde_json::Value;

use crate::{FieldError, spelling::near_miss};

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
        "nodeAffinity" | "podAffinity" | "podAntiAffinity" => &[PREFERRED, REQUIRED],
        REQUIRED => &["labelSelector", "namespaceSelector", "namespaces", "nodeSelectorTerms", "topologyKey"],
        "topologySpreadConstraints" => &[
            "labelSelector",
            "maxSkew",
            "minDomains",
            "nodeAffinityPolicy",
            "nodeTaintsPolicy",
            "topologyKey",
            "whenUnsatisfiable",
        ],
        "nodeSelectorTerms" | "labelSelector" | "namespaceSelector" => {
            &["matchExpressions", "matchFields", "matchLabels"]
        }
        "matchExpressions" | "matchFields" => &["operator", "values"],
        "tolerations" => &["effect", "operator", "value"],
        _ => &[],
    }
}

const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// Returns the allowed values of an enum field. The list is empty for any other field.
fn choices_of(parent: &str, field: &str) -> &'static [&'static str] {
    match (parent, field) {
        ("tolerations", "operator") => &["Equal", "Exists", "Gt", "Lt"],
        ("tolerations", "effect") => &["NoSchedule", "PreferNoSchedule", "NoExecute"],
        (_, "operator") => &["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"],
        (_, "nodeAffinityPolicy" | "nodeTaintsPolicy") => &["Honor", "Ignore"],
        (_, "protocol") => &["TCP", "UDP", "SCTP"],
        (_, "restartPolicy") => &["Always", "OnFailure", "Never"],
        (_, "whenUnsatisfiable") => &["DoNotSchedule", "ScheduleAnyway"],
        _ => &[],
    }
}

/// Returns where a field belongs, if it is one that fit reads and it was written directly in a container.
fn right_place(parent: &str, field: &str) -> Option<&'static str> {
    if !matches!(parent, "containers" | "initContainers") {
        return None;
    }
    match field {
        "limits" | "requests" => Some("under resources"),
        "affinity" | "nodeSelector" | "tolerations" | "topologySpreadConstraints" => Some("in the pod's spec"),
        _ => None,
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
    // No field of `resources` holds a single value, so a quantity there is a request or a limit at the wrong level.
    if parent == "resources" && !known.contains(&name) && (field.is_string() || field.is_number()) {
        return Err(FieldError::new("unknown field: write it under requests or limits"));
    }
    if let Some(place) = right_place(parent, name) {
        return Err(FieldError::new(format!("unknown field: it belongs {place}")));
    }
    if !known.contains(&name) {
        // An unknown field is an error only if it looks like a typo of a known one.
        return match near_miss(name, known.iter().copied()) {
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
