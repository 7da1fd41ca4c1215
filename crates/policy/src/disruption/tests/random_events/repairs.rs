//! The rules of repairs and reboots, and the nodes' part in them.

use nodekeep_api::{NodePhase, RepairAction, marks};
use nodekeep_fleet::Node;
use serde_json::{Value, json};

use super::{Sim, TIMEOUT_SECONDS};
use crate::disruption::{Operation, ProviderRequest};

pub(super) const DEADLOCK: &str = "KernelDeadlock";
pub(super) const SIGNAL: &str = "RebootRequired";

pub(super) fn policy_changes(action: RepairAction) -> Value {
    let rules = json!([
        {"type": "Ready", "statuses": ["Unknown"], "for": "10s"},
        {"type": DEADLOCK, "statuses": ["True"], "for": "10s"},
    ]);
    json!({
        "due": {"expireAfter": "Never", "unhealthy": {"conditions": rules, "action": action}, "reboot": {"condition": SIGNAL}},
        "pace": {"maxUnhealthy": "50%"},
        "provider": {"reboot": {"cronJobName": "r", "timeout": format!("{TIMEOUT_SECONDS}s")}},
    })
}

pub(super) fn prepare(sim: &mut Sim, nodes: usize) {
    (0..nodes).for_each(|number| sim.set_boot_id(&format!("n{number}"), "first"));
    sim.patch("n0", &json!({"metadata": {"annotations": {marks::ROTATE: "true"}}}));
}

pub(super) fn recover(sim: &mut Sim, node: &str) {
    sim.patch(node, &json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}));
}

pub(super) fn reboot(sim: &mut Sim, node: &str) {
    if sim.objects.contains_key(node) {
        sim.set_boot_id(node, &sim.now.to_string());
        recover(sim, node);
    }
}

/// The nodes that exist, and whose reboot has been asked for.
pub(super) fn rebooting_nodes(sim: &Sim) -> Vec<String> {
    let rebooting = sim.managed_nodes.iter().filter(|(name, it)| {
        let reboots = it.status.disruption.as_ref().is_some_and(|disruption| disruption.reboots());
        reboots && it.status.phase >= NodePhase::Removing && sim.objects.contains_key(*name)
    });
    rebooting.map(|(name, _)| name.clone()).collect()
}

/// `were_rebooting` is from before the controller's last step. None of these providers confirms that a machine is off.
pub(super) fn check_nodes(sim: &Sim, were_rebooting: &[String]) {
    for node in were_rebooting {
        assert!(sim.objects.contains_key(node), "node {node} was deleted during its reboot");
    }
    for node in sim.objects.keys() {
        assert!(!sim.has_taint(node, Node::OUT_OF_SERVICE), "node {node} is tainted although its machine may be on");
    }
}

/// The provider may only end or reboot a machine with pods on it if its node has stopped reporting.
pub(super) fn check_request(sim: &Sim, request: &ProviderRequest) {
    let node = &request.machine.node;
    let conditions = sim.objects[node]["status"]["conditions"].as_array().into_iter().flatten();
    let is_silent = conditions.into_iter().any(|it| it["type"] == "Ready" && it["status"] == "Unknown");
    let disruption = sim.managed_nodes.get(node).and_then(|it| it.status.disruption.as_ref());
    if request.operation != Operation::Add && disruption.is_some_and(|it| it.is_of_dead_node()) {
        assert!(is_silent, "{:?} began without a drain for node {node}, whose kubelet reports", request.operation);
    }
}
