//! The steps that only a repair has. A dead node is not drained, and its stateful pods move only once its machine is off.

use nodekeep_api::{BlockerCode, DueReason, ManagedNodeStatus, Repair, RepairAction};
use nodekeep_fleet::{Node, Pod, Taint, TaintEffect};

use super::{AbortReason, Action, Step, StepInput, Transition, Write};
use crate::disruption::{
    CurrentBlocker, Marking,
    blockers::{local_volumes::LocalVolumes, pods::keeps_local_volumes},
    provider::capabilities::{AfterTermination, Capabilities},
    spec::compiled::CompiledPolicy,
};

impl<'a> StepInput<'a> {
    /// The repair that a node begins for this reason. A replacement may follow its reboot only if that would lose no local
    /// data, which must be known before the pods have left.
    pub(super) fn repair_to_begin(
        &self,
        node: &'a Node,
        policy: &CompiledPolicy,
        status: &ManagedNodeStatus,
        reason: DueReason,
    ) -> Option<Repair> {
        let repair = status.repair().filter(|_| reason == DueReason::Unhealthy)?;
        if repair.action != RepairAction::RebootThenReplace {
            return Some(repair);
        }
        let has_local_volume = keeps_local_volumes(&policy.drain, reason)
            && LocalVolumes::find(self.fleet).blockers(node).next().is_some();
        let has_data = has_local_volume || self.contents(node).local_data(&policy.drain).next().is_some();
        Some(if has_data { Repair { action: RepairAction::Reboot, ..repair } } else { repair })
    }
}

impl<'a> Transition<'a, '_> {
    /// Hands a dead node to the provider. No kubelet would stop its pods, so a drain could never end.
    pub(super) fn skip_drain(mut self, node: &Node, policy: &CompiledPolicy) -> Step {
        let deadline = policy.drain.timeout.after(self.disruption.since);
        match self.input.provider_error {
            Some(error) if self.now() >= deadline => self.abort(AbortReason::Failed(error.into())),
            Some(error) => {
                let blocker = CurrentBlocker::new(BlockerCode::Provider, error);
                self.wait_on(&[blocker], format!("a blocker to clear: {error}")).until(deadline)
            }
            None => {
                self.disruption.drained_at = Some(self.now());
                self.hand_to_provider(node, policy)
            }
        }
    }

    /// Lets the stateful pods of a dead node move, once the provider has terminated its machine. `Err` holds the step
    /// that waits for them, and `Ok` the unchanged transition when nothing is left to wait for.
    pub(super) fn release_stateful_pods(self, node: &'a Node, after: AfterTermination) -> Result<Self, Box<Step>> {
        let unfenced: Vec<_> = self.input.contents(node).unfenced_pods(&self.disruption.provider).collect();
        if let Some(blocker) = unfenced.first() {
            let awaited = format!("a blocker to clear: {}", blocker.message);
            return Err(self.await_removal(Action::Wait, &awaited).into());
        }
        // A record of the machine that was missing from the start does not show that the machine is off.
        let has_terminated = self.disruption.call.begun || after != AfterTermination::AwaitNodeDeletion;
        let is_off = has_terminated && Capabilities::of(&self.disruption.provider).confirms_power_off;
        let Some(awaited) = self.held_state(node).filter(|_| is_off || node.is_out_of_service()) else {
            return Ok(self);
        };
        let may_taint = is_off && !node.ready && !self.input.is_unreliable() && !self.input.is_refused(Write::AddMarks);
        let action =
            if may_taint && !node.is_out_of_service() { Action::Mark(Marking::OutOfService) } else { Action::Wait };
        Err(self.await_removal(action, &awaited).into())
    }

    /// What the out-of-service taint would free: a stateful pod, or the attachment of a volume.
    fn held_state(&self, node: &Node) -> Option<String> {
        let taint =
            Taint { key: Node::OUT_OF_SERVICE.into(), value: "nodeshutdown".into(), effect: TaintEffect::NoExecute };
        let will_go = |pod: &&Pod| pod.terminating || !pod.placement.tolerations.cover(&taint);
        let pods = self.input.node_pods().filter(|pod| !pod.phase.is_finished() && pod.holds_state());
        match pods.filter(will_go).map(Pod::key).min() {
            Some(pod) => Some(format!("Kubernetes to delete stateful pod {pod}, now that the machine is off")),
            None => self.attached_volume(node).map(|volume| format!("PersistentVolume {volume} to detach")),
        }
    }
}
