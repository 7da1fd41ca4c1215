//! One pool within a round of planning: what its pace allows, as its nodes start one after another.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashMap;
use jiff::Timestamp;
use nodekeep_api::{BlockerCode, BlockerState, DueReason, Finding, GateRun, Ledger, Mode, NodePhase, Reservation};
use nodekeep_fleet::Node;

use crate::disruption::{
    Clock, CurrentBlocker,
    blockers::availability,
    planner::gate::{GateDecision, GateState},
    planner::pool_nodes::AssessedNode,
    planner::reservations::{self as ledger, Reservations},
    provider::request::Inspection,
    snapshot::unreadable_status,
    spec::compiled::CompiledPolicy,
    spec::pace::Pace,
};

/// More reservations than this would not leave room in one object.
const MAX_IN_FLIGHT: usize = 1000;

#[derive(Clone)]
pub(crate) struct PoolBudget<'a> {
    pub(crate) pool: &'a CompiledPolicy,
    pub(crate) ledger: Ledger,
    pub(crate) halt: Option<Finding>,
    /// The nodes that hold a slot, by UID.
    pub(crate) going: HashMap<String, NodePhase>,
    clock: Clock,
    /// What holds for every node.
    standing: Vec<CurrentBlocker>,
    /// For each limited reason, how many may be busy, and which budget says so.
    limits: BTreeMap<DueReason, (usize, usize)>,
    busy: usize,
    in_service: usize,
    /// By domain, the names of the nodes that are in flight or unready.
    degraded: BTreeMap<String, BTreeSet<String>>,
    newest: Timestamp,
    inspection: Inspection<'a>,
    /// The groups of machines that an empty node is leaving.
    shrinking: BTreeSet<&'a str>,
    pub(crate) turnstile: Option<GateState>,
}

/// The nodes that hold a slot of the pool, by UID.
fn nodes_in_flight(books: &Reservations<'_, '_>, ledger: &Ledger) -> HashMap<String, NodePhase> {
    let mut going: HashMap<_, _> =
        ledger.reservations.iter().map(|held| (held.node_uid.clone(), NodePhase::Active)).collect();
    for (_, record) in books.records_in_flight().chain(books.orphans()) {
        // A node whose phase is unknown is given room and allowances as if its pods were leaving.
        let phase = if record.status_error.is_some() { NodePhase::Draining } else { record.status.phase };
        going.insert(record.node_uid.to_owned(), phase);
    }
    going
}

/// The statuses of the policy and of its ManagedNodes that cannot be read.
fn unreadable_statuses(books: &Reservations<'_, '_>) -> Vec<CurrentBlocker> {
    let mut obstacles = Vec::new();
    if let Some(error) = books.policy.status_error {
        obstacles.push(unreadable_status("DisruptionPolicy", books.name, error));
    }
    // Such a ManagedNode is not handed to another policy, so its label may name one that has been deleted.
    let adopted = books.members.iter().map(|member| member.host.node);
    let adopted = adopted.filter_map(|node| Some((node.name.as_str(), books.scene.record_of(node)?)));
    let records = books.records_in_flight().chain(adopted);
    let first = records.filter_map(|(name, record)| Some((name, record.status_error?))).min();
    obstacles.extend(first.map(|(name, error)| unreadable_status("ManagedNode", name, error)));
    obstacles
}

/// The obstacles that every node of the pool has.
fn pool_obstacles(books: &Reservations<'_, '_>, halt: Option<&Finding>) -> Vec<CurrentBlocker> {
    let mut obstacles = unreadable_statuses(books);
    match &books.pool.pace {
        Ok(pace) => obstacles.extend(pace.closures(books.scene.clock.now)),
        Err(fault) => obstacles.push(fault.clone()),
    }
    if books.policy.is_paused() {
        obstacles.push(CurrentBlocker::new(BlockerCode::Paused, paused_message(books.name)));
    }
    obstacles.extend(halt.map(|halt| CurrentBlocker::new(BlockerCode::Halted, &halt.message)));
    obstacles
}

pub(crate) fn paused_message(policy: &str) -> String {
    format!("the policy is paused: run `kubectl nodekeep resume {policy}` to go on")
}

