//! The rules that protect nodes and pods. Disruption, fit and garbage collection share them.

pub(crate) mod nodes;
pub(crate) mod opt_out;
pub(crate) mod pods;
