//! The former names of renamed public types, which keep code that uses them compiling.

#[doc(hidden)]
pub use crate::managed_node::MachineFailure as Mishap;
