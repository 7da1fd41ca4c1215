//! When a node expires.

use std::time::Duration;

use jiff::Timestamp;
use nodekeep_api::Period;
use nodekeep_fleet::Node;

use crate::disruption::NodeContext;

impl NodeContext<'_> {
    /// The end of the node's lifetime. Jitter makes that earlier, by an amount that is fixed for each node.
    pub(super) fn expires_at(&self) -> Option<Timestamp> {
        let due = &self.claim.spec.due;
        let Period::After(lifetime) = due.expire_after else { return None };
        let max_jitter_seconds = due.expire_jitter.min(lifetime).get().as_secs();
        let jitter = Duration::from_secs(stable_hash(self.host.node) % max_jitter_seconds.saturating_add(1));
        Some(nodekeep_api::Duration::from(lifetime.get().saturating_sub(jitter)).after(self.machine_created_at()))
    }
}

/// The FNV-1a hash of the node's UID. A change to this function would move every node's expiry.
fn stable_hash(node: &Node) -> u64 {
    node.uid.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3))
}
