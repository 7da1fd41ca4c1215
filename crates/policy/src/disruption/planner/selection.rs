//! Takes the candidates of all pools in order. Each one starts, is checked again, or is blocked.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nodekeep_api::{BlockerCode, BlockerState, DueReason, Probation};
use nodekeep_fleet::Node;

use super::{
    GateTurn, NodeExplanation, Plan, PlanMode, Verdict,
    budget::PoolBudget,
    candidate::Candidate,
    capacity::SharedCapacity,
    gate::GateDecision,
    pool_nodes::{AssessedNode, earliest},
    reservations::Reservations,
};
use crate::disruption::{
    ClusterSnapshot, CurrentBlocker, Recheck, blockers::availability, lifecycle::state::State, opt_out,
};

/// One pool during a plan.
pub(super) struct Pool<'a, 's> {
    pub(super) reservations: Reservations<'a, 's>,
    pub(super) budget: PoolBudget<'a>,
    /// The pool's spares that are in service.
    spares: Vec<&'s AssessedNode<'a>>,
}

impl<'a, 's> Pool<'a, 's> {
    pub(super) fn new(reservations: Reservations<'a, 's>) -> Self {
        let budget = PoolBudget::new(&reservations);
        Self { spares: reservations.available_spares(&budget.ledger), reservations, budget }
    }

    /// The spare that a candidate could use instead of adding a machine.
    fn spare_for(&self, candidate: &Candidate<'a, '_>) -> Option<&'a Node> {
        if !candidate.surges() {
            return None;
        }
        let mut unused = self.spares.iter().filter(|spare| self.budget.is_unused_spare(spare.host.node));
        Some(unused.find(|spare| self.reservations.can_stand_in(spare, candidate.node))?.host.node)
    }

    fn is_only_observed(&self, mode: PlanMode) -> bool {
        mode != PlanMode::Preview && !self.budget.enforces()
    }
}

pub(super) struct Selection<'a, 's> {
    snapshot: &'s ClusterSnapshot<'a>,
    mode: PlanMode,
    capacity: SharedCapacity<'a, 's>,
    plan: Plan,
}

impl<'a, 's> Selection<'a, 's> {
    /// Enters the starts in the budgets of `pools`. Returns a plan with the verdicts, rechecks and explanation.
    pub(super) fn run(
        snapshot: &'s ClusterSnapshot<'a>,
        mode: PlanMode,
        pools: &mut BTreeMap<&'a str, Pool<'a, 's>>,
        focus: Option<&str>,
    ) -> Plan {
        let candidates = sorted_candidates(pools, mode, focus);
        if candidates.is_empty() {
            return Plan::default();
        }
        let is_in_flight = |node: &Node| pools.values().any(|pool| pool.budget.in_flight.contains_key(&*node.uid));
        let mut selection =
            Self { snapshot, mode, capacity: SharedCapacity::new(snapshot, is_in_flight), plan: Plan::default() };
        if mode == PlanMode::Forecast {
            selection.capacity.skip_advisory_fit_checks();
        }
        let mut explained = None;
        for candidate in candidates {
            let Some(pool) = pools.get_mut(candidate.policy_name) else { continue };
            if Some(candidate.node.host.node.name.as_str()) != focus {
                selection.take(&candidate, pool);
                continue;
            }
            let moves = selection.capacity.simulate(candidate.drain_request());
            let blocked_by = selection.take(&candidate, pool);
            let status = candidate.node.status.clone();
            explained =
                Some((candidate, NodeExplanation { policy: candidate.policy_name.into(), status, blocked_by, moves }));
        }
        if let Some((candidate, mut explanation)) = explained {
            selection.capacity.update_destinations(candidate.drain_request(), &mut explanation.moves);
            selection.plan.focus = Some(explanation);
        }
        selection.changes_at(selection.capacity.changes_at);
        selection.plan
    }

    /// Returns what blocks the candidate.
    fn take(&mut self, candidate: &Candidate<'a, '_>, pool: &mut Pool<'a, 's>) -> Vec<CurrentBlocker> {
        if candidate.phase.is_none() {
            return self.consider_start(candidate, pool);
        }
        if candidate.needs_recheck() {
            return self.recheck(candidate);
        }
        // A node that is still there in Recovering has rebooted or been replaced in place, and keeps the pods that it has now.
        if candidate.phase != Some(nodekeep_api::NodePhase::Recovering) {
            self.capacity.commit(candidate.node.host);
        }
        let mut blockers: Vec<_> = pool.budget.unreadable_status().cloned().into_iter().collect();
        blockers.extend(candidate.node.status.blocked_by.iter().map(CurrentBlocker::from));
        CurrentBlocker::arrange(&mut blockers);
        blockers
    }

