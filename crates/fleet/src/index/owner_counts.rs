//! Counts the pods of each controller, so that a drain need not look through all pods to see whether a workload is Ready.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::{Owner, Phase, Pod, Shared, Text};

/// The pods of one controller that have not finished and are not terminating.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OwnedPods {
    /// How many of them are Running and Ready.
    pub ready: i32,
    /// How many of them are not Ready.
    pub unready: i32,
}

impl OwnedPods {
    /// What one pod adds to the counts of its controller.
    pub fn of(pod: &Pod) -> Self {
        if pod.terminating {
            return Self::default();
        }
        let ready = pod.ready && pod.phase == Phase::Running;
        Self { ready: ready.into(), unready: (!pod.ready && !pod.phase.is_finished()).into() }
    }
}

#[derive(Clone)]
struct OwnerEntry {
    namespace: Text,
    owner: Shared<Owner>,
    pods: OwnedPods,
}

/// The namespace, kind and name of a controller.
type OwnerKey<'a> = [&'a str; 3];

impl OwnerEntry {
    fn key(&self) -> OwnerKey<'_> {
        [&self.namespace, self.owner.kind.name(), &self.owner.name]
    }
}

#[derive(Clone, Default)]
pub(super) struct OwnerCounts {
    entries: HashTable<OwnerEntry>,
    hasher: RandomState,
}

impl OwnerCounts {
    pub(super) fn get(&self, key: OwnerKey<'_>) -> OwnedPods {
        let entry = self.entries.find(self.hasher.hash_one(key), |entry| entry.key() == key);
        entry.map(|entry| entry.pods).unwrap_or_default()
    }

    /// Adds `pod` to the counts if `change` is 1, or removes it if `change` is -1.
    pub(super) fn count(&mut self, pod: &Pod, change: i32) {
        let share = OwnedPods::of(pod);
        let Some(owner) = pod.owner.as_ref().filter(|_| share != OwnedPods::default()) else { return };
        let key = [&pod.namespace, owner.kind.name(), &owner.name];
        let hash_of = |entry: &OwnerEntry| self.hasher.hash_one(entry.key());
        let new = || OwnerEntry { namespace: pod.namespace.clone(), owner: owner.clone(), pods: OwnedPods::default() };
        let entry = self.entries.entry(self.hasher.hash_one(key), |entry| entry.key() == key, hash_of);
        let mut entry = entry.or_insert_with(new);
        let pods = &mut entry.get_mut().pods;
        pods.ready += change * share.ready;
        pods.unready += change * share.unready;
        if *pods == OwnedPods::default() {
            entry.remove();
        }
    }
}
