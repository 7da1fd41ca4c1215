//! Amounts of resources: CPU, memory and whatever else a node offers.

use std::{cmp::Ordering, collections::BTreeMap, fmt};

use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use crate::{Quantity, QuantityError, Text, wire};

/// The name of a resource. The standard resources sort first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ResourceName {
    /// The `cpu` resource.
    Cpu,
    /// The `memory` resource.
    Memory,
    /// The `pods` resource, which limits the number of pods on a node.
    Pods,
    /// The `ephemeral-storage` resource.
    EphemeralStorage,
    /// Huge pages and extended resources, such as `nvidia.com/gpu`.
    Other(Text),
}

/// The unit in which a resource's amounts are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Thousandths of a core.
    Millicores,
    /// Bytes.
    Bytes,
    /// A plain count, such as of pods or GPUs.
    Count,
}

const BINARY_SUFFIXES: [(u32, &str); 6] = [(60, "Ei"), (50, "Pi"), (40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")];

impl Unit {
    /// Formats `amount` exactly, as the shortest quantity that Kubernetes would write.
    pub fn exact(self, amount: i64) -> String {
        let suffix = BINARY_SUFFIXES.into_iter().find(|(bits, _)| amount != 0 && amount.trailing_zeros() >= *bits);
        match (self, suffix) {
            (Self::Millicores, _) if amount % 1000 == 0 => (amount / 1000).to_string(),
            (Self::Millicores, _) => format!("{amount}m"),
            (Self::Bytes, Some((bits, suffix))) => format!("{}{suffix}", amount >> bits),
            (Self::Bytes | Self::Count, _) => amount.to_string(),
        }
    }

    /// Formats `amount` for quick reading. Bytes are truncated to one decimal, so the text never shows more than the
    /// real amount.
    pub fn rounded(self, amount: i64) -> String {
        match (self, BINARY_SUFFIXES.into_iter().find(|(bits, _)| amount.unsigned_abs() >> bits > 0)) {
            (Self::Millicores, _) if amount.unsigned_abs() >= 1000 => (amount as f64 / 1000.0).to_string(),
            (Self::Bytes, Some((bits, suffix))) => {
                format!("{}{suffix}", (i128::from(amount) * 10 / (1 << bits)) as f64 / 10.0)
            }
            _ => self.exact(amount),
        }
    }
}

impl ResourceName {
    /// The name as Kubernetes spells it.
    pub fn as_str(&self) -> &str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::Pods => "pods",
            Self::EphemeralStorage => "ephemeral-storage",
            Self::Other(name) => name,
        }
    }

    /// The unit in which this resource's amounts are stored.
    pub fn unit(&self) -> Unit {
        match self {
            Self::Cpu => Unit::Millicores,
            Self::Memory | Self::EphemeralStorage => Unit::Bytes,
            _ if self.is_huge_pages() => Unit::Bytes,
            Self::Pods | Self::Other(_) => Unit::Count,
        }
    }

    pub(crate) fn is_huge_pages(&self) -> bool {
        matches!(self, Self::Other(name) if name.starts_with("hugepages-"))
    }

    /// Converts `quantity` to this resource's unit, rounding up.
    pub(crate) fn amount(&self, quantity: Quantity) -> i64 {
        if *self == Self::Cpu { quantity.millis() } else { quantity.units() }
    }
}

impl From<&str> for ResourceName {
    fn from(name: &str) -> Self {
        match name {
            "cpu" => Self::Cpu,
            "memory" => Self::Memory,
            "pods" => Self::Pods,
            "ephemeral-storage" => Self::EphemeralStorage,
            _ => Self::Other(name.into()),
        }
    }
}

impl fmt::Display for ResourceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl Serialize for ResourceName {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

/// A map from resource names to amounts, sorted by name. Integer amounts are in the resource's [`Unit`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, JsonSchema)]
#[schemars(with = "BTreeMap<String, T>", inline)]
pub struct Resources<T = i64>(Vec<(ResourceName, T)>);

impl<T> Default for Resources<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Copy + Default> Resources<T> {
    /// Returns the amount of `name`, or zero if the resource is absent.
    pub fn get(&self, name: &ResourceName) -> T {
        self.0.iter().find(|(other, _)| other == name).map(|(_, amount)| *amount).unwrap_or_default()
    }

    /// Returns each resource with its amount.
    pub fn iter(&self) -> impl Iterator<Item = (&ResourceName, T)> {
        self.0.iter().map(|(name, amount)| (name, *amount))
    }

    /// Changes the amount of `name`, starting from zero if absent.
    pub fn update(&mut self, name: &ResourceName, change: impl FnOnce(T) -> T) {
        let before = self.0.iter().take_while(|(other, _)| other.cmp(name) == Ordering::Less).count();
        match self.0.get_mut(before) {
            Some((other, amount)) if other == name => *amount = change(*amount),
            _ => self.0.insert(before, (name.clone(), change(T::default()))),
        }
    }
}

impl<T: Default + PartialEq> Resources<T> {
    pub(crate) fn drop_zeros(&mut self) {
        self.0.retain(|(_, amount)| *amount != T::default());
    }
}

impl Resources {
    /// Parses a map of quantities.
    pub fn from_wire(list: &[wire::Amount]) -> Result<Self, QuantityError> {
        let mut resources = Self::default();
        for entry in list {
            let name = ResourceName::from(entry.name.as_str());
            let amount = name.amount(entry.quantity.text.parse()?);
            resources.update(&name, |_| amount);
        }
        Ok(resources)
    }
}

impl<T: Serialize> Serialize for Resources<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, amount)| (name, amount)))
    }
}
