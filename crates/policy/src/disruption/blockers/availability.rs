//! Whether a node is in service, and ours to take.

use nodekeep_api::marks;
use nodekeep_fleet::Node;

use crate::disruption::reasons::empty::is_initialized;

/// The taints with which other tools take a node away for good.
const DOOMING_TAINTS: [(&str, &str); 2] =
    [(marks::AUTOSCALER_TAINT, "cluster-autoscaler"), ("karpenter.sh/disrupted", "Karpenter")];

/// Whether someone else is removing the node, so that its pods will need room.
pub(crate) fn is_doomed(node: &Node) -> bool {
    node.terminating || DOOMING_TAINTS.iter().any(|(key, _)| node.has_taint(key))
}

/// kured annotates every node that wants a reboot, long before it takes its lock and cordons one of them.
pub(crate) fn awaits_kured(node: &Node) -> bool {
    node.annotations.value("weave.works/kured-reboot-in-progress").is_some()
}

fn is_rebooting(node: &Node) -> bool {
    awaits_kured(node) && node.unschedulable && !node.has_taint(marks::DISRUPTED_TAINT)
}

/// Why the node is out of service, a cordon aside.
pub(crate) fn trouble(node: &Node) -> Option<String> {
    let remover = DOOMING_TAINTS.iter().find(|(key, _)| node.has_taint(key));
    if let Some((_, tool)) = remover {
        Some(format!("{tool} is removing the node"))
    } else if node.terminating {
        Some("the node is being deleted".into())
    } else if is_rebooting(node) {
        Some("kured is rebooting the node".into())
    } else if !node.ready {
        Some("the node is not Ready".into())
    } else {
        (!is_initialized(node)).then(|| "the node is starting up".into())
    }
}

/// Why the node uses up budget, and is left alone.
pub(crate) fn busy(node: &Node) -> Option<String> {
    trouble(node).or_else(|| node.unschedulable.then(|| "the node is cordoned".into()))
}
