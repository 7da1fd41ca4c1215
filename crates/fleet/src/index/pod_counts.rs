//! Counts the pods on each node by group, so that an affinity rule is tested once for a workload and not once for each
//! of its pods.

use std::hash::Hash;

use hashbrown::{HashMap, hash_map::Entry};

use crate::{Labels, Placement, Pod, Shared, Text};

/// The number of pods of one group on each node, by node name.
pub type PodsPerNode = HashMap<Text, u32>;

/// A group of pods that no selector can tell apart, because they have the same namespace and labels.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct LabelGroup {
    /// The pods' namespace.
    pub namespace: Text,
    /// The pods' labels.
    pub labels: Shared<Labels>,
    /// Whether the pods are being deleted.
    pub terminating: bool,
}

impl LabelGroup {
    /// Returns the group that `pod` belongs to.
    pub fn of(pod: &Pod) -> Self {
        Self { namespace: pod.namespace.clone(), labels: pod.labels.clone(), terminating: pod.terminating }
    }
}

/// A group of pods that have anti-affinity, identified by their namespace and their scheduling rules.
pub type AntiAffinityGroup = (Text, Shared<Placement>);

/// Counts of the pods that are bound to a node and have not finished.
#[derive(Clone, Default)]
pub struct PodCounts {
    label_groups: HashMap<LabelGroup, PodsPerNode>,
    /// The pods that have anti-affinity.
    anti_affinity_groups: HashMap<AntiAffinityGroup, PodsPerNode>,
    /// The pods that use each PersistentVolumeClaim, by the claim's namespace and name.
    claim_users: HashMap<(Text, Text), PodsPerNode>,
}

impl PodCounts {
    /// Returns every label group with its pod count on each node.
    pub fn cohorts(&self) -> impl Iterator<Item = (&LabelGroup, &PodsPerNode)> {
        self.label_groups.iter()
    }

    /// Returns the namespace, the scheduling rules and the pod count on each node of every anti-affinity group.
    pub fn repellers(&self) -> impl Iterator<Item = (&Text, &Placement, &PodsPerNode)> {
        self.anti_affinity_groups.iter().map(|((namespace, placement), nodes)| (namespace, &**placement, nodes))
    }

    /// Returns every anti-affinity group, as a key for [`Self::nodes_of_repeller`].
    pub fn repeller_keys(&self) -> impl Iterator<Item = &AntiAffinityGroup> {
        self.anti_affinity_groups.keys()
    }

    /// Returns the pod count on each node for one label group.
    pub fn nodes_of_cohort(&self, group: &LabelGroup) -> Option<&PodsPerNode> {
        self.label_groups.get(group)
    }

    /// Returns the pod count on each node for one anti-affinity group.
    pub fn nodes_of_repeller(&self, group: &AntiAffinityGroup) -> Option<&PodsPerNode> {
        self.anti_affinity_groups.get(group)
    }

    /// Returns the number of pods on each node that use a PersistentVolumeClaim.
    pub fn users_of(&self, namespace: &Text, claim: &Text) -> Option<&PodsPerNode> {
        self.claim_users.get(&(namespace.clone(), claim.clone()))
    }

    /// Adds `pod` to the counts of `node` if `change` is 1, or removes it if `change` is -1.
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

/// Adds `change` to the count of one group on `node`. Counts of zero and empty groups are removed.
fn count<K: Hash + Eq>(table: &mut HashMap<K, PodsPerNode>, key: K, node: &Text, change: i32) {
    let mut nodes = match table.entry(key) {
        Entry::Occupied(entry) => entry,
        vacant => vacant.insert(PodsPerNode::new()),
    };
    let on_node = nodes.get_mut().entry(node.clone()).or_default();
    *on_node = on_node.saturating_add_signed(change);
    if *on_node == 0 {
        nodes.get_mut().remove(node);
    }
    if nodes.get().is_empty() {
        nodes.remove();
    }
}
