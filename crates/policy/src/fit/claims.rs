//! The filters for a pod's PersistentVolumeClaims (volumes) and ResourceClaims (devices).

use std::collections::BTreeSet;

use hashbrown::HashMap;
use nodekeep_fleet::{
    Catalog, CatalogKind, Claim, DeviceClaim, Node, NodeSelector, Pod, StorageClass, TOPOLOGY_LABELS, Text, Volume,
};

use super::{Reason, WhatIf, Workload, what_if::NodeInfo};

/// A volume that counts once toward a CSI driver's attachment limit on a node.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Attachable<'a> {
    /// The CSI volume handle of a volume that exists.
    Handle(&'a str),
    /// The namespace and name of a claim whose volume has not been provisioned yet.
    Unprovisioned(&'a str, &'a str),
}

/// A set of volumes, each with the name of its CSI driver.
type Attachables<'a> = BTreeSet<(&'a Text, Attachable<'a>)>;

/// What one pod's claims require of a node, computed once and then checked against each node.
pub(super) struct ClaimRules<'a> {
    catalog: &'a Catalog,
    /// The reasons that do not depend on the node, such as a claim that does not exist.
    reasons_for_all_nodes: Vec<Reason>,
    /// The name and the volume of each bound claim.
    bound: Vec<(&'a Text, &'a Volume)>,
    /// The name and the StorageClass of each ephemeral claim that will get a new volume.
    to_provision: Vec<(&'a Text, &'a StorageClass)>,
    /// The volumes that the pod needs attached.
    to_attach: Attachables<'a>,
    /// Each node's VolumeAttachments. They are collected only if the pod needs a volume attached.
    attached: HashMap<&'a Text, Attachables<'a>>,
    /// The name of each ResourceClaim, and the nodes on which it is available. `None` means no node.
    devices: Vec<(&'a Text, Option<&'a NodeSelector>)>,
}

impl<'a> ClaimRules<'a> {
    pub(super) fn new(view: &'a WhatIf<'a>, workload: &'a Workload) -> Self {
        let pod = &*workload.pod;
        let catalog = view.catalog();
        let mut rules = Self {
            catalog,
            reasons_for_all_nodes: Vec::new(),
            bound: Vec::new(),
            to_provision: Vec::new(),
            to_attach: BTreeSet::new(),
            attached: HashMap::new(),
            devices: Vec::new(),
        };
        for claim in pod.volume_claims() {
            if claim.is_generated && workload.is_successor {
                rules.add_ephemeral(pod, claim);
            } else {
                rules.add_volume_claim(view, pod, claim);
            }
        }
        if !rules.to_attach.is_empty() {
            rules.collect_attachments(view);
        }
        for claim in pod.claims.iter().flat_map(|claims| &claims.devices) {
            rules.add_device_claim(view, pod, claim);
        }
        rules.reasons_for_all_nodes.dedup();
        rules
    }

    fn add_volume_claim(&mut self, view: &'a WhatIf<'a>, pod: &'a Pod, claim: &'a Claim) {
        match bound_volume(view, pod, claim) {
            Ok(volume) => self.bound.push((&claim.name, volume)),
            Err(reason) => self.reasons_for_all_nodes.push(reason),
        }
        if claim.is_generated {
            return;
        }
        self.to_attach.extend(attachable(self.catalog, pod, claim));
        let facts = self.catalog.volume_claims.facts(&pod.namespace, &claim.name);
        let mut users = view.pod_counts().filter_map(|counts| counts.users_of(&pod.namespace, &claim.name));
        if facts.is_some_and(|facts| facts.is_exclusive) && users.any(|nodes| view.remaining(nodes).next().is_some()) {
            self.reasons_for_all_nodes.push(Reason::VolumeInUse { claim: claim.name.clone() });
        }
    }

