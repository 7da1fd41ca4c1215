//! Finds the objects in a file.

use std::{cell::RefCell, fmt, io::Read};

use serde::de::{self, Deserialize, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use crate::{
    FieldError, InputError,
    assembly::{Assembly, DumpItem, Output, Stopped},
    documents::{Documents, Format, ParseError},
    error::Seek,
    json_dump,
    scalars::KubectlValue,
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
    let mut objects_only = |item: DumpItem<'_>| if let DumpItem::Object(object) = item { sink(object) } else { Ok(()) };
    let output = RefCell::new(Output::new(&mut objects_only));
    let outcome = Documents::new(input, max_text_bytes).each(|| Objects::of_next_document(&output));
    locate(outcome, output.into_inner(), || Some(Documents::new(again()?, max_text_bytes)))
}

/// Works like [`read_objects`], but is several times faster on a JSON list of nodes or pods.
///
/// The function is not generic, so that the parsers are compiled with this crate's level of optimisation.
pub fn read_dump(
    input: &mut dyn Read,
    again: &dyn Fn() -> Option<Box<dyn Read>>,
    sink: &mut dyn FnMut(DumpItem<'_>) -> Result<(), FieldError>,
) -> Result<(), InputError> {
    let output = RefCell::new(Output::new(sink));
    let outcome = Documents::new(input, usize::MAX).each_with(|document, format| match format {
        Format::Json => json_dump::read(document, &mut output.borrow_mut()),
        Format::Yaml => document.read_yaml(Objects::of_next_document(&output)),
    });
    locate(outcome, output.into_inner(), || Some(Documents::new(again()?, usize::MAX)))
}

/// Returns the error that ended the reading, if any. The line of an invalid object is found in a second pass.
fn locate<'a>(
    outcome: Result<(), ParseError>,
    output: Output<'_>,
    again: impl FnOnce() -> Option<Documents<'a>>,
) -> Result<(), InputError> {
    let Some(cause) = output.error else {
        return outcome.map_err(|error| InputError { line: error.line, cause: FieldError::new(error.message) });
    };
    // The error is in the last document that was read, so the second pass skips the earlier ones.
    let mut documents = output.documents;
    let seek = || {
        documents -= 1;
        if documents == 0 { Seek(Some(&cause.path)) } else { Seek(None) }
    };
    let line = again().and_then(|input| input.each(seek).err()?.line);
    Err(InputError { line, cause })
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

fn stop<E: de::Error>(Stopped(message): Stopped) -> E {
    E::custom(message)
}

/// A visitor that passes each object in a document to the output.
struct Objects<'r, 'a>(&'r RefCell<Output<'a>>);

impl<'r, 'a> Objects<'r, 'a> {
    fn of_next_document(output: &'r RefCell<Output<'a>>) -> Self {
        output.borrow_mut().documents += 1;
        Self(output)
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

    fn visit_seq<S: SeqAccess<'de>>(self, items: S) -> Result<(), S::Error> {
        Items(&mut Assembly::of_array(&mut self.0.borrow_mut())).visit_seq(items)
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<(), M::Error> {
        let output = &mut self.0.borrow_mut();
        let mut assembly = Assembly::of_map(output);
        while let Some(key) = map.next_key::<String>()? {
            if key == "items" {
                map.next_value_seed(Items(&mut assembly))?;
                assembly.end_items().map_err(stop)?;
            } else {
                map.next_value_seed(Field { key, assembly: &mut assembly })?;
            }
        }
        assembly.finish().map_err(stop)
    }
}

/// Passes a top-level field to the assembly while its value is being parsed, so that an error has that value's line.
struct Field<'l, 'o, 'a> {
    key: String,
    assembly: &'l mut Assembly<'o, 'a>,
}

impl<'de> DeserializeSeed<'de> for Field<'_, '_, '_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        let KubectlValue(value) = KubectlValue::deserialize(deserializer)?;
        self.assembly.add_field(self.key, value).map_err(stop)
    }
}

/// A visitor that passes each item of a list to the list's assembly.
struct Items<'l, 'o, 'a>(&'l mut Assembly<'o, 'a>);

impl<'de> DeserializeSeed<'de> for Items<'_, '_, '_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Items<'_, '_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of Kubernetes objects")
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_none<E: de::Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<S: SeqAccess<'de>>(self, mut items: S) -> Result<(), S::Error> {
        while let Some(KubectlValue(item)) = items.next_element()? {
            self.0.add_item(item).map_err(stop)?;
        }
        Ok(())
    }
}
