//! Which nodes are never ours to remove.

use nodekeep_api::marks;
use nodekeep_fleet::Node;

/// The label which shows that a node belongs to the control plane or to Karpenter. No policy manages such a node.
pub fn foreign_label(node: &Node) -> Option<&'static str> {
    marks::NEVER_ADOPTED.into_iter().find(|label| node.labels.value(label).is_some())
}
