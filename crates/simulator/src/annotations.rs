//! Reads the annotations that control how a simulated node or pod behaves.
//!
//! An annotation that cannot be parsed counts as absent, and a message about it is added to `errors`.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use nodekeep_api::whole_second;
use nodekeep_fleet::{Text, wire::Meta};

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

pub(crate) fn time(metadata: &Meta, key: &str, errors: &mut Vec<String>) -> Option<Timestamp> {
    let text = metadata.annotation(key)?;
    let time = text.trim().parse().ok().map(whole_second);
    if time.is_none() {
        errors.push(format!(
            "the annotation {key} is ignored: write a time such as 2027-01-04T09:00:00Z, not \"{text:.64}\""
        ));
    }
    time
}

/// Parses a list such as `KernelDeadlock=True,RebootRequired=False`. `Ready` is left to the annotation for faults.
pub(crate) fn conditions(metadata: &Meta, key: &str, errors: &mut Vec<String>) -> Vec<(Text, bool)> {
    let parse = |entry: &str| match entry.split_once('=').map(|(kind, status)| (kind.trim(), status.trim())) {
        Some((kind, status @ ("True" | "False"))) if !["", "Ready"].contains(&kind) => {
            Some((kind.into(), status == "True"))
        }
        _ => None,
    };
    let text = metadata.annotation(key).unwrap_or_default();
    let parsed: Option<BTreeMap<Text, bool>> =
        text.split(',').filter(|entry| !entry.trim().is_empty()).map(parse).collect();
    if parsed.is_none() {
        errors.push(format!(
            "the annotation {key} is ignored: write conditions other than Ready, such as KernelDeadlock=True, not \"{text:.64}\""
        ));
    }
    parsed.into_iter().flatten().collect()
}
