//! Labels, annotations and taints with a meaning to us.

/// The label of a ManagedNode, or of a Job, that names its DisruptionPolicy.
pub const POLICY: &str = "nodekeep.dev/policy";

/// The label of a provider's or a gate's Job that says what it does.
pub const ACTION: &str = "nodekeep.dev/action";

/// The annotation of such a Job that names its node.
pub const NODE: &str = "nodekeep.dev/node";

/// The annotation that keeps cluster-autoscaler from removing a node, with the value `true`.
pub const NO_SCALE_DOWN: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";

/// The taint of a node that cluster-autoscaler is removing.
pub const AUTOSCALER_TAINT: &str = "ToBeDeletedByClusterAutoscaler";

/// The annotation with which a pod tells cluster-autoscaler, and us, whether it may be evicted.
pub const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

/// The annotation that makes a node count as drifted, with any value but `false`.
pub const ROTATE: &str = "nodekeep.dev/rotate";

/// The annotation that pauses a policy, with the value `true`.
pub const PAUSED: &str = "nodekeep.dev/paused";

/// The annotation that clears a policy's halt when its value changes.
pub const RESUME: &str = "nodekeep.dev/resume";

/// The annotation of a node that lists the marks that we have put on it.
pub const MARKS: &str = "nodekeep.dev/marks";

/// The NoSchedule taint of a node that is going. The prefix keeps cluster-autoscaler from copying it to new nodes.
pub const DISRUPTED_TAINT: &str = "status-taint.cluster-autoscaler.kubernetes.io/nodekeep-disrupted";

/// The NoSchedule taint that stands for a cordon.
pub const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

/// The PreferNoSchedule taint of a node that waits its turn.
pub const DUE_TAINT: &str = "nodekeep.dev/due";

/// The label that takes a node out of load balancers.
pub const NO_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// The annotation, or label, with which a node or pod opts out of disruption.
pub const DO_NOT_DISRUPT: &str = "nodekeep.dev/do-not-disrupt";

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

/// The annotation of a Service that lists the namespaces which may use it as a source, or holds `*`.
pub const EXPORT_TO: &str = "nodekeep.dev/export-to";

/// The annotation of a Service that names the ThirdPartyService which may fill it.
pub const FILL_FROM: &str = "nodekeep.dev/fill-from";

/// The label of a Secret that may be sent to a registry, with the value `true`.
pub const CREDENTIALS: &str = "nodekeep.dev/credentials";

/// The annotation that hands a node to the simulator, with the value `true`. Also the key of the simulator's taint.
pub const SIMULATED: &str = "nodekeep.dev/simulated";

/// kwok's annotation to the same effect, and its value.
pub const KWOK: (&str, &str) = ("kwok.x-k8s.io/node", "fake");

/// The label of a node that names its SimulatedNodeGroup.
pub const SIMULATED_GROUP: &str = "nodekeep.dev/simulated-group";

/// The annotation of a Lease that holds the time of the simulator's last renewal.
pub const SIMULATED_RENEWAL: &str = "nodekeep.dev/simulated-renewal";

/// The annotation that gives a simulated node a fault.
pub const FAULT: &str = "nodekeep.dev/fault";

/// The annotation that says how long after its creation a simulated node becomes Ready.
pub const BOOT_TIME: &str = "nodekeep.dev/boot-time";

/// The annotation that says how long a simulated pod takes to start.
pub const START_TIME: &str = "nodekeep.dev/start-time";

/// The annotation that says how long a simulated pod runs before it exits.
pub const RUN_TIME: &str = "nodekeep.dev/run-time";

/// The annotation that says how long a simulated pod takes to stop.
pub const STOP_TIME: &str = "nodekeep.dev/stop-time";

/// The annotation that says how a simulated pod exits.
pub const EXIT_CODE: &str = "nodekeep.dev/exit-code";
