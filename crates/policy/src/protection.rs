//! How nodes and pods are protected from disruption and garbage collection.

pub(crate) mod opt_out;
