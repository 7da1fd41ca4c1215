//! Whether a pod is an ordinary workload or belongs to its node.

use crate::{Owner, OwnerKind, Placement, wire};

/// cluster-autoscaler's annotation for an agent that something other than a DaemonSet runs on each node.
const DAEMONSET_POD: &str = "cluster-autoscaler.kubernetes.io/daemonset-pod";

/// Whether a pod is an ordinary workload or belongs to its node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// If the pod is evicted, its owner starts a replacement on another node.
    Workload,
    /// A DaemonSet controls the pod, or the pod is annotated to be treated as if one did.
    Daemon,
    /// An operator runs the pod for this node alone, as Longhorn runs an instance manager. It never moves.
    OperatorPerNode,
}

impl Role {
    pub(super) fn of(metadata: &wire::Meta, spec: &wire::PodSpec, owner: Option<&Owner>, rules: &Placement) -> Self {
        let is_of_daemon_set = owner.is_some_and(|owner| owner.kind == OwnerKind::DaemonSet);
        if is_of_daemon_set || metadata.annotation(DAEMONSET_POD) == Some("true") {
            return Self::Daemon;
        }
        let Some(owner) = owner else { return Self::Workload };
        // Rook runs its monitors and OSDs through one Deployment each, and pins those that use the node's disks.
        if rules.is_pinned() && metadata.labels.iter().any(|label| label.key == "rook_cluster") {
            return Self::OperatorPerNode;
        }
        let has_claim = || spec.volumes.iter().any(|volume| volume.source.persistent_volume_claim.is_some());
        if !owner.is_custom_resource() || has_claim() {
            return Self::Workload;
        }
        // A bound pod does not show whether its operator or the scheduler set `nodeName`, so look for other signs that
        // the pod is tied to its node.
        let is_instance_manager =
            owner.api_version.starts_with("longhorn.io/") && owner.kind.name() == "InstanceManager";
        let mut labels = metadata.labels.iter();
        let names_its_node = labels.any(|label| label.key.ends_with("/node") && label.value == spec.node_name);
        if is_instance_manager || names_its_node || rules.is_pinned() { Self::OperatorPerNode } else { Self::Workload }
    }
}
