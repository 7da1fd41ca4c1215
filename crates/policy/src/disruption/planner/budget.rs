//! What one pool's `spec.pace` allows, as its nodes start one after another within a plan.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashMap;
use jiff::Timestamp;
use nodekeep_api::{BlockerCode, BlockerState, DueReason, Finding, GateRun, Ledger, Mode, NodePhase, Reservation};
use nodekeep_fleet::Node;

use super::{
    gate::{GateDecision, GateState},
    pool_nodes::{AssessedNode, earliest},
    reservations::{Reservations, enter_start},
};
use crate::disruption::{
    CurrentBlocker,
    blockers::availability,
    provider::status::Inspection,
    reasons::{rules::PoolEffect, urgency::Urgency},
    snapshot::unreadable_status,
    spec::{
        compiled::CompiledPolicy,
        pace::{Limit, Pace},
    },
};

/// More reservations than this would not fit in the status of one object.
const MAX_IN_FLIGHT: usize = 1000;

#[derive(Clone)]
pub(super) struct PoolBudget<'a> {
    pub(super) policy: &'a CompiledPolicy,
    /// The policy's ledger, with the starts of this plan so far.
    pub(super) ledger: Ledger,
    pub(super) halt: Option<Finding>,
    /// The phase of each node that holds a slot, by node UID.
    pub(super) in_flight: HashMap<String, NodePhase>,
    pub(super) gate: Option<GateState>,
    now: Timestamp,
    /// The blockers that every node of the pool has.
    pool_blockers: Vec<CurrentBlocker>,
    /// The lowest budget that applies now to each reason. A reason that has none is not limited.
    limits: BTreeMap<DueReason, Limit>,
    /// How many nodes count against the budgets, because they are in flight or unavailable.
    used: usize,
    /// How many of those are neither in flight nor Ready. They do not count against a repair, or they would block their own.
    unready: usize,
    in_service: usize,
    /// The names of the nodes that are in flight or not Ready, by their `oneDomainAtATime` domain.
    degraded_domains: BTreeMap<String, BTreeSet<String>>,
    /// When the pool's newest node was created. Only a newer node can be a replacement.
    newest_node: Timestamp,
    inspection: Inspection<'a>,
    /// The provider's groups that a node in flight is making smaller.
    shrinking_groups: BTreeSet<&'a str>,
    /// For each of the provider's groups, how many of its nodes in flight may have yet to add their machine.
    surges_to_come: BTreeMap<&'a str, usize>,
}

/// How many more nodes may start for each reason that the policy reports on, or `None` for any number. An invalid policy has
/// no budget, and allows none.
pub(super) fn allowed_by_reason(budget: Option<&PoolBudget<'_>>) -> BTreeMap<DueReason, Option<usize>> {
    let Some(budget) = budget.filter(|budget| budget.pace().is_some()) else {
        return DueReason::ALL.map(|reason| (reason, Some(0))).into();
    };
    let allowed = |reason| Some(budget.limits.get(&reason)?.nodes.saturating_sub(budget.used_for(reason)));
    budget.policy.reported_reasons().map(|reason| (reason, allowed(reason))).collect()
}

impl<'a> PoolBudget<'a> {
    pub(super) fn new(reservations: &Reservations<'a, '_>) -> Self {
        let Reservations { snapshot, policy, nodes, .. } = *reservations;
        let now = snapshot.clock.now;
        let (ledger, halt) = reservations.reconcile();
        let in_flight = nodes_in_flight(reservations, &ledger);
        let others = nodes.iter().map(|it| it.host.node).filter(|node| !in_flight.contains_key(&*node.uid));
        let unavailable = others.clone().filter(|node| availability::is_unavailable(node)).count();
        let size = nodes.len().saturating_sub(reservations.surplus_nodes(&ledger));
        let limit = |reason| Some((reason, policy.pace.as_ref().ok()?.limit(reason, size, now)?));
        let mut budget = Self {
            policy,
            gate: policy.gate.as_ref().map(|_| GateState::new(nodes, ledger.starts.last().copied(), now)),
            now,
            pool_blockers: pool_blockers(reservations, halt.as_ref()),
            limits: policy.reported_reasons().filter_map(limit).collect(),
            used: in_flight.len() + unavailable,
            unready: others.clone().filter(|node| !node.ready && !availability::is_being_removed(node)).count(),
            in_service: others.count() - unavailable,
            degraded_domains: BTreeMap::new(),
            newest_node: nodes.iter().map(|it| it.host.node.created).max().unwrap_or_default(),
            inspection: snapshot.pools.inspection(reservations.name),
            shrinking_groups: BTreeSet::new(),
            surges_to_come: BTreeMap::new(),
            ledger,
            halt,
            in_flight,
        };
        budget.degraded_domains = budget.find_degraded_domains(reservations);
        let shrinking = budget.ledger.reservations.iter().filter_map(|slot| {
            let host = snapshot.fleet.host(&(&slot.node).into())?;
            budget.group_to_shrink(host.node, slot.reason)
        });
        budget.shrinking_groups = shrinking.collect();
        for node in nodes.iter().map(|it| it.host.node) {
            if budget.in_flight.get(&*node.uid).is_some_and(|phase| *phase <= NodePhase::Surging) {
                budget.count_surge(node);
            }
        }
        budget
    }

