//! What happens to a workload before the scheduler sees its pods: an autoscaler raises its replicas, and the API
//! server's admission plugins complete each pod or refuse it.

mod limit_range;
mod priority;
mod quota;

use std::{collections::BTreeMap, sync::Arc};

use nodekeep_fleet::{Autoscaler, Catalog, CatalogKind, Entry, Key, QuantityError, Store};

pub(super) use self::quota::QuotaCap;
use self::{
    priority::PriorityClasses,
    quota::{Ledger, PodTraits},
};
use super::{Manifest, NotCounted, Reason, Replicas, WhatIf, Workload, defaults, filters::Filters};

/// The objects that apply to new pods. An object of the manifest replaces the cluster's object of the same name.
pub(super) struct Admission<'a> {
    cluster: &'a Catalog,
    applied: &'a Catalog,
    priority_classes: PriorityClasses<'a>,
    /// The autoscalers of each workload, by namespace, kind and name.
    autoscalers: BTreeMap<(&'a str, &'a str, &'a str), Vec<&'a Autoscaler>>,
}

impl<'a> Admission<'a> {
    /// Combines the cluster's objects with those that are `applied` together with the workloads.
    pub(super) fn new(cluster: &'a Catalog, applied: &'a Catalog) -> Self {
        let mut autoscalers = BTreeMap::<_, Vec<_>>::new();
        for Entry { key, facts } in merged(cluster.autoscalers.iter(), applied.autoscalers.iter()) {
            let target = (&*key.namespace, facts.target_kind.as_str(), facts.target_name.as_str());
            autoscalers.entry(target).or_default().push(facts);
        }
        let classes = merged(cluster.priority_classes.iter(), applied.priority_classes.iter());
        Self { cluster, applied, priority_classes: PriorityClasses::new(&classes), autoscalers }
    }

    /// The number of pods of a workload: `asked` if the user gave a number, and otherwise the manifest's own number,
    /// raised to its autoscaler's minimum.
    pub(super) fn replicas(&self, manifest: &Manifest, asked: Option<u32>) -> Replicas {
        let Replicas::Count(written) = manifest.replicas else { return Replicas::PerNode };
        if let Some(asked) = asked {
            return Replicas::Count(asked);
        }
        let metadata = &manifest.pod.metadata;
        let autoscalers = self.autoscalers.get(&(&*metadata.namespace, &*manifest.kind, &*metadata.name));
        let active = autoscalers.into_iter().flatten().filter(|autoscaler| written > 0 || autoscaler.scales_from_zero);
        Replicas::Count(active.map(|autoscaler| autoscaler.min_replicas).fold(written, u32::max))
    }

    /// Admits the workloads in order. The pods of each one use up quota for those that follow.
    pub(super) fn admit_all(
        &self,
        manifests: Vec<Manifest>,
        view: &mut WhatIf<'_>,
    ) -> Result<Vec<Workload>, QuantityError> {
        let mut not_counted = self.unreadable_kinds(&manifests, view);
        let mut ledger = Ledger::new(self, view.fleet, &manifests);
        let mut admitted = Vec::new();
        for mut manifest in manifests {
            let replaced = std::mem::take(&mut manifest.details.replaced_pods);
            let (workload, traits) = self.admit(manifest, view)?;
            ledger.release(&replaced, &traits);
            admitted.push((workload, traits));
        }
        for (workload, traits) in &mut admitted {
            // A pod that the API server refuses uses no quota.
            if !workload.reasons_for_all_nodes.iter().any(Reason::is_refusal) {
                let pods = pod_count(workload, view);
                workload.quota_cap = ledger.charge(&workload.pod, traits, pods);
            }
        }
        not_counted.extend(ledger.not_counted());
        view.not_counted.extend(not_counted);
        Ok(admitted.into_iter().map(|(workload, _)| workload).collect())
    }

