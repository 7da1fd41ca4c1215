//! What the keys of a ResourceQuota measure of a pod.

use nodekeep_fleet::{Pod, Quantity, ResourceName, Unit, wire::Amount};

/// What one key of a quota's `hard` adds up.
#[derive(PartialEq)]
pub(super) enum Measure {
    /// The pods that have not finished.
    ActivePods,
    /// Every Pod object.
    AllPods,
    Requests(ResourceName),
    Limits(ResourceName),
}

impl Measure {
    /// Returns `None` for a key that is not about pods, such as `services` or `requests.storage`.
    pub(super) fn parse(key: &str) -> Option<Self> {
        let is_compute = |name: &str| matches!(name, "cpu" | "memory" | "ephemeral-storage");
        let is_standard = |name: &str| is_compute(name) || name.starts_with("hugepages-");
        let is_extended = |name: &str| name.contains('/') && !name.contains(".storageclass.storage.k8s.io/");
        match (key, key.split_once('.')) {
            ("pods", _) => Some(Self::ActivePods),
            ("count/pods", _) => Some(Self::AllPods),
            (_, Some(("requests", name))) if is_standard(name) || is_extended(name) => {
                Some(Self::Requests(name.into()))
            }
            (_, Some(("limits", name))) if is_compute(name) => Some(Self::Limits(name.into())),
            _ if is_standard(key) => Some(Self::Requests(key.into())),
            _ => None,
        }
    }

    /// What one pod adds to the quota's usage.
    pub(super) fn of(&self, pod: &Pod) -> i64 {
        match self {
            Self::AllPods => 1,
            _ if pod.phase.is_finished() => 0,
            Self::ActivePods => 1,
            Self::Requests(name) => pod.demand.requests.get(name),
            Self::Limits(name) => pod.demand.limits.get(name),
        }
    }

    pub(super) fn unit(&self) -> Unit {
        match self {
            Self::ActivePods | Self::AllPods => Unit::Count,
            Self::Requests(name) | Self::Limits(name) => name.unit(),
        }
    }

    /// Converts an entry of a quota to this measure's unit. Its quantity was validated when the quota was decoded.
    pub(super) fn amount(&self, entry: &Amount) -> i64 {
        let quantity: Quantity = entry.quantity.text.parse().unwrap_or_default();
        if self.unit() == Unit::Millicores { quantity.millis() } else { quantity.units() }
    }
}
