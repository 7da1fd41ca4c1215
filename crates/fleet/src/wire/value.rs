//! Maps, quantities and times. Their JSON and protobuf forms differ, so their serde code is written by hand.

use std::{fmt, marker::PhantomData};

use jiff::Timestamp;
use prost::Message;
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, MapAccess, Visitor},
};

use super::{InlineString, inline};
use crate::Quantity;

/// An entry of a map of strings.
#[derive(Clone, PartialEq, Message)]
#[prost(prost_path = "inline")]
pub struct Pair {
    #[prost(string, tag = "1")]
    pub key: InlineString,
    #[prost(string, tag = "2")]
    pub value: InlineString,
}

/// An entry of a map of quantities.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
#[prost(prost_path = "inline")]
pub struct Amount {
    #[prost(string, tag = "1")]
    pub name: InlineString,
    #[prost(message, required, tag = "2")]
    pub quantity: QuantityText,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
#[prost(prost_path = "inline")]
pub struct QuantityText {
    #[prost(string, tag = "1")]
    pub text: InlineString,
}

#[derive(Clone, Copy, PartialEq, Hash, Message)]
pub struct Time {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
}

impl Time {
    /// Returns `None` for the zero time, which protobuf sends where JSON has `null`.
    pub fn timestamp(self) -> Option<Timestamp> {
        if self.seconds == 0 {
            return None;
        }
        Timestamp::from_second(self.seconds).ok()
    }
}

impl From<Timestamp> for Time {
    fn from(time: Timestamp) -> Self {
        Self { seconds: time.as_second() }
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.timestamp().unwrap_or_default().fmt(f)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.timestamp().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self { seconds: Option::<Timestamp>::deserialize(deserializer)?.map_or(0, Timestamp::as_second) })
    }
}

impl<'de> Deserialize<'de> for QuantityText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct StringOrNumber;

        impl Visitor<'_> for StringOrNumber {
            type Value = String;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a quantity, such as 500m, 2 or 1Gi")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<String, E> {
                Ok(text.into())
            }

            fn visit_i64<E: de::Error>(self, number: i64) -> Result<String, E> {
                Ok(number.to_string())
            }

            fn visit_u64<E: de::Error>(self, number: u64) -> Result<String, E> {
                Ok(number.to_string())
            }

            fn visit_f64<E: de::Error>(self, number: f64) -> Result<String, E> {
                Ok(number.to_string())
            }
        }

        // The quantity is parsed again where it is used. It is checked here too, so that an error can name the field.
        let text = deserializer.deserialize_any(StringOrNumber)?;
        if text.parse::<Quantity>().map_err(de::Error::custom)? < Quantity::default() {
            return Err(de::Error::custom("a quantity cannot be negative"));
        }
        Ok(Self { text: text.into() })
    }
}

/// Reads a JSON object of strings.
pub fn pairs<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Pair>, D::Error> {
    deserializer.deserialize_map(Entries(|key, value| Pair { key, value }, PhantomData))
}

/// Reads a JSON object of quantities.
pub fn amounts<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Amount>, D::Error> {
    deserializer.deserialize_map(Entries(|name, quantity| Amount { name, quantity }, PhantomData))
}

/// Writes a JSON object of quantities.
pub fn amounts_as_map<S: Serializer>(amounts: &[Amount], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(amounts.iter().map(|amount| (&amount.name, &amount.quantity.text)))
}

/// A visitor that turns each entry of a map into a list item with the function `F`.
struct Entries<V, F>(F, PhantomData<V>);

impl<'de, V: Deserialize<'de>, E, F: Fn(InlineString, V) -> E> Visitor<'de> for Entries<V, F> {
    type Value = Vec<E>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Vec<E>, M::Error> {
        let mut entries = Vec::new();
        while let Some((key, value)) = map.next_entry()? {
            entries.push(self.0(key, value));
        }
        Ok(entries)
    }
}