impl<'a> PoolBudget<'a> {
    pub(crate) fn new(books: &Reservations<'a, '_>) -> Self {
        let (ledger, halt) = books.balance();
        let (pool, clock) = (books.pool, books.scene.clock);
        let going = nodes_in_flight(books, &ledger);
        let nodes = || books.members.iter().map(|member| &**member.host.node);
        let (mut busy, mut in_service) = (going.len(), 0);
        for node in nodes().filter(|node| !going.contains_key(&*node.uid)) {
            *(if availability::busy(node).is_some() { &mut busy } else { &mut in_service }) += 1;
        }

        let size = books.members.len().saturating_sub(books.surplus_nodes(&ledger));
        let limit = |reason| Some((reason, pool.pace.as_ref().ok()?.limit(reason, size, clock.now)?));
        let mut course = Self {
            limits: DueReason::ALL.into_iter().filter_map(limit).collect(),
            degraded: BTreeMap::new(),
            inspection: books.scene.pools.inspection(books.name),
            shrinking: BTreeSet::new(),
            turnstile: pool
                .gate
                .as_ref()
                .map(|_| GateState::new(books.members, ledger.starts.last().copied(), clock.now)),
            newest: nodes().map(|node| node.created).max().unwrap_or_default(),
            standing: pool_obstacles(books, halt.as_ref()),
            pool,
            ledger,
            halt,
            going,
            clock,
            busy,
            in_service,
        };
        course.degraded = course.degraded_domains(books);
        let emptied = course.ledger.reservations.iter().filter(|held| held.reason == DueReason::Empty);
        let emptied = emptied.filter_map(|held| books.scene.fleet.host(&(&held.node).into()));
        course.shrinking = emptied.filter_map(|host| course.group(host.node)).collect();
        course
    }

    fn degraded_domains(&self, books: &Reservations<'a, '_>) -> BTreeMap<String, BTreeSet<String>> {
        let mut degraded = BTreeMap::<_, BTreeSet<_>>::new();
        let mut add = |domain: Option<String>, node: &str| {
            if let Some(domain) = domain {
                degraded.entry(domain).or_default().insert(node.to_owned());
            }
        };
        for node in books.members.iter().map(|member| member.host.node) {
            if !node.ready || self.going.contains_key(&*node.uid) {
                add(self.domain(node).map(Into::into), &node.name);
            }
        }
        for held in &self.ledger.reservations {
            add(held.domain.clone(), &held.node);
        }
        for (name, record) in books.orphans() {
            add(record.status.disruption.as_ref().and_then(|it| books.domain_of_departed(it)), name);
        }
        degraded
    }

    /// The first status of the pool that cannot be read.
    pub(crate) fn unreadable_status(&self) -> Option<&CurrentBlocker> {
        self.standing.iter().find(|obstacle| obstacle.code == BlockerCode::UnreadableStatus)
    }

    pub(crate) fn enforces(&self) -> bool {
        self.pool.mode == Mode::Enforce
    }

    /// How many more nodes the budgets let start. `None` is any number.
    pub(crate) fn allowed(&self, reason: DueReason) -> Option<usize> {
        let limit = self.limits.get(&reason).map(|(limit, _)| limit.saturating_sub(self.busy));
        if self.pool.pace.is_ok() { limit } else { Some(0) }
    }

    /// Whether a start on this node would leave the domain of the last one.
    pub(crate) fn would_move_on(&self, node: &Node) -> bool {
        self.domain(node).zip(self.ledger.domain.as_deref()).is_some_and(|(own, last)| own != last)
    }

    /// Why the pool's pace lets this node not start now.
    pub(crate) fn obstacles(&self, member: &AssessedNode<'_>, reason: DueReason) -> Vec<CurrentBlocker> {
        let node = member.host.node;
        let mut obstacles = self.standing.clone();
        obstacles.extend(self.inspection.obstacle(node, reason));
        let Ok(pace) = &self.pool.pace else { return obstacles };
        obstacles.extend(self.other_domain(member));
        let mut wait =
            |code, message: String| obstacles.push(CurrentBlocker::new(code, message).in_state(BlockerState::Waiting));

        // A group shrinks by one node at a time, or it could fall below its minimum.
        if let Some(group) = self.group(node)
            && reason == DueReason::Empty
            && self.shrinking.contains(group)
        {
            wait(BlockerCode::Provider, format!("{group} is being shrunk already"));
        }
        let mut reservations = self.ledger.reservations.iter();
        if let Some(held) = reservations.find(|held| held.replacement.as_deref() == Some(&node.name)) {
            wait(BlockerCode::NodeBusy, format!("it replaces node {}, which is still going", held.node));
        }
        if let Some(message) = self.spent_budget(reason) {
            wait(BlockerCode::Budget, message);
        }
        if let Some(at) = self.rate_spent_until(pace) {
            wait(BlockerCode::Rate, format!("spec.pace.rate allows the next start at {at:.0}"));
        }
        if reason == DueReason::Empty && pace.min_nodes > 0 && self.in_service <= pace.min_nodes {
            wait(BlockerCode::MinNodes, format!("spec.pace.minNodes keeps {} in service", pace.min_nodes));
        }
        obstacles
    }