    /// Applies the LimitRanges and the PriorityClass to one workload, and returns it with what quotas select it by.
    pub(super) fn admit(
        &self,
        mut manifest: Manifest,
        view: &WhatIf<'_>,
    ) -> Result<(Workload, PodTraits), QuantityError> {
        let pod = &mut manifest.pod;
        let ranges = self.in_namespace(&pod.metadata.namespace, |catalog| &catalog.limit_ranges);
        // The API server sets a missing request to the container's own limit before any admission plugin runs.
        defaults::default_resources(&mut pod.spec);
        let mut refusals = Vec::from_iter(limit_range::apply(&ranges, &mut pod.spec)?);

        let mut class_name = manifest.details.priority_class.as_str();
        match self.priority_classes.resolve(class_name) {
            Some((name, priority)) => {
                class_name = name;
                pod.spec.priority = priority;
            }
            None if class_name.is_empty() || !view.can_read(CatalogKind::PriorityClass) => {}
            None => refusals.push(Reason::PriorityClassMissing(class_name.into())),
        }
        let traits = PodTraits::new(&pod.spec, class_name, manifest.details.has_deadline);
        let mut workload = Workload::admit(manifest, view)?;
        workload.reasons_for_all_nodes.extend(refusals);
        Ok((workload, traits))
    }

    /// The objects of one kind in a namespace, sorted by name.
    fn in_namespace<T: PartialEq + 'a>(
        &self,
        namespace: &str,
        store: impl Fn(&'a Catalog) -> &'a Store<Entry<T>>,
    ) -> Vec<&'a Entry<T>> {
        merged(store(self.cluster).in_namespace(namespace), store(self.applied).in_namespace(namespace))
    }

    /// Returns an entry for each kind that could not be read, and that may change the answer for these workloads.
    fn unreadable_kinds(&self, manifests: &[Manifest], view: &WhatIf<'_>) -> Vec<NotCounted> {
        let has_unknown_class = |manifest: &Manifest| {
            let name = &manifest.details.priority_class;
            !name.is_empty() && self.priority_classes.resolve(name).is_none()
        };
        // Priority matters only against nominated pods, and for the scopes of quotas.
        let priority_matters = manifests.iter().any(has_unknown_class)
            || !view.can_read(CatalogKind::ResourceQuota)
            || view.nodes.iter().any(|info| info.host.nominated_pods().next().is_some());
        let consequences = [
            (CatalogKind::LimitRange, true, "their default requests and their bounds were not applied"),
            (CatalogKind::ResourceQuota, true, "a quota may still refuse the pods"),
            (CatalogKind::PriorityClass, priority_matters, "the pods' class and priority were not checked"),
            (CatalogKind::HorizontalPodAutoscaler, true, "a workload may get more replicas than were placed"),
        ];
        let mut entries = Vec::new();
        for (kind, matters, consequence) in consequences {
            if matters && !manifests.is_empty() && !view.can_read(kind) {
                let message = format!(
                    "the cluster's objects of this kind could not be read, so {consequence}: allow listing them, or \
                     add them to the dump"
                );
                entries.push(NotCounted::new(&format!("{kind:?}"), "", "", message));
            }
        }
        entries
    }
}

/// Returns the objects of both lists, sorted by key. An applied object replaces the cluster's object with its key.
fn merged<'a, T: 'a>(
    cluster: impl Iterator<Item = &'a Arc<Entry<T>>>,
    applied: impl Iterator<Item = &'a Arc<Entry<T>>>,
) -> Vec<&'a Entry<T>> {
    let mut by_key = BTreeMap::<&Key, _>::new();
    by_key.extend(cluster.chain(applied).map(|entry| (&entry.key, &**entry)));
    by_key.into_values().collect()
}

/// The number of pods that the workload's controller would try to create.
fn pod_count(workload: &Workload, view: &WhatIf<'_>) -> usize {
    match workload.replicas {
        Replicas::Count(count) => count as usize,
        Replicas::PerNode => {
            let filters = Filters::new(view, workload);
            view.nodes.iter().filter(|info| filters.node_reasons(info.host.node).is_empty()).count()
        }
    }
}
