//! Finds the objects in a file.

use std::{cell::RefCell, fmt, io::Read};

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::{
    FieldError, InputError,
    documents::Documents,
    error::{PathSegment, Seek},
};

/// Gives `sink` each object of `input`, with its nulls dropped as Kubernetes drops them.
///
/// If `sink` finds a fault, `again` is asked for the same text once more, to find the line. A pipe can answer `None`.
pub fn read_objects<R: Read>(
    input: impl Read,
    again: impl FnOnce() -> Option<R>,
    sink: impl FnMut(&Value) -> Result<(), FieldError>,
) -> Result<(), InputError> {
    read_with_limit(usize::MAX, input, again, sink)
}

pub(crate) fn read_with_limit<R: Read>(
    max_text_bytes: usize,
    input: impl Read,
    again: impl FnOnce() -> Option<R>,
    mut sink: impl FnMut(&Value) -> Result<(), FieldError>,
) -> Result<(), InputError> {
    let reader = RefCell::new(Reader { sink: &mut sink, fault: None });
    let mut documents = 0;
    let outcome = Documents::new(input, max_text_bytes).each(|| {
        documents += 1;
        Objects { reader: &reader, parent: Parent::Document }
    });
    let Some(fault) = reader.into_inner().fault else {
        return outcome
            .map_err(|parse_error| InputError { line: parse_error.line, fault: FieldError::new(parse_error.message) });
    };
    let seek = || {
        documents -= 1;
        Seek((documents == 0).then_some(&fault.path))
    };
    let line = again().and_then(|input| Documents::new(input, max_text_bytes).each(seek).err()?.line);
    Err(InputError { line, fault })
}

struct Reader<'a> {
    sink: &'a mut dyn FnMut(&Value) -> Result<(), FieldError>,
    fault: Option<FieldError>,
}

enum Parent<'k> {
    Document,
    /// The `items` of a list. Those of a typed list, as the API server sends it, have their kind from the list.
    Items {
        list: &'k Map<String, Value>,
    },
}

struct Objects<'r, 'a> {
    reader: &'r RefCell<Reader<'a>>,
    parent: Parent<'r>,
}

impl Objects<'_, '_> {
    fn deliver<E: de::Error>(&self, mut object: Value, place: Vec<PathSegment>) -> Result<(), E> {
        drop_nulls(&mut object);
        if let (Parent::Items { list }, Some(fields)) = (&self.parent, object.as_object_mut())
            && let Some(kind) =
                list.get("kind").and_then(|kind| kind.as_str()?.strip_suffix("List")).filter(|kind| !kind.is_empty())
        {
            fields.entry("kind").or_insert(kind.into());
            if let Some(version) = list.get("apiVersion") {
                fields.entry("apiVersion").or_insert(version.clone());
            }
        }
        let reader = &mut *self.reader.borrow_mut();
        each_object(&object, reader.sink).map_err(|fault| {
            reader.fault = Some(FieldError { path: [place, fault.path].concat(), ..fault });
            E::custom("a fault")
        })
    }
}

fn each_object(object: &Value, sink: &mut dyn FnMut(&Value) -> Result<(), FieldError>) -> Result<(), FieldError> {
    match (object.get("kind").and_then(Value::as_str), object.get("items")) {
        (None, _) => Err(FieldError::new("this is not a Kubernetes object: it has no `kind`")),
        (Some("List"), Some(Value::Array(items))) => (0..).zip(items).try_for_each(|(index, item)| {
            each_object(item, sink).map_err(|fault| fault.at_index(index).under(&["items"]))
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
        // Without the text, which may be a whole file of something else.
        Err(E::invalid_type(de::Unexpected::Other("plain text"), &self))
    }

    fn visit_seq<S: SeqAccess<'de>>(self, mut items: S) -> Result<(), S::Error> {
        let key = matches!(self.parent, Parent::Items { .. }).then(|| PathSegment::Key("items".into()));
        let mut index = 0;
        while let Some(item) = items.next_element()? {
            self.deliver(item, key.iter().cloned().chain([PathSegment::Index(index)]).collect())?;
            index += 1;
        }
        Ok(())
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<(), M::Error> {
        let (mut fields, mut is_list) = (Map::new(), false);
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
