//! Reads JSON in place. A tree of a 16 MiB reply could take thirty times that.

use std::{fmt, num::NonZeroU16};

use nodekeep_api::{MAX_ADDRESSES, Port};
use serde::{
    Deserializer,
    de::{IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use super::too_many;

/// A value within a reply.
#[derive(Clone, Copy)]
pub(super) struct Json<'a>(&'a RawValue);

impl<'a> Json<'a> {
    pub(super) fn parse(body: &'a [u8]) -> Result<Self, String> {
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        // The error would quote the reply.
        serde_json::from_slice(body).map(Self).map_err(|_| "its reply is not JSON".into())
    }

    /// What a JSON pointer leads to, unless that is absent or null.
    pub(super) fn at(self, pointer: &str) -> Option<Self> {
        let step = |value: Self, step: &str| {
            let child = value.0.deserialize_any(Child(&step.replace("~1", "/").replace("~0", "~")));
            child.ok().flatten().map(Self)
        };
        pointer.split('/').skip(1).try_fold(self, step).filter(|value| value.0.get() != "null")
    }

    /// `None` unless it is a list.
    pub(super) fn items(self) -> Option<Result<Vec<Self>, String>> {
        let items = self.0.get().starts_with('[').then(|| self.0.deserialize_seq(Items))?;
        Some(items.map(|items| items.into_iter().map(Self).collect()).map_err(|_| too_many()))
    }

    /// A string's content, or a number or a Boolean as written.
    pub(super) fn text(self) -> Option<String> {
        let written = self.0.get();
        match written.bytes().next()? {
            b'"' => serde_json::from_str(written).ok(),
            b'[' | b'{' => None,
            _ => Some(written.into()),
        }
    }

    pub(super) fn text_at(self, pointer: &str) -> Option<String> {
        self.at(pointer)?.text().filter(|text| !text.is_empty())
    }

    /// Registries write 0 for a server that has no port of its own.
    pub(super) fn port_at(self, pointer: &str) -> Result<Option<Port>, String> {
        let number = self.at(pointer).map(|port| port.text().unwrap_or_default().trim_end_matches(".0").parse());
        let number = number.transpose().map_err(|_| "its port is not a number from 1 to 65535")?;
        Ok(number.and_then(NonZeroU16::new).map(Port))
    }
}

struct Child<'k>(&'k str);

impl<'a> Visitor<'a> for Child<'_> {
    type Value = Option<&'a RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map or a list")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let mut found = None;
        while let Some((key, value)) = map.next_entry::<String, _>()? {
            found = (key == self.0).then_some(value).or(found);
        }
        Ok(found)
    }

    fn visit_seq<S: SeqAccess<'a>>(self, mut items: S) -> Result<Self::Value, S::Error> {
        let (wanted, mut place, mut found) = (self.0.parse().ok(), 0_usize, None);
        while let Some(item) = items.next_element()? {
            found = found.or((Some(place) == wanted).then_some(item));
            place += 1;
        }
        Ok(found)
    }
}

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