    fn add_device_claim(&mut self, view: &WhatIf<'_>, pod: &Pod, claim: &'a Claim) {
        // A claim that comes from a template is created for each new pod, so it does not exist yet.
        let existing =
            if claim.is_generated { None } else { self.catalog.device_claims.facts(&pod.namespace, &claim.name) };
        match existing {
            Some(DeviceClaim::Allocated(Some(nodes))) => self.devices.push((&claim.name, Some(nodes))),
            // The allocation has no node selector, so its devices are available on every node.
            Some(DeviceClaim::Allocated(None)) => {}
            Some(DeviceClaim::Terminating) => self.devices.push((&claim.name, None)),
            None if !view.can_read(CatalogKind::ResourceClaim) => {
                self.reasons_for_all_nodes.push(Reason::UnreadableKind(CatalogKind::ResourceClaim));
            }
            Some(DeviceClaim::Unallocated) | None => {
                self.reasons_for_all_nodes.push(Reason::DeviceNotAllocated { claim: claim.name.clone() });
            }
        }
    }

    /// A replacement pod gets a new generic ephemeral volume, from the StorageClass of the old pod's volume.
    fn add_ephemeral(&mut self, pod: &'a Pod, claim: &'a Claim) {
        let old_claim = self.catalog.volume_claims.facts(&pod.namespace, &claim.name);
        let class = old_claim.and_then(|old_claim| self.catalog.storage_classes.facts("", &old_claim.class));
        // If the StorageClass is unknown, assume no restriction, because the old pod did get its volume.
        let Some(class) = class else { return };
        if class.provisions_on_demand() {
            self.to_provision.push((&claim.name, class));
            self.to_attach.extend(attachable(self.catalog, pod, claim));
        } else {
            self.reasons_for_all_nodes.push(Reason::VolumeNotProvisioned { claim: claim.name.clone() });
        }
    }

    fn collect_attachments(&mut self, view: &WhatIf<'_>) {
        for kind in [CatalogKind::CSINode, CatalogKind::VolumeAttachment] {
            if !view.can_read(kind) {
                self.reasons_for_all_nodes.push(Reason::UnreadableKind(kind));
            }
        }
        for attachment in self.catalog.attachments.iter().map(|entry| &entry.facts) {
            let Some(volume) = self.catalog.volumes.facts("", &attachment.volume) else { continue };
            let Some((_, handle)) = &volume.csi else { continue };
            let on_node = self.attached.entry(&attachment.node).or_default();
            on_node.insert((&attachment.driver, Attachable::Handle(handle)));
        }
    }

    /// Adds the reasons why the pod's volumes rule out the node, and the reasons that apply to every node.
    pub(super) fn check_volumes(&self, info: &NodeInfo<'_>, nominated: &[&Pod], reasons: &mut Vec<Reason>) {
        let node = info.host.node;
        reasons.extend(self.reasons_for_all_nodes.iter().cloned());
        if !self.to_attach.is_empty() {
            self.check_attachment_limits(info, nominated, reasons);
        }
        for (claim, volume) in &self.bound {
            if !can_reach(node, volume) {
                reasons.push(Reason::VolumeAffinity { claim: (*claim).clone() });
            }
        }
        for (claim, class) in &self.to_provision {
            let topologies = &class.allowed_topologies;
            if !topologies.is_empty() && !topologies.iter().any(|topology| topology.matches(&node.labels)) {
                reasons.push(Reason::VolumeAffinity { claim: (*claim).clone() });
            }
        }
    }

