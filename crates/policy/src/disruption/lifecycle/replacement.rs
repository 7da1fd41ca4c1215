//! Whether a new node can do the work of the node that it is to replace.

use std::collections::BTreeSet;

use jiff::Timestamp;
use nodekeep_api::{
    Disruption, ReplacementNeeds,
    marks::{CORDON_TAINT, DISRUPTED_TAINT},
};
use nodekeep_fleet::{DaemonSet, Entry, Host, Node, OwnerKind, Pod, ResourceName, Selector, Store, Taint, TaintEffect};

use crate::disruption::{
    foreign_label,
    provider::capabilities::{Capabilities, Removal},
    reasons::rules::PoolEffect,
    spec::compiled::CompiledPolicy,
};

/// Every DaemonSet. The store is empty if the controller may not read DaemonSets.
pub type DaemonSets = Store<Entry<DaemonSet>>;

/// Whether the node holds its slot after its removal, until a new node has joined the pool.
pub(crate) fn awaits_replacement(disruption: &Disruption) -> bool {
    let is_already_replaced = disruption.surge.is_some() || disruption.in_place;
    disruption.provider.await_replacement
        && !is_already_replaced
        && Capabilities::of(&disruption.provider).removal != Removal::ByOtherTool
        && PoolEffect::of(disruption.treated_as()) == PoolEffect::Replace
}

/// A taint's value may differ from node to node, so only its key and effect are compared.
fn key_and_effect(taint: &Taint) -> String {
    format!("{}:{:?}", taint.key, taint.effect)
}

/// The taints that keep pods off the node, except the taint of a cordon and our own.
fn hard_taints(node: &Node) -> impl Iterator<Item = &Taint> {
    let is_of_cordon = |taint: &Taint| [CORDON_TAINT, DISRUPTED_TAINT].contains(&taint.key.as_str());
    node.taints.iter().filter(move |taint| taint.effect != TaintEffect::PreferNoSchedule && !is_of_cordon(taint))
}

/// The `namespace/name` of the DaemonSet that controls the pod.
pub(super) fn daemon_set_of(pod: &Pod) -> Option<String> {
    let owner = pod.owner.as_ref().filter(|owner| owner.kind == OwnerKind::DaemonSet)?;
    Some(format!("{}/{}", pod.namespace, owner.name))
}

/// What a replacement of `node` must have. Call this before any of the node's `pods` is evicted.
pub(crate) fn needs_of<'p>(
    node: &Node,
    pods: impl Iterator<Item = &'p Pod> + Clone,
    policy: &CompiledPolicy,
    newcomers_after: Timestamp,
) -> ReplacementNeeds {
    let daemon_sets: BTreeSet<_> = pods.clone().filter(|pod| pod.ready).filter_map(daemon_set_of).collect();
    let mut needs = ReplacementNeeds {
        selector: policy.selector_text(),
        newcomers_after,
        labels: node.labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect(),
        taints: hard_taints(node).map(key_and_effect).collect(),
        daemon_sets: daemon_sets.into_iter().collect(),
        resources: Default::default(),
    };
    for (name, amount) in pods.filter(|pod| pod.would_move()).flat_map(|pod| pod.demand.requests.iter()) {
        if let ResourceName::Other(name) = name {
            let total = needs.resources.entry(name.to_string()).or_default();
            *total = total.saturating_add(amount);
        }
    }
    needs
}

/// The requirements that a new node must meet to be a replacement.
#[derive(Clone, Copy)]
pub(crate) struct Requirements<'a> {
    /// This is `None` for a disruption that an earlier version began. The node then only has to be schedulable.
    pub(crate) needs: Option<&'a ReplacementNeeds>,
    /// This is `None` if the policy has been deleted.
    pub(crate) policy: Option<&'a CompiledPolicy>,
    pub(crate) daemon_sets: &'a DaemonSets,
}

impl Requirements<'_> {
    /// Why the node cannot do the old node's work, as a sentence that names it.
    pub(crate) fn unmet_by(self, host: Host<'_>) -> Option<String> {
        let node = host.node;
        // If the cordon is ours, the node was usable, and its own disruption has started since.
        if node.unschedulable && !node.has_taint(DISRUPTED_TAINT) {
            return Some(format!("node {} is cordoned", node.name));
        }
        let needs = self.needs?;
        let is_allowed = |taint: &Taint| needs.taints.contains(&key_and_effect(taint)) || self.is_expected(taint);
        if let Some(taint) = hard_taints(node).find(|taint| !is_allowed(taint)) {
            return Some(if *taint.key == *"node.kubernetes.io/not-ready" {
                format!("node {} is still starting", node.name)
            } else {
                format!("node {} has the taint {taint}, which the old node lacked", node.name)
            });
        }
        if let Some(name) = needs.daemon_sets.iter().find(|name| self.lacks_ready_pod(host, name)) {
            return Some(format!("node {} has no Ready pod of DaemonSet {name}", node.name));
        }
        needs.resources.iter().find_map(|(name, wanted)| {
            let resource = ResourceName::from(name.as_str());
            let offered = node.allocatable.get(&resource);
            if offered >= *wanted {
                return None;
            }
            let [offered, wanted] = [offered, *wanted].map(|amount| resource.unit().exact(amount));
            Some(format!("node {} has {offered} {name}, and the old node's pods requested {wanted}", node.name))
        })
    }

    fn is_expected(self, taint: &Taint) -> bool {
        let expectation = self.policy.and_then(|policy| policy.expectation.as_ref().ok());
        expectation.is_some_and(|expectation| expectation.has_taint(taint))
    }

    fn lacks_ready_pod(self, host: Host<'_>, daemon_set: &str) -> bool {
        // A node that we are draining loses its DaemonSet pods.
        if host.node.has_taint(DISRUPTED_TAINT) {
            return false;
        }
        let mut pods = host.pods().filter(|pod| daemon_set_of(pod).as_deref() == Some(daemon_set));
        if pods.clone().any(|pod| pod.ready) {
            return false;
        }
        match daemon_set.split_once('/').and_then(|(namespace, name)| self.daemon_sets.facts(namespace, name)) {
            Some(daemon_set) => daemon_set.selects(host.node),
            // The DaemonSet has been deleted, or we may not read it. If it selects the node, it makes a pod there.
            None => pods.next().is_some(),
        }
    }
}

/// Whether `node` was created after `time`, and belongs to the pool that has this selector.
pub(crate) fn joined_pool_since(node: &Node, selector: &Selector, time: Timestamp) -> bool {
    node.created > time && selector.matches(&node.labels) && foreign_label(node).is_none()
}

/// The text of `waitingFor` while a node's replacement is unusable for this reason.
pub(super) fn usable_replacement(why: &str) -> String {
    format!("a replacement that can do its work, since {why}")
}
