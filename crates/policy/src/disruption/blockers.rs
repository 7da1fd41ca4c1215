//! What blocks the disruption of a node.

pub(crate) mod availability;
mod covering;
pub(crate) mod current;
pub(crate) mod local_volumes;
pub(crate) mod pdb;
pub(crate) mod pods;
