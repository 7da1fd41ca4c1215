//! Every decision about nodes, as a pure function of a snapshot, a spec and the time.
//!
//! Results are values that say what holds and why. This crate does no I/O and reads no clock.

pub mod disruption;
pub mod fit;
pub mod garbage;
pub mod offers;
mod protection;
pub mod room;
pub mod selector;
#[cfg(test)]
mod testing;