    fn find_degraded_domains(&self, reservations: &Reservations<'a, '_>) -> BTreeMap<String, BTreeSet<String>> {
        let mut degraded = BTreeMap::<_, BTreeSet<_>>::new();
        let mut add = |domain: Option<String>, node: &str| {
            if let Some(domain) = domain {
                degraded.entry(domain).or_default().insert(node.to_owned());
            }
        };
        for node in reservations.nodes.iter().map(|it| it.host.node) {
            if !node.ready || self.in_flight.contains_key(&*node.uid) {
                add(self.domain(node).map(Into::into), &node.name);
            }
        }
        for slot in &self.ledger.reservations {
            add(slot.domain.clone(), &slot.node);
        }
        for (name, orphan) in reservations.orphans() {
            add(orphan.status.disruption.as_ref().and_then(|it| reservations.stored_domain(it)), name);
        }
        degraded
    }

    pub(super) fn pace(&self) -> Option<&'a Pace> {
        self.policy.pace.as_ref().ok()
    }

    /// The blocker for the first status of the pool that cannot be read.
    pub(super) fn unreadable_status(&self) -> Option<&CurrentBlocker> {
        self.pool_blockers.iter().find(|blocker| blocker.code == BlockerCode::UnreadableStatus)
    }

    pub(super) fn enforces(&self) -> bool {
        self.policy.mode == Mode::Enforce
    }

    /// Whether the node is in another domain than the node that started last.
    pub(super) fn is_outside_current_domain(&self, node: &Node) -> bool {
        self.domain(node).zip(self.ledger.domain.as_deref()).is_some_and(|(own, current)| own != current)
    }

    /// Why the pool's state, pace or provider keeps this node from starting now.
    pub(super) fn blockers(&self, assessed: &AssessedNode<'_>, reason: DueReason) -> Vec<CurrentBlocker> {
        let node = assessed.host.node;
        let mut blockers = self.pool_blockers.clone();
        blockers.extend(self.inspection.blocker(node, reason.treated_as(assessed.status.repair())));
        let Some(pace) = self.pace() else { return blockers };
        blockers.extend(self.other_domain(assessed));
        let mut wait =
            |code, message: String| blockers.push(CurrentBlocker::new(code, message).in_state(BlockerState::Waiting));

        // A group shrinks by one node at a time, or it could fall below its minimum.
        if let Some(group) = self.group_to_shrink(node, reason)
            && self.shrinking_groups.contains(group)
        {
            wait(BlockerCode::Provider, format!("{group} is being shrunk already"));
        }
        if let Some(slot) = self.ledger.reservations.iter().find(|slot| slot.replacement.as_deref() == Some(&node.name))
        {
            wait(BlockerCode::NodeBusy, format!("the node replaces node {}, which is still in flight", slot.node));
        }
        if let Some(message) = self.exhausted_budget(reason) {
            wait(BlockerCode::Budget, message);
        }
        if let Some(at) = pace.next_start_by_rate(&self.ledger.starts, self.now) {
            wait(BlockerCode::Rate, format!("spec.pace.rate allows the next start at {at:.0}"));
        }
        if PoolEffect::of(reason) == PoolEffect::Shrink && pace.min_nodes > 0 && self.in_service <= pace.min_nodes {
            wait(BlockerCode::MinNodes, format!("spec.pace.minNodes keeps {} in service", count_nodes(pace.min_nodes)));
        }
        blockers.retain(|blocker| !Urgency::of(node, reason).passes(blocker.code));
        blockers
    }

    fn used_for(&self, reason: DueReason) -> usize {
        if reason == DueReason::Unhealthy { self.used.saturating_sub(self.unready) } else { self.used }
    }

    fn exhausted_budget(&self, reason: DueReason) -> Option<String> {
        if let Some(&Limit { nodes, budget_index }) = self.limits.get(&reason)
            && self.used_for(reason) >= nodes
        {
            let Some(budget_index) = budget_index else {
                return Some(format!(
                    "no budget covers the reason {reason:?}, so 1 node goes at a time, and 1 is already draining or unavailable"
                ));
            };
            let budget = format!("the budget spec.pace.budgets[{budget_index}]");
            // The message quotes the limit and not `used`, so that it does not change with every node that fails.
            return Some(match nodes {
                0 => format!("{budget} allows no node at this time"),
                1 => format!("{budget} allows 1 node at a time, and 1 is already draining or unavailable"),
                _ => {
                    format!("{budget} allows {nodes} nodes at a time, and {nodes} are already draining or unavailable")
                }
            });
        }
        if self.in_flight.len() >= MAX_IN_FLIGHT {
            return Some(format!("a policy has at most {MAX_IN_FLIGHT} nodes in flight at a time"));
        }
        None
    }

    fn other_domain(&self, assessed: &AssessedNode<'_>) -> Option<CurrentBlocker> {
        let own = self.domain(assessed.host.node)?;
        let (domain, nodes) = self.degraded_domains.iter().find(|(domain, _)| *domain != own)?;
        // The node that was named last is named again while it is awaited, so that fewer statuses are rewritten.
        let last_blocker = assessed.status.blocked_by.iter().find(|blocker| blocker.code == BlockerCode::OtherDomain);
        let last_named = last_blocker.and_then(|blocker| nodes.get(&blocker.object.as_ref()?.name));
        let node = last_named.or(nodes.last())?;
        let message = format!(
            "only one domain is disrupted at a time, and node {node} of domain {domain:?} is in flight or not Ready"
        );
        Some(CurrentBlocker::new(BlockerCode::OtherDomain, message).about_named("Node", node))
    }

    /// What the gate says to a node whose latest run of the gate is `run`.
    pub(super) fn gate_decision(&self, run: Option<&GateRun>) -> GateDecision {
        match &self.gate {
            Some(gate) => gate.decide(run, self.ledger.starts.last().copied(), self.now),
            None => GateDecision::Passed,
        }
    }

    fn count_surge(&mut self, node: &Node) {
        if let Some(group) = self.inspection.report(node).and_then(|report| report.group.as_deref()) {
            *self.surges_to_come.entry(group).or_default() += 1;
        }
    }

    /// Why the provider could not add a machine for this node now.
    pub(super) fn surge_blocker(&self, node: &Node) -> Option<CurrentBlocker> {
        let report = self.inspection.report(node)?;
        let group = report.group.as_deref()?;
        let is_full =
            report.surge_room.is_some_and(|room| room <= self.surges_to_come.get(group).copied().unwrap_or(0));
        let full = || format!("a surge would take {group} over its maximum size: raise that, or switch surge off");
        let message = report.surge_blocker.clone().or_else(|| is_full.then(full))?;
        // The nodes in flight may be what fills the group.
        let state = if self.in_flight.is_empty() { BlockerState::Stuck } else { BlockerState::Waiting };
        Some(CurrentBlocker::new(BlockerCode::Provider, message).in_state(state))
    }

    /// The provider's group that would become smaller if the node were disrupted for this reason.
    fn group_to_shrink(&self, node: &Node, reason: DueReason) -> Option<&'a str> {
        match PoolEffect::of(reason) {
            PoolEffect::Shrink => self.inspection.report(node)?.group.as_deref(),
            PoolEffect::Replace | PoolEffect::Reboot => None,
        }
    }

    /// Whether a spare is neither in flight itself nor used by a node in flight.
    pub(super) fn is_unused_spare(&self, spare: &Node) -> bool {
        let is_taken = self.ledger.reservations.iter().any(|slot| slot.spare_uid.as_deref() == Some(&spare.uid));
        !is_taken && !self.in_flight.contains_key(&*spare.uid)
    }

    /// Reserves a slot for `node`. If `spare` is given, the node uses it instead of adding a machine.
    pub(super) fn start(&mut self, node: &Node, reason: DueReason, spare: Option<&Node>) {
        self.shrinking_groups.extend(self.group_to_shrink(node, reason));
        self.count_surge(node);
        let domain = self.domain(node).map(String::from);
        if let Some(domain) = &domain {
            self.degraded_domains.entry(domain.clone()).or_default().insert(node.name.to_string());
        }
        self.in_flight.insert(node.uid.to_string(), NodePhase::Active);
        if availability::is_unavailable(node) {
            self.unready = self.unready.saturating_sub(usize::from(!node.ready));
        } else {
            self.used += 1;
            self.in_service = self.in_service.saturating_sub(1);
        }
        let slot = Reservation {
            node: node.name.to_string(),
            node_uid: node.uid.to_string(),
            reason,
            started_at: self.now,
            newcomers_after: self.newest_node,
            domain,
            replacement: spare.map(|spare| spare.name.to_string()),
            spare_uid: spare.map(|spare| spare.uid.to_string()),
            unusable_replacement: None,
        };
        let rate = self.pace().and_then(|pace| pace.rate);
        enter_start(&mut self.ledger, slot, rate);
    }

    /// When a window, a freeze, a budget's schedule, the rate or the gate's backoff next changes what is allowed.
    pub(super) fn changes_at(&self) -> Option<Timestamp> {
        let pace = self.pace()?;
        let gate_opens_at = self.gate.as_ref().and_then(|gate| gate.opens_at);
        earliest([pace.changes_at(self.now), pace.next_start_by_rate(&self.ledger.starts, self.now), gate_opens_at])
    }

    /// The node's `oneDomainAtATime` domain. The nodes that lack the label form one domain of their own.
    fn domain<'n>(&self, node: &'n Node) -> Option<&'n str> {
        Some(node.labels.value(self.pace()?.domain_label.as_ref()?).unwrap_or_default())
    }
}

