//! The PersistentVolumes that go with a node.

use hashbrown::HashMap;
use nodekeep_fleet::{Fleet, Node, NodeSelector, Operator, Pod, Requirement, Text};

/// The bound volumes that only one node can use.
pub(super) struct LocalVolumes<'a> {
    fleet: &'a Fleet,
    by_node: HashMap<&'a Text, Vec<&'a str>>,
}

/// By label and value. A label is indexed when a volume first names it.
type NodesByLabel<'a> = HashMap<&'a Text, HashMap<&'a Text, Vec<&'a Node>>>;

impl<'a> LocalVolumes<'a> {
    pub(super) fn find(fleet: &'a Fleet) -> Self {
        let (mut index, mut by_node) = (NodesByLabel::new(), HashMap::<_, Vec<_>>::new());
        for volume in fleet.catalog.volumes.iter().filter(|volume| volume.facts.is_bound) {
            if let Some(node) = volume.facts.nodes.as_ref().and_then(|nodes| only_node(fleet, &mut index, nodes)) {
                by_node.entry(&node.name).or_default().push(&*volume.key.name);
            }
        }
        Self { fleet, by_node }
    }

    /// Why the node may not go, unless the policy allows local volumes.
    pub(super) fn objection(&self, node: &Node) -> Option<String> {
        let volume = self.on(node).first()?;
        Some(format!("only this node can use PersistentVolume {volume}, and drain.allowLocalData lacks LocalVolume"))
    }

    fn on(&self, node: &Node) -> &[&'a str] {
        self.by_node.get(&node.name).map_or(&[], Vec::as_slice)
    }

    pub(super) fn hold(&self, pod: &Pod, node: &Node) -> bool {
        !self.on(node).is_empty() && volumes_of(self.fleet, pod).any(|volume| self.on(node).contains(&volume.as_str()))
    }
}

pub(super) fn volumes_of<'a>(fleet: &'a Fleet, pod: &'a Pod) -> impl Iterator<Item = &'a Text> {
    let claims = &fleet.catalog.volume_claims;
    pod.volume_claims().iter().filter_map(|claim| claims.facts(&pod.namespace, &claim.name)?.volume.as_ref())
}

/// A disk in a zone outlives that zone's only node, so a test of the zone alone makes no volume local.
fn pin(requirement: &Requirement) -> Option<(&Text, &[Text])> {
    let name = requirement.key.rsplit('/').next().unwrap_or_default();
    match &requirement.operator {
        Operator::In(values) if !["zone", "region"].iter().any(|wide| name.ends_with(wide)) => {
            Some((&requirement.key, values))
        }
        _ => None,
    }
}

fn only_node<'a>(fleet: &'a Fleet, index: &mut NodesByLabel<'a>, selector: &'a NodeSelector) -> Option<&'a Node> {
    let mut only: Option<&Node> = None;
    for term in selector.terms() {
        let (key, values) = term.requirements().iter().find_map(pin)?;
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
