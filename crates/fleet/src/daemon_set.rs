//! The record of a DaemonSet.

use crate::{Entry, Labels, Node, Placement, Shared, wire};

/// A DaemonSet, reduced to the rules that say which nodes get one of its pods.
#[derive(PartialEq)]
pub struct DaemonSet {
    placement: Shared<Placement>,
    terminating: bool,
}

impl DaemonSet {
    /// Whether the DaemonSet controller would create a pod for `node`.
    pub fn selects(&self, node: &Node) -> bool {
        // The DaemonSet controller adds tolerations for the taints that Kubernetes itself sets.
        let mut untolerated = self.placement.tolerations.uncovered(node);
        let has_blocking_taint = untolerated.any(|taint| !taint.key.starts_with("node.kubernetes.io/"));
        !self.terminating && !has_blocking_taint && self.placement.selects(node)
    }
}

impl From<wire::DaemonSet> for Entry<DaemonSet> {
    fn from(wire::DaemonSet { metadata, spec }: wire::DaemonSet) -> Self {
        let facts = DaemonSet {
            placement: Shared::new(Placement::new(&spec.template.spec, &Labels::default())),
            terminating: metadata.deletion_timestamp.timestamp().is_some(),
        };
        Self { key: metadata.key().into(), facts }
    }
}
