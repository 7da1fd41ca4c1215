//! Runs a policy's gate for a node whose turn it is, and follows that to its end.

use jiff::Timestamp;
use nodekeep_api::{Call, GateRun, ManagedNodeStatus};
use nodekeep_fleet::{Key, Node};
use nodekeep_policy::disruption::{Operation, ProviderRequest, gate_run_after, machine_of, next_gate_run};

use crate::{
    controller::Controller,
    flight::next_look,
    world::{Record, policy_of},
};

impl Controller {
    /// The run that the node's status should hold, and when to look again. A run is on record before its Job exists.
    pub(crate) async fn gate_run(&self, record: &Record, node: &Node) -> (Option<Box<GateRun>>, Option<Timestamp>) {
        let (ManagedNodeStatus { gate: last, .. }, policy) = (&record.status, policy_of(record).unwrap_or_default());
        let (rules, may_ask) = {
            let state = self.state.lock();
            let spec = state.world.policies.get(&Key::cluster(policy)).and_then(|policy| policy.spec.as_ref().ok());
            let rules = spec.and_then(|spec| Some((spec.pace.gate.clone()?, spec.provider.as_ref()?.timeout)));
            let verdict = state.outlook.as_ref().and_then(|outlook| outlook.verdict(&node.name));
            (rules, verdict.and_then(|it| it.gate_turn.as_ref()).is_some_and(|turn| turn.after == *last))
        };
        let (Some((gate, timeout)), now) = (rules, self.clock().now) else { return (None, None) };
        let Some(run) = last.as_deref().filter(|run| run.ended_at.is_none()) else {
            return (may_ask.then(|| next_gate_run(last.as_deref(), now).into()).or(last.clone()), None);
        };
        let (operation, machine, started_at) = (Operation::Gate, machine_of(node), run.started_at);
        let order = ProviderRequest { operation, machine, started_at, call: Call::default(), may_begin: true };
        let progress = self.providers.run_gate(&gate.cron_job_name, policy, &order, timeout.get().as_secs()).await;
        (Some(gate_run_after(run, progress, timeout, self.clock().now).into()), next_look(started_at, now))
    }
}
