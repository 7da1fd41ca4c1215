//! Which nodes each policy has, and how each of them is.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nodekeep_api::{ConditionType, DueReason, ManagedNodeStatus, Probation};
use nodekeep_fleet::Host;

use crate::disruption::{Adoption, Clock, ClusterSnapshot, CurrentBlocker, NodeContext, PlanMode, PolicyMatch};

/// An adopted node.
pub(crate) struct AssessedNode<'a> {
    pub(crate) host: Host<'a>,
    /// As assessed now.
    pub(crate) status: ManagedNodeStatus,
    /// Those that hold whether or not it is due.
    pub(crate) obstacles: Vec<CurrentBlocker>,
}

#[derive(Default)]
pub(crate) struct PoolNodes<'a> {
    pub(crate) members: Vec<AssessedNode<'a>>,
    /// The first node that another policy selects too.
    pub(crate) overlap: Option<String>,
    pub(crate) changes_at: Option<Timestamp>,
}

impl AssessedNode<'_> {
    /// Why a new node cannot be checked for drift, and so stays on probation.
    pub(crate) fn unchecked_probation(&self) -> Option<String> {
        let conditions = &self.status.conditions;
        let is_unchecked = self.status.probation == Some(Probation::Pending) && !conditions.holds(ConditionType::Ready);
        let fault = &conditions.get(ConditionType::Ready).filter(|_| is_unchecked)?.message;
        Some(format!("node {} is new, and cannot be checked for drift: {fault}", self.host.node.name))
    }

    /// Since when it has had this reason to go.
    pub(crate) fn due_since(&self, reason: DueReason) -> Option<Timestamp> {
        let since = |kind| self.status.conditions.get(kind).map(|condition| condition.last_transition_time);
        match reason {
            DueReason::Expired => self.status.expires_at,
            DueReason::Drifted => since(ConditionType::Drifted),
            DueReason::Empty => since(ConditionType::Empty),
        }
    }
}

pub(crate) fn earliest(times: impl IntoIterator<Item = Option<Timestamp>>) -> Option<Timestamp> {
    times.into_iter().flatten().min()
}

/// By the name of the policy.
pub(crate) fn call<'a>(scene: &ClusterSnapshot<'a>, intent: PlanMode) -> BTreeMap<&'a str, PoolNodes<'a>> {
    let mut rosters = BTreeMap::<_, PoolNodes<'a>>::new();
    for host in scene.fleet.hosts() {
        let record = scene.record_of(host.node);
        match (scene.pools.adopt(host.node, record.and_then(|record| record.policy)), record) {
            (Adoption::By(claim), _) => {
                if let Some(overlap) = claim.overlap(host.node) {
                    for policy in &claim.contenders {
                        rosters.entry(*policy).or_default().overlap.get_or_insert_with(|| overlap.clone());
                    }
                }
                let (member, changes_at) = assess(scene, host, &claim, intent);
                let roster = rosters.entry(claim.policy).or_default();
                roster.members.push(member);
                roster.changes_at = earliest([roster.changes_at, changes_at]);
            }
            (Adoption::Undecided, Some(record)) => {
                let member = AssessedNode { host, status: record.status.clone(), obstacles: Vec::new() };
                rosters.entry(record.policy.unwrap_or_default()).or_default().members.push(member);
            }
            (Adoption::Undecided | Adoption::None, _) => {}
        }
    }
    rosters
}

fn assess<'a>(
    scene: &ClusterSnapshot<'a>,
    host: Host<'a>,
    claim: &PolicyMatch<'a>,
    intent: PlanMode,
) -> (AssessedNode<'a>, Option<Timestamp>) {
    let (record, blank) = (scene.record_of(host.node), ManagedNodeStatus::default());
    let situation = NodeContext {
        host,
        claim,
        previous: record.map_or(&blank, |record| record.status),
        generation: record.map_or(0, |record| record.generation),
        newcomers_after: scene.policies.get(claim.policy).and_then(|policy| policy.status.ledger.newcomers_after),
        clock: scene.clock,
    };
    let has_history = record.is_some_and(|record| record.status.conditions.holds(ConditionType::Empty));
    let assessment = if matches!(intent, PlanMode::Preview | PlanMode::Explain) && !has_history {
        // Nobody has watched the node, so it is taken to have always been as it is.
        let at_birth = NodeContext { clock: Clock { now: host.node.created, ..scene.clock }, ..situation }.assess();
        NodeContext { previous: &at_birth.status, ..situation }.assess()
    } else {
        situation.assess()
    };
    (AssessedNode { host, status: assessment.status, obstacles: assessment.obstacles }, assessment.changes_at)
}
