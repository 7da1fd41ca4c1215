//! Tells from an object's API group and kind whether it may run pods.

use serde_json::Value;

/// Custom resources whose kinds end in these words configure something that already runs.
const CONFIGURATION_SUFFIXES: &[&str] = &[
    "Advertisement",
    "AppProject",
    "Authentication",
    "Binding",
    "Certificate",
    "Class",
    "Filter",
    "Grant",
    "IPAddressPool",
    "Issuer",
    "Middleware",
    "Monitor",
    "Policy",
    "Probe",
    "Role",
    "Route",
    "Rule",
    "Secret",
    "SecretStore",
    "ServiceEntry",
    "VirtualService",
];

/// The kinds that run pods, although their group or their name suggests otherwise.
const EXCEPTIONS: [(&str, &str); 3] =
    [("gateway.networking.k8s.io", "Gateway"), ("nvidia.com", "ClusterPolicy"), ("mellanox.com", "NicClusterPolicy")];

/// Returns the object's API group, which is empty for the core group and for an object with no `apiVersion`.
pub(super) fn group(object: &Value) -> &str {
    let version = object.get("apiVersion").and_then(Value::as_str).unwrap_or_default();
    version.split_once('/').map_or("", |(group, _)| group)
}

/// Whether objects of this kind are patterns for other objects, and so run no pods of their own.
pub(super) fn is_blueprint(kind: &str) -> bool {
    ["Composition", "Definition", "Runtime", "Template"].iter().any(|suffix| kind.ends_with(suffix))
}

/// Whether the object is a custom resource for which an operator may create pods. An unknown kind may.
pub(super) fn operator_may_run_pods(group: &str, kind: &str) -> bool {
    if EXCEPTIONS.contains(&(group, kind)) {
        return true;
    }
    let is_of_kubernetes = !group.contains('.') || group.ends_with(".k8s.io");
    !is_of_kubernetes && !CONFIGURATION_SUFFIXES.iter().any(|suffix| kind.ends_with(suffix))
}
