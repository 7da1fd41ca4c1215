//! Reads the annotations that script a node or pod. One that does not parse counts as absent, and adds a complaint.

use std::time::Duration;

use nodekeep_fleet::wire::Meta;

pub(crate) fn duration(metadata: &Meta, key: &str, annotation_errors: &mut Vec<String>) -> Option<Duration> {
    let parsed = metadata.annotation(key)?.trim().parse::<nodekeep_api::Duration>();
    parsed.map(nodekeep_api::Duration::get).map_err(|error| annotation_errors.push(format!("{key}: {error}"))).ok()
}

pub(crate) fn exit_code(metadata: &Meta, key: &str, annotation_errors: &mut Vec<String>) -> Option<u8> {
    let text = metadata.annotation(key)?;
    text.trim()
        .parse()
        .map_err(|_| annotation_errors.push(format!("{key}: write a number from 0 to 255, not \"{text:.64}\"")))
        .ok()
}
