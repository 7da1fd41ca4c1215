//! Upgrades: takes the running pods of a manifest's workloads out of a copy of the Fleet.

use std::{collections::BTreeMap, fmt, sync::Arc};

use nodekeep_fleet::{CatalogKind, Fleet, Pod, Update};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Manifest, Question, QuestionError, Replicas, Verdict, WhatIf, admission::Admission};

/// A number of pods, as `maxSurge` and `maxUnavailable` give it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Portion {
    /// A fixed number of pods.
    Pods(u32),
    /// A percentage of the workload's replicas.
    Percent(u32),
}

/// The limits of a rolling update that starts new pods before it stops old ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Surge {
    /// How many pods may run beyond the workload's replicas.
    pub max_surge: Portion,
    /// How many old pods may be stopped before their replacements are ready.
    pub max_unavailable: Portion,
}

/// The running pods that a workload replaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Replaced {
    /// The number of pods that the workload has now.
    pub pods: usize,
    /// The number of those pods that keep their room, because they run until the rolling update ends.
    pub kept_for_surge: usize,
}

impl fmt::Display for Replaced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.pods, self.kept_for_surge) {
            (0, _) => f.write_str("none runs now"),
            (pods, 0) => write!(f, "replacing {pods}"),
            (pods, kept) => write!(f, "replacing {pods}, with {kept} kept for the surge"),
        }
    }
}

impl Portion {
    /// The number of pods out of `replicas`, in hundredths of a pod.
    fn hundredths(self, replicas: u32) -> u64 {
        match self {
            Self::Pods(pods) => u64::from(pods) * 100,
            Self::Percent(percent) => u64::from(percent) * u64::from(replicas),
        }
    }
}

impl Surge {
    /// The number of old pods that still run once the last new pod has been created.
    fn old_pods_kept(self, replicas: Replicas) -> usize {
        match replicas {
            Replicas::Count(0) => 0,
            Replicas::Count(count) => self.max_surge.hundredths(count).div_ceil(100).try_into().unwrap_or(usize::MAX),
            // Each node in turn runs the DaemonSet's old pod beside the new one.
            Replicas::PerNode if self.max_surge.hundredths(1) > 0 => usize::MAX,
            Replicas::PerNode => 0,
        }
    }

    /// Whether the update can stop no old pod until a new one is ready.
    fn must_add_first(self, replicas: u32) -> bool {
        self.max_unavailable.hundredths(replicas) < 100 && self.max_surge.hundredths(replicas) > 0
    }
}

