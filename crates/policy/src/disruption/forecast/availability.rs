//! Finds the workloads that are left with no Ready pod at some time of the rotation.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use hashbrown::HashMap;
use jiff::Timestamp;
use nodekeep_api::{BlockingObject, Duration};
use nodekeep_fleet::{Fleet, Owner, Pod, Role, Shared, Text};

use super::time_between;

/// The times at which one workload had no Ready pod.
pub(crate) struct Outage {
    /// The pod whose eviction began the first of them.
    pub(crate) last_pod: Pod,
    /// The nodes whose drains caused them.
    pub(crate) nodes: BTreeSet<Text>,
    /// How many there were.
    pub(crate) times: usize,
    /// Their total length.
    pub(crate) length: Duration,
}

#[derive(Default)]
struct Workload {
    ready: i64,
    /// The nodes of the evicted pods that have no Ready successor yet, oldest first.
    missing_from: VecDeque<Text>,
    down_since: Option<Timestamp>,
    outage: Option<Box<Outage>>,
}

pub(super) struct Availability {
    workloads: Vec<Workload>,
    /// The index in `workloads` for each namespace and controller. A Deployment's ReplicaSets share one.
    indexes: HashMap<(Text, Shared<Owner>), usize>,
}

impl Availability {
    pub(super) fn new(fleet: &Fleet, workload_of: impl Fn(&Pod) -> BlockingObject) -> Self {
        let mut availability = Self { workloads: Vec::new(), indexes: HashMap::new() };
        let mut by_name = BTreeMap::new();
        // A Job serves nobody, so it has no outage.
        for pod in fleet.pods().filter(|pod| pod.role == Role::Workload && !pod.mirror && pod.job().is_none()) {
            let Some(owner) = &pod.owner else { continue };
            availability.indexes.entry((pod.namespace.clone(), owner.clone())).or_insert_with(|| {
                *by_name.entry(workload_of(pod)).or_insert_with(|| {
                    availability.workloads.push(Workload::default());
                    availability.workloads.len() - 1
                })
            });
            if let Some(workload) = availability.workload_of(pod) {
                workload.ready += i64::from(pod.ready && !pod.terminating);
            }
        }
        availability
    }

    fn workload_of(&mut self, pod: &Pod) -> Option<&mut Workload> {
        let index = self.indexes.get(&(pod.namespace.clone(), pod.owner.clone()?))?;
        self.workloads.get_mut(*index)
    }

    /// Notes that a Ready pod has left its node.
    pub(super) fn lose(&mut self, pod: &Pod, now: Timestamp) {
        let Some(workload) = self.workload_of(pod) else { return };
        workload.ready -= 1;
        workload.missing_from.extend(pod.node.clone());
        if workload.ready == 0 {
            workload.down_since = Some(now);
            let first = || {
                Outage { last_pod: pod.clone(), nodes: BTreeSet::new(), times: 0, length: Duration::default() }.into()
            };
            workload.outage.get_or_insert_with(first).nodes.extend(workload.missing_from.iter().cloned());
        }
    }

    /// Notes that a pod has become Ready.
    pub(super) fn gain(&mut self, pod: &Pod, now: Timestamp) {
        let Some(workload) = self.workload_of(pod) else { return };
        workload.ready += 1;
        workload.missing_from.pop_front();
        workload.end_outage(now);
    }

    pub(super) fn into_outages(self, now: Timestamp) -> Vec<Outage> {
        let outage = |mut workload: Workload| {
            workload.end_outage(now);
            Some(*workload.outage?)
        };
        self.workloads.into_iter().filter_map(outage).collect()
    }
}

impl Workload {
    fn end_outage(&mut self, now: Timestamp) {
        if let (Some(since), Some(outage)) = (self.down_since.take(), &mut self.outage) {
            outage.times += 1;
            outage.length = outage.length.get().saturating_add(time_between(since, now).get()).into();
        }
    }
}
