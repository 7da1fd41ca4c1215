//! Starts a run of the policy's gate when it is a node's turn, and follows the run to its end.

use jiff::Timestamp;
use nodekeep_api::{Call, GateRun};
use nodekeep_fleet::Node;

use super::{Backend, Cache, ManagedNodeObject, next_poll};
use crate::disruption::{Operation, ProviderRequest, gate_run_after, machine_of, next_gate_run};

pub(super) struct GateUpdate {
    /// The run that the node's status should hold.
    pub(super) run: Option<Box<GateRun>>,
    pub(super) poll_at: Option<Timestamp>,
}

/// A new run is stored in one call, and its Job is created in the next. So no Job exists that the status does not name.
pub(super) async fn advance<B: Backend>(backend: &B, managed_node: &B::ManagedNode, node: &Node) -> GateUpdate {
    let view = managed_node.view();
    let policy_name = view.policy.unwrap_or_default();
    let settings = backend.with_cache(|cache, _| {
        let policy = cache.policy_set().valid_policy(policy_name)?;
        Some((policy.gate.clone()?, policy.provider.as_ref()?.timeout))
    });
    let Some((gate, timeout)) = settings else { return GateUpdate { run: None, poll_at: None } };
    let now = backend.clock().now;
    let stored = &view.status.gate;

    if let Some(run) = stored.as_deref().filter(|run| run.ended_at.is_none()) {
        let request = ProviderRequest {
            operation: Operation::Gate,
            machine: machine_of(node),
            started_at: run.started_at,
            call: Call::default(),
            kubelet: view.status.repair().map(|repair| repair.kubelet),
            waiting_since: run.started_at,
            surge_provider_id: None,
            may_begin: true,
        };
        let job_status = backend.run_gate(&gate, policy_name, &request, timeout).await;
        let updated = gate_run_after(run, job_status, timeout, backend.clock().now);
        return GateUpdate { run: Some(updated.into()), poll_at: next_poll(run.started_at, now) };
    }
    let has_turn = backend.with_cache(|_, memory| {
        let turn = memory.plan().and_then(|plan| plan.verdict(&node.name)?.gate_turn.as_ref());
        turn.is_some_and(|turn| turn.after == *stored)
    });
    let run = if has_turn { Some(next_gate_run(stored.as_deref(), now).into()) } else { stored.clone() };
    GateUpdate { run, poll_at: None }
}
