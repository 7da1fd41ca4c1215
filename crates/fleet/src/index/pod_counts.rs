//! Where each sort of pod runs, so that an affinity rule is tested once for a workload and not for each of its pods.

use std::hash::Hash;

use hashbrown::{HashMap, hash_map::Entry};

use crate::{Labels, Placement, Pod, Shared, Text};

/// How many of some pods each node holds.
pub type PodsPerNode = HashMap<Text, u32>;

/// Pods that no selector can tell apart.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct LabelGroup {
    /// Their namespace.
    pub namespace: Text,
    /// Their labels.
    pub labels: Shared<Labels>,
    /// Whether they are being deleted.
    pub terminating: bool,
}

impl LabelGroup {
    /// The cohort that `pod` belongs to.
    pub fn of(pod: &Pod) -> Self {
        Self { namespace: pod.namespace.clone(), labels: pod.labels.clone(), terminating: pod.terminating }
    }
}

/// The namespace and the rules of some pods that have anti-affinity.
pub type AntiAffinityGroup = (Text, Shared<Placement>);

/// Counts of the pods that hold room.
#[derive(Default)]
pub struct PodCounts {
    label_groups: HashMap<LabelGroup, PodsPerNode>,
    /// By namespace and rules, the pods that have anti-affinity.
    anti_affinity_groups: HashMap<AntiAffinityGroup, PodsPerNode>,
    /// By namespace and name, the users of each PersistentVolumeClaim.
    claim_users: HashMap<(Text, Text), PodsPerNode>,
}

impl PodCounts {
    /// Every cohort.
    pub fn cohorts(&self) -> impl Iterator<Item = (&LabelGroup, &PodsPerNode)> {
        self.label_groups.iter()
    }

    /// The namespace and rules of the pods that have anti-affinity.
    pub fn repellers(&self) -> impl Iterator<Item = (&Text, &Placement, &PodsPerNode)> {
        self.anti_affinity_groups.iter().map(|((namespace, placement), nodes)| (namespace, &**placement, nodes))
    }

    /// The same as [`Self::repellers`], as keys for [`Self::nodes_of_repeller`].
    pub fn repeller_keys(&self) -> impl Iterator<Item = &AntiAffinityGroup> {
        self.anti_affinity_groups.keys()
    }

    /// Where the pods of one cohort run.
    pub fn nodes_of_cohort(&self, cohort: &LabelGroup) -> Option<&PodsPerNode> {
        self.label_groups.get(cohort)
    }

    /// Where the pods with this namespace and these rules run.
    pub fn nodes_of_repeller(&self, repeller: &AntiAffinityGroup) -> Option<&PodsPerNode> {
        self.anti_affinity_groups.get(repeller)
    }

    /// The pods that use a PersistentVolumeClaim.
    pub fn users_of(&self, namespace: &Text, claim: &Text) -> Option<&PodsPerNode> {
        self.claim_users.get(&(namespace.clone(), claim.clone()))
    }

    /// Counts `pod` as being on `node`, or with a `change` of -1, no longer.
    pub fn count(&mut self, pod: &Pod, node: &Text, change: i32) {
        let namespace = || pod.namespace.clone();
        count(&mut self.label_groups, LabelGroup::of(pod), node, change);
        if !pod.placement.anti_affinity.is_empty() {
            count(&mut self.anti_affinity_groups, (namespace(), pod.placement.clone()), node, change);
        }
        for claim in pod.volume_claims() {
            count(&mut self.claim_users, (namespace(), claim.name.clone()), node, change);
        }
    }
}

fn count<K: Hash + Eq>(table: &mut HashMap<K, PodsPerNode>, key: K, node: &Text, change: i32) {
    let mut nodes = match table.entry(key) {
        Entry::Occupied(entry) => entry,
        vacant => vacant.insert(PodsPerNode::new()),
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
