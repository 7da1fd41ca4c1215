//! Decides whether an unknown name is a misspelling of a known one.

/// Returns the name in `known` that is closest to `name`, if they differ only in case and by a few edits. One edit is
/// allowed, and one more for every ten characters.
pub(crate) fn near_miss<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let edits = |other: &'a str| {
        let allowed = 1 + other.len() / 10;
        // The lengths are compared first, because counting the edits of a long name is slow.
        if name.chars().count().abs_diff(other.len()) > allowed {
            return None;
        }
        let edits = strsim::osa_distance(&name.to_lowercase(), &other.to_lowercase());
        (edits <= allowed).then_some((edits, other))
    };
    known.into_iter().filter_map(edits).min().map(|(_, meant)| meant)
}
