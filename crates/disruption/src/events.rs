//! Tells users in Events what happens to their nodes, policies and pods.

mod blocked;
mod nodes;
mod policies;

use nodekeep_client::{Event, Severity, Wire};
use nodekeep_fleet::{Key, wire};

pub(crate) use self::nodes::OUTCOME_LABELS;
use crate::controller::Controller;

impl Controller {
    pub(crate) fn publish_node_event(&self, name: &str, uid: &str, severity: Severity, reason: &str, note: String) {
        let key = Key::cluster(name);
        let event = Event { kind: wire::Node::kind(), key, uid: uid.into(), severity, reason: reason.into(), note };
        self.context.events.publish(event);
    }
}
