//! The state of the cluster that a decision is based on.

use jiff::Timestamp;

use crate::{cache::Cache, guard::Guard};

/// A read-only view of the cluster at one moment.
pub(crate) struct Snapshot<'a> {
    pub(crate) cache: &'a Cache,
    pub(crate) guard: &'a Guard,
    /// The reason why the guard may be missing some of the cluster's addresses, if there is one.
    pub(crate) why_ranges_are_incomplete: Option<&'static str>,
    pub(crate) now: Timestamp,
}
