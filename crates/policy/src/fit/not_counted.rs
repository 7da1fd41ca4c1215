//! The parts of its input that a fit answer leaves out.

use schemars::JsonSchema;
use serde::Serialize;

/// Something that may change the answer, and was not counted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct NotCounted {
    /// The object's kind, such as `Prometheus`.
    pub kind: String,
    /// The object's namespace. It is empty if the entry is about every namespace.
    pub namespace: String,
    /// The object's name. It is empty if the entry is about every object of the kind.
    pub name: String,
    /// What was left out, and why.
    pub message: String,
}

impl NotCounted {
    /// Creates an entry for one object, or for a whole kind if `name` is empty.
    pub fn new(kind: &str, namespace: &str, name: &str, message: impl Into<String>) -> Self {
        Self { kind: kind.into(), namespace: namespace.into(), name: name.into(), message: message.into() }
    }

    /// Names the object as in `Prometheus monitoring/main`, or only its kind if the entry has no name.
    pub fn subject(&self) -> String {
        let Self { kind, namespace, name, .. } = self;
        match (namespace.as_str(), name.as_str()) {
            (_, "") => kind.clone(),
            ("", _) => format!("{kind} {name}"),
            _ => format!("{kind} {namespace}/{name}"),
        }
    }
}
