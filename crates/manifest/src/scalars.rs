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