    fn spent_budget(&self, reason: DueReason) -> Option<String> {
        match self.limits.get(&reason) {
            Some((0, index)) => Some(format!("spec.pace.budgets[{index}] allows no node now")),
            Some((limit, index)) if *limit <= self.busy => Some(format!(
                "spec.pace.budgets[{index}] allows {limit} at a time, and no fewer are going or unavailable"
            )),
            _ if self.going.len() >= MAX_IN_FLIGHT => {
                Some(format!("a policy retires at most {MAX_IN_FLIGHT} at a time"))
            }
            _ => None,
        }
    }

    fn other_domain(&self, member: &AssessedNode<'_>) -> Option<CurrentBlocker> {
        let own = self.domain(member.host.node)?;
        let (domain, nodes) = self.degraded.iter().find(|(domain, _)| *domain != own)?;
        // The node that was named last is named again while it is awaited, so that fewer statuses are rewritten.
        let last_blocker = member.status.blocked_by.iter().find(|blocker| blocker.code == BlockerCode::OtherDomain);
        let last_named = last_blocker.and_then(|blocker| nodes.get(&blocker.object.as_ref()?.name));
        let node = last_named.or(nodes.last())?;
        let message =
            format!("one domain goes at a time, and node {node} of domain {domain:?} is in flight or not Ready");
        Some(CurrentBlocker::new(BlockerCode::OtherDomain, message).about_named("Node", node))
    }

    pub(crate) fn admission(&self, run: Option<&GateRun>) -> GateDecision {
        let admit = |turnstile: &GateState| turnstile.admit(run, self.ledger.starts.last().copied(), self.clock.now);
        self.turnstile.as_ref().map_or(GateDecision::Passed, admit)
    }

    fn group(&self, node: &Node) -> Option<&'a str> {
        self.inspection.report(node)?.group.as_deref()
    }

    /// Whether a spare is neither in flight itself nor used by a node in flight.
    pub(crate) fn is_unused(&self, spare: &Node) -> bool {
        let is_taken = self.ledger.reservations.iter().any(|held| held.spare_uid.as_deref() == Some(&spare.uid));
        !is_taken && !self.going.contains_key(&*spare.uid)
    }

    /// Enters the start of `node`, which uses `spare` in place of a surge if that is given.
    pub(crate) fn start(&mut self, node: &Node, reason: DueReason, spare: Option<&Node>) {
        self.shrinking.extend(self.group(node).filter(|_| reason == DueReason::Empty));
        let domain = self.domain(node).map(String::from);
        if let Some(domain) = &domain {
            self.degraded.entry(domain.clone()).or_default().insert(node.name.to_string());
        }
        self.going.insert(node.uid.to_string(), NodePhase::Active);
        (self.busy, self.in_service) = (self.busy + 1, self.in_service.saturating_sub(1));
        let reservation = Reservation {
            node: node.name.to_string(),
            node_uid: node.uid.to_string(),
            reason,
            started_at: self.clock.now,
            newcomers_after: self.newest,
            domain,
            replacement: spare.map(|spare| spare.name.to_string()),
            spare_uid: spare.map(|spare| spare.uid.to_string()),
            unusable_replacement: None,
        };
        ledger::enter(&mut self.ledger, reservation, self.pool.pace.as_ref().ok().and_then(|pace| pace.rate));
    }

    pub(crate) fn changes_at(&self) -> Option<Timestamp> {
        let pace = self.pool.pace.as_ref().ok()?;
        pace.changes_at(self.clock.now)
            .into_iter()
            .chain(self.rate_spent_until(pace))
            .chain(self.turnstile.as_ref().and_then(|it| it.opens_at))
            .min()
    }

    fn rate_spent_until(&self, pace: &Pace) -> Option<Timestamp> {
        pace.rate_spent_until(&self.ledger.starts, self.clock.now)
    }

    /// The nodes that lack the label make a domain of their own.
    fn domain<'n>(&self, node: &'n Node) -> Option<&'n str> {
        Some(node.labels.value(self.pool.pace.as_ref().ok()?.domain_label.as_ref()?).unwrap_or_default())
    }
}
