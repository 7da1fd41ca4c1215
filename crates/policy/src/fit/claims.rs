//! Volumes and devices.

use std::collections::BTreeSet;

use hashbrown::HashMap;
use nodekeep_fleet::{
    Catalog, Claim, DeviceClaim, Node, NodeSelector, Pod, Section, StorageClass, TOPOLOGY_LABELS, Text, Volume,
};

use super::{Reason, WhatIf, Workload, what_if::NodeInfo};

/// What counts once toward a driver's limit on a node.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Attachable<'a> {
    Handle(&'a str),
    /// The namespace and name of a claim whose volume is yet to be made.
    Unprovisioned(&'a str, &'a str),
}

type Attachables<'a> = BTreeSet<(&'a Text, Attachable<'a>)>;

pub(super) struct ClaimRules<'a> {
    catalog: &'a Catalog,
    /// What holds on every node.
    reasons_for_all_nodes: Vec<Reason>,
    bound: Vec<(&'a Text, &'a Volume)>,
    /// The ephemeral claims whose volumes will be made anew, each with its class.
    to_provision: Vec<(&'a Text, &'a StorageClass)>,
    to_attach: Attachables<'a>,
    /// By node, if the pod has anything to attach.
    attached: HashMap<&'a Text, Attachables<'a>>,
    /// Where each allocated claim is available. `None` is nowhere.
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
                continue;
            }
            match bound_volume(view, pod, claim) {
                Ok(volume) => rules.bound.push((&claim.name, volume)),
                Err(reason) => rules.reasons_for_all_nodes.push(reason),
            }
            if claim.is_generated {
                continue;
            }
            rules.to_attach.extend(attachable(catalog, pod, claim));
            let is_exclusive =
                catalog.volume_claims.facts(&pod.namespace, &claim.name).is_some_and(|claim| claim.is_exclusive);
            let mut users = view.censuses().filter_map(|census| census.users_of(&pod.namespace, &claim.name));
            if is_exclusive && users.any(|nodes| view.remaining(nodes).next().is_some()) {
                rules.reasons_for_all_nodes.push(Reason::VolumeInUse { claim: claim.name.clone() });
            }
        }
        if !rules.to_attach.is_empty() {
            rules.count_attachments(view);
        }
        for claim in pod.claims.iter().flat_map(|claims| &claims.devices) {
            match catalog.device_claims.facts(&pod.namespace, &claim.name).filter(|_| !claim.is_generated) {
                Some(DeviceClaim::Allocated(nodes)) => {
                    rules.devices.extend(nodes.as_ref().map(|nodes| (&claim.name, Some(nodes))))
                }
                Some(DeviceClaim::Terminating) => rules.devices.push((&claim.name, None)),
                None if !view.can_read(Section::ResourceClaim) => {
                    rules.reasons_for_all_nodes.push(Reason::UnreadableKind(Section::ResourceClaim))
                }
                Some(DeviceClaim::Unallocated) | None => {
                    rules.reasons_for_all_nodes.push(Reason::DeviceNotAllocated { claim: claim.name.clone() })
                }
            }
        }
        rules.reasons_for_all_nodes.dedup();
        rules
    }

    /// The successor of a pod with a generic ephemeral volume gets a new volume, of the class that the old one has.
    fn add_ephemeral(&mut self, pod: &'a Pod, claim: &'a Claim) {
        let old_claim = self.catalog.volume_claims.facts(&pod.namespace, &claim.name);
        let class = old_claim.and_then(|old_claim| self.catalog.storage_classes.facts("", &old_claim.class));
        // Without the class we know of no limit, and the old pod did get its volume.
        let Some(class) = class else { return };
        if class.provisions_on_demand() {
            self.to_provision.push((&claim.name, class));
            self.to_attach.extend(attachable(self.catalog, pod, claim));
        } else {
            self.reasons_for_all_nodes.push(Reason::VolumeNotProvisioned { claim: claim.name.clone() });
        }
    }

    fn count_attachments(&mut self, view: &WhatIf<'_>) {
        let lacking =
            [Section::CSINode, Section::VolumeAttachment].into_iter().filter(|section| !view.can_read(*section));
        self.reasons_for_all_nodes.extend(lacking.map(Reason::UnreadableKind));
        for attachment in self.catalog.attachments.iter().map(|entry| &entry.facts) {
            if let Some((_, handle)) =
                self.catalog.volumes.facts("", &attachment.volume).and_then(|volume| volume.csi.as_ref())
            {
                self.attached
                    .entry(&attachment.node)
                    .or_default()
                    .insert((&attachment.driver, Attachable::Handle(handle)));
            }
        }
    }

    pub(super) fn check_volumes(&self, info: &NodeInfo<'_>, nominated: &[&Pod], reasons: &mut Vec<Reason>) {
        let node = info.host.node;
        reasons.extend(self.reasons_for_all_nodes.iter().cloned());
        if !self.to_attach.is_empty()
            && let Some(limits) = self.catalog.volume_limits.facts("", &node.name)
        {
            let pods = info.pods().chain(nominated.iter().copied());
            let in_use: Attachables<'_> = pods
                .flat_map(|pod| pod.volume_claims().iter().filter_map(|claim| attachable(self.catalog, pod, claim)))
                .collect();
            let unused = self.attached.get(&node.name).into_iter().flat_map(|attached| attached.difference(&in_use));
            for (driver, limit) in limits {
                let of_driver = |(other, _): &&(&Text, Attachable<'_>)| *other == driver;
                // As for the scheduler, a volume that is attached but unused counts again as a new one.
                let new = self.to_attach.difference(&in_use).filter(of_driver).count();
                if new > 0 && new + in_use.iter().chain(unused.clone()).filter(of_driver).count() > *limit {
                    reasons.push(Reason::VolumeLimit { driver: driver.clone(), limit: *limit });
                }
            }
        }
        let unreachable = self.bound.iter().filter(|(_, volume)| !reaches(node, volume));
        reasons.extend(unreachable.map(|(claim, _)| Reason::VolumeAffinity { claim: (*claim).clone() }));
        for (claim, class) in &self.to_provision {
            let topologies = &class.allowed_topologies;
            if !topologies.is_empty() && !topologies.iter().any(|topology| topology.matches(&node.labels)) {
                reasons.push(Reason::VolumeAffinity { claim: (*claim).clone() });
            }
        }
    }

    pub(super) fn check_devices(&self, node: &Node, reasons: &mut Vec<Reason>) {
        let unavailable = self.devices.iter().filter(|(_, nodes)| !nodes.is_some_and(|nodes| nodes.matches(node)));
        reasons.extend(unavailable.map(|(claim, _)| Reason::DeviceUnavailable { claim: (*claim).clone() }));
    }
}

