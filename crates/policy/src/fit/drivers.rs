//! The filters that depend on a node's drivers: CSI drivers for volumes, and DRA drivers for extended resources.

use nodekeep_fleet::{Catalog, CatalogKind, Node, Pod, ResourceName, Text};

use super::{Reason, WhatIf};

/// Every DeviceClass can be requested as an extended resource whose name is this prefix and the class's name.
const DEVICE_CLASS_PREFIX: &str = "deviceclass.resource.kubernetes.io/";

/// Returns the extended resources in the pod's requests that dynamic resource allocation (DRA) can provide.
pub(super) fn resources_from_dra<'a>(view: &WhatIf<'_>, pod: &'a Pod) -> Vec<&'a ResourceName> {
    let classes = &view.catalog().device_classes;
    let is_from_dra = |resource: &&ResourceName| {
        let ResourceName::Other(name) = resource else { return false };
        if pod.has_from_dra(resource) {
            return true;
        }
        match name.strip_prefix(DEVICE_CLASS_PREFIX) {
            Some(class) => classes.facts("", class).is_some() || !view.can_read(CatalogKind::DeviceClass),
            None => classes.iter().any(|class| class.facts.extended_resource.as_ref() == Some(name)),
        }
    };
    pod.demand.requests.iter().map(|(resource, _)| resource).filter(is_from_dra).collect()
}

/// The CSI drivers of a pod's volumes that must, or may have to, be installed on its node.
pub(super) struct RequiredDrivers<'a> {
    catalog: &'a Catalog,
    /// The drivers whose CSIDriver sets `preventPodSchedulingIfMissing`.
    required: Vec<&'a Text>,
    /// The drivers whose CSIDriver cannot be read, in a cluster that is new enough to honour that field.
    in_doubt: Vec<&'a Text>,
}

impl<'a> RequiredDrivers<'a> {
    pub(super) fn new(view: &WhatIf<'a>, mut drivers: Vec<&'a Text>) -> Self {
        let catalog = view.catalog();
        let mut rules = Self { catalog, required: Vec::new(), in_doubt: Vec::new() };
        // If CSINodes cannot be read, the check of volume limits already makes the verdict `Unknown`.
        if !view.can_read(CatalogKind::CSINode) {
            return rules;
        }
        drivers.dedup();
        for driver in drivers {
            match catalog.csi_drivers.facts("", driver) {
                Some(facts) if facts.must_be_installed => rules.required.push(driver),
                None if view.is_at_least_1_37() && !view.can_read(CatalogKind::CSIDriver) => {
                    rules.in_doubt.push(driver)
                }
                _ => {}
            }
        }
        rules
    }

    /// Adds a reason for each driver that the node lacks.
    pub(super) fn check(&self, node: &Node, reasons: &mut Vec<Reason>) {
        if self.required.is_empty() && self.in_doubt.is_empty() {
            return;
        }
        let installed = self.catalog.volume_limits.facts("", &node.name);
        let lacks = |driver: &Text| installed.is_none_or(|installed| installed.iter().all(|(name, _)| name != driver));
        for driver in &self.required {
            if lacks(driver) {
                reasons.push(Reason::VolumeDriverMissing { driver: (*driver).clone() });
            }
        }
        // A dump may have no CSINodes at all, which says nothing about the drivers.
        if installed.is_some() && self.in_doubt.iter().any(|driver| lacks(driver)) {
            reasons.push(Reason::UnreadableKind(CatalogKind::CSIDriver));
        }
    }
}