    /// Starts a node that holds no slot, unless something blocks it.
    fn consider_start(&mut self, candidate: &Candidate<'a, '_>, pool: &mut Pool<'a, 's>) -> Vec<CurrentBlocker> {
        let Candidate { node: assessed, reason, .. } = *candidate;
        let node = assessed.host.node;
        let is_only_observed = pool.is_only_observed(self.mode);
        let mut blockers = self.blockers_of_node(assessed, reason);
        blockers.extend(pool.reservations.blockers_of_remedy(candidate, &pool.budget.ledger));
        blockers.extend(pool.budget.blockers(assessed, reason));
        blockers.extend(
            pool.budget.surge_blocker(node).filter(|_| candidate.surges() && pool.spare_for(candidate).is_none()),
        );

        let mut gate_decision = GateDecision::Passed;
        if blockers.is_empty() && !is_only_observed && self.mode != PlanMode::Preview {
            gate_decision = pool.budget.gate_decision(assessed.status.gate.as_deref());
        }
        if let GateDecision::Blocked(blocker) = &gate_decision {
            blockers.push(blocker.clone());
        }
        if self.mode == PlanMode::Forecast && blockers.is_empty() {
            blockers.extend(self.capacity.first_budget_in_use(candidate.drain_request()));
        }
        let mut spare = None;
        if candidate.is_dead() {
            blockers.extend(self.capacity.blockers_of_dead_node(candidate.drain_request(), candidate.policy));
        } else if self.mode != PlanMode::Forecast || blockers.is_empty() {
            spare =
                self.capacity.request_with_spare(candidate.drain_request(), pool.spare_for(candidate), &mut blockers);
        }

        let mut gate_turn = None;
        if blockers.is_empty() && assessed.status.due.is_some() {
            if let (GateDecision::MayRun, Some(gate)) = (gate_decision, &mut pool.budget.gate) {
                blockers.push(gate.give_turn());
                if self.mode.acts() {
                    gate_turn = Some(GateTurn { after: assessed.status.gate.clone() });
                }
            } else {
                pool.budget.start(node, reason, spare);
            }
        }
        // This is added last, so that an observed node uses up its pool's budget as it would under `Enforce`.
        if is_only_observed {
            blockers.push(CurrentBlocker::new(BlockerCode::ObserveMode, "the policy's spec.mode is Observe"));
        }
        CurrentBlocker::arrange(&mut blockers);
        if assessed.status.due.is_some() {
            let verdict = Verdict {
                name: node.name.clone(),
                reason,
                starts: blockers.is_empty(),
                state: CurrentBlocker::state_of(&blockers),
                blocked_by: blockers.clone(),
                is_waiting: gets_due_taint(node, &blockers, self.snapshot.clock.now),
                gate_turn,
            };
            self.plan.pools.entry(candidate.policy_name.into()).or_default().verdicts.push(verdict);
        }
        blockers
    }

    /// The blockers that come from the node's own state and history.
    fn blockers_of_node(&mut self, assessed: &AssessedNode<'a>, reason: DueReason) -> Vec<CurrentBlocker> {
        let status = &assessed.status;
        let mut blockers = assessed.blockers.clone();
        blockers.extend(self.node_busy(assessed, reason));
        if let Some(attempt) = &status.last_attempt
            && attempt.retry_at > self.snapshot.clock.now
            // The failure of one kind of attempt does not hold up a repair of another kind.
            && status.repair().is_none_or(|repair| attempt.repair.is_some_and(|tried| tried.begins_like(repair)))
        {
            self.changes_at(Some(attempt.retry_at));
            let message =
                format!("the node is not tried again until {:.0}, because {}", attempt.retry_at, attempt.message);
            blockers.push(CurrentBlocker::new(BlockerCode::Backoff, message));
            if attempt.write_refused {
                blockers.push(CurrentBlocker::write_refused(&attempt.message));
            }
        }
        // The plugin asks no provider, so it repeats what the controller last heard from the provider.
        if self.snapshot.pools.standings.is_none() {
            let of_provider = status.blocked_by.iter().filter(|blocker| blocker.code == BlockerCode::Provider);
            blockers.extend(of_provider.map(CurrentBlocker::from));
        }
        blockers
    }

