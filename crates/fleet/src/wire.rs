//! Kubernetes objects cut down to the fields that we read, decodable from both JSON and protobuf.
//!
//! Names and tags follow `generated.proto` in `k8s.io/api` and `k8s.io/apimachinery`. Maps are lists of entries, which
//! is what they are in protobuf, and cheaper to build.
#![expect(missing_docs, reason = "Kubernetes documents these fields")]

mod catalog;
mod inline;
mod liveness;
mod meta;
mod node;
mod placement;
mod pod;
mod value;
mod volume_source;

pub use catalog::*;
pub use liveness::*;
pub use meta::*;
pub use node::*;
pub use placement::*;
pub use pod::*;
pub use value::*;
pub use volume_source::*;

pub use crate::compat::wire_names::*;

/// A string that needs no allocation up to 24 bytes.
pub type InlineString = compact_str::CompactString;
