//! Why a pod does not fit on a node, or why that cannot be known.

use std::fmt;

use nodekeep_fleet::{CatalogKind, HostPort, NodeFeature, ResourceName, Taint, Text};
use schemars::JsonSchema;
use serde::{Serialize, Serializer};

/// Whether a pod fits on a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub enum Verdict {
    /// Every filter passes.
    Fits,
    /// At least one filter fails.
    No,
    /// No filter is known to fail, but at least one filter cannot be evaluated.
    Unknown,
}

impl Verdict {
    pub(super) fn of(reasons: &[Reason]) -> Self {
        match reasons {
            [] => Self::Fits,
            _ if reasons.iter().any(Reason::is_refusal) => Self::No,
            _ if reasons.iter().any(Reason::overrides_other_reasons) => Self::Unknown,
            _ if reasons.iter().all(Reason::is_inconclusive) => Self::Unknown,
            _ => Self::No,
        }
    }
}

/// One reason why a pod does not fit on a node, or why that is unknown.
// The reasons that rule a node out come first, in the order of kube-scheduler's filters.
#[derive(Clone, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(with = "ReasonJson")]
#[expect(missing_docs, reason = "the messages below say what each means")]
pub enum Reason {
    Unreachable,
    Cordoned,
    Taint(Taint),
    NodeAffinity,
    HostPort(HostPort),
    TooManyPods { allowed: i64 },
    Insufficient { resource: ResourceName, wanted: i64, free: i64 },
    VolumeUnusable { claim: Text, fault: &'static str },
    VolumeInUse { claim: Text },
    VolumeLimit { driver: Text, limit: usize },
    VolumeAffinity { claim: Text },
    VolumeDriverMissing { driver: Text },
    SpreadLabelMissing { key: Text },
    Spread { key: Text, skew: i64, max_skew: i64 },
    PodAffinity { key: Text },
    PodAntiAffinity { key: Text },
    ExistingAntiAffinity { key: Text, namespace: Text },
    DeviceUnavailable { claim: Text },
    FeatureMissing(NodeFeature),
    RuntimeClassMissing(Text),
    PriorityClassMissing(Text),
    LimitRange { name: Text, fault: String },
    Quota { name: Text, fault: String },

    VolumeNotProvisioned { claim: Text },
    VolumeNotProvisionable { claim: Text, cause: &'static str },
    DeviceNotAllocated { claim: Text },
    ResourceFromDra(ResourceName),
    SchedulingGroup(Text),
    OtherScheduler(Text),
    Gated(Text),
    UnreadablePod(String),
    UnreadableKind(CatalogKind),
}

impl Reason {
    /// The reason's stable code, as shown in the API.
    pub(super) fn code(&self) -> &'static str {
        match self {
            Self::Unreachable => "Unreachable",
            Self::Cordoned => "Cordoned",
            Self::Taint(_) => "UntoleratedTaint",
            Self::NodeAffinity => "NodeAffinity",
            Self::HostPort(_) => "HostPort",
            Self::TooManyPods { .. } => "TooManyPods",
            Self::Insufficient { .. } => "InsufficientResource",
            Self::VolumeUnusable { .. } => "VolumeUnusable",
            Self::VolumeInUse { .. } => "VolumeInUse",
            Self::VolumeLimit { .. } => "VolumeLimit",
            Self::VolumeAffinity { .. } => "VolumeAffinity",
            Self::SpreadLabelMissing { .. } | Self::Spread { .. } => "TopologySpread",
            Self::PodAffinity { .. } => "PodAffinity",
            Self::PodAntiAffinity { .. } => "PodAntiAffinity",
            Self::ExistingAntiAffinity { .. } => "ExistingAntiAffinity",
            Self::DeviceUnavailable { .. } => "DeviceUnavailable",
            Self::RuntimeClassMissing(_) => "RuntimeClassMissing",
            Self::PriorityClassMissing(_) => "PriorityClassMissing",
            Self::LimitRange { .. } => "LimitRange",
            Self::Quota { .. } => "ResourceQuota",
            Self::VolumeNotProvisioned { .. } | Self::VolumeNotProvisionable { .. } => "VolumeNotProvisioned",
            Self::DeviceNotAllocated { .. } | Self::ResourceFromDra(_) => "DeviceNotAllocated",
            Self::VolumeDriverMissing { .. } => "VolumeDriverMissing",
            Self::FeatureMissing(_) => "NodeFeatureMissing",
            Self::SchedulingGroup(_) => "SchedulingGroup",
            Self::OtherScheduler(_) => "OtherScheduler",
            Self::Gated(_) => "SchedulingGated",
            Self::UnreadablePod(_) | Self::UnreadableKind(_) => "Unreadable",
        }
    }

    /// Whether the API server refuses to create the pod, so that no scheduler ever sees it.
    pub(super) fn is_refusal(&self) -> bool {
        use Reason::*;
        matches!(self, RuntimeClassMissing(_) | PriorityClassMissing(_) | LimitRange { .. } | Quota { .. })
    }

    /// Whether this reason makes the verdict `Unknown` despite any other reason. Another scheduler may not run these
    /// filters at all, and a RuntimeClass that cannot be read may add tolerations.
    fn overrides_other_reasons(&self) -> bool {
        matches!(self, Self::OtherScheduler(_) | Self::UnreadableKind(CatalogKind::RuntimeClass))
    }

    /// Whether this reason leads to the verdict `Unknown`, rather than `No`.
    fn is_inconclusive(&self) -> bool {
        use Reason::*;
        matches!(
            self,
            VolumeNotProvisioned { .. }
                | VolumeNotProvisionable { .. }
                | DeviceNotAllocated { .. }
                | OtherScheduler(_)
                | ResourceFromDra(_)
                | SchedulingGroup(_)
                | Gated(_)
                | UnreadablePod(_)
                | UnreadableKind(_)
        )
    }

    /// The words that follow a count of nodes in a summary such as "3 lack cpu": the singular and the plural verb, and
    /// the rest of the phrase.
    pub(super) fn phrase(&self) -> ([&'static str; 2], String) {
        const ARE: [&str; 2] = ["is", "are"];
        const HAVE: [&str; 2] = ["has", "have"];
        const LACK: [&str; 2] = ["lacks", "lack"];
        const BREAK: [&str; 2] = ["breaks", "break"];
        const REACH: [&str; 2] = ["cannot reach"; 2];
        match self {
            Self::Unreachable => (ARE, "unreachable".into()),
            Self::Cordoned => (ARE, "cordoned".into()),
            Self::Taint(taint) => (HAVE, format!("taint {}", taint.key)),
            Self::NodeAffinity => (ARE, "not selected".into()),
            Self::HostPort(port) => (HAVE, format!("port {port} in use")),
            Self::TooManyPods { .. } => (HAVE, "too many pods".into()),
            Self::Insufficient { resource, .. } => (LACK, resource.to_string()),
            Self::VolumeLimit { driver, .. } => (ARE, format!("at the volume limit of {driver}")),
            Self::VolumeAffinity { claim } => (REACH, format!("the volume of claim {claim}")),
            Self::VolumeDriverMissing { driver } => (LACK, format!("CSI driver {driver}")),
            Self::FeatureMissing(feature) => (LACK, format!("feature {}", feature.name())),
            Self::SpreadLabelMissing { key } => (LACK, format!("label {key}")),
            Self::Spread { key, .. } => (BREAK, format!("the spread over {key}")),
            Self::PodAffinity { .. } => (BREAK, "pod affinity".into()),
            Self::PodAntiAffinity { .. } => (BREAK, "pod anti-affinity".into()),
            Self::ExistingAntiAffinity { .. } => (BREAK, "other pods' anti-affinity".into()),
            Self::DeviceUnavailable { claim } => (REACH, format!("the devices of claim {claim}")),
            Self::UnreadablePod(_) => (HAVE, "a pod that cannot be read".into()),
            _ if self.is_inconclusive() => (ARE, format!("uncertain because {self}")),
            _ => (ARE, format!("ruled out because {self}")),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreachable => write!(f, "the node is unreachable"),
            Self::Cordoned => write!(f, "the node is cordoned"),
            Self::Taint(taint) => write!(f, "taint {taint} is not tolerated"),
            Self::NodeAffinity => write!(f, "the pod's node selector or affinity does not select the node"),
            Self::HostPort(port) => write!(f, "host port {port} is in use"),
            Self::TooManyPods { allowed } => write!(f, "the node is at its limit of {allowed} pods"),
            Self::Insufficient { resource, wanted, free } => {
                write!(
                    f,
                    "the pod needs {} {resource} and {} is free",
                    resource.unit().exact(*wanted),
                    resource.unit().exact(*free)
                )
            }
            Self::VolumeUnusable { claim, fault } => write!(f, "PersistentVolumeClaim {claim} {fault}"),
            Self::VolumeInUse { claim } => write!(f, "PersistentVolumeClaim {claim} is ReadWriteOncePod and in use"),
            Self::VolumeLimit { driver, limit } => write!(f, "the node can attach only {limit} volumes of {driver}"),
            Self::VolumeAffinity { claim } => {
                write!(f, "the node cannot reach the volume of PersistentVolumeClaim {claim}")
            }
            Self::SpreadLabelMissing { key } => write!(f, "the pod spreads over label {key}, which the node lacks"),
            Self::Spread { key, skew, max_skew } => {
                write!(f, "the skew over {key} would be {skew}, above maxSkew {max_skew}")
            }
            Self::PodAffinity { key } => {
                write!(f, "the pod's affinity needs a matching pod in the same {key}, and there is none")
            }
            Self::PodAntiAffinity { key } => write!(f, "the pod's anti-affinity matches a pod in the same {key}"),
            Self::ExistingAntiAffinity { key, namespace } => {
                write!(f, "a pod of namespace {namespace} in the same {key} has anti-affinity to this pod")
            }
            Self::DeviceUnavailable { claim } => write!(f, "ResourceClaim {claim} is not available on the node"),
            Self::RuntimeClassMissing(name) => write!(f, "RuntimeClass {name} does not exist"),
            Self::PriorityClassMissing(name) => write!(f, "PriorityClass {name} does not exist"),
            Self::LimitRange { name, fault } => write!(f, "LimitRange {name} refuses the pod: {fault}"),
            Self::Quota { name, fault } => write!(f, "ResourceQuota {name} refuses the pod: {fault}"),
            Self::VolumeNotProvisioned { claim } => write!(f, "PersistentVolumeClaim {claim} has no volume yet"),
            Self::VolumeNotProvisionable { claim, cause } => {
                write!(f, "PersistentVolumeClaim {claim} may get no volume: {cause}")
            }
            Self::DeviceNotAllocated { claim } => write!(f, "ResourceClaim {claim} has no devices yet"),
            Self::OtherScheduler(name) => write!(f, "the pod uses scheduler {name}, whose filters are unknown"),
            Self::VolumeDriverMissing { driver } => write!(f, "CSI driver {driver} is not installed on the node"),
            Self::FeatureMissing(feature) => {
                write!(f, "the pod needs feature {}, which the node does not declare", feature.name())
            }
            Self::ResourceFromDra(resource) => write!(f, "{resource} comes from DRA devices, which are not counted"),
            Self::SchedulingGroup(group) => write!(f, "the pod is scheduled only together with PodGroup {group}"),
            Self::Gated(gate) => write!(f, "the pod waits for scheduling gate {gate}"),
            Self::UnreadablePod(pod) => write!(f, "pod {pod} on the node cannot be read"),
            Self::UnreadableKind(kind) => write!(f, "{kind:?} objects cannot be read"),
        }
    }
}

/// One reason why a pod does not fit on a node, or why that is unknown.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "FitReason")]
struct ReasonJson {
    /// The reason, as a stable code.
    code: &'static str,
    /// The reason, as a sentence for people.
    message: String,
}

impl Serialize for Reason {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        ReasonJson { code: self.code(), message: self.to_string() }.serialize(serializer)
    }
}
