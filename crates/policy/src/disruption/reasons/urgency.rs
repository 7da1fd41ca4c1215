//! Which of a policy's limits a node may pass.

use nodekeep_api::{BlockerCode, marks};
use nodekeep_fleet::Node;

/// How soon a node should go. The most urgent comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Urgency {
    /// Someone has run `kubectl nodekeep rotate --now`.
    Now,
    Usual,
}

impl Urgency {
    pub(crate) fn of(node: &Node) -> Self {
        if node.annotations.value(marks::ROTATE) == Some(marks::ROTATE_NOW) { Self::Now } else { Self::Usual }
    }

    /// Whether a valid `spec.pace` does not hold the node back with this code.
    pub(crate) fn passes(self, code: BlockerCode) -> bool {
        match self {
            Self::Now => matches!(code, BlockerCode::OutsideWindow | BlockerCode::Rate | BlockerCode::OtherDomain),
            Self::Usual => false,
        }
    }
}
