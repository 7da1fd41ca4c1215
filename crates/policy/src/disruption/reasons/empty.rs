//! Whether a node runs any workload.

use nodekeep_api::{Finding, Reason, marks};
use nodekeep_fleet::{Host, Node};

/// Whether the node has finished starting up.
pub(crate) fn is_initialized(node: &Node) -> bool {
    let is_startup = |key: &str| marks::STARTUP_TAINT_PREFIXES.iter().any(|prefix| key.starts_with(prefix));
    node.ready && !node.taints.iter().any(|taint| is_startup(&taint.key))
}

/// Returns a finding if the node is empty, and an error if that cannot be known.
pub(crate) fn check(host: Host<'_>) -> Result<Option<Finding>, Finding> {
    if let Some(pod) = host.unreadable_pods().min_by_key(|pod| &pod.key) {
        return Err(Reason::UnreadablePod.because(format!("pod {} cannot be read: {}", pod.key, pod.error)));
    }
    if host.pods().chain(host.nominated_pods()).any(|pod| pod.needs_a_node()) {
        return Ok(None);
    }
    Ok(Some(Reason::NoWorkloads.because("no workload runs on the node")))
}
