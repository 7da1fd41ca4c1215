//! Tells a field that is misspelt or at the wrong level from one that may be newer than the table.

use std::collections::{BTreeSet, VecDeque};

use super::table::Type;
use crate::{
    error::{PathSegment, format_path},
    spelling::near_miss,
};

/// A struct that holds the value that is being checked, directly or through others.
pub(super) struct Ancestor {
    pub(super) fields: &'static Type,
    /// The number of segments in the path to the struct.
    pub(super) depth: usize,
}

/// Returns advice if the unknown field `name` is a mistake. `ancestors` runs from the object to the struct that has the
/// field, and `path` leads to that struct.
pub(super) fn advice(name: &str, ancestors: &[Ancestor], path: &[PathSegment]) -> Option<String> {
    let (owner, outer) = ancestors.split_last()?;
    if let Some(meant) = near_miss(name, owner.fields.fields.keys().copied()) {
        return Some(format!("did you mean {meant}?"));
    }
    // A field may be both misspelt and indented one level too far, or not far enough. That is likelier than a field of
    // this very name that belongs many levels away.
    let parent = outer.last().map(|parent| parent.fields);
    let adjacent = owner.fields.children().map(|(_, child)| child).chain(parent);
    let adjacent_names: Vec<_> = adjacent.flat_map(|adjacent| adjacent.fields.keys().copied()).collect();
    if !adjacent_names.contains(&name)
        && let Some(meant) = near_miss(name, adjacent_names.into_iter().filter(|name| name.len() >= MIN_DISTINCT_NAME))
    {
        return Some(format!("did you mean {meant}, which belongs {}?", nearest_place(meant, ancestors, path)?));
    }
    if let Some(place) = nearest_place(name, ancestors, path) {
        return Some(format!("it belongs {place}"));
    }
    if is_resource_name(name) && nearest_place("requests", ancestors, path).is_some() {
        return Some("write it under requests or limits".into());
    }
    None
}

/// A shorter name, such as `os` or `port`, is one edit away from too many other words to suggest it from another level.
const MIN_DISTINCT_NAME: usize = 6;

fn is_resource_name(name: &str) -> bool {
    matches!(name, "cpu" | "memory" | "storage" | "ephemeral-storage" | "nvidia.com/gpu")
        || name.starts_with("hugepages-")
}

/// Describes the place in the object's schema that has a field `name` and is the fewest levels away.
fn nearest_place(name: &str, ancestors: &[Ancestor], path: &[PathSegment]) -> Option<String> {
    let places = ancestors.iter().rev().enumerate().filter_map(|(levels_up, ancestor)| {
        let steps_down = steps_to(name, ancestor.fields)?;
        Some((levels_up + steps_down.len(), ancestor, steps_down))
    });
    let (_, ancestor, steps_down) = places.min_by_key(|(distance, ..)| *distance)?;
    let mut place = path.get(..ancestor.depth)?.to_vec();
    place.extend(steps_down.into_iter().map(PathSegment::Key));
    if place.is_empty() {
        return Some("at the top level of the object".into());
    }
    Some(format!("under {}", format_path(&place)))
}

/// Returns the shortest path from `start` down to a struct that has a field `name`.
fn steps_to(name: &str, start: &'static Type) -> Option<Vec<String>> {
    let mut seen = BTreeSet::from([start.name]);
    let mut pending = VecDeque::from([(start, Vec::new())]);
    while let Some((current, steps)) = pending.pop_front() {
        if current.fields.contains_key(name) {
            return Some(steps);
        }
        for (step, child) in current.children() {
            if seen.insert(child.name) {
                pending.push_back((child, [steps.clone(), vec![step]].concat()));
            }
        }
    }
    None
}
