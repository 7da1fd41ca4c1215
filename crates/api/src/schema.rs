//! The schemas of the two Kubernetes types that our resources use, for `#[schemars(with = ...)]`.
//!
//! k8s-openapi provides these schemas behind its `schemars` feature, but that feature makes k8s-openapi take two thirds
//! longer to compile.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

/// The schema of `meta/v1.Time`.
pub(crate) enum Time {}

impl JsonSchema for Time {
    fn schema_name() -> Cow<'static, str> {
        "io.k8s.apimachinery.pkg.apis.meta.v1.Time".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "Time is a wrapper around time.Time which supports correct marshaling to YAML and JSON.  \
                Wrappers are provided for many of the factory methods that the time package offers.",
            "type": "string",
            "format": "date-time",
        })
    }
}

/// The schema of `intstr.IntOrString`.
pub(crate) enum IntOrString {}

impl JsonSchema for IntOrString {
    fn schema_name() -> Cow<'static, str> {
        "io.k8s.apimachinery.pkg.util.intstr.IntOrString".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "IntOrString is a type that can hold an int32 or a string.  When used in JSON or YAML \
                marshalling and unmarshalling, it produces or consumes the inner type.  This allows you to have, for \
                example, a JSON field that can accept a name or number.",
            "x-kubernetes-int-or-string": true,
        })
    }
}
