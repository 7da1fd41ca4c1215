//! Where each sort of pod runs, so that an affinity rule is tested once for a workload and not for each of its pods.

use std::hash::Hash;

use hashbrown::{HashMap, hash_map::Entry};

use crate::{Labels, Placement, Pod, Shared, Text};

/// How many of some pods each node holds.
pub type Whereabouts = HashMap<Text, u32>;

/// Pods that no selector can tell apart.
#[derive(PartialEq, Eq, Hash)]
pub struct Cohort {
    /// Their namespace.
    pub namespace: Text,
    /// Their labels.
    pub labels: Shared<Labels>,
    /// Whether they are being deleted.
    pub terminating: bool,
}

/// Counts of the pods that hold room.
#[derive(Default)]
pub struct Census {
    cohorts: HashMap<Cohort, Whereabouts>,
    /// By namespace and rules, the pods that have anti-affinity.
    repellers: HashMap<(Text, Shared<Placement>), Whereabouts>,
    /// By namespace and name, the users of each PersistentVolumeClaim.
    claim_users: HashMap<(Text, Text), Whereabouts>,
}

impl Census {
    /// Every cohort.
    pub fn cohorts(&self) -> impl Iterator<Item = (&Cohort, &Whereabouts)> {
        self.cohorts.iter()
    }

    /// The namespace and rules of the pods that have anti-affinity.
    pub fn repellers(&self) -> impl Iterator<Item = (&Text, &Placement, &Whereabouts)> {
        self.repellers.iter().map(|((namespace, placement), nodes)| (namespace, &**placement, nodes))
    }

    /// The pods that use a PersistentVolumeClaim.
    pub fn users_of(&self, namespace: &Text, claim: &Text) -> Option<&Whereabouts> {
        self.claim_users.get(&(namespace.clone(), claim.clone()))
    }

    /// Counts `pod` as being on `node`, or with a `change` of -1, no longer.
    pub fn count(&mut self, pod: &Pod, node: &Text, change: i32) {
        let namespace = || pod.namespace.clone();
        let cohort = Cohort { namespace: namespace(), labels: pod.labels.clone(), terminating: pod.terminating };
        count(&mut self.cohorts, cohort, node, change);
        if !pod.placement.anti_affinity.is_empty() {
            count(&mut self.repellers, (namespace(), pod.placement.clone()), node, change);
        }
        for claim in pod.volume_claims() {
            count(&mut self.claim_users, (namespace(), claim.name.clone()), node, change);
        }
    }
}

fn count<K: Hash + Eq>(table: &mut HashMap<K, Whereabouts>, key: K, node: &Text, change: i32) {
    let mut nodes = match table.entry(key) {
        Entry::Occupied(entry) => entry,
        vacant => vacant.insert(Whereabouts::new()),
    };
    let here = nodes.get_mut().entry(node.clone()).or_default();
    *here = here.saturating_add_signed(change);
    if *here == 0 {
        nodes.get_mut().remove(node);
    }
    if nodes.get().is_empty() {
        nodes.remove();
    }
}