    fn check_attachment_limits(&self, info: &NodeInfo<'_>, nominated: &[&Pod], reasons: &mut Vec<Reason>) {
        let node = info.host.node;
        let Some(limits) = self.catalog.volume_limits.facts("", &node.name) else { return };
        let pods = info.pods().chain(nominated.iter().copied());
        let in_use: Attachables<'_> = pods
            .flat_map(|pod| pod.volume_claims().iter().filter_map(|claim| attachable(self.catalog, pod, claim)))
            .collect();
        let unused = self.attached.get(&node.name).into_iter().flat_map(|attached| attached.difference(&in_use));
        for (driver, limit) in limits {
            let of_driver = |(other, _): &&(&Text, Attachable<'_>)| *other == driver;
            // As in kube-scheduler, a needed volume that is attached but unused counts both as existing and as new.
            let new = self.to_attach.difference(&in_use).filter(of_driver).count();
            if new == 0 {
                continue;
            }
            let existing = in_use.iter().chain(unused.clone()).filter(of_driver).count();
            if existing + new > *limit {
                reasons.push(Reason::VolumeLimit { driver: driver.clone(), limit: *limit });
            }
        }
    }

    /// Adds a reason for each ResourceClaim whose devices are not available on the node.
    pub(super) fn check_devices(&self, node: &Node, reasons: &mut Vec<Reason>) {
        for (claim, nodes) in &self.devices {
            if !nodes.is_some_and(|nodes| nodes.matches(node)) {
                reasons.push(Reason::DeviceUnavailable { claim: (*claim).clone() });
            }
        }
    }
}

/// The PersistentVolume that a claim is bound to, or the reason why the claim has no usable volume.
fn bound_volume<'a>(view: &WhatIf<'a>, pod: &Pod, claim: &Claim) -> Result<&'a Volume, Reason> {
    let catalog = view.catalog();
    let unusable = |fault| Reason::VolumeUnusable { claim: claim.name.clone(), fault };
    // A missing object makes the claim unusable only if objects of that kind can be read.
    let missing = |kind, fault| if view.can_read(kind) { unusable(fault) } else { Reason::UnreadableKind(kind) };
    let not_provisioned = || Reason::VolumeNotProvisioned { claim: claim.name.clone() };
    if claim.is_generated {
        return Err(not_provisioned());
    }
    let Some(facts) = catalog.volume_claims.facts(&pod.namespace, &claim.name) else {
        return Err(missing(CatalogKind::PersistentVolumeClaim, "does not exist"));
    };
    if facts.is_unusable {
        return Err(unusable("is being deleted or has lost its volume"));
    }
    match &facts.volume {
        Some(volume) if facts.is_bound => catalog
            .volumes
            .facts("", volume)
            .ok_or_else(|| missing(CatalogKind::PersistentVolume, "has lost its volume")),
        None if catalog.storage_classes.facts("", &facts.class).is_some_and(|class| class.waits_for_pod) => {
            Err(not_provisioned())
        }
        _ => Err(missing(CatalogKind::StorageClass, "is not bound")),
    }
}

/// The CSI driver and the volume that a claim needs attached, if the claim counts toward an attachment limit.
fn attachable<'a>(catalog: &'a Catalog, pod: &'a Pod, claim: &'a Claim) -> Option<(&'a Text, Attachable<'a>)> {
    let facts = catalog.volume_claims.facts(&pod.namespace, &claim.name)?;
    if let Some(volume) = facts.volume.as_ref().and_then(|volume| catalog.volumes.facts("", volume)) {
        let (driver, handle) = volume.csi.as_ref()?;
        return Some((driver, Attachable::Handle(handle)));
    }
    let class = catalog.storage_classes.facts("", &facts.class)?;
    Some((&class.provisioner, Attachable::Unprovisioned(&pod.namespace, &claim.name)))
}

/// Whether the node satisfies the volume's node affinity, and its zone and region labels.
fn can_reach(node: &Node, volume: &Volume) -> bool {
    if volume.nodes.as_ref().is_some_and(|nodes| !nodes.matches(node)) {
        return false;
    }
    let satisfies = |(key, current_key): &(&str, &str)| {
        let Some(allowed) = volume.topology.value(key) else { return true };
        // A volume may carry a deprecated beta label where the node has only the current one.
        let actual = node.labels.value(key).or_else(|| node.labels.value(current_key));
        allowed.split("__").any(|allowed| Some(allowed) == actual)
    };
    // A node with no zone or region label is assumed to be in a single-zone cluster, where it reaches every volume.
    let has_no_topology = || TOPOLOGY_LABELS.iter().all(|(key, _)| node.labels.value(key).is_none());
    TOPOLOGY_LABELS.iter().all(satisfies) || has_no_topology()
}
