//! The ways in which one attempt of a check can fail.

use std::io;

#[derive(Debug, PartialEq)]
pub(super) enum ProbeError {
    /// The target failed the check. The message never quotes the target's reply.
    Target(String),
    /// The controller ran out of file descriptors, which says nothing about the target.
    OutOfSockets,
}

impl From<io::Error> for ProbeError {
    fn from(error: io::Error) -> Self {
        const ENFILE: i32 = 23;
        const EMFILE: i32 = 24;
        match error.raw_os_error() {
            Some(ENFILE | EMFILE) => Self::OutOfSockets,
            _ => Self::Target(format!("the probe cannot connect: {}", error.kind())),
        }
    }
}
