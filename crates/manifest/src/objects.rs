//! Finds the objects in a file.

use std::{cell::RefCell, fmt, io::Read};

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::{
    FieldError, InputError,
    documents::Documents,
    error::{PathSegment, Seek},
};

/// Calls `sink` with each object in `input`. Null fields are dropped first, as Kubernetes drops them.
///
/// If `sink` returns an error, `again` is called to read the same text a second time and find the error's line. It may
/// return `None` if the input cannot be read twice, as with a pipe.
pub fn read_objects<R: Read>(
    input: impl Read,
    again: impl FnOnce() -> Option<R>,
    sink: impl FnMut(&Value) -> Result<(), FieldError>,
) -> Result<(), InputError> {
    read_with_limit(usize::MAX, input, again, sink)
}

/// Works like [`read_objects`], with a limit on the text of each YAML document after its aliases are expanded.
pub(crate) fn read_with_limit<R: Read>(
    max_text_bytes: usize,
    input: impl Read,
    again: impl FnOnce() -> Option<R>,
    mut sink: impl FnMut(&Value) -> Result<(), FieldError>,
) -> Result<(), InputError> {
    let reader = RefCell::new(Reader { sink: &mut sink, error: None });
    let mut documents = 0;
    let outcome = Documents::new(input, max_text_bytes).each(|| {
        documents += 1;
        Objects { reader: &reader, parent: Parent::Document }
    });
    let Some(cause) = reader.into_inner().error else {
        return outcome.map_err(|error| InputError { line: error.line, cause: FieldError::new(error.message) });
    };
    // The error is in the last document that was read, so the second pass skips the earlier ones.
    let seek = || {
        documents -= 1;
        if documents == 0 { Seek(Some(&cause.path)) } else { Seek(None) }
    };
    let line = again().and_then(|input| Documents::new(input, max_text_bytes).each(seek).err()?.line);
    Err(InputError { line, cause })
}

struct Reader<'a> {
    sink: &'a mut dyn FnMut(&Value) -> Result<(), FieldError>,
    /// The error that `sink` returned. It is kept here because serde's error type cannot carry it.
    error: Option<FieldError>,
}

/// What contains the value that is being read.
enum Parent<'k> {
    Document,
    /// The `items` of a list. In a typed list such as a PodList, the API server omits each item's kind, so the kind is
    /// taken from the list.
    Items {
        list: &'k Map<String, Value>,
    },
}

/// A visitor that passes each object in a document, or in a list's `items`, to the sink.
struct Objects<'r, 'a> {
    reader: &'r RefCell<Reader<'a>>,
    parent: Parent<'r>,
}

impl Objects<'_, '_> {
    /// Passes `object`, which is at `path` in its document, to the sink.
    fn deliver<E: de::Error>(&self, mut object: Value, path: Vec<PathSegment>) -> Result<(), E> {
        drop_nulls(&mut object);
        if let Parent::Items { list } = &self.parent
            && let Some(fields) = object.as_object_mut()
            && let Some(kind) = list.get("kind").and_then(|kind| kind.as_str()?.strip_suffix("List"))
            && !kind.is_empty()
        {
            fields.entry("kind").or_insert(kind.into());
            if let Some(version) = list.get("apiVersion") {
                fields.entry("apiVersion").or_insert(version.clone());
            }
        }
        let reader = &mut *self.reader.borrow_mut();
        each_object(&object, reader.sink).map_err(|error| {
            reader.error = Some(FieldError { path: [path, error.path].concat(), ..error });
            // This error only stops the parser. The caller reports `reader.error`.
            E::custom("an object is invalid")
        })
    }
}

/// Calls `sink` with `object`, or with each of its items if it is a List.
fn each_object(object: &Value, sink: &mut dyn FnMut(&Value) -> Result<(), FieldError>) -> Result<(), FieldError> {
    match (object.get("kind").and_then(Value::as_str), object.get("items")) {
        (None, _) => Err(FieldError::new("this is not a Kubernetes object: it has no `kind`")),
        (Some("List"), Some(Value::Array(items))) => (0..).zip(items).try_for_each(|(index, item)| {
            each_object(item, sink).map_err(|error| error.at_index(index).under(&["items"]))
        }),
        (Some(_), _) => sink(object),
    }
}

pub(crate) fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => {
            items.iter_mut().for_each(drop_nulls);
        }
        _ => {}
    }
}

impl<'de> DeserializeSeed<'de> for Objects<'_, '_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Objects<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Kubernetes object or a list of them")
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_none<E: de::Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_str<E: de::Error>(self, _: &str) -> Result<(), E> {
        // The error does not quote the text, which may be a whole file in some other format.
        Err(E::invalid_type(de::Unexpected::Other("plain text"), &self))
    }

    fn visit_seq<S: SeqAccess<'de>>(self, mut items: S) -> Result<(), S::Error> {
        let key = match self.parent {
            Parent::Items { .. } => Some(PathSegment::Key("items".into())),
            Parent::Document => None,
        };
        let mut index = 0;
        while let Some(item) = items.next_element()? {
            self.deliver(item, key.iter().cloned().chain([PathSegment::Index(index)]).collect())?;
            index += 1;
        }
        Ok(())
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<(), M::Error> {
        let mut fields = Map::new();
        let mut is_list = false;
        while let Some(key) = map.next_key::<String>()? {
            if key == "items" {
                map.next_value_seed(Objects { reader: self.reader, parent: Parent::Items { list: &fields } })?;
                is_list = true;
            } else {
                fields.insert(key, map.next_value()?);
            }
        }
        if is_list || fields.is_empty() { Ok(()) } else { self.deliver(fields.into(), Vec::new()) }
    }
}
