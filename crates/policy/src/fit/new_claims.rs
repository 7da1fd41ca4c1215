//! The PersistentVolumeClaims that do not exist until a workload is applied, and the StorageClasses that they get.

use std::{borrow::Cow, cmp::Reverse, sync::Arc};

use nodekeep_fleet::{CatalogKind, ClaimAccess, Operator, Pod, StorageClass, Text};

use super::{NotCounted, WhatIf, Workload};

/// What a manifest says about one claim that a workload's pods use.
#[derive(Clone)]
pub struct ClaimSpec {
    /// Where the claim comes from.
    pub source: ClaimSource,
    /// The claim's StorageClass.
    pub class: ClaimClass,
    /// Which pods may use the claim at the same time.
    pub access: ClaimAccess,
}

/// Where a claim comes from.
#[derive(Clone)]
pub enum ClaimSource {
    /// The manifest has a PersistentVolumeClaim of this name, which all replicas share.
    Object(String),
    /// An entry of `volumeClaimTemplates` gives each replica a claim.
    Template {
        /// The template's name.
        name: String,
        /// The ordinal of the StatefulSet's first pod.
        first_ordinal: u32,
    },
    /// The generic ephemeral volume of this name gives each replica a claim.
    Ephemeral(String),
}

/// The StorageClass that a claim asks for.
#[derive(Clone)]
pub enum ClaimClass {
    /// The claim names no class, and so gets the cluster's default.
    Default,
    /// The claim names a class that is not in the manifest.
    Named(String),
    /// The claim gets a class that is in the manifest.
    InManifest(Arc<StorageClass>),
    /// The claim takes only a PersistentVolume that exists: it names or selects one, or its class is the empty string.
    ExistingVolume,
}

impl ClaimSpec {
    /// Estimates the size in bytes of the rules that are checked on each node.
    pub(super) fn rule_bytes(&self) -> usize {
        let ClaimClass::InManifest(class) = &self.class else { return 0 };
        let requirements = class.allowed_topologies.iter().flat_map(|topology| topology.requirements());
        let sizes = requirements.map(|requirement| match &requirement.operator {
            Operator::In(values) => requirement.key.len() + values.iter().map(|value| value.len() + 1).sum::<usize>(),
            _ => requirement.key.len(),
        });
        sizes.sum::<usize>() + class.allowed_topologies.len()
    }
}

/// A claim that is created with a workload.
#[derive(Clone)]
pub(super) struct NewClaim {
    /// The name of the claim in the workload's pod.
    pub(super) name: Text,
    source: ClaimSource,
    /// The class that provisions the claim's volume, or why no class does.
    pub(super) class: Result<Arc<StorageClass>, &'static str>,
    pub(super) access: ClaimAccess,
}

impl NewClaim {
    /// Resolves the claims of `specs` that `pod` would create. A claim of the manifest that already exists is not one.
    pub(super) fn all(specs: Vec<ClaimSpec>, pod: &Pod, view: &WhatIf<'_>) -> Vec<Self> {
        let resolve = |ClaimSpec { source, class, access }| {
            let name = match &source {
                ClaimSource::Object(name) => Text::from(name),
                ClaimSource::Template { name, .. } => Text::from(&format!("{name}-{}", pod.name)),
                ClaimSource::Ephemeral(volume) => Text::from(&format!("{}-{volume}", pod.name)),
            };
            Self { name, source, class: provisioning_class(class, view), access }
        };
        let is_created = |new: &Self| pod.volume_claims().iter().any(|it| it.is_generated && it.name == new.name);
        specs.into_iter().map(resolve).filter(is_created).collect()
    }

    fn is_per_replica(&self) -> bool {
        !matches!(self.source, ClaimSource::Object(_))
    }
}

