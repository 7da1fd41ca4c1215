//! Errors in an input file, with the field and the line where they are.

use std::fmt;

use serde::de::{self, Deserialize, DeserializeOwned, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_path_to_error::Segment;

use crate::scalars::Skipped;

/// One segment of the path to a field: a map key or a list index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum PathSegment {
    Key(String),
    Index(usize),
}

/// An error in one field of an object.
#[derive(Debug, PartialEq, Eq)]
pub struct FieldError {
    pub(crate) path: Vec<PathSegment>,
    pub(crate) message: String,
}

impl FieldError {
    /// Creates an error with an empty path, which refers to the value that is being checked.
    pub fn new(message: impl fmt::Display) -> Self {
        Self { path: Vec::new(), message: message.to_string() }
    }

    /// Prepends `keys` to the error's path.
    pub fn under(mut self, keys: &[&str]) -> Self {
        self.path.splice(..0, keys.iter().map(|key| PathSegment::Key((*key).into())));
        self
    }

    /// Prepends a list index to the error's path.
    pub(crate) fn at_index(mut self, index: usize) -> Self {
        self.path.insert(0, PathSegment::Index(index));
        self
    }

    /// Formats the error's path.
    pub(crate) fn field(&self) -> String {
        format_path(&self.path)
    }
}

/// Formats a path, as in `spec.containers[0].name`.
pub(crate) fn format_path(path: &[PathSegment]) -> String {
    let steps = path.iter().map(|step| match step {
        PathSegment::Key(key) => format!(".{key}"),
        PathSegment::Index(index) => format!("[{index}]"),
    });
    steps.collect::<String>().trim_start_matches('.').into()
}

/// Deserializes `value` as a `T`. An error names the field that is invalid.
pub fn decode<T: DeserializeOwned>(value: &Value) -> Result<T, FieldError> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let path = error.path().iter().filter_map(|segment| match segment {
            Segment::Seq { index } => Some(PathSegment::Index(*index)),
            Segment::Map { key } => Some(PathSegment::Key(key.clone())),
            Segment::Enum { .. } | Segment::Unknown => None,
        });
        let mut message = error.inner().to_string();
        // The name of a Rust struct means nothing to the file's author.
        if let Some((found, _)) = message.split_once("expected struct ") {
            message = format!("{found}expected a map");
        }
        FieldError { path: path.collect(), message }
    })
}

/// Works like [`decode`], but a field that `T` does not have is an error too.
pub fn decode_strictly<T: DeserializeOwned>(value: &Value) -> Result<T, FieldError> {
    fn steps(path: &serde_ignored::Path<'_>) -> Vec<PathSegment> {
        use serde_ignored::Path::*;
        match path {
            Root => Vec::new(),
            Seq { parent, index } => [steps(parent), vec![PathSegment::Index(*index)]].concat(),
            Map { parent, key } => [steps(parent), vec![PathSegment::Key(key.clone())]].concat(),
            Some { parent } | NewtypeStruct { parent } | NewtypeVariant { parent } => steps(parent),
        }
    }
    let mut unknown = Vec::new();
    // This pass only collects unknown fields. Any other error is reported by `decode` below, with its path.
    let _: Result<T, _> = serde_ignored::deserialize(value, |path| unknown.push(steps(&path)));
    if let Some(path) = unknown.into_iter().next() {
        return Err(FieldError { path, message: "unknown field".into() });
    }
    decode(value)
}

/// An error in an input file, with its line if that is known.
#[derive(Debug, PartialEq, Eq)]
pub struct InputError {
    pub(crate) line: Option<u64>,
    pub(crate) cause: FieldError,
}

impl From<FieldError> for InputError {
    fn from(cause: FieldError) -> Self {
        Self { line: None, cause }
    }
}

impl fmt::Display for InputError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        if !self.cause.path.is_empty() {
            write!(f, "{}: ", self.cause.field())?;
        }
        f.write_str(&self.cause.message)
    }
}

impl std::error::Error for InputError {}

/// Finds the line of a field. It walks a document along the path and fails on purpose at the path's end, so that the
/// parser's error carries the line. With no path, it skips the value.
pub(crate) struct Seek<'a>(pub(crate) Option<&'a [PathSegment]>);

impl<'de> DeserializeSeed<'de> for Seek<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        match self.0 {
            None => Skipped::deserialize(deserializer).map(drop),
            Some(_) => deserializer.deserialize_any(self),
        }
    }
}

impl<'de> Visitor<'de> for Seek<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("to stop here")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<(), M::Error> {
        if let Some([PathSegment::Key(wanted), rest @ ..]) = self.0 {
            while let Some(is_wanted) = map.next_key_seed(SeekKey { wanted, is_last: rest.is_empty() })? {
                map.next_value_seed(if is_wanted { Seek(Some(rest)) } else { Seek(None) })?;
            }
        }
        Err(de::Error::custom("here"))
    }

    fn visit_seq<S: SeqAccess<'de>>(self, mut list: S) -> Result<(), S::Error> {
        if let Some([PathSegment::Index(wanted), rest @ ..]) = self.0 {
            for index in 0..=*wanted {
                list.next_element_seed(if index == *wanted { Seek(Some(rest)) } else { Seek(None) })?;
            }
        }
        Err(de::Error::custom("here"))
    }
}

/// Returns whether a map key is the wanted one. If the path ends at that key, it fails on purpose instead.
struct SeekKey<'a> {
    wanted: &'a str,
    is_last: bool,
}

impl<'de> DeserializeSeed<'de> for SeekKey<'_> {
    type Value = bool;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<bool, D::Error> {
        let is_wanted = String::deserialize(deserializer)? == self.wanted;
        if is_wanted && self.is_last { Err(de::Error::custom("here")) } else { Ok(is_wanted) }
    }
}
