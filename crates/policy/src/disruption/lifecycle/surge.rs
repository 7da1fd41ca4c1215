//! Surging: adding a machine before the drain, and taking that back.

use nodekeep_api::{Call, NodePhase, Reason, Surge, Undo};
use nodekeep_fleet::{Node, Text};

use super::{
    AbortReason, Action, Step, SurgeNode, Transition, backed_out, drain::QUIET_TIME, recovery::usable_replacement,
};
use crate::disruption::{
    Marking, Operation, OperationStatus, blockers::availability, foreign_label, machine_of, opt_out,
    spec::compiled::CompiledPolicy,
};

/// A pool may keep this many spares however small it is.
const SPARES_IN_ANY_POOL: usize = 3;

impl Transition<'_, '_> {
    /// The phase is written before the order is given, so every machine that is added is on record.
    pub(super) fn begin_surge(mut self, node: &Node, pool: &CompiledPolicy) -> Step {
        let newest = self.flight.fleet.hosts().map(|host| host.node.created).max().unwrap_or_default();
        // A spare is a machine that has been added already.
        let spare_uid = self.flight.reservation().and_then(|held| held.spare_uid.as_deref());
        let spare = self.matched(None).filter(|spare| Some(&*spare.uid) == spare_uid).map(machine_of);
        let selector = pool.selector_text();
        let surge = Surge { selector, newcomers_after: newest, added: spare.is_some(), machine: spare, undo: None };
        (self.disruption.surge, self.disruption.machine) = (Some(surge), Some(machine_of(node)));
        self.disruption.provider = pool.provider.clone().unwrap_or(self.disruption.provider);
        self.enter(NodePhase::Surging, Action::Wait)
    }

    pub(super) fn surge(mut self, node: &Node, pool: &CompiledPolicy, mut surge: Surge) -> Step {
        let flight = self.flight;
        if surge.machine.is_some() {
            return match flight.newcomer.as_ref().map(|newcomer| newcomer.node) {
                None => self.retreat(AbortReason::Failed("the node that was added for it has gone".into())),
                Some(added) if Marking::Shielded.is_on(added) && added.ready => self.settle(node, pool),
                Some(added) => self.await_machine(format!("node {} to be Ready and shielded", added.name)),
            };
        }
        if let Some(why) = availability::trouble(node).or_else(|| flight.obstacle(node, pool, self.disruption.reason)) {
            return self.retreat(AbortReason::Blocked(why));
        }
        if surge.added {
            let Some(added) = self.matched(None) else { return self.await_new_node() };
            surge.machine = Some(machine_of(added));
            self.disruption.surge = Some(surge);
            // From here it settles again, and the new node's DaemonSets take their room.
            return self.enter(NodePhase::Surging, Action::Wait);
        }
        let Some(progress) = flight.progress.cloned() else {
            return self.order(Operation::Add, None, !flight.in_doubt());
        };
        self.note_progress(&progress);
        match progress {
            OperationStatus::Done(_) => self.note_added(surge),
            OperationStatus::Refused(why) | OperationStatus::Denied(why) => self.give_up(Reason::ProviderFailed, &why),
            OperationStatus::Failed(why) => {
                self.give_up(Reason::ProviderFailed, &format!("{why}, and may have added a machine"))
            }
            OperationStatus::Idle(awaited) | OperationStatus::Unknown(awaited) | OperationStatus::Running(awaited) => {
                self.await_machine(awaited)
            }
        }
    }

    fn await_new_node(self) -> Step {
        let Some(why) = self.flight.reservation().and_then(|held| held.unusable_replacement.as_ref()) else {
            return self.await_machine("a new node to be Ready and as expected".into());
        };
        // Once this is late the policy halts. The node stays, so that it can be fixed or accepted by a resume.
        let from = self.disruption.since;
        self.timed(Action::Wait, usable_replacement(why), from)
    }

    fn await_machine(mut self, awaited: String) -> Step {
        let timeout = self.disruption.provider.timeout;
        let deadline = self.deadline(self.disruption.since);
        if self.flight.clock.now < deadline {
            return self.wait_for(awaited).until(deadline);
        }
        let why = format!("the surge waited {timeout} for {awaited}");
        self.note_mishap(
            Reason::ReplacementLate,
            &format!("{why}. Its machine is removed once it joins, or else is left over"),
        );
        self.retreat(AbortReason::Failed(why))
    }

