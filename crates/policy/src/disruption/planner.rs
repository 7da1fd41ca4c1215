//! Chooses the nodes that start now, in all pools at once, and says what blocks each of the others.
//!
//! A plan is made in four steps. `pool_nodes` assesses every node. `reservations` brings each policy's ledger up to date.
//! `selection` takes the candidates in order, and asks `budget` and `capacity` whether each may start. `status` then
//! builds each policy's status.

mod budget;
mod candidate;
mod capacity;
pub(crate) mod gate;
mod halt;
mod matching;
mod pool_nodes;
mod progress;
pub(super) mod repairs;
mod reservations;
pub(super) mod room;
mod selection;
mod spares;
mod status;
pub(crate) mod surge_nodes;

use std::collections::BTreeMap;

use hashbrown::HashMap;
use jiff::Timestamp;
use nodekeep_api::{BlockerState, DisruptionPolicyStatus, DueReason, GateRun, ManagedNodeStatus, Progress};
use nodekeep_fleet::Text;
use serde::Serialize;

use self::{
    budget::PoolBudget,
    pool_nodes::earliest,
    reservations::Reservations,
    selection::{Pool, Selection},
    status::PolicySummary,
};
use crate::{
    disruption::{ClusterSnapshot, CurrentBlocker, Recheck, SurgeNodes},
    fit::Move,
};

/// What a plan is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlanMode {
    /// The controller acts on the plan. The starts of enforcing policies are entered in their statuses.
    Act,
    /// The controller's snapshot may be out of date, so no start is entered.
    Hold,
    /// The plugin shows what would start if every policy were in `Enforce` mode, and every gate passed.
    Preview,
    /// The plugin explains a node, and each policy keeps its mode.
    Explain,
    /// A forecast acts on the plan as the controller would. To save time, a blocked node gets only its first blockers.
    Forecast,
}

impl PlanMode {
    fn acts(self) -> bool {
        matches!(self, Self::Act | Self::Forecast)
    }
}

/// What should happen now.
#[derive(Debug, Default)]
pub struct Plan {
    /// The plan of each pool, by policy name.
    pub pools: BTreeMap<String, PoolPlan>,
    /// The result of checking each cordoned node again, by node name. A node has one once it has settled.
    pub rechecks: HashMap<Text, Recheck>,
    /// The nodes that surges have added.
    pub surges: SurgeNodes,
    /// The explanation of the node that was asked about, if a policy manages that node.
    pub focus: Option<NodeExplanation>,
    /// When the plan will change even if nothing in the cluster does.
    pub changes_at: Option<Timestamp>,
}

/// What should happen in one pool.
#[derive(Debug, Default)]
pub struct PoolPlan {
    /// The status that the pool's policy should have.
    pub status: DisruptionPolicyStatus,
    /// How many more nodes the budgets allowed before this plan's starts. `None` means that there is no limit.
    pub allowed: BTreeMap<DueReason, Option<usize>>,
    /// The nodes that are due and not in flight, in the order in which they were considered.
    pub verdicts: Vec<Verdict>,
    /// How many of the pool's nodes could be checked for every reason.
    pub checked: usize,
}

/// Whether a node that is due starts.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    /// The name of the node.
    pub name: Text,
    /// Why the node is due.
    pub reason: DueReason,
    /// Whether nothing blocks the node.
    pub starts: bool,
    /// Whether the node waits or is stuck. It is absent for a node that starts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<BlockerState>,
    /// Everything that blocks the node, with one entry for each code and object.
    pub blocked_by: Vec<CurrentBlocker>,
    /// Whether the node should have the taint that makes new pods prefer other nodes. This is unrelated to `state`.
    #[serde(skip)]
    pub is_waiting: bool,
    /// This is set if it is the node's turn to have the gate's Job run.
    #[serde(skip)]
    pub gate_turn: Option<GateTurn>,
}

/// Permission to start one run of the gate.
#[derive(Clone, Debug, PartialEq)]
pub struct GateTurn {
    /// The node's latest run. The permission holds only while that is still the latest, so it cannot be used twice.
    pub after: Option<Box<GateRun>>,
}

/// Everything about one node, whether or not it is due.
#[derive(Debug)]
pub struct NodeExplanation {
    /// The name of the node's policy.
    pub policy: String,
    /// The node's status, as assessed now.
    pub status: ManagedNodeStatus,
    /// What blocks the node, or would block it if it were due.
    pub blocked_by: Vec<CurrentBlocker>,
    /// Where the node's pods would go.
    pub moves: Vec<Move>,
}

/// Makes the plan for a snapshot. It also explains the node named `focus`, if that is given.
pub fn plan(snapshot: &ClusterSnapshot<'_>, mode: PlanMode, focus: Option<&str>) -> Plan {
    let nodes_by_policy = pool_nodes::assess_all(snapshot, mode);
    let mut pools = BTreeMap::new();
    for (name, view) in &snapshot.policies {
        if let (Some(policy), Some(nodes)) = (snapshot.pools.valid_policy(name), nodes_by_policy.get(name)) {
            pools.insert(*name, Pool::new(Reservations { snapshot, name, view: *view, policy, nodes: &nodes.members }));
        }
    }
    let budgets_before: BTreeMap<_, _> = pools.iter().map(|(name, pool)| (*name, pool.budget.clone())).collect();
    let mut plan = Selection::run(snapshot, mode, &mut pools, focus);
    plan.surges = SurgeNodes::find(snapshot);

    for (name, view) in &snapshot.policies {
        let Some(nodes) = nodes_by_policy.get(name) else { continue };
        let before = budgets_before.get(name);
        // Only the starts that the controller will act on are entered in the status.
        let budget = match pools.get(name) {
            Some(pool) if mode.acts() && pool.budget.enforces() => Some(&pool.budget),
            _ => before,
        };
        let summary = PolicySummary { snapshot, name, view: *view, nodes, budget };
        let pool_plan = plan.pools.entry((*name).into()).or_default();
        pool_plan.status = summary.status();
        if let (Some(pool), Some(budget)) = (pools.get(name), budget)
            && mode != PlanMode::Forecast
        {
            pool_plan.status.progress = pool.reservations.progress(budget).map(|progress| {
                let ends_at = pool.reservations.estimate_end(&progress, budget, &pool_plan.verdicts);
                Progress { ends_at, ..progress }
            });
        }
        pool_plan.checked = summary.checked_nodes();
        pool_plan.allowed = budget::allowed_by_reason(before);
        let budget_changes_at = budget.and_then(PoolBudget::changes_at);
        plan.changes_at = earliest([plan.changes_at, nodes.changes_at, budget_changes_at, summary.changes_at()]);
    }
    plan
}
