//! Removing: the drained node is in the provider's hands.

use nodekeep_api::{Call, DueReason, Duration, ManagedNodeStatus, NodePhase, Probation, ProviderType, Reason};
use nodekeep_fleet::Node;

use super::{AbortReason, Action, POLICY_DELETED, POLICY_FAULTY, Step, Transition};
use crate::disruption::{
    CurrentBlocker, Marking, Operation, OperationStatus, UNRELIABLE_STATE, blockers::pods::can_return, machine_of,
    opt_out, takes_orders,
};

/// A PodDisruptionBudget's status lags behind its pods, so it gets this long to allow the loss of a pod that stays.
const PATIENCE_WITH_STAYING_PODS: Duration = Duration::from_secs(60);

impl Transition<'_, '_> {
    pub(super) fn remove(self) -> Step {
        if takes_orders(&self.disruption.provider) {
            return self.follow_order();
        }
        let Some(node) = self.flight.node else { return self.enter(NodePhase::Recovering, Action::Wait) };
        if let Some(why) = self.reprieve(node) {
            return self.retreat(why);
        }
        let staying_obstacles = self.last_staying_obstacles(node);
        if !staying_obstacles.is_empty() {
            return self.await_staying_pods(&staying_obstacles);
        }
        let pods = self.flight.pods.iter().map(|live| &live.pod);
        let stateful = pods.into_iter().find(|pod| !pod.phase.is_finished() && pod.holds_state());
        match stateful.filter(|_| !node.ready && !node.is_out_of_service() && !node.terminating) {
            _ if self.disruption.provider.kind == ProviderType::DrainOnly => {
                self.await_removal(Action::Wait, "another tool to remove the node".into())
            }
            // Kubernetes would force-delete the pod, and a second copy could start while this one still writes.
            Some(pod) => {
                let awaited =
                    format!("the node to be Ready or tainted out-of-service, since pod {} may still run", pod.key());
                self.await_removal(Action::Wait, awaited)
            }
            None => self.delete_node(node),
        }
    }

    /// The last chance to spare what has come to the node, or has changed its mind, since the drain.
    fn reprieve(&self, node: &Node) -> Option<AbortReason> {
        // The tool that removes the node under DrainOnly evicts the pods that tolerate the cordon itself.
        let is_left_to_other_tool = |pod| self.disruption.provider.kind == ProviderType::DrainOnly && can_return(pod);
        let pods = self.flight.pods.iter().filter(|live| !self.stays(live) && !is_left_to_other_tool(&live.pod));
        let pods = pods.map(|live| &live.pod);
        let newcomer = pods.into_iter().find(|pod| pod.needs_a_node() && !pod.terminating).map(|pod| pod.key());
        let newcomer =
            newcomer.or(self.flight.unreadable.map(|pod| pod.key.borrowed())).filter(|_| !self.disruption.forced);
        let newcomer = newcomer.map(|pod| format!("pod {pod} came to the node after its drain"));
        let failure = newcomer.or_else(|| opt_out::of_node(node)).map(AbortReason::Failed);
        self.flight.lifted(node).or(failure).or_else(|| self.withdrawal(node).map(AbortReason::Blocked))
    }

    /// Why the policy no longer wants a machine ended. It has no say once that has begun, or is another tool's to do.
    fn withdrawal(&self, node: &Node) -> Option<String> {
        let has_begun = node.terminating || self.disruption.call != Call::default();
        if has_begun || self.disruption.provider.kind == ProviderType::DrainOnly {
            return None;
        }
        match self.flight.pool() {
            Some(pool) => self.flight.standstill(pool),
            None if self.flight.policy.is_none() => Some(POLICY_DELETED.into()),
            None => Some(POLICY_FAULTY.into()),
        }
    }

    /// Why the pods that stay on the node forbid the provider to begin.
    fn last_staying_obstacles(&self, node: &Node) -> Vec<CurrentBlocker> {
        // The tool that removes the node under DrainOnly evicts such pods itself.
        if node.terminating || self.disruption.provider.kind == ProviderType::DrainOnly {
            return Vec::new();
        }
        self.staying_obstacles()
    }

    fn await_staying_pods(self, obstacles: &[CurrentBlocker]) -> Step {
        let why = obstacles.first().map(|obstacle| obstacle.message.clone()).unwrap_or_default();
        let deadline = PATIENCE_WITH_STAYING_PODS.after(self.disruption.since);
        if self.flight.clock.now >= deadline {
            return self.retreat(AbortReason::Failed(why));
        }
        self.wait_on(obstacles, format!("a blocker to clear: {why}")).until(deadline)
    }

