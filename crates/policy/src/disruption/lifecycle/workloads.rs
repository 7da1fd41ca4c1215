//! The owners of a node's pods, and how many Ready pods they have before and after the drain.

use std::sync::Arc;

use nodekeep_api::{Disruption, EvictedWorkload, marks};
use nodekeep_fleet::{Fleet, OwnedPods, Pod, Role};

/// How many pods the owner of an evicted pod wants now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WantedPods {
    /// The owner wants this many. That is zero if it has finished or has been deleted.
    Pods(i32),
    /// The owner is not a Job and has no `/scale` subresource, so we cannot tell.
    Unknown,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct OwnerKey<'a> {
    namespace: &'a str,
    kind: &'a str,
    name: &'a str,
}

impl<'a> OwnerKey<'a> {
    fn of_workload(workload: &'a EvictedWorkload) -> Self {
        Self { namespace: &workload.namespace, kind: &workload.kind, name: &workload.name }
    }

    fn of_pod(pod: &'a Pod) -> Option<Self> {
        let owner = pod.owner.as_ref()?;
        Some(Self { namespace: &pod.namespace, kind: owner.kind.name(), name: &owner.name })
    }
}

/// Whether the workload is the pod's controller.
pub fn controls(workload: &EvictedWorkload, pod: &Pod) -> bool {
    OwnerKey::of_pod(pod) == Some(OwnerKey::of_workload(workload))
}

/// Counts the pods of a workload, without those in `ignored`.
pub(super) fn count_pods(fleet: &Fleet, workload: &EvictedWorkload, ignored: &[Arc<Pod>]) -> OwnedPods {
    let mut count = fleet.pods_of_owner(&workload.namespace, &workload.kind, &workload.name);
    for pod in ignored.iter().filter(|pod| pod.node.is_some() && controls(workload, pod)) {
        let OwnedPods { ready, unready } = OwnedPods::of(pod);
        count.ready -= ready;
        count.unready -= unready;
    }
    count
}

/// The workload that controls `pod`, with no count of Ready pods yet. A pod that belongs to its node has no workload.
pub(super) fn owner_of(pod: &Pod) -> Option<EvictedWorkload> {
    if pod.role != Role::Workload {
        return None;
    }
    let owner = pod.owner.as_ref()?;
    Some(EvictedWorkload {
        namespace: pod.namespace.to_string(),
        name: owner.name.to_string(),
        kind: owner.kind.name().into(),
        api_version: owner.api_version.to_string(),
        ready: 0,
        newest_evicted_pod: None,
    })
}

/// The owners of `pods` that are not in `known`, each with its current number of Ready pods.
pub(super) fn new_owners<'p>(
    fleet: &Fleet,
    pods: impl Iterator<Item = &'p Pod>,
    known: &[EvictedWorkload],
) -> Vec<EvictedWorkload> {
    let pods_of_new_owners = pods.filter(|pod| !known.iter().any(|workload| controls(workload, pod)));
    let mut owners: Vec<_> = pods_of_new_owners.filter_map(owner_of).collect();
    owners.sort();
    owners.dedup();
    owners.into_iter().map(|owner| EvictedWorkload { ready: count_pods(fleet, &owner, &[]).ready, ..owner }).collect()
}

/// The evicted workloads of `node` that have fewer Ready pods than before the drain, with their current counts.
pub(super) fn shortfalls<'d>(
    fleet: &Fleet,
    node: &str,
    disruption: &'d Disruption,
) -> Vec<(&'d EvictedWorkload, OwnedPods)> {
    // Pods of the removed node can linger in the cache, and must not count. Pods of a new node with its name do count.
    let name_is_reused = fleet.host(&node.into()).is_some_and(|host| !host.node.has_taint(marks::DISRUPTED_TAINT));
    let ignored = if name_is_reused { &[] } else { fleet.pods_on(&node.into()) };
    let counts = disruption.workloads.iter().map(|workload| (workload, count_pods(fleet, workload, ignored)));
    counts.filter(|(workload, count)| count.ready < workload.ready).collect()
}

/// The evicted workloads of `node` that have fewer Ready pods than before the drain.
pub fn short_of_pods(fleet: &Fleet, node: &str, disruption: &Disruption) -> Vec<EvictedWorkload> {
    shortfalls(fleet, node, disruption).into_iter().map(|(workload, _)| workload.clone()).collect()
}
