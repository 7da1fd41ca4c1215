//! Reads a config file.

use std::cell::RefCell;

use serde::de::{self, Deserialize, DeserializeSeed};
use serde_json::Value;

use crate::{FieldError, InputError, documents::Documents, error::Seek, objects::drop_nulls};

/// The most that a config file may hold, as a ConfigMap does.
pub const MAX_SETTINGS_BYTES: usize = 1 << 20;

/// Gives `read` the one document of `text`, with its nulls dropped. A file that has none is an empty map.
pub fn read_settings<T>(text: &[u8], read: impl FnOnce(&Value) -> Result<T, FieldError>) -> Result<T, InputError> {
    if text.len() > MAX_SETTINGS_BYTES {
        return Err(FieldError::new("it is larger than 1 MiB").into());
    }
    let documents = || Documents::new(text, MAX_SETTINGS_BYTES).with_unique_keys();
    let (found, mut count) = (RefCell::new(None), 0);
    let next = || {
        count += 1;
        SingleDocument { found: &found, number: count }
    };
    documents()
        .each(next)
        .map_err(|parse_error| InputError { line: parse_error.line, fault: FieldError::new(parse_error.message) })?;
    let (mut number, mut settings) = found.into_inner().unwrap_or((0, Value::Object(serde_json::Map::new())));
    drop_nulls(&mut settings);
    read(&settings).map_err(|fault| {
        let seek = || {
            number -= 1;
            Seek((number == 0).then_some(&fault.path))
        };
        InputError { line: documents().each(seek).err().and_then(|here| here.line), fault }
    })
}

struct SingleDocument<'a> {
    found: &'a RefCell<Option<(i64, Value)>>,
    number: i64,
}

impl<'de> DeserializeSeed<'de> for SingleDocument<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        match Value::deserialize(deserializer)? {
            Value::Null => Ok(()),
            document @ Value::Object(_) => match self.found.replace(Some((self.number, document))) {
                None => Ok(()),
                Some(_) => Err(de::Error::custom("this is a second document: write all settings in one")),
            },
            _ => Err(de::Error::custom("write a map of settings")),
        }
    }
}
