//! The record of a DaemonSet.

use crate::{Entry, Labels, Node, Placement, Shared, wire};

/// What we keep of a DaemonSet: which nodes it wants a pod on.
#[derive(PartialEq)]
pub struct DaemonSet {
    placement: Shared<Placement>,
    terminating: bool,
}

impl DaemonSet {
    /// Whether the DaemonSet controller would create a pod for `node`.
    pub fn selects(&self, node: &Node) -> bool {
        // The controller adds tolerations for the taints that Kubernetes itself sets.
        let mut untolerated = self.placement.tolerations.uncovered(node);
        let is_kept_away = untolerated.any(|taint| !taint.key.starts_with("node.kubernetes.io/"));
        !self.terminating && !is_kept_away && self.placement.selects(node)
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