impl Question<'_> {
    /// Returns a copy of `fleet` without the running pods of the question's workloads, except for those that a rolling
    /// update keeps until its end. Pass that copy to [`Self::prepare`].
    pub fn replace_running(&mut self, fleet: &Fleet, unreadable: &[CatalogKind]) -> Result<Fleet, QuestionError> {
        let admission = Admission::new(&fleet.catalog, &self.companions.catalog);
        let mut running = pods_by_workload(fleet, &self.manifests);
        let mut remaining = fleet.clone();
        for manifest in &mut self.manifests {
            let pods = running.remove(&WorkloadKey::of(manifest)).unwrap_or_default();
            let (mut active, leaving): (Vec<_>, Vec<_>) = pods.into_iter().partition(|pod| !pod.terminating);
            if manifest.details.keeps_scale && !active.is_empty() {
                // Applying a manifest with no `replicas` leaves the workload's scale as it is.
                manifest.replicas = Replicas::Count(active.len().try_into().unwrap_or(u32::MAX));
            }
            let replicas = admission.replicas(manifest, self.replicas);
            // A controller stops its unscheduled pods first, and then the newest ones.
            active.sort_by_key(|pod| (pod.node.is_none(), pod.created(), pod.name.clone()));
            let bound = active.iter().filter(|pod| pod.node.is_some()).count();
            let kept = manifest.details.surge.map_or(0, |surge| surge.old_pods_kept(replicas)).min(bound);
            manifest.details.replaced = Some(Replaced { pods: active.len(), kept_for_surge: kept });
            manifest.details.replaced_pods = active.into_iter().skip(kept).chain(leaving).collect();
            remove(&mut remaining, &manifest.details.replaced_pods);
        }

        // If the new pods are smaller than the old ones, an update needs the most room at its start. Its first new pod
        // must then fit beside all the old ones, or else they all stay.
        for manifest in &mut self.manifests {
            let Replicas::Count(replicas) = admission.replicas(manifest, self.replicas) else { continue };
            let Some(Replaced { pods, kept_for_surge: kept @ 1.. }) = manifest.details.replaced else { continue };
            if !manifest.details.surge.is_some_and(|surge| surge.must_add_first(replicas)) {
                continue;
            }
            // The controller scales a workload down before it rolls it.
            let at_start = pods.min(replicas as usize).saturating_sub(kept);
            let restored: Vec<_> = manifest.details.replaced_pods.iter().take(at_start).cloned().collect();
            for pod in &restored {
                remaining.update_pods(Update::Put(Pod::clone(pod)), |_| ());
            }
            let view = WhatIf::new(&remaining, unreadable, |_| false);
            let (workload, _) = admission.admit(manifest.clone(), &view)?;
            if view.judge(&workload).iter().any(|node| node.verdict != Verdict::No) {
                remove(&mut remaining, &restored);
            } else {
                manifest.details.replaced_pods.drain(..restored.len());
                manifest.details.replaced = Some(Replaced { pods, kept_for_surge: kept + restored.len() });
            }
        }
        Ok(remaining)
    }
}

fn remove(fleet: &mut Fleet, pods: &[Arc<Pod>]) {
    for pod in pods {
        fleet.update_pods(Update::Remove(pod.key()), |_| ());
    }
}

/// Identifies a workload in both a manifest and the cluster.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct WorkloadKey {
    namespace: String,
    kind: String,
    name: String,
}

impl WorkloadKey {
    fn new(namespace: &str, kind: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), kind: kind.into(), name: name.into() }
    }

    fn of(manifest: &Manifest) -> Self {
        let metadata = &manifest.pod.metadata;
        // The workloads of an object with several pod templates are named `object/part`.
        let object = metadata.name.split('/').next().unwrap_or_default();
        Self::new(&metadata.namespace, &manifest.kind, object)
    }

    /// The workloads that `pod` may belong to: itself, its owner, and the owner of its ReplicaSet.
    fn candidates(pod: &Pod) -> Vec<Self> {
        let mut keys = vec![Self::new(&pod.namespace, "Pod", &pod.name)];
        let Some(owner) = &pod.owner else { return keys };
        keys.push(Self::new(&pod.namespace, owner.kind.name(), &owner.name));
        // A ReplicaSet has the name of its Deployment or Rollout, followed by a dash and a hash.
        if owner.kind.name() == "ReplicaSet"
            && let Some((name, hash)) = owner.name.rsplit_once('-')
        {
            for (kind, label) in [("Deployment", "pod-template-hash"), ("Rollout", "rollouts-pod-template-hash")] {
                if pod.labels.value(label) == Some(hash) {
                    keys.push(Self::new(&pod.namespace, kind, name));
                }
            }
        }
        keys
    }
}

/// Returns the unfinished pods of each of the manifests' workloads.
fn pods_by_workload(fleet: &Fleet, manifests: &[Manifest]) -> BTreeMap<WorkloadKey, Vec<Arc<Pod>>> {
    let mut found: BTreeMap<_, _> = manifests.iter().map(|manifest| (WorkloadKey::of(manifest), Vec::new())).collect();
    for pod in fleet.pods().filter(|pod| !pod.phase.is_finished()) {
        let key = WorkloadKey::candidates(pod).into_iter().find(|key| found.contains_key(key));
        if let Some(pods) = key.and_then(|key| found.get_mut(&key)) {
            pods.push(Arc::clone(pod));
        }
    }
    found
}
