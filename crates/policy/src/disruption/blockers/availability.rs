//! Whether a node is in service, and no other tool is removing or rebooting it.

use nodekeep_api::marks;
use nodekeep_fleet::Node;

use crate::disruption::Marking;
use crate::disruption::reasons::empty::is_initialized;

/// The taints that other tools put on a node that they are removing, each with the name of the tool.
const REMOVAL_TAINTS: [(&str, &str); 2] =
    [(marks::AUTOSCALER_TAINT, "cluster-autoscaler"), ("karpenter.sh/disrupted", "Karpenter")];

/// Whether someone else is draining or removing the node, so that its pods will need room.
pub(crate) fn is_being_removed(node: &Node) -> bool {
    node.terminating || Marking::Manual.is_on(node) || REMOVAL_TAINTS.iter().any(|(key, _)| node.has_taint(key))
}

/// kured annotates every node that wants a reboot, long before it takes its lock and cordons one of them.
pub(crate) fn awaits_kured(node: &Node) -> bool {
    node.annotations.value("weave.works/kured-reboot-in-progress").is_some()
}

fn is_rebooting(node: &Node) -> bool {
    awaits_kured(node) && node.unschedulable && !node.has_taint(marks::DISRUPTED_TAINT)
}

/// Why the node is out of service, apart from a cordon.
pub(crate) fn why_unusable(node: &Node) -> Option<String> {
    let remover = REMOVAL_TAINTS.iter().find(|(key, _)| node.has_taint(key));
    if let Some((_, tool)) = remover {
        Some(format!("{tool} is removing the node"))
    } else if Marking::Manual.is_on(node) {
        Some("kubectl nodekeep drain is draining the node".into())
    } else if node.terminating {
        Some("the node is being deleted".into())
    } else if is_rebooting(node) {
        Some("kured is rebooting the node".into())
    } else if !node.ready {
        Some("the node is not Ready".into())
    } else if !is_initialized(node) {
        Some("the node is starting up".into())
    } else {
        None
    }
}

/// Why the node is out of service or cordoned. Such a node counts against the budgets, and does not start.
pub(crate) fn why_unavailable(node: &Node) -> Option<String> {
    if let Some(why) = why_unusable(node) {
        return Some(why);
    }
    if node.unschedulable { Some("the node is cordoned".into()) } else { None }
}
