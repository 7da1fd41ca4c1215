//! The filters for a pod's PersistentVolumeClaims (volumes) and ResourceClaims (devices).

use std::collections::BTreeSet;

use hashbrown::HashMap;
use nodekeep_fleet::{
    Catalog, CatalogKind, Claim, ClaimAccess, DeviceClaim, Node, NodeSelector, Pod, StorageClass, TOPOLOGY_LABELS,
    Text, Volume, VolumeClaim,
};

use super::{Reason, WhatIf, Workload, new_claims::NewClaim, what_if::NodeInfo};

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
    view: &'a WhatIf<'a>,
    catalog: &'a Catalog,
    /// The reasons that do not depend on the node, such as a claim that does not exist.
    reasons_for_all_nodes: Vec<Reason>,
    /// The name and the volume of each bound claim.
    bound: Vec<(&'a Text, &'a Volume)>,
    /// The name and the StorageClass of each claim that will get a new volume.
    to_provision: Vec<(&'a Text, &'a StorageClass)>,
    /// The name of each claim whose volume is being provisioned, and the node that the scheduler has selected for it.
    selected_nodes: Vec<(&'a Text, &'a Text)>,
    /// The name of each claim whose new volume is for one node, and the node of the pod that already uses the claim.
    first_users: Vec<(&'a Text, &'a Text)>,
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
            view,
            catalog,
            reasons_for_all_nodes: Vec::new(),
            bound: Vec::new(),
            to_provision: Vec::new(),
            selected_nodes: Vec::new(),
            first_users: Vec::new(),
            to_attach: BTreeSet::new(),
            attached: HashMap::new(),
            devices: Vec::new(),
        };
        for claim in pod.volume_claims() {
            if let Some(new) = workload.new_claims.iter().find(|new| new.name == claim.name) {
                rules.add_new_claim(pod, new);
            } else if claim.is_generated && workload.is_successor {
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
        match binding(view, pod, claim) {
            Ok(Binding::Bound(volume)) => self.bound.push((&claim.name, volume)),
            Ok(Binding::Delayed(facts, class)) => {
                self.selected_nodes.extend(facts.selected_node.as_ref().map(|node| (&claim.name, node)));
                self.provision(pod, &claim.name, class, facts.access);
            }
            Err(reason) => self.reasons_for_all_nodes.push(reason),
        }
        if claim.is_generated {
            return;
        }
        self.to_attach.extend(attachable(view, pod, claim));
        let facts = self.catalog.volume_claims.facts(&pod.namespace, &claim.name);
        if facts.is_some_and(|facts| facts.is_exclusive) {
            self.require_unused(pod, &claim.name);
        }
    }

    fn add_new_claim(&mut self, pod: &'a Pod, claim: &'a NewClaim) {
        match &claim.class {
            Ok(class) => {
                self.provision(pod, &claim.name, class, claim.access);
                self.to_attach.insert((&class.provisioner, Attachable::Unprovisioned(&pod.namespace, &claim.name)));
            }
            Err(cause) => {
                self.reasons_for_all_nodes.push(Reason::VolumeNotProvisionable { claim: claim.name.clone(), cause });
            }
        }
        if claim.access == ClaimAccess::OnePod {
            self.require_unused(pod, &claim.name);
        }
    }

    /// Requires a node for which `class` can provision the claim's volume.
    fn provision(&mut self, pod: &Pod, claim: &'a Text, class: &'a StorageClass, access: ClaimAccess) {
        self.to_provision.push((claim, class));
        if access == ClaimAccess::OneNode {
            self.first_users.extend(self.node_of_user(pod, claim).map(|node| (claim, node)));
        }
    }

    fn require_unused(&mut self, pod: &Pod, claim: &Text) {
        if self.node_of_user(pod, claim).is_some() {
            self.reasons_for_all_nodes.push(Reason::VolumeInUse { claim: claim.clone() });
        }
    }

    /// The first node, by name, that holds a pod which uses this claim of `pod`.
    fn node_of_user(&self, pod: &Pod, claim: &Text) -> Option<&'a Text> {
        let is_user = |other: &Pod| {
            other.namespace == pod.namespace && other.volume_claims().iter().any(|used| used.name == *claim)
        };
        let users = self.view.pod_counts().filter_map(|counts| counts.users_of(&pod.namespace, claim));
        users.flat_map(|nodes| self.view.remaining(nodes, is_user)).map(|(node, _)| &node.name).min()
    }

    /// The CSI driver of each volume that the pod needs attached, sorted by name.
    pub(super) fn drivers(&self) -> Vec<&'a Text> {
        self.to_attach.iter().map(|(driver, _)| *driver).collect()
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
            self.to_attach.extend(attachable(self.view, pod, claim));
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
            if !class.allows(&node.labels) {
                reasons.push(Reason::VolumeAffinity { claim: (*claim).clone() });
            }
        }
        for (claim, _) in self.selected_nodes.iter().filter(|(_, selected)| **selected != node.name) {
            reasons.push(Reason::VolumeAffinity { claim: (*claim).clone() });
        }
        // The driver decides which other nodes can reach the volume, when it provisions it.
        for (claim, _) in self.first_users.iter().filter(|(_, first)| **first != node.name) {
            reasons.push(Reason::VolumeNotProvisioned { claim: (*claim).clone() });
        }
    }

    fn check_attachment_limits(&self, info: &NodeInfo<'_>, nominated: &[&Pod], reasons: &mut Vec<Reason>) {
        let node = info.host.node;
        let Some(limits) = self.catalog.volume_limits.facts("", info.csi_node) else { return };
        let pods = info.pods().chain(nominated.iter().copied());
        let in_use: Attachables<'_> = pods
            .flat_map(|pod| pod.volume_claims().iter().filter_map(|claim| attachable(self.view, pod, claim)))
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

/// How an existing claim gets its volume.
enum Binding<'a> {
    Bound(&'a Volume),
    /// The class provisions the volume once the scheduler has chosen a node.
    Delayed(&'a VolumeClaim, &'a StorageClass),
}

/// How a claim gets its volume, or the reason why the claim has no usable volume.
fn binding<'a>(view: &WhatIf<'a>, pod: &Pod, claim: &Claim) -> Result<Binding<'a>, Reason> {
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
    match (&facts.volume, catalog.storage_classes.facts("", &facts.class)) {
        (Some(volume), _) if facts.is_bound => catalog
            .volumes
            .facts("", volume)
            .map(Binding::Bound)
            .ok_or_else(|| missing(CatalogKind::PersistentVolume, "has lost its volume")),
        (None, Some(class)) if class.waits_for_pod && class.provisions_on_demand() => {
            Ok(Binding::Delayed(facts, class))
        }
        (None, Some(class)) if class.waits_for_pod => Err(not_provisioned()),
        _ => Err(missing(CatalogKind::StorageClass, "is not bound")),
    }
}

/// The CSI driver and the volume that a claim needs attached, if the claim counts toward an attachment limit.
fn attachable<'a>(view: &'a WhatIf<'a>, pod: &'a Pod, claim: &'a Claim) -> Option<(&'a Text, Attachable<'a>)> {
    let catalog = view.catalog();
    let Some(facts) = catalog.volume_claims.facts(&pod.namespace, &claim.name) else {
        let driver = view.new_volume_drivers.get(&(pod.namespace.clone(), claim.name.clone()))?;
        return Some((driver, Attachable::Unprovisioned(&pod.namespace, &claim.name)));
    };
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
