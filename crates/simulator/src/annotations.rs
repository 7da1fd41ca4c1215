//! Reads the annotations that control how a simulated node or pod behaves.
//!
//! An annotation that cannot be parsed counts as absent, and a message about it is added to `errors`.

use std::time::Duration;

use nodekeep_fleet::wire::Meta;

pub(crate) fn duration(metadata: &Meta, key: &str, errors: &mut Vec<String>) -> Option<Duration> {
    match metadata.annotation(key)?.trim().parse::<nodekeep_api::Duration>() {
        Ok(duration) => Some(duration.get()),
        Err(error) => {
            errors.push(format!("the annotation {key} is ignored: {error}"));
            None
        }
    }
}

pub(crate) fn exit_code(metadata: &Meta, key: &str, errors: &mut Vec<String>) -> Option<u8> {
    let text = metadata.annotation(key)?;
    let code = text.trim().parse().ok();
    if code.is_none() {
        errors.push(format!("the annotation {key} is ignored: write a number from 0 to 255, not \"{text:.64}\""));
    }
    code
}
