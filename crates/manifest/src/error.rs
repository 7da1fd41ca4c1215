//! What is wrong with a file, and where.

use std::fmt;

use serde::de::{self, DeserializeOwned, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_path_to_error::Segment;

/// A step from a value to one within it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum PathSegment {
    Key(String),
    Index(usize),
}

/// Something wrong with one field of an object.
#[derive(Debug, PartialEq, Eq)]
pub struct FieldError {
    pub(crate) path: Vec<PathSegment>,
    pub(crate) message: String,
}

impl FieldError {
    /// A fault of the value at hand.
    pub fn new(message: impl fmt::Display) -> Self {
        Self { path: Vec::new(), message: message.to_string() }
    }

    /// The same fault, as seen from the value that holds this one under these keys.
    pub fn under(mut self, keys: &[&str]) -> Self {
        self.path.splice(..0, keys.iter().map(|key| PathSegment::Key((*key).into())));
        self
    }

    /// The same fault, as seen from the list that holds this value.
    pub(crate) fn at_index(mut self, index: usize) -> Self {
        self.path.insert(0, PathSegment::Index(index));
        self
    }

    pub(crate) fn field(&self) -> String {
        let steps = self.path.iter().map(|step| match step {
            PathSegment::Key(key) => format!(".{key}"),
            PathSegment::Index(index) => format!("[{index}]"),
        });
        steps.collect::<String>().trim_start_matches('.').into()
    }
}

/// Reads `value` as a `T`, or names the field that does not fit.
pub fn decode<T: DeserializeOwned>(value: &Value) -> Result<T, FieldError> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let path = error.path().iter().filter_map(|segment| match segment {
            Segment::Seq { index } => Some(PathSegment::Index(*index)),
            Segment::Map { key } => Some(PathSegment::Key(key.clone())),
            Segment::Enum { .. } | Segment::Unknown => None,
        });
        let message = error.inner().to_string();
        // Our own type names mean nothing to the file's author.
        let message = message
            .split_once("expected struct ")
            .map_or(message.clone(), |(found, _)| format!("{found}expected a map"));
        FieldError { path: path.collect(), message }
    })
}

/// The same, and a field that `T` does not have is a fault too.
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
    // If it fails, `decode` says where.
    let _: Result<T, _> = serde_ignored::deserialize(value, |path| unknown.push(steps(&path)));
    unknown
        .into_iter()
        .next()
        .map_or_else(|| decode(value), |path| Err(FieldError { path, message: "unknown field".into() }))
}

/// A file that cannot be used.
#[derive(Debug, PartialEq, Eq)]
pub struct InputError {
    pub(crate) line: Option<u64>,
    pub(crate) fault: FieldError,
}

impl From<FieldError> for InputError {
    fn from(fault: FieldError) -> Self {
        Self { line: None, fault }
    }
}

impl fmt::Display for InputError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.line.map_or(Ok(()), |line| write!(f, "line {line}: "))?;
        let colon = if self.fault.path.is_empty() { "" } else { ": " };
        write!(f, "{}{colon}{}", self.fault.field(), self.fault.message)
    }
}

impl std::error::Error for InputError {}

/// Walks a document to the end of a path and fails there, so that the parser tells the line. With no path, it skips it.
pub(crate) struct Seek<'a>(pub(crate) Option<&'a [PathSegment]>);

impl<'de> DeserializeSeed<'de> for Seek<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        match self.0 {
            None => deserializer.deserialize_ignored_any(IgnoredAny).map(drop),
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
                map.next_value_seed(Seek(is_wanted.then_some(rest)))?;
            }
        }
        Err(de::Error::custom("here"))
    }

    fn visit_seq<S: SeqAccess<'de>>(self, mut list: S) -> Result<(), S::Error> {
        if let Some([PathSegment::Index(wanted), rest @ ..]) = self.0 {
            for index in 0..=*wanted {
                list.next_element_seed(Seek((index == *wanted).then_some(rest)))?;
            }
        }
        Err(de::Error::custom("here"))
    }
}

/// Says whether a key is the wanted one, and fails on it if the path ends there.
struct SeekKey<'a> {
    wanted: &'a str,
    is_last: bool,
}

impl<'de> DeserializeSeed<'de> for SeekKey<'_> {
    type Value = bool;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<bool, D::Error> {
        let is_wanted = <String as de::Deserialize>::deserialize(deserializer)? == self.wanted;
        if is_wanted && self.is_last { Err(de::Error::custom("here")) } else { Ok(is_wanted) }
    }
}
