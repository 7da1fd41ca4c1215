//! Removing: the drained node is removed, in the way that its provider's capabilities say.

#![deny(clippy::wildcard_enum_match_arm)]

use nodekeep_api::{Duration, ManagedNodeStatus, NodePhase, Probation, Reason};
use nodekeep_fleet::Node;

use super::{AbortReason, Action, Step, Transition, Write};
use crate::disruption::{
    CurrentBlocker, Marking, Operation, OperationStatus, UNRELIABLE_STATE, machine_of,
    provider::capabilities::{AfterTermination, Capabilities, Removal},
    reasons::rules::PoolEffect,
};

/// A PodDisruptionBudget's status lags behind its pods, so it gets this long to allow the loss of a pod that stays.
const STAYING_PODS_TIMEOUT: Duration = Duration::from_secs(60);

impl<'a> Transition<'a, '_> {
    pub(super) fn remove(self) -> Step {
        match Capabilities::of(&self.disruption.provider).removal {
            Removal::Never => self.abort(AbortReason::Blocked("the policy no longer has a provider.type".into())),
            Removal::ByOtherTool => self.await_other_tool(),
            Removal::NodeObjectOnly => self.remove_node_object(),
            Removal::Machine(after_termination) => self.terminate_machine(after_termination),
        }
    }

    fn await_other_tool(self) -> Step {
        let Some(node) = self.input.node else { return self.enter(NodePhase::Recovering, Action::Wait) };
        if let Some(reason) = self.check(node) {
            return self.abort(reason);
        }
        self.await_removal(Action::Wait, "another tool to remove the node")
    }

    fn remove_node_object(self) -> Step {
        let Some(node) = self.input.node else { return self.enter(NodePhase::Recovering, Action::Wait) };
        if let Some(reason) = self.check(node) {
            return self.abort(reason);
        }
        let blockers = self.last_blockers(node);
        if !blockers.is_empty() {
            return self.await_staying_pods(&blockers);
        }
        // Kubernetes force-deletes the pods of a deleted Node. If the machine is only cut off, a second copy of a
        // stateful pod could then start while the first still writes.
        let may_be_cut_off = !node.ready && !node.is_out_of_service() && !node.terminating;
        let stateful_pod = self.input.node_pods().find(|pod| !pod.phase.is_finished() && pod.holds_state());
        if let Some(pod) = stateful_pod
            && may_be_cut_off
        {
            let awaited =
                format!("the node to be Ready or tainted out-of-service, since pod {} may still run", pod.key());
            return self.await_removal(Action::Wait, &awaited);
        }
        self.delete_node(node)
    }

    /// Once the provider has begun, the disruption cannot be aborted, whatever becomes of the Node or the policy.
    fn terminate_machine(mut self, after_termination: AfterTermination) -> Step {
        let input = self.input;
        let abort_reason = input.node.and_then(|node| self.check(node));
        let blockers = input.node.map(|node| self.last_blockers(node)).unwrap_or_default();
        let Some(answer) = input.progress else {
            let may_begin =
                input.node.is_some() && abort_reason.is_none() && blockers.is_empty() && !input.is_unreliable();
            let operation = self.operation();
            return self.request(operation, may_begin);
        };
        self.note_if_begun(answer);
        match answer {
            OperationStatus::Idle(_) | OperationStatus::Refused(_) if input.node.is_none() => self.exit_without_node(),
            OperationStatus::Idle(awaited) => match abort_reason {
                Some(reason) => self.abort(reason),
                None if !blockers.is_empty() => self.await_staying_pods(&blockers),
                None => self.await_removal(Action::Wait, awaited),
            },
            OperationStatus::Refused(why) => self.abort(input.provider_rejection(why)),
            OperationStatus::Unknown(awaited) | OperationStatus::Running(awaited) => {
                self.await_removal(Action::Wait, awaited)
            }
            OperationStatus::Denied(why) | OperationStatus::Failed(why) => self.await_resume(why),
            OperationStatus::Done(_) => self.clean_up(after_termination),
        }
    }

    fn operation(&self) -> Operation {
        match PoolEffect::of(self.disruption.treated_as()) {
            // A surge has added the replacement already.
            PoolEffect::Replace if self.disruption.surge.is_some() => Operation::Remove,
            PoolEffect::Replace => Operation::Replace,
            PoolEffect::Shrink => Operation::Remove,
            PoolEffect::Reboot => Operation::Reboot,
        }
    }

    /// Deals with the Node object of a machine that the provider has terminated.
    fn clean_up(mut self, after_termination: AfterTermination) -> Step {
        let Some(node) = self.input.node else { return self.enter(NodePhase::Recovering, Action::Wait) };
        let has_rebooted = self.has_rebooted(node) && after_termination != AfterTermination::DeleteNode;
        if !has_rebooted && self.disruption.is_of_dead_node() {
            self = match self.release_stateful_pods(node, after_termination) {
                Ok(released) => released,
                Err(step) => return *step,
            };
        }
        match after_termination {
            AfterTermination::DeleteNodeUnlessRebooted if has_rebooted => self.note_replaced_in_place(),
            AfterTermination::DeleteNodeUnlessRebooted | AfterTermination::DeleteNode => self.delete_node(node),
            // The provider's record of the machine may only be missing, which does not show that the machine is off.
            AfterTermination::AwaitNodeDeletion => self.await_removal(Action::Wait, "the provider to delete the Node"),
        }
    }

    pub(super) fn has_rebooted(&self, node: &Node) -> bool {
        self.disruption.machine.as_ref().is_some_and(|machine| machine.boot_id != *node.boot_id)
    }

    /// Why the pods that stay on the node forbid its removal to begin.
    pub(super) fn last_blockers(&self, node: &Node) -> Vec<CurrentBlocker> {
        if node.terminating || self.disruption.is_of_dead_node() { Vec::new() } else { self.blockers_of_staying_pods() }
    }

    pub(super) fn await_staying_pods(self, blockers: &[CurrentBlocker]) -> Step {
        let why = blockers.first().map(|blocker| blocker.message.clone()).unwrap_or_default();
        let deadline = STAYING_PODS_TIMEOUT.after(self.disruption.since);
        if self.now() >= deadline {
            return self.abort(AbortReason::Failed(why));
        }
        self.wait_on(blockers, format!("a blocker to clear: {why}")).until(deadline)
    }

    fn delete_node(self, node: &Node) -> Step {
        if node.terminating {
            return self.await_removal(Action::Wait, "the Node's finalizers to be removed");
        }
        if self.input.is_unreliable() {
            return self.await_removal(Action::Wait, UNRELIABLE_STATE);
        }
        if let Some(refusal) = self.input.refusal_of(Write::DeleteNode) {
            return self.await_removal(Action::Wait, &format!("the Node to be deleted, but {}", refusal.message));
        }
        self.await_removal(Action::DeleteNode, "the Node to be deleted")
    }

    /// Waits, and halts the policy after `provider.timeout`. A resume gives the removal that long again.
    pub(super) fn await_removal(self, action: Action, awaited: &str) -> Step {
        let began_at = self.disruption.since.max(self.input.resumed_at().unwrap_or_default());
        self.wait_or_halt(action, awaited.into(), began_at)
    }

    /// Halts the policy because the provider has failed. The node stays cordoned until someone resumes the policy.
    pub(super) fn await_resume(mut self, why: &str) -> Step {
        let input = self.input;
        let is_noted = self.status.mishap.as_ref().is_some_and(|failure| failure.reason == Reason::ProviderFailed);
        if !is_noted {
            self.note_failure(Reason::ProviderFailed, why);
        }
        // If the policy has been deleted, nobody can resume it.
        let is_over = is_noted && (input.policy.is_none() || input.unresumed_failure(&self.status).is_none());
        if !is_over {
            return self.wait_for(format!("the policy to be resumed, because {why}"));
        }
        let Some(node) = input.node else { return self.complete() };
        if input.policy.is_none() {
            return self.abort(AbortReason::Failed(why.into()));
        }
        self.retry(node)
    }

    /// Prepares a new request after a resume.
    pub(super) fn retry(mut self, node: &Node) -> Step {
        self.status.mishap = None;
        self.disruption.late_at = None;
        // The boot ID is taken again, because a reboot before this try says nothing about what this try does.
        self.disruption.machine = Some(machine_of(node));
        let call = &mut self.disruption.call;
        if call.begun {
            call.retries = call.retries.saturating_add(1);
            call.begun = false;
        }
        if self.disruption.reboots() {
            self.disruption.since = self.now();
        }
        self.wait_for("the provider to try again")
    }

    /// The machine has come back under its old Node, and so is its own replacement.
    fn note_replaced_in_place(mut self) -> Step {
        if let Some(refusal) = self.input.refusal_of(Write::LiftMarks) {
            return self.await_removal(Action::Wait, &format!("the node to be uncordoned, but {}", refusal.message));
        }
        if self.disruption.surge.is_some() {
            let message =
                "the machine came back although a surge had replaced it, so the pool has one machine too many";
            self.note_failure(Reason::SurgeLeftOver, message);
        }
        self.disruption.in_place = true;
        // The conditions of the old machine are dropped, and the new one is on probation like any new node.
        self.status = ManagedNodeStatus {
            renewed_at: Some(self.now()),
            probation: Some(Probation::Pending),
            mishap: self.status.mishap,
            phase: self.status.phase,
            ..ManagedNodeStatus::default()
        };
        self.enter(NodePhase::Recovering, Action::Mark(Marking::Renewed))
    }
}
