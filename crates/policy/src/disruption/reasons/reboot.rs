//! Whether a node needs a reboot.

use nodekeep_api::{Finding, Reason, RebootSignal, marks};
use nodekeep_fleet::Node;

use crate::disruption::NodeContext;

/// Says how the node itself asks for a reboot, if it does.
pub(crate) fn signal_of(node: &Node, signal: Option<&RebootSignal>) -> Option<String> {
    let RebootSignal { condition, label } = signal?;
    if let Some(condition) = condition.as_ref().filter(|kind| node.condition_statuses.value(kind) == Some("True")) {
        return Some(format!("the node's condition {condition} is True"));
    }
    let label = label.as_ref().filter(|key| node.labels.value(key).is_some_and(|value| value != "false"))?;
    Some(format!("the node has the label {label}"))
}

/// Whether someone has asked for the node's reboot since its last boot.
pub(crate) fn is_requested(node: &Node) -> bool {
    node.annotations.value(marks::REBOOT).is_some_and(|boot_id| !boot_id.is_empty() && *boot_id == *node.boot_id)
}

impl NodeContext<'_> {
    pub(super) fn reboot_need(&self) -> Option<Finding> {
        let (node, policy) = (self.host.node, self.claim.spec);
        if policy.uses_reboots() && is_requested(node) {
            return Some(
                Reason::RebootRequested
                    .because(format!("the node has its boot ID in the annotation {}", marks::REBOOT)),
            );
        }
        signal_of(node, policy.due.reboot.as_ref()).map(|why| Reason::RebootSignalled.because(why))
    }
}