fn provisioning_class(class: ClaimClass, view: &WhatIf<'_>) -> Result<Arc<StorageClass>, &'static str> {
    let classes = &view.catalog().storage_classes;
    let class = match class {
        ClaimClass::InManifest(class) => class,
        ClaimClass::ExistingVolume => return Err("it needs a PersistentVolume that already exists"),
        _ if !view.can_read(CatalogKind::StorageClass) => return Err("StorageClass objects cannot be read"),
        ClaimClass::Named(name) => Arc::new(classes.facts("", &name).ok_or("its StorageClass does not exist")?.clone()),
        ClaimClass::Default => {
            // Of several default classes, the API server takes the newest, and then the first by name.
            let defaults = classes.iter().filter(|entry| entry.facts.is_default);
            let newest = defaults.min_by_key(|entry| (Reverse(entry.facts.created), &entry.key.name));
            Arc::new(newest.ok_or("it names no StorageClass and the cluster has no default")?.facts.clone())
        }
    };
    if !class.provisions_on_demand() {
        return Err("its StorageClass has no provisioner");
    }
    Ok(class)
}

impl Workload {
    /// The workload as it applies to its pod number `number`, which may have claims of its own. A StatefulSet's pod
    /// takes over the claim of its ordinal, if that claim exists.
    pub(super) fn replica(&self, view: &WhatIf<'_>, number: usize) -> Cow<'_, Self> {
        if !self.new_claims.iter().any(NewClaim::is_per_replica) {
            return Cow::Borrowed(self);
        }
        let mut replica = self.clone();
        let pod = Arc::make_mut(&mut replica.pod);
        replica.new_claims.retain_mut(|new| {
            let name = match new.source {
                ClaimSource::Object(_) => return true,
                ClaimSource::Template { first_ordinal, .. } => {
                    format!("{}-{}", new.name, first_ordinal as usize + number)
                }
                ClaimSource::Ephemeral(_) => format!("{}-{number}", new.name),
            };
            let is_new = matches!(new.source, ClaimSource::Ephemeral(_))
                || view.catalog().volume_claims.facts(&pod.namespace, &name).is_none();
            let old_name = std::mem::replace(&mut new.name, Text::from(&name));
            let claims = pod.claims.iter_mut().flat_map(|claims| &mut claims.volumes);
            for claim in claims.filter(|claim| claim.is_generated && claim.name == old_name) {
                claim.name = new.name.clone();
                claim.is_generated = is_new;
            }
            is_new
        });
        Cow::Owned(replica)
    }
}

impl WhatIf<'_> {
    /// Lists the new claims that are bound before their pod is scheduled, in a cluster with more than one zone to choose
    /// from. Fit assumes that their volumes can be reached from wherever the class allows.
    pub(super) fn note_immediate_binding(&mut self, workloads: &[Workload]) {
        for workload in workloads {
            for claim in &workload.new_claims {
                let Some(class) = claim.class.as_ref().ok().filter(|class| !class.waits_for_pod) else { continue };
                let allowed = self.nodes.iter().map(|info| info.host.node).filter(|node| class.allows(&node.labels));
                let mut zones = allowed.filter_map(|node| node.zone());
                let first = zones.next();
                if zones.all(|zone| Some(zone) == first) {
                    continue;
                }
                let message = "its StorageClass binds immediately, so a zonal volume may be put in a zone with no room: \
                               use volumeBindingMode WaitForFirstConsumer";
                let namespace = &workload.pod.namespace;
                self.not_counted.push(NotCounted::new("PersistentVolumeClaim", namespace, &claim.name, message));
            }
        }
    }

    /// Places a workload's pod without running the filters, and records the drivers of the volumes that it creates.
    pub(super) fn put_replica(&mut self, position: usize, replica: &Workload) -> Option<Text> {
        for claim in &replica.new_claims {
            let Ok(class) = &claim.class else { continue };
            let key = (replica.pod.namespace.clone(), claim.name.clone());
            self.new_volume_drivers.insert(key, class.provisioner.clone());
        }
        self.put(position, &replica.pod)
    }
}
