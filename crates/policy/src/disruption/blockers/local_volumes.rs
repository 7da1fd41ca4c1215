//! The PersistentVolumes whose data would be lost with a node.

use hashbrown::HashMap;
use nodekeep_api::BlockerCode;
use nodekeep_fleet::{Entry, Fleet, Node, NodeSelector, Operator, Pod, Requirement, Text, Volume};

use crate::disruption::CurrentBlocker;

/// The bound volumes that only one node can use. Generic ephemeral volumes are left out, since they go with their pod.
pub(crate) struct LocalVolumes<'a> {
    fleet: &'a Fleet,
    by_node: HashMap<&'a Text, Vec<&'a Entry<Volume>>>,
}

/// The nodes, by label key and then by value. A key is indexed when a volume's node affinity first names it.
type NodesByLabel<'a> = HashMap<&'a Text, HashMap<&'a Text, Vec<&'a Node>>>;

impl<'a> LocalVolumes<'a> {
    pub(crate) fn find(fleet: &'a Fleet) -> Self {
        let mut index = NodesByLabel::new();
        let mut by_node = HashMap::<_, Vec<_>>::new();
        for volume in fleet.catalog.volumes.iter().filter(|volume| volume.facts.is_bound) {
            if let Some(node) = volume.facts.nodes.as_ref().and_then(|nodes| only_node(fleet, &mut index, nodes))
                && !is_ephemeral(fleet, volume, node)
            {
                by_node.entry(&node.name).or_default().push(&**volume);
            }
        }
        Self { fleet, by_node }
    }

    /// Leaves out the volumes whose claim has been deleted. An evicted pod's ephemeral volume is Bound a little longer.
    pub(crate) fn still_claimed(mut self) -> Self {
        let claims = &self.fleet.catalog.volume_claims;
        for volumes in self.by_node.values_mut() {
            volumes.retain(|volume| volume.facts.claim.as_ref().is_none_or(|claim| claims.get(claim).is_some()));
        }
        self
    }

    /// One blocker for each local volume of the node. They apply unless the policy allows local volumes.
    pub(crate) fn blockers(&self, node: &Node) -> impl Iterator<Item = CurrentBlocker> {
        self.on(node).iter().map(|volume| {
            let name = &volume.key.name;
            let message = format!(
                "only this node can use PersistentVolume {name}, whose data would be lost: add LocalVolume to \
                 drain.allowLocalData to allow that"
            );
            CurrentBlocker::new(BlockerCode::LocalData, message).about_named("PersistentVolume", name)
        })
    }

    fn on(&self, node: &Node) -> &[&'a Entry<Volume>] {
        self.by_node.get(&node.name).map_or(&[], Vec::as_slice)
    }

    /// Whether the pod uses one of the node's local volumes.
    pub(crate) fn are_used_by(&self, pod: &Pod, node: &Node) -> bool {
        let is_local = |name: &Text| self.on(node).iter().any(|volume| *volume.key.name == **name);
        !self.on(node).is_empty() && volumes_of(self.fleet, pod).any(is_local)
    }
}

fn is_ephemeral(fleet: &Fleet, volume: &Entry<Volume>, node: &Node) -> bool {
    let claims = &fleet.catalog.volume_claims;
    if let Some(claim) = volume.facts.claim.as_ref().and_then(|claim| claims.get(claim))
        && claim.facts.is_ephemeral
    {
        return true;
    }
    fleet.pods_on(&node.name).iter().any(|pod| {
        let generated = pod.volume_claims().iter().filter(|claim| claim.is_generated);
        let mut volumes = generated.filter_map(|claim| claims.facts(&pod.namespace, &claim.name)?.volume.as_ref());
        volumes.any(|name| **name == *volume.key.name)
    })
}

pub(crate) fn volumes_of<'a>(fleet: &'a Fleet, pod: &'a Pod) -> impl Iterator<Item = &'a Text> {
    let claims = &fleet.catalog.volume_claims;
    pod.volume_claims().iter().filter_map(|claim| claims.facts(&pod.namespace, &claim.name)?.volume.as_ref())
}

/// The label and values of a requirement that can tie a volume to one node. A zone or a region cannot, because a zonal
/// disk outlives its zone's only node.
fn node_pin(requirement: &Requirement) -> Option<(&Text, &[Text])> {
    let name = requirement.key.rsplit('/').next().unwrap_or_default();
    match &requirement.operator {
        Operator::In(values) if !["zone", "region"].iter().any(|wide| name.ends_with(wide)) => {
            Some((&requirement.key, values))
        }
        _ => None,
    }
}

/// The node that `selector` matches, if it matches exactly one.
fn only_node<'a>(fleet: &'a Fleet, index: &mut NodesByLabel<'a>, selector: &'a NodeSelector) -> Option<&'a Node> {
    let mut only: Option<&Node> = None;
    for term in selector.terms() {
        let (key, values) = term.requirements().iter().find_map(node_pin)?;
        let by_value = index.entry(key).or_insert_with(|| {
            let mut by_value = HashMap::<_, Vec<&Node>>::new();
            for (value, node) in fleet.hosts().filter_map(|host| Some((host.node.labels.get(key)?, host.node))) {
                by_value.entry(value).or_default().push(node);
            }
            by_value
        });
        for node in
            values.iter().filter_map(|value| by_value.get(value)).flatten().filter(|node| term.matches(&node.labels))
        {
            if only.replace(node).is_some_and(|other| other.name != node.name) {
                return None;
            }
        }
    }
    only
}
