//! Tells a node that is booting or shutting down from one that has failed. None of them is Ready.

use jiff::{SignedDuration, Timestamp};
use nodekeep_fleet::Node;
use schemars::JsonSchema;
use serde::Serialize;

use crate::managed_node::DisruptionView;

/// How long a new node may take to become Ready. Cluster Autoscaler waits equally long by default.
const BOOT_TIME: SignedDuration = SignedDuration::from_mins(15);
/// A kubelet reports its first status within this time of the Node's creation. If the `Ready` condition changed later
/// than that, the node has been Ready before.
const FIRST_STATUS_TIME: SignedDuration = SignedDuration::from_secs(30);
/// The node lifecycle controller sets this taint when a kubelet stops reporting.
const UNREACHABLE_TAINT: &str = "node.kubernetes.io/unreachable";

/// Why a node is expected not to be Ready.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Transition {
    state: TransitionState,
    /// The time after which a new node that is still not Ready has failed to boot. It is absent during a disruption,
    /// which has its own deadline.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    until: Option<Timestamp>,
}

/// What the node's machine is doing.
#[derive(Serialize, JsonSchema)]
enum TransitionState {
    /// The node is new and has not been Ready yet, or its machine has been replaced in place.
    Booting,
    /// The node is drained, and its provider is removing or replacing the machine.
    ShuttingDown,
}

impl Transition {
    /// The result does not depend on the current time, because a watch sends a node only when an object changes.
    pub(crate) fn of(node: &Node, disruption: Option<&DisruptionView>) -> Option<Self> {
        if node.ready || disruption.is_some_and(|disruption| disruption.failure.is_some()) {
            return None;
        }
        match disruption.map(|disruption| disruption.phase.as_str()) {
            Some("Removing") => return Some(Self { state: TransitionState::ShuttingDown, until: None }),
            Some("Recovering") => return Some(Self { state: TransitionState::Booting, until: None }),
            _ => {}
        }
        let unready_since = node.unready_since.unwrap_or(node.created);
        let has_been_ready = disruption.is_some_and(|disruption| disruption.has_been_ready)
            || unready_since.duration_since(node.created) > FIRST_STATUS_TIME;
        if has_been_ready || node.terminating || node.has_taint(UNREACHABLE_TAINT) {
            return None;
        }
        let until = unready_since.min(node.created).checked_add(BOOT_TIME).ok()?;
        Some(Self { state: TransitionState::Booting, until: Some(until) })
    }
}
