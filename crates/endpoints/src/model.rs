//! The plain types that every stage shares.

pub(crate) mod address;
pub(crate) mod backend;
pub(crate) mod health;
pub(crate) mod server;
