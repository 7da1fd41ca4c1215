//! Finds the built-in kind that an object names.

use super::table::{self, Kind};
use crate::{FieldError, spelling::near_miss};

/// What an object's `apiVersion` and `kind` refer to.
pub(super) enum Lookup {
    BuiltIn(&'static Kind),
    /// The kind is built in, but the table does not have it in this API version. The value is its preferred version.
    OtherVersion(&'static Kind),
    /// The API group is built in, but the table does not have the kind.
    UnknownKind,
    /// The object is a custom resource or an empty list, for which there is no schema.
    Unchecked,
}

/// Looks up a kind. It is an error if the name is a near miss of a built-in kind, unless the API group is a custom one.
pub(super) fn look_up(api_version: Option<&str>, name: &str) -> Result<Lookup, FieldError> {
    let kinds = table::kinds();
    if let Some(kind) = kinds.iter().find(|kind| kind.name == name && Some(kind.api_version) == api_version) {
        return Ok(Lookup::BuiltIn(kind));
    }
    if name.ends_with("List") || api_version.is_some_and(is_custom) {
        return Ok(Lookup::Unchecked);
    }
    // The preferred version is the last stable one. An alpha or a beta has a longer name.
    let versions = kinds.iter().filter(|kind| kind.name == name);
    if let Some(kind) = versions.rev().min_by_key(|kind| kind.api_version.len()) {
        return Ok(if api_version.is_some() { Lookup::OtherVersion(kind) } else { Lookup::BuiltIn(kind) });
    }
    if let Some(meant) = near_miss(name, kinds.iter().map(|kind| kind.name)) {
        return Err(FieldError::new(format!("unknown kind {name}: did you mean {meant}?")).under(&["kind"]));
    }
    Ok(if api_version.is_some() { Lookup::UnknownKind } else { Lookup::Unchecked })
}

/// Returns whether the API group is a custom one. Such a group must have a dot, and only some built-in groups do.
fn is_custom(api_version: &str) -> bool {
    let wanted = group(api_version);
    wanted.contains('.') && table::kinds().iter().all(|kind| group(kind.api_version) != wanted)
}

fn group(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}