    fn delete_node(self, node: &Node) -> Step {
        let (act, awaited) = match (node.terminating, self.flight.in_doubt()) {
            (true, _) => (Action::Wait, "the Node's finalizers"),
            (_, true) => (Action::Wait, UNRELIABLE_STATE),
            _ => (Action::DeleteNode, "the Node to be deleted"),
        };
        self.await_removal(act, awaited.into())
    }

    fn await_removal(self, act: Action, awaited: String) -> Step {
        // The node is drained already, so a resume can only give it more time.
        let from = self.resumed_at().map_or(self.disruption.since, |resumed| resumed.max(self.disruption.since));
        self.timed(act, awaited, from)
    }

    /// Once the order has begun there is no way back, whatever becomes of the Node or the policy.
    fn follow_order(mut self) -> Step {
        let flight = self.flight;
        let reprieve = flight.node.and_then(|node| self.reprieve(node));
        let staying_obstacles = flight.node.map(|node| self.last_staying_obstacles(node)).unwrap_or_default();
        let is_for_good = self.disruption.reason == DueReason::Empty || self.disruption.surge.is_some();
        let Some(progress) = flight.progress.cloned() else {
            let may_begin =
                flight.node.is_some() && reprieve.is_none() && staying_obstacles.is_empty() && !flight.in_doubt();
            return self.order(if is_for_good { Operation::Remove } else { Operation::Replace }, None, may_begin);
        };
        self.note_progress(&progress);
        match (progress, flight.node, reprieve) {
            (OperationStatus::Idle(_) | OperationStatus::Refused(_), None, _) => self.outlive_node(),
            (OperationStatus::Idle(_), _, Some(why)) => self.retreat(why),
            (OperationStatus::Idle(_), ..) if !staying_obstacles.is_empty() => {
                self.await_staying_pods(&staying_obstacles)
            }
            (OperationStatus::Refused(why), ..) => self.retreat(AbortReason::Failed(why)),
            (
                OperationStatus::Idle(awaited) | OperationStatus::Unknown(awaited) | OperationStatus::Running(awaited),
                ..,
            ) => self.await_removal(Action::Wait, awaited),
            (OperationStatus::Denied(why) | OperationStatus::Failed(why), ..) => self.fail(&why),
            (OperationStatus::Done(_), None, _) => self.enter(NodePhase::Recovering, Action::Wait),
            (OperationStatus::Done(_), Some(node), _) if self.has_rebooted(node) => self.renew(),
            // The Machine may only be missing, which says nothing of whether the node runs.
            (OperationStatus::Done(_), Some(_), _) if self.disruption.provider.kind == ProviderType::ClusterApi => {
                self.await_removal(Action::Wait, "Cluster API to delete the Node".into())
            }
            (OperationStatus::Done(_), Some(node), _) => self.delete_node(node),
        }
    }

    fn has_rebooted(&self, node: &Node) -> bool {
        self.disruption.machine.as_ref().is_some_and(|machine| machine.boot_id != *node.boot_id)
    }

    /// The node stays cordoned. A resume gives the order anew, or forgives it if the Node has gone.
    fn fail(mut self, why: &str) -> Step {
        match &self.status.mishap {
            None => self.note_mishap(Reason::ProviderFailed, why),
            Some(mishap) if Some(mishap.at) <= self.resumed_at() || self.flight.policy.is_none() => {
                if self.flight.node.is_none() {
                    return Step::new(Action::Finish, self.status);
                }
                if self.flight.policy.is_none() {
                    return self.retreat(AbortReason::Failed(why.into()));
                }
                (self.status.mishap, self.disruption.late_at) = (None, None);
                // A reboot before this try says nothing of what it does to the machine.
                self.disruption.machine = self.flight.node.map(machine_of);
                let Call { retries, begun } = self.disruption.call;
                self.disruption.call = Call { retries: retries.saturating_add(begun.into()), begun: false };
                return self.wait_for("the provider to try again");
            }
            Some(_) => {}
        }
        self.wait_for(format!("a resume, since {why}"))
    }

    /// The machine has come back under its old Node, and is its own replacement.
    fn renew(mut self) -> Step {
        if self.disruption.surge.is_some() {
            self.note_mishap(
                Reason::SurgeLeftOver,
                "it came back when it was to go for good, so there is one machine too many",
            );
        }
        self.disruption.in_place = true;
        self.status = ManagedNodeStatus {
            renewed_at: Some(self.flight.clock.now),
            probation: Some(Probation::Pending),
            mishap: self.status.mishap,
            phase: self.status.phase,
            ..ManagedNodeStatus::default()
        };
        self.enter(NodePhase::Recovering, Action::Mark(Marking::Renewed))
    }
}
