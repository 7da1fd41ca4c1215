//! Labels, annotations and taints with a meaning to us.

/// The label of a ManagedNode that names its DisruptionPolicy.
pub const POLICY: &str = "nodekeep.dev/policy";

/// The annotation that makes a node count as drifted, whatever its value.
pub const ROTATE: &str = "nodekeep.dev/rotate";

/// The labels of nodes that are never adopted: the control plane's, and Karpenter's.
pub const NEVER_ADOPTED: [&str; 6] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/controlplane",
    "node-role.kubernetes.io/etcd",
    "node-role.kubernetes.io/master",
    "karpenter.sh/nodepool",
    "karpenter.sh/provisioner-name",
];

/// How the keys of taints begin that a node carries only while it starts up.
pub const STARTUP_TAINT_PREFIXES: [&str; 4] = [
    "node.cloudprovider.kubernetes.io/uninitialized",
    "node.cluster.x-k8s.io/uninitialized",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
];
