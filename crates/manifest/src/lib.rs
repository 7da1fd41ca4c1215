//! Reads Kubernetes objects from manifests and cluster dumps, and reads config files.
//!
//! A file may be JSON or YAML, and may hold one object, a List or several documents. It may be UTF-8 or UTF-16, with or
//! without a byte order mark or CRLF. Objects are passed to the caller one at a time, so a dump of any size can be
//! read. An error names its line and field.

mod assembly;
mod claims;
mod compat;
mod documents;
#[cfg(test)]
mod dump_tests;
mod error;
mod json_dump;
mod lint;
mod logs;
mod objects;
mod scalars;
mod schema;
mod settings;
mod spelling;
#[cfg(test)]
mod tests;
mod workloads;

pub use assembly::DumpItem;
pub use compat::*;
pub use error::{FieldError, InputError, decode, decode_strictly};
pub use objects::{read_dump, read_objects};
pub use settings::{MAX_SETTINGS_BYTES, read_settings};
pub use workloads::{MAX_MANIFEST_BYTES, Workloads};
