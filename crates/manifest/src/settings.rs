//! Reads a config file.

use std::cell::RefCell;

use serde::de::{self, Deserialize, DeserializeSeed};
use serde_json::Value;

use crate::{FieldError, InputError, documents::Documents, error::Seek, objects::drop_nulls, scalars::KubectlValue};

/// The size limit of a config file, which is the same as that of a ConfigMap.
pub const MAX_SETTINGS_BYTES: usize = 1 << 20;

/// Parses the single document in `text`, drops its null fields, and passes it to `read`. A file with no document counts
/// as an empty map.
pub fn read_settings<T>(text: &[u8], read: impl FnOnce(&Value) -> Result<T, FieldError>) -> Result<T, InputError> {
    if text.len() > MAX_SETTINGS_BYTES {
        return Err(FieldError::new("the file is larger than 1 MiB").into());
    }
    let documents = || Documents::new(text, MAX_SETTINGS_BYTES).with_unique_keys();
    let found = RefCell::new(None);
    let mut count = 0;
    let next = || {
        count += 1;
        SingleDocument { found: &found, number: count }
    };
    documents().each(next).map_err(|error| InputError { line: error.line, cause: FieldError::new(error.message) })?;
    let (mut number, mut settings) = found.into_inner().unwrap_or((0, Value::Object(serde_json::Map::new())));
    drop_nulls(&mut settings);
    read(&settings).map_err(|cause| {
        // Parse the text again to find the error's line, skipping the empty documents before the settings.
        let seek = || {
            number -= 1;
            if number == 0 { Seek(Some(&cause.path)) } else { Seek(None) }
        };
        InputError { line: documents().each(seek).err().and_then(|error| error.line), cause }
    })
}

/// Stores a document in `found` with its number, and fails if an earlier document is already stored there.
struct SingleDocument<'a> {
    found: &'a RefCell<Option<(i64, Value)>>,
    number: i64,
}

impl<'de> DeserializeSeed<'de> for SingleDocument<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        match KubectlValue::deserialize(deserializer)?.0 {
            Value::Null => Ok(()),
            document @ Value::Object(_) => match self.found.replace(Some((self.number, document))) {
                None => Ok(()),
                Some(_) => Err(de::Error::custom("this is a second document: write all settings in one")),
            },
            _ => Err(de::Error::custom("the document is not a map: write a map of settings")),
        }
    }
}
