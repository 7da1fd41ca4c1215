//! Summarizes a DisruptionPolicy: its state, the counts of its nodes, and the progress of its rotation.

use std::collections::HashMap;

use nodekeep_api::{ConditionType, DisruptionPolicyStatus, Mode, PolicyState, Progress};
use nodekeep_client::{Header, Kind, Wire, WireHeader};
use nodekeep_fleet::KeyRef;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::state::Cache;

#[derive(Deserialize)]
pub(crate) struct DisruptionPolicy {
    metadata: WireHeader,
    spec: Spec,
    #[serde(default)]
    status: DisruptionPolicyStatus,
}

#[derive(Deserialize)]
struct Spec {
    #[serde(default)]
    mode: Mode,
}

/// The state of one DisruptionPolicy.
#[derive(Clone, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Policy {
    name: String,
    state: PolicyState,
    /// Why the policy is invalid, halted or paused.
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<String>,
    /// The other problems that the policy's status reports, as sentences for people.
    warnings: Vec<String>,
    /// The policy's `status.nextWindow`: `open`, or the next time at which a disruption may start.
    #[serde(skip_serializing_if = "Option::is_none")]
    next_window: Option<String>,
    /// The number of nodes that the policy has adopted.
    nodes: i32,
    /// The number of those nodes that are due.
    due: i32,
    /// The number of disruptions that have started and not yet ended.
    in_flight: i32,
    /// The number of due nodes that are neither in flight nor stuck.
    waiting: usize,
    /// The number of due nodes that cannot start until someone acts.
    stuck: usize,
    /// The progress of the rotation. It is absent if no rotation is under way.
    #[serde(skip_serializing_if = "Option::is_none")]
    progress: Option<Progress>,
}

impl Wire for DisruptionPolicy {
    type Record = Policy;

    fn kind() -> Kind {
        Kind::of::<nodekeep_api::DisruptionPolicy>()
    }

    fn identity(&self) -> (KeyRef<'_>, &str) {
        self.metadata.identity()
    }

    fn into_record(self) -> Result<Policy, String> {
        let Self { metadata, spec, status } = self;
        let header = Header::from(metadata);
        let state = PolicyState::of(spec.mode, &status);
        let cause = match state {
            PolicyState::Invalid => status.conditions.get(ConditionType::Ready),
            PolicyState::Halted => status.conditions.get(ConditionType::Halted),
            PolicyState::Paused => status.conditions.get(ConditionType::Paused),
            PolicyState::Observing | PolicyState::OutsideWindow | PolicyState::Running | PolicyState::Idle => None,
        };
        Ok(Policy {
            name: header.key.name.to_string(),
            state,
            message: cause.map(|condition| condition.message.clone()),
            warnings: status.warnings(header.generation, cause.map_or("", |condition| &condition.message)),
            next_window: status.next_window,
            nodes: status.nodes,
            due: status.due,
            in_flight: status.in_flight,
            waiting: 0,
            stuck: 0,
            progress: status.progress,
        })
    }
}

/// Counts each policy's waiting and stuck nodes from the cached ManagedNodes, because its status has neither number.
pub(crate) fn count_blocked_nodes(policies: &mut [Policy], cache: &Cache) {
    let mut by_name: HashMap<_, _> = policies.iter_mut().map(|policy| (policy.name.clone(), policy)).collect();
    for node in cache.managed_nodes.iter().map(|entry| &entry.facts).filter(|node| node.is_queued()) {
        let Some(policy) = node.policy.as_deref().and_then(|name| by_name.get_mut(name)) else { continue };
        if node.is_stuck() {
            policy.stuck += 1;
        } else {
            policy.waiting += 1;
        }
    }
}
