//! Reads values out of a JSON reply without building a tree, which could take thirty times the reply's size in memory.

use std::{fmt, num::NonZeroU16};

use nodekeep_api::{MAX_ADDRESSES, Port};
use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use super::entry::too_many_addresses;

/// An unparsed value within a reply.
#[derive(Clone, Copy)]
pub(super) struct Json<'a>(&'a RawValue);

impl<'a> Json<'a> {
    pub(super) fn parse(body: &'a [u8]) -> Result<Self, String> {
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        // The parser's own error is dropped, because it could quote the reply.
        serde_json::from_slice(body).map(Self).map_err(|_| "the registry's reply is not JSON".into())
    }

    /// Returns the value at a JSON pointer, or `None` if that value is absent or null.
    pub(super) fn at(self, pointer: &str) -> Option<Self> {
        let step = |value: Self, step: &str| {
            let child = value.0.deserialize_any(Child(&step.replace("~1", "/").replace("~0", "~")));
            child.ok().flatten().map(Self)
        };
        pointer.split('/').skip(1).try_fold(self, step).filter(|value| !value.is_null())
    }

    pub(super) fn is_null(self) -> bool {
        self.0.get() == "null"
    }

    /// Returns `None` if the value does not have the shape of `T`.
    pub(super) fn decode<T: Deserialize<'a>>(self) -> Option<T> {
        T::deserialize(self.0).ok()
    }

    /// Returns `None` if the value is not a list, and an error if the list has more than [`MAX_ADDRESSES`] items.
    pub(super) fn items(self) -> Option<Result<Vec<Self>, String>> {
        if !self.0.get().starts_with('[') {
            return None;
        }
        let items = self.0.deserialize_seq(Items).map_err(|_| too_many_addresses());
        Some(items.map(|items| items.into_iter().map(Self).collect()))
    }

    /// Returns the content of a string, or the text of a number or a Boolean.
    pub(super) fn text(self) -> Option<String> {
        let written = self.0.get();
        match written.bytes().next()? {
            b'"' => serde_json::from_str(written).ok(),
            b'[' | b'{' => None,
            _ => Some(written.into()),
        }
    }

    /// Returns the text at a JSON pointer. An empty string counts as absent.
    pub(super) fn text_at(self, pointer: &str) -> Option<String> {
        self.at(pointer)?.text().filter(|text| !text.is_empty())
    }

    /// Returns the port at a JSON pointer. A 0 counts as absent, because registries write it for a server with no port.
    pub(super) fn port_at(self, pointer: &str) -> Result<Option<Port>, String> {
        let Some(value) = self.at(pointer) else { return Ok(None) };
        let text = value.text().unwrap_or_default();
        let number = text.trim_end_matches(".0").parse().map_err(|_| "the port is not a number from 1 to 65535")?;
        Ok(NonZeroU16::new(number).map(Port))
    }
}

/// A visitor that finds the value with this key in a map, or with this index in a list.
struct Child<'k>(&'k str);

impl<'a> Visitor<'a> for Child<'_> {
    type Value = Option<&'a RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map or a list")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let mut found = None;
        while let Some((key, value)) = map.next_entry::<String, _>()? {
            if key == self.0 {
                found = Some(value);
            }
        }
        Ok(found)
    }

    fn visit_seq<S: SeqAccess<'a>>(self, mut items: S) -> Result<Self::Value, S::Error> {
        let wanted = self.0.parse().ok();
        let mut index = 0_usize;
        let mut found = None;
        while let Some(item) = items.next_element()? {
            if Some(index) == wanted {
                found = Some(item);
            }
            index += 1;
        }
        Ok(found)
    }
}

/// A visitor that collects the items of a list, and fails if there are more than [`MAX_ADDRESSES`].
struct Items;

impl<'a> Visitor<'a> for Items {
    type Value = Vec<&'a RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<S: SeqAccess<'a>>(self, mut items: S) -> Result<Self::Value, S::Error> {
        let listed = std::iter::from_fn(|| items.next_element().transpose()).take(MAX_ADDRESSES).collect();
        match items.next_element::<IgnoredAny>()? {
            None => listed,
            Some(_) => Err(serde::de::Error::custom("too many")),
        }
    }
}