fn count_nodes(count: usize) -> String {
    if count == 1 { "1 node".into() } else { format!("{count} nodes") }
}

fn nodes_in_flight(reservations: &Reservations<'_, '_>, ledger: &Ledger) -> HashMap<String, NodePhase> {
    let mut in_flight: HashMap<_, _> =
        ledger.reservations.iter().map(|slot| (slot.node_uid.clone(), NodePhase::Active)).collect();
    for (_, managed_node) in reservations.managed_nodes_in_flight().chain(reservations.orphans()) {
        // A node whose phase is unknown is given room and allowances as if its pods were leaving.
        let phase = if managed_node.status_error.is_some() { NodePhase::Draining } else { managed_node.status.phase };
        in_flight.insert(managed_node.node_uid.to_owned(), phase);
    }
    in_flight
}

fn pool_blockers(reservations: &Reservations<'_, '_>, halt: Option<&Finding>) -> Vec<CurrentBlocker> {
    let mut blockers = unreadable_statuses(reservations);
    match &reservations.policy.pace {
        Ok(pace) => blockers.extend(pace.closures(reservations.snapshot.clock.now)),
        Err(error) => blockers.push(error.clone()),
    }
    let pause = reservations.view.pause(reservations.name);
    blockers.extend(pause.map(|message| CurrentBlocker::new(BlockerCode::Paused, message)));
    blockers.extend(halt.map(|halt| CurrentBlocker::new(BlockerCode::Halted, &halt.message)));
    blockers
}

/// The blockers for the policy's status and for the first ManagedNode's status, if they cannot be read.
fn unreadable_statuses(reservations: &Reservations<'_, '_>) -> Vec<CurrentBlocker> {
    let mut blockers = Vec::new();
    if let Some(error) = reservations.view.status_error {
        blockers.push(unreadable_status("DisruptionPolicy", reservations.name, error));
    }
    // An unreadable ManagedNode is not moved to another policy, so its label may name a policy that has been deleted.
    let nodes = reservations.nodes.iter().map(|it| it.host.node);
    let adopted = nodes.filter_map(|node| Some((node.name.as_str(), reservations.snapshot.managed_node_of(node)?)));
    let managed_nodes = reservations.managed_nodes_in_flight().chain(adopted);
    if let Some((name, error)) = managed_nodes.filter_map(|(name, view)| Some((name, view.status_error?))).min() {
        blockers.push(unreadable_status("ManagedNode", name, error));
    }
    blockers
}
