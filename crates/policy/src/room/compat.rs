//! The names that earlier releases exported from this module.

#[doc(hidden)]
pub use super::{FreeRoom as Gap, ResourceAmounts as Account};
