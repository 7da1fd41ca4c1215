//! Plans all pools, and writes the statuses of their policies. Those writes reserve the slots of the nodes that start.

use jiff::Timestamp;
use nodekeep_api::{ConditionType, DisruptionPolicyStatus, Observed, Reason, Truth};
use nodekeep_fleet::Text;

use super::{Backend, Cache, HistoryHealth, ManagedNodeObject, Memory, Notice, PlanIndex, PolicyObject, cache::quote};
use crate::disruption::{ClusterSnapshot, Plan, plan};

/// A plan whose statuses have yet to be written.
pub struct PlannedWrites<B: Backend> {
    /// The nodes to reconcile, because the plan says something new about them.
    pub changed_nodes: Vec<Text>,
    /// Every policy that the plan was made from.
    policies: Vec<PlannedPolicy<B>>,
    changes_at: Option<Timestamp>,
}

struct PlannedPolicy<B: Backend> {
    policy: B::Policy,
    /// This is `None` until the policy's provider has been inspected, so that the policy is not called Ready before.
    status: Option<DisruptionPolicyStatus>,
}

impl<B: Backend> PlannedPolicy<B> {
    fn starts_a_node(&self) -> bool {
        let stored = self.policy.view();
        let Some(status) = &self.status else { return false };
        stored.status_error.is_none() && !status.ledger.reservations_not_in(&stored.status.ledger).is_empty()
    }
}

/// Makes a plan from the cache, and remembers it for the reconcilers of the nodes.
pub fn make_plan<B: Backend>(backend: &B) -> PlannedWrites<B> {
    let mode = backend.plan_mode();
    let unreadable = backend.unreadable_kinds();
    let clock = backend.clock();
    backend.with_cache(|cache, memory| {
        let policies = cache.policies();
        let snapshot = ClusterSnapshot {
            fleet: cache.fleet(),
            unreadable: &unreadable,
            budgets: cache.budgets(),
            daemon_sets: cache.daemon_sets(),
            pools: cache.policy_set(),
            policies: policies.iter().map(|policy| (policy.name(), policy.view())).collect(),
            records: cache.managed_nodes().collect(),
            clock,
        };
        let plan = plan(&snapshot, mode, None);
        drop(snapshot);
        let changes_at = plan.changes_at;
        let planned = |policy: B::Policy| {
            let status = status_to_write(cache, memory, &plan, &policy, clock.now);
            PlannedPolicy { policy, status }
        };
        let policies = policies.into_iter().map(planned).collect();
        let index = PlanIndex::new(plan);
        let changed_nodes = match &memory.plan {
            Some(old) => index.nodes_changed_since(old),
            None => cache.fleet().hosts().map(|host| host.node.name.clone()).collect(),
        };
        memory.plan = Some(index);
        PlannedWrites { changed_nodes, policies, changes_at }
    })
}

fn status_to_write<C: Cache>(
    cache: &C,
    memory: &Memory,
    plan: &Plan,
    policy: &C::Policy,
    now: Timestamp,
) -> Option<DisruptionPolicyStatus> {
    if cache.policy_set().awaits_inspection(policy.name()) {
        return None;
    }
    let mut status = plan.pools.get(policy.name())?.status.clone();
    if let Some(refusal) = memory.refusal_for(policy.name())
        && status.conditions.get(ConditionType::Ready).is_some_and(|ready| ready.status == Truth::True)
    {
        // The plan has just turned `Ready` true. Starting from the stored condition keeps the time of its transition.
        let stored = policy.view().status.conditions.get(ConditionType::Ready);
        let failing_since = stored.filter(|ready| ready.status == Truth::False).map(|it| it.last_transition_time);
        let observed = Observed { at: failing_since.unwrap_or(now), generation: policy.view().generation };
        status.conditions.set_ready(Err(refusal), observed);
    }
    let failure = match &memory.history {
        HistoryHealth::Unknown => return Some(status),
        HistoryHealth::Working => None,
        HistoryHealth::Failing(why) => Some(Reason::HistoryUnavailable.because(why)),
    };
    let observed = Observed { at: now, generation: policy.view().generation };
    status.conditions.set_or_clear(ConditionType::HistoryFailing, failure, observed);
    Some(status)
}

/// Writes the planned statuses. Returns when to plan again, even if nothing has changed by then.
pub async fn write_plan<B: Backend>(backend: &B, planned: &PlannedWrites<B>) -> Result<Option<Timestamp>, B::Error> {
    if planned.policies.iter().any(PlannedPolicy::starts_a_node) {
        confirm_policies(backend, &planned.policies).await?;
    }
    // One policy that cannot be written does not hold up the others.
    let mut result = Ok(());
    for PlannedPolicy { policy, status } in &planned.policies {
        if let Some(status) = status {
            result = result.and(write_status(backend, policy, status).await);
        }
    }
    result.map(|()| planned.changes_at)
}

/// A status write is conditional only on its own policy, but a start relies on what all the others have reserved.
async fn confirm_policies<B: Backend>(backend: &B, planned: &[PlannedPolicy<B>]) -> Result<(), B::Error> {
    for live in backend.list_policies().await? {
        if !planned.iter().any(|planned| planned.policy.is_same_version(&live)) {
            return Err(B::outdated(format!("DisruptionPolicy {}", live.name())));
        }
    }
    Ok(())
}

async fn write_status<B: Backend>(
    backend: &B,
    policy: &B::Policy,
    status: &DisruptionPolicyStatus,
) -> Result<(), B::Error> {
    let stored = policy.view();
    if stored.status_error.is_some() {
        if let Some(ready) = status.conditions.get(ConditionType::Ready) {
            backend.notify(Notice::PolicyNotUpdated { policy, finding: ready.reason.because(&ready.message) }).await;
        }
        return Ok(());
    }
    // The cache may be behind, and a slot must not be freed while its node is still in flight.
    for freed in stored.status.ledger.reservations_not_in(&status.ledger) {
        if let Some(managed_node) = backend.get_managed_node(&freed.node).await?
            && managed_node.view().node_uid == freed.node_uid
            && managed_node.view().is_in_flight()
        {
            return Err(B::outdated(format!("ManagedNode {}", freed.node)));
        }
    }
    let result = backend.set_policy_status(policy, status).await;
    match &result {
        Ok(()) => backend.notify(Notice::PolicyUpdated { policy, after: status }).await,
        Err(error) if B::kind_of(error).is_refusal() => {
            let message = format!("the policy's status could not be written, so no node starts: {}", quote(error));
            backend.notify(Notice::PolicyNotUpdated { policy, finding: Reason::WriteRefused.because(message) }).await;
        }
        Err(_) => {}
    }
    result
}
