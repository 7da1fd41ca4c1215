//! The objects of a manifest that are not workloads, and still matter to the answer.

use super::NotCounted;

/// The objects that are applied together with a manifest's workloads.
#[derive(Clone, Default)]
pub struct Companions {
    /// The objects that may run pods, and whose pods are unknown.
    pub not_counted: Vec<NotCounted>,
}
