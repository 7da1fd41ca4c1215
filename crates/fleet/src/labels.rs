//! Labels and annotations.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use crate::{Text, pooled, wire};

/// A small map of shared strings, sorted by key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, JsonSchema)]
#[schemars(with = "BTreeMap<String, String>", inline)]
pub struct Labels(Box<[(Text, Text)]>);

pooled!(Labels);

impl Labels {
    /// Returns the value of `key`. This is faster than [`Self::value`], because it compares pointers.
    pub fn get(&self, key: &Text) -> Option<&Text> {
        self.0.iter().find(|(other, _)| other == key).map(|(_, value)| value)
    }

    /// Returns the value of `key`, for a caller that has the key only as a `&str`.
    pub fn value(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(other, _)| other.as_str() == key).map(|(_, value)| value.as_str())
    }

    /// Returns each key with its value, sorted by key.
    pub fn iter(&self) -> impl Iterator<Item = (&Text, &Text)> {
        self.0.iter().map(|(key, value)| (key, value))
    }
}

impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let share = |(key, value): (K, V)| (Text::from(key.as_ref()), Text::from(value.as_ref()));
        let mut pairs: Vec<_> = pairs.into_iter().map(share).collect();
        pairs.sort_unstable();
        pairs.dedup_by(|(key, _), (previous, _)| key == previous);
        Self(pairs.into())
    }
}

impl From<&[wire::Pair]> for Labels {
    fn from(pairs: &[wire::Pair]) -> Self {
        pairs.iter().map(|pair| (&pair.key, &pair.value)).collect()
    }
}

impl Serialize for Labels {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}
