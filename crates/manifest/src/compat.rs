//! The former names of renamed public types, kept so that code which uses them still compiles.

#[doc(hidden)]
pub use crate::FieldError as Fault;
