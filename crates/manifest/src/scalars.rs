//! Reads a value with its scalars typed as kubectl types them.

use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// Every whole number up to this size is exact as a float.
const MAX_EXACT_FLOAT: f64 = (1_u64 << 53) as f64;

/// A value as kubectl would send it to the API server. It differs from a plain [`Value`] in two ways:
///
/// - A number that is too large for a float is a string. kubectl prints a commit such as `12e4567` without quotes.
/// - A float with no fraction, such as `3.0` or `1e3`, is an integer.
pub(crate) struct KubectlValue(pub(crate) Value);

impl<'de> Deserialize<'de> for KubectlValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ValueVisitor).or_else(overflow_as_string).map(Self)
    }
}

/// A value that is read and not kept. Unlike serde's `IgnoredAny`, it accepts every scalar that [`KubectlValue`] does.
pub(crate) struct Skipped;

impl<'de> Deserialize<'de> for Skipped {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_ignored_any(Self).or_else(|error| overflow_as_string(error).map(|_| Self))
    }
}

/// Recovers from the YAML parser's refusal of a number that overflows a float, and returns any other error. The parser
/// has consumed the scalar by then, and its error is the only place where it gives the scalar's text.
fn overflow_as_string<E: de::Error>(error: E) -> Result<Value, E> {
    let message = error.to_string();
    let scalar = message.strip_prefix("non-finite float `").and_then(|rest| rest.split_once('`'));
    match scalar {
        // `.inf` and `.nan` do not parse here, and kubectl refuses them too.
        Some((text, _)) if text.parse::<f64>().is_ok() => Ok(text.into()),
        _ => Err(error),
    }
}

struct ValueVisitor;

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        if value.fract() == 0.0 && value.abs() <= MAX_EXACT_FLOAT {
            return Ok((value as i64).into());
        }
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_string<E>(self, value: String) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<S: SeqAccess<'de>>(self, mut list: S) -> Result<Value, S::Error> {
        let mut items = Vec::new();
        while let Some(KubectlValue(item)) = list.next_element()? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Value, M::Error> {
        let mut fields = Map::new();
        while let Some((key, KubectlValue(value))) = map.next_entry()? {
            fields.insert(key, value);
        }
        Ok(fields.into())
    }
}

impl<'de> Visitor<'de> for Skipped {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_str<E>(self, _: &str) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<S: SeqAccess<'de>>(self, mut list: S) -> Result<Self, S::Error> {
        while list.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Self, M::Error> {
        while map.next_entry::<Self, Self>()?.is_some() {}
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{Workloads, read_objects};

    fn labels(text: &str) -> Result<Vec<Value>, String> {
        let mut found = Vec::new();
        let collect = |object: &Value| {
            found.extend(object.pointer("/metadata/labels/a").cloned());
            Ok(())
        };
        read_objects(text.as_bytes(), || Some(text.as_bytes()), collect).map_err(|error| error.to_string())?;
        Ok(found)
    }

    #[test]
    fn scalars_are_typed_as_in_kubectl() {
        for (scalar, expected) in [
            ("12e4567", json!("12e4567")),
            ("-1.5E999", json!("-1.5E999")),
            ("0123e456", json!("0123e456")),
            ("1e3", json!(1000)),
            ("3.0", json!(3)),
            ("0.5", json!(0.5)),
            ("0644", json!(420)),
            ("089", json!(89)),
            ("0x1f", json!(31)),
            ("1_000", json!(1000)),
            ("yes", json!(true)),
            ("Off", json!(false)),
            ("'1e3'", json!("1e3")),
            ("inf", json!("inf")),
            ("12:30", json!("12:30")),
            ("2026-01-02", json!("2026-01-02")),
        ] {
            let object = format!("{{kind: Pod, metadata: {{labels: {{a: {scalar}, b: c}}}}}}");
            let text = format!("{object}\n---\nitems:\n- {object}\nkind: List");
            assert_eq!(labels(&text), Ok(vec![expected; 2]), "{scalar}");
        }
        assert!(labels("kind: Pod\na: .inf").unwrap_err().starts_with("line 2: "));
    }

    #[test]
    fn an_error_after_such_a_scalar_has_its_own_line() {
        let text = "kind: Pod\nmetadata:\n  labels: {commit: 12e4567}\nspec:\n  container: []";
        let error = Workloads::new("ns").read(text.as_bytes()).err().unwrap();
        assert_eq!(error.to_string(), "line 5: spec.container: unknown field: did you mean containers?");
    }
}
