//! Tells users in Events what happens to their nodes, policies and pods.

mod blocked;
mod nodes;
mod policies;

use nodekeep_client::{Event, Severity, Wire};
use nodekeep_fleet::{Key, wire};

pub(crate) use self::nodes::OUTCOME_LABELS;
use crate::controller::Controller;

/// Names a node and its policy, as every Event about a disruption does. It follows the word "node".
fn node_of_policy(node: &str, policy: Option<&str>) -> String {
    policy.map_or(node.into(), |policy| format!("{node} of policy {policy}"))
}

impl Controller {
    /// Works like [`node_of_policy`], with the policy that the cache has for the node.
    pub(crate) fn with_policy(&self, node: &str) -> String {
        node_of_policy(node, self.policy_of(node).as_deref())
    }

    pub(crate) fn publish_node_event(&self, name: &str, uid: &str, severity: Severity, reason: &str, note: String) {
        let key = Key::cluster(name);
        let event = Event { kind: wire::Node::kind(), key, uid: uid.into(), severity, reason: reason.into(), note };
        self.context.events.publish(event);
    }
}