fn bound_volume<'a>(view: &WhatIf<'a>, pod: &Pod, claim: &Claim) -> Result<&'a Volume, Reason> {
    let catalog = view.catalog();
    let unusable = |fault| Reason::VolumeUnusable { claim: claim.name.clone(), fault };
    let missing =
        |section, fault| if view.can_read(section) { unusable(fault) } else { Reason::UnreadableKind(section) };
    let not_provisioned = || Reason::VolumeNotProvisioned { claim: claim.name.clone() };
    if claim.is_generated {
        return Err(not_provisioned());
    }
    let facts = catalog
        .volume_claims
        .facts(&pod.namespace, &claim.name)
        .ok_or_else(|| missing(Section::PersistentVolumeClaim, "does not exist"))?;
    match &facts.volume {
        _ if facts.is_unusable => Err(unusable("is being deleted or has lost its volume")),
        Some(volume) if facts.is_bound => {
            catalog.volumes.facts("", volume).ok_or_else(|| missing(Section::PersistentVolume, "has lost its volume"))
        }
        None if catalog.storage_classes.facts("", &facts.class).is_some_and(|class| class.waits_for_pod) => {
            Err(not_provisioned())
        }
        _ => Err(missing(Section::StorageClass, "is not bound")),
    }
}

fn attachable<'a>(catalog: &'a Catalog, pod: &'a Pod, claim: &'a Claim) -> Option<(&'a Text, Attachable<'a>)> {
    let facts = catalog.volume_claims.facts(&pod.namespace, &claim.name)?;
    match facts.volume.as_ref().and_then(|volume| catalog.volumes.facts("", volume)) {
        Some(volume) => volume.csi.as_ref().map(|(driver, handle)| (driver, Attachable::Handle(handle))),
        None => Some((
            &catalog.storage_classes.facts("", &facts.class)?.provisioner,
            Attachable::Unprovisioned(&pod.namespace, &claim.name),
        )),
    }
}

fn reaches(node: &Node, volume: &Volume) -> bool {
    let within = |(key, successor): &(&str, &str)| {
        let place = node.labels.value(key).or_else(|| node.labels.value(successor));
        volume.topology.value(key).is_none_or(|places| places.split("__").any(|allowed| Some(allowed) == place))
    };
    // A node without any such label is taken to be in a cluster of one zone.
    let is_unplaced = || TOPOLOGY_LABELS.iter().all(|(key, _)| node.labels.value(key).is_none());
    volume.nodes.as_ref().is_none_or(|nodes| nodes.matches(node))
        && (TOPOLOGY_LABELS.iter().all(within) || is_unplaced())
}
