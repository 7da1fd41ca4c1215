//! A compact in-memory picture of a cluster's nodes and pods.
//!
//! Objects arrive as slim [`wire`] structs, become [`Node`] and [`Pod`] records, and are indexed by the [`Fleet`].
//! This crate does no I/O and reads no clock.

mod demand;
mod index;
mod labels;
mod node;
mod pod;
mod quantity;
mod resources;
mod selector;
mod shared;
mod update;
pub mod wire;

pub use demand::Demand;
pub use index::{Fleet, Host};
pub use labels::Labels;
pub use node::{Node, System, Taint, TaintEffect};
pub use pod::{Owner, OwnerKind, Phase, Pod};
pub use quantity::{Quantity, QuantityError};
pub use resources::{ResourceName, Resources, Unit};
pub use selector::{Operator, Requirement, Selector, SelectorError, check_label_key, check_label_value};
pub use shared::{Pool, Pooled, Shared, Text};
pub use update::{Key, KeyRef, Unreadable, Update};
