//! Why a node is due.

pub(crate) mod assessment;
pub(crate) mod empty;
