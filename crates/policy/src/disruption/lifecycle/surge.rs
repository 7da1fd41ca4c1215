//! Surging: a machine is added, and must be usable, before the old node is drained.

use nodekeep_api::{Call, NodePhase, Reason, Surge};
use nodekeep_fleet::{Node, Text};

use super::{AbortReason, Action, Step, Transition, replacement::usable_replacement};
use crate::disruption::{Marking, Operation, OperationStatus, machine_of, spec::compiled::CompiledPolicy};

const A_NEW_NODE: &str = "a new node to be Ready and as expected";

impl<'a> Transition<'a, '_> {
    /// The phase is stored before the provider is asked, so that every machine that is added is on record.
    pub(super) fn begin_surge(mut self, node: &Node, policy: &CompiledPolicy) -> Step {
        let newest_node = self.input.fleet.hosts().map(|host| host.node.created).max().unwrap_or_default();
        // If the planner has given the node a spare, that is its surge node, and no machine is added.
        let spare = self.matched_node().filter(|matched| self.is_reserved_spare(matched)).map(machine_of);
        self.disruption.surge = Some(Surge {
            selector: policy.selector_text(),
            newcomers_after: newest_node,
            added: spare.is_some(),
            provider_id: None,
            machine: spare,
            undo: None,
        });
        self.disruption.machine = Some(machine_of(node));
        if let Some(provider) = &policy.provider {
            self.disruption.provider = provider.clone();
        }
        self.enter(NodePhase::Surging, Action::Wait)
    }

    pub(super) fn add_machine(mut self) -> Step {
        let input = self.input;
        let Some(answer) = input.progress else { return self.request(Operation::Add, !input.is_unreliable()) };
        self.note_if_begun(answer);
        match answer {
            OperationStatus::Done(_) => self.note_machine_added(),
            OperationStatus::Idle(awaited) | OperationStatus::Unknown(awaited) | OperationStatus::Running(awaited) => {
                self.wait_for_surge(awaited)
            }
            OperationStatus::Refused(why) | OperationStatus::Denied(why) => self.fail_to_add(why),
            OperationStatus::Failed(why) => self.fail_to_add(&may_have_added(why)),
        }
    }

    /// Halts the policy, and aborts.
    fn fail_to_add(mut self, why: &str) -> Step {
        self.note_failure(Reason::ProviderFailed, why);
        let reason = self.input.provider_rejection("no machine could be added");
        self.abort(reason)
    }

    pub(super) fn note_machine_added(mut self) -> Step {
        if let Some(surge) = &mut self.disruption.surge {
            surge.added = true;
            surge.provider_id = self.input.added_provider_id.map(String::from);
        }
        self.disruption.call = Call::default();
        self.wait_for(A_NEW_NODE)
    }

    /// Waits for the planner to match a usable new node to this one.
    pub(super) fn await_surge_node(self) -> Step {
        if let Some(surge_node) = self.matched_node() {
            // The old node settles again from here, while the new node's DaemonSet pods take their room.
            return self.note_surge_node(surge_node);
        }
        if let Some(why) = self.input.reservation().and_then(|slot| slot.unusable_replacement.as_ref()) {
            // The policy halts when this is late. The new node stays, so that it can be fixed, or accepted by a resume.
            let began_at = self.disruption.since;
            return self.wait_or_halt(Action::Wait, usable_replacement(why), began_at);
        }
        match self.disruption.surge.as_ref().and_then(|surge| surge.provider_id.clone()) {
            Some(provider_id) => self.wait_for_surge(&format!("{A_NEW_NODE}, with the provider ID {provider_id}")),
            None => self.wait_for_surge(A_NEW_NODE),
        }
    }

    pub(super) fn note_surge_node(mut self, surge_node: &Node) -> Step {
        if let Some(surge) = &mut self.disruption.surge {
            surge.machine = Some(machine_of(surge_node));
        }
        self.begin_next_wait(Action::Wait)
    }

    /// Settles once the surge node is Ready, and cluster-autoscaler has been told not to remove it for being empty.
    pub(super) fn settle_after_surge(self, node: &Node, policy: &CompiledPolicy) -> Step {
        let Some(surge_node) = self.input.newcomer.as_ref().map(|surge_node| surge_node.node) else {
            return self.abort(AbortReason::Failed("the surge node has disappeared".into()));
        };
        if !surge_node.ready || !Marking::Shielded.is_on(surge_node) {
            return self.wait_for_surge(&format!("node {} to be Ready and protected from scale-down", surge_node.name));
        }
        self.settle(node, policy)
    }

    /// Waits until `provider.timeout` has passed. Then it halts the policy, and aborts.
    fn wait_for_surge(mut self, awaited: &str) -> Step {
        let deadline = self.provider_deadline(self.disruption.since);
        if self.now() < deadline {
            return self.wait_for(awaited).until(deadline);
        }
        let why = format!("the surge waited {} for {awaited}", self.disruption.provider.timeout);
        let message = format!("{why}. The added machine is removed if it joins in time, and is left over otherwise");
        self.note_failure(Reason::ReplacementLate, &message);
        self.abort(AbortReason::Failed(why))
    }

    /// The new node that the planner has matched to this one, in the policy's ledger.
    pub(super) fn matched_node(&self) -> Option<&'a Node> {
        let name = self.input.reservation()?.replacement.as_ref()?;
        Some(self.input.fleet.host(&Text::from(name))?.node)
    }

    /// Whether the planner has given this node `other` as a spare, to use instead of adding a machine.
    pub(super) fn is_reserved_spare(&self, other: &Node) -> bool {
        self.input.reservation().is_some_and(|slot| slot.spare_uid.as_deref() == Some(&other.uid))
    }
}

pub(super) fn may_have_added(failure: &str) -> String {
    format!("{failure}, and may have added a machine")
}