    fn note_added(mut self, surge: Surge) -> Step {
        (self.disruption.surge, self.disruption.call) = (Some(Surge { added: true, ..surge }), Call::default());
        self.wait_for("a new node to be Ready and as expected")
    }

    /// The new node, as the ledger has matched it or else as `stray` names it.
    fn matched(&self, stray: Option<&Text>) -> Option<&'_ Node> {
        let replacement = self.flight.reservation().and_then(|held| held.replacement.as_ref()).map(Text::from);
        Some(self.flight.fleet.host(replacement.as_ref().or(stray)?)?.node)
    }

    /// The old node is back in service at once. Its slot is held until the pool has its size again.
    pub(super) fn begin_undo(mut self, surge: Surge, why: AbortReason) -> Step {
        let failed = matches!(why, AbortReason::Failed(_));
        let (AbortReason::Blocked(message) | AbortReason::Failed(message)) = why;
        if surge.added {
            self.disruption.call = Call::default();
        }
        self.disruption.surge = Some(Surge { undo: Some(Undo { message, failed, idle_since: None }), ..surge });
        self.enter(NodePhase::Surging, Action::Mark(Marking::None))
    }

    pub(super) fn undo(mut self, mut surge: Surge) -> Step {
        if !surge.added {
            return match self.flight.progress.cloned() {
                None => self.order(Operation::Add, None, false),
                Some(OperationStatus::Idle(_) | OperationStatus::Refused(_) | OperationStatus::Denied(_)) => {
                    self.end_undo()
                }
                Some(OperationStatus::Done(_)) => self.note_added(surge),
                Some(OperationStatus::Failed(why)) => {
                    self.give_up(Reason::ProviderFailed, &format!("{why}, and may have added a machine"))
                }
                Some(OperationStatus::Unknown(awaited) | OperationStatus::Running(awaited)) => self.await_undo(awaited),
            };
        }
        if surge.machine.is_some() {
            return self.remove_surplus(surge);
        }
        let Some(added) = self.matched(self.flight.stray) else {
            return self.await_undo("the added machine to join".into());
        };
        surge.machine = Some(machine_of(added));
        self.disruption.surge = Some(surge);
        self.enter(NodePhase::Surging, Action::Wait)
    }

    /// Nothing is evicted for this: whatever ended the disruption may well forbid that.
    fn remove_surplus(mut self, mut surge: Surge) -> Step {
        let (flight, now) = (self.flight, self.flight.clock.now);
        let (Some(machine), Some(undo)) = (surge.machine.clone(), &mut surge.undo) else { return self.end_undo() };
        // A spare has been in service, and may hold data that none of its pods shows.
        let spare_uid = flight.reservation().and_then(|held| held.spare_uid.as_deref());
        if let Some(added) = flight.newcomer.as_ref().filter(|added| Some(&*added.node.uid) == spare_uid) {
            return self.keep_as_spare(added.node);
        }
        let objection = flight.newcomer.as_ref().and_then(|added| {
            let occupant = added.pods.iter().map(|live| &live.pod).find(|pod| pod.needs_a_node()).map(|pod| pod.key());
            let occupant = occupant.or(added.unreadable.map(|pod| pod.key.borrowed()));
            let opt_out = opt_out::of_node(added.node).filter(|_| Marking::Disrupted.is_on(added.node));
            let foreign = foreign_label(added.node).map(|label| format!("it has the label {label}"));
            foreign.or(occupant.map(|pod| format!("it runs pod {pod}"))).or(opt_out)
        });
        let is_closed = flight.newcomer.as_ref().is_some_and(|added| Marking::Disrupted.is_on(added.node));
        let quiet_at = undo.idle_since.map(|since| QUIET_TIME.after(since));
        let may_begin = objection.is_none() && is_closed && quiet_at.is_some_and(|at| at <= now) && !flight.in_doubt();
        let Some(progress) = flight.progress.cloned() else {
            return self.order(Operation::Remove, Some(machine), may_begin);
        };
        self.note_progress(&progress);
        match (progress, &flight.newcomer, objection) {
            (OperationStatus::Done(_), None, _) => self.end_undo(),
            (OperationStatus::Idle(_), None, _) => {
                self.leave_over("it went by itself, and its group may have replaced it")
            }
            (OperationStatus::Done(_), Some(added), _) if *added.node.boot_id != machine.boot_id => {
                self.leave_over("it has come back")
            }
            (OperationStatus::Done(_), Some(added), _) => {
                let act =
                    if added.node.terminating || flight.in_doubt() { Action::Wait } else { Action::DeleteNewcomer };
                Step { act, ..self.await_undo(format!("Node {} to be deleted", machine.node)) }
            }
            (OperationStatus::Idle(_), Some(added), Some(why)) if self.can_be_spare(added) => {
                if self.has_enough_spares() {
                    return self.leave_over(&format!("{why}, and a quarter of the pool are spares already"));
                }
                self.keep_as_spare(added.node)
            }
            (OperationStatus::Idle(_), _, Some(why))
            | (OperationStatus::Refused(why) | OperationStatus::Denied(why) | OperationStatus::Failed(why), ..) => {
                self.leave_over(&why)
            }
            (OperationStatus::Idle(_), ..) => {
                undo.idle_since.get_or_insert(now);
                self.disruption.surge = Some(surge);
                self.await_undo(format!("the scheduler to let go of node {}", machine.node))
                    .until(quiet_at.filter(|at| *at > now))
            }
            (OperationStatus::Unknown(awaited) | OperationStatus::Running(awaited), ..) => self.await_undo(awaited),
        }
    }

    /// Whether the added node runs workloads, and its policy is there to keep track of it.
    fn can_be_spare(&self, added: &SurgeNode<'_>) -> bool {
        let flight = self.flight;
        let is_of_pool = flight.pools.selects(flight.policy_name, added.node) && foreign_label(added.node).is_none();
        is_of_pool && flight.reservation().is_some() && added.pods.iter().any(|live| live.pod.needs_a_node())
    }

    /// Without a limit, a pool whose drains keep failing would grow for ever.
    fn has_enough_spares(&self) -> bool {
        let Some(status) = self.flight.policy.map(|policy| policy.status) else { return false };
        let quarter = usize::try_from(status.nodes).unwrap_or_default() / 4;
        status.ledger.spares.len() >= quarter.max(SPARES_IN_ANY_POOL)
    }

    /// The planner moves the spare from the attempt to the ledger, in the write that frees the slot.
    fn keep_as_spare(self, added: &Node) -> Step {
        let mut step = self.end_undo();
        if let Some(attempt) = &mut step.status.last_attempt {
            attempt.spare_uid = Some(added.uid.to_string());
        }
        step
    }

    fn await_undo(self, awaited: String) -> Step {
        let timeout = self.disruption.provider.timeout;
        let deadline =
            self.deadline(self.disruption.since).max(QUIET_TIME.after(QUIET_TIME.after(self.disruption.since)));
        if self.flight.clock.now >= deadline {
            return self.leave_over(&format!("we waited {timeout} for {awaited}"));
        }
        self.wait_for(awaited).until(deadline)
    }

    fn leave_over(self, why: &str) -> Step {
        let added = self.disruption.surge.as_ref().and_then(|surge| surge.machine.as_ref());
        let what = added.map_or("a machine".into(), |machine| format!("node {}", machine.node));
        self.give_up(Reason::SurgeLeftOver, &format!("{what} was added for it and is left over, since {why}"))
    }

    fn give_up(mut self, reason: Reason, what: &str) -> Step {
        self.note_mishap(reason, what);
        self.end_undo()
    }

    fn end_undo(self) -> Step {
        let why = match self.disruption.surge.and_then(|surge| surge.undo) {
            Some(Undo { message, failed: false, .. }) => AbortReason::Blocked(message),
            Some(Undo { message, failed: true, .. }) => AbortReason::Failed(message),
            None => AbortReason::Failed("no machine could be added".into()),
        };
        Step::new(
            Action::Mark(Marking::None),
            backed_out(self.status, self.disruption.started_at, why, self.flight.clock.now),
        )
    }

    /// The old node went before we had it removed, so we cannot know whether its group will replace it.
    pub(super) fn outlive_node(mut self) -> Step {
        if self.disruption.surge.is_some() {
            self.note_mishap(
                Reason::SurgeLeftOver,
                "it went by itself in a surge, so its group may have one machine too many",
            );
        }
        self.enter(NodePhase::Recovering, Action::Wait)
    }
}