    fn node_busy(&self, assessed: &AssessedNode<'a>, reason: DueReason) -> Option<CurrentBlocker> {
        let node = assessed.host.node;
        let blocker = |state, why: &str| Some(CurrentBlocker::new(BlockerCode::NodeBusy, why).in_state(state));
        if let Some(why) = availability::why_busy(node, reason) {
            return blocker(BlockerState::Stuck, &why);
        }
        // A new node that never becomes healthy never leaves its probation either.
        let awaits_probation = reason != DueReason::Unhealthy;
        if let Some(why) = assessed.why_drift_is_unchecked().filter(|_| awaits_probation) {
            return blocker(BlockerState::Stuck, &why);
        }
        if awaits_probation && assessed.status.probation == Some(Probation::Pending) {
            return blocker(
                BlockerState::Waiting,
                "the node is new, and has time left to become as its policy expects",
            );
        }
        if self.snapshot.records.get(node.name.as_str()).is_some_and(|managed_node| managed_node.is_in_flight()) {
            return blocker(BlockerState::Waiting, "an earlier node of this name is still in flight");
        }
        None
    }

    /// Checks a cordoned node again, before its first eviction.
    fn recheck(&mut self, candidate: &Candidate<'a, '_>) -> Vec<CurrentBlocker> {
        let AssessedNode { host, status, .. } = candidate.node;
        let mut blockers = Vec::new();
        // A node whose surge is being undone is back in service, and needs no room.
        if matches!(State::of(status), State::Undoing(_)) {
            return blockers;
        }
        let request = candidate.drain_request();
        self.capacity.request(request, &mut blockers);
        CurrentBlocker::arrange(&mut blockers);
        if !blockers.is_empty() {
            // The node keeps its room and its allowances until its disruption has been aborted.
            self.capacity.commit(*host);
        }
        let Some(disruption) = &status.disruption else { return blockers };
        let now = self.snapshot.clock.now;
        let settled_at = request.drain.settle_time.after(disruption.since);
        if now < settled_at {
            self.changes_at(Some(settled_at));
        } else if self.mode.acts() {
            let recheck = Recheck {
                at: now,
                pods: host.pods().cloned().collect(),
                awaits_room: candidate.awaits_surge_node(),
                ignores_job_pods: request.ignores_job_pods,
                obstacles: blockers.clone(),
            };
            self.plan.rechecks.insert(host.node.name.clone(), recheck);
        }
        blockers
    }

    /// Notes a time at which the plan will change.
    fn changes_at(&mut self, time: Option<Timestamp>) {
        self.plan.changes_at = earliest([self.plan.changes_at, time]);
    }
}

fn sorted_candidates<'a, 's>(
    pools: &BTreeMap<&'a str, Pool<'a, 's>>,
    mode: PlanMode,
    focus: Option<&str>,
) -> Vec<Candidate<'a, 's>> {
    let mut candidates = Vec::new();
    for (name, pool) in pools {
        for node in pool.reservations.nodes {
            let candidate = Candidate::new(name, &pool.budget, node);
            if candidate.phase.is_some() || node.status.due.is_some() || Some(node.host.node.name.as_str()) == focus {
                candidates.push((candidate.priority(&pool.budget, pool.is_only_observed(mode)), candidate));
            }
        }
    }
    candidates.sort_by_key(|(priority, _)| *priority);
    candidates.into_iter().map(|(_, candidate)| candidate).collect()
}

/// New pods are kept off a due node, unless someone wants the node to stay or we must not touch it now.
fn gets_due_taint(node: &Node, blockers: &[CurrentBlocker], now: Timestamp) -> bool {
    use BlockerCode::{MinNodes, NodeBusy, ObserveMode, Overlap, Paused, Provider, TooManyUnhealthy, UnreadableStatus};
    let is_left_alone = |blocker: &CurrentBlocker| {
        matches!(
            blocker.code,
            ObserveMode | Paused | Overlap | NodeBusy | MinNodes | Provider | TooManyUnhealthy | UnreadableStatus
        )
    };
    !blockers.iter().any(is_left_alone) && opt_out::of_node(node, now).is_none()
}
