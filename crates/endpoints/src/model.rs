//! The plain types that every stage shares.

pub(crate) mod address;
pub(crate) mod backend;
