//! One pool within a round of planning: what its pace allows, as its nodes start one after another.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashMap;
use jiff::Timestamp;
use nodekeep_api::{BlockerCode, DueReason, Finding, GateRun, Ledger, Mode, NodePhase, Reservation};
use nodekeep_fleet::Node;

use super::{
    Clock, Obstacle, availability,
    gate::{Admission, Turnstile},
    ledger::{self, Books},
    pace::Pace,
    pool::Pool,
    provision::Inspection,
};

/// More reservations than this would not leave room in one object.
const MAX_IN_FLIGHT: usize = 1000;

#[derive(Clone)]
pub(super) struct Course<'a> {
    pub(super) pool: &'a Pool,
    pub(super) ledger: Ledger,
    pub(super) halt: Option<Finding>,
    /// The nodes that hold a slot, by UID.
    pub(super) going: HashMap<String, NodePhase>,
    clock: Clock,
    /// What holds for every node.
    standing: Vec<Obstacle>,
    /// For each limited reason, how many may be busy, and which budget says so.
    limits: BTreeMap<DueReason, (usize, usize)>,
    busy: usize,
    in_service: usize,
    /// The domains with a node that is going or unready.
    degraded: BTreeSet<String>,
    newest: Timestamp,
    inspection: Inspection<'a>,
    /// The groups of machines that an empty node is leaving.
    shrinking: BTreeSet<&'a str>,
    pub(super) turnstile: Option<Turnstile>,
}

impl<'a> Course<'a> {
    pub(super) fn new(pool: &'a Pool, books: &Books<'a, '_>) -> Self {
        let ((ledger, halt), clock) = (books.balance(), books.scene.clock);
        let reserved = ledger.reservations.iter().map(|held| (held.node_uid.clone(), NodePhase::Active));
        let in_flight = books.records_in_flight().map(|(_, record)| (record.node_uid.to_owned(), record.status.phase));
        let going: HashMap<_, _> = reserved.chain(in_flight).collect();
        let nodes = || books.members.iter().map(|member| &**member.host.node);
        let (mut busy, mut in_service) = (going.len(), 0);
        for node in nodes().filter(|node| !going.contains_key(&*node.uid)) {
            *(if availability::busy(node).is_some() { &mut busy } else { &mut in_service }) += 1;
        }

        let pace = pool.pace.as_ref();
        let mut standing = pace.map_or_else(|fault| vec![fault.clone()], |pace| pace.closures(clock.now));
        let paused = books.policy.is_paused().then(|| format!("run `kubectl nodekeep resume {}` to go on", books.name));
        standing
            .extend(paused.map(|advice| Obstacle::new(BlockerCode::Paused, format!("the policy is paused: {advice}"))));
        standing.extend(halt.as_ref().map(|halt| Obstacle::new(BlockerCode::Halted, &halt.message)));
        let limit = |reason| Some((reason, pace.ok()?.limit(reason, books.members.len(), clock.now)?));
        let mut course = Self {
            limits: DueReason::ALL.into_iter().filter_map(limit).collect(),
            degraded: BTreeSet::new(),
            inspection: books.scene.pools.inspection(books.name),
            shrinking: BTreeSet::new(),
            turnstile: pool
                .gate
                .as_ref()
                .map(|_| Turnstile::new(books.members, ledger.starts.last().copied(), clock.now)),
            newest: nodes().map(|node| node.created).max().unwrap_or_default(),
            pool,
            ledger,
            halt,
            going,
            clock,
            standing,
            busy,
            in_service,
        };
        let troubled = nodes().filter(|node| !node.ready || course.going.contains_key(&*node.uid));
        let reserved = course.ledger.reservations.iter().filter_map(|held| held.domain.clone());
        course.degraded = troubled.filter_map(|node| course.domain(node)).map(Into::into).chain(reserved).collect();
        let emptied = course.ledger.reservations.iter().filter(|held| held.reason == DueReason::Empty);
        let emptied = emptied.filter_map(|held| books.scene.fleet.host(&(&held.node).into()));
        course.shrinking = emptied.filter_map(|host| course.group(host.node)).collect();
        course
    }

    pub(super) fn enforces(&self) -> bool {
        self.pool.mode == Mode::Enforce
    }

    /// How many more nodes the budgets let start. `None` is any number.
    pub(super) fn allowed(&self, reason: DueReason) -> Option<usize> {
        let limit = self.limits.get(&reason).map(|(limit, _)| limit.saturating_sub(self.busy));
        if self.pool.pace.is_ok() { limit } else { Some(0) }
    }

    /// Whether a start on this node would leave the domain of the last one.
    pub(super) fn would_move_on(&self, node: &Node) -> bool {
        self.domain(node).zip(self.ledger.domain.as_deref()).is_some_and(|(own, last)| own != last)
    }

    /// Why the pool's pace lets this node not start now.
    pub(super) fn obstacles(&self, node: &Node, reason: DueReason) -> Vec<Obstacle> {
        let mut obstacles = self.standing.clone();
        obstacles.extend(self.inspection.obstacle(node, reason));
        let Ok(pace) = &self.pool.pace else { return obstacles };
        let mut add =
            |code, message: Option<String>| obstacles.extend(message.map(|message| Obstacle::new(code, message)));
        // One at a time, so that two cannot both count on the same distance from the group's minimum.
        let shrinking = self.group(node).filter(|group| reason == DueReason::Empty && self.shrinking.contains(group));
        add(BlockerCode::Provider, shrinking.map(|group| format!("{group} is being shrunk already")));
        let replaced = self.ledger.reservations.iter().find(|held| held.replacement.as_deref() == Some(&node.name));
        add(
            BlockerCode::NodeBusy,
            replaced.map(|held| format!("it replaces node {}, which is still going", held.node)),
        );
        let spent = self.limits.get(&reason).filter(|(limit, _)| *limit <= self.busy);
        let spent = spent.map(|(limit, index)| match limit {
            0 => format!("spec.pace.budgets[{index}] allows no node now"),
            _ => format!("spec.pace.budgets[{index}] allows {limit} at a time, and no fewer are going or unavailable"),
        });
        let full = || {
            (self.going.len() >= MAX_IN_FLIGHT).then(|| format!("a policy retires at most {MAX_IN_FLIGHT} at a time"))
        };
        add(BlockerCode::Budget, spent.or_else(full));
        add(
            BlockerCode::Rate,
            self.rate_spent_until(pace).map(|at| format!("spec.pace.rate allows the next start at {at:.0}")),
        );
        let other = self.domain(node).and_then(|own| self.degraded.iter().find(|domain| *domain != own));
        add(
            BlockerCode::OtherDomain,
            other.map(|other| format!("domain {other:?} has a node that is going or unready")),
        );
        let is_needed = reason == DueReason::Empty && self.in_service <= pace.min_nodes && pace.min_nodes > 0;
        add(
            BlockerCode::MinNodes,
            is_needed.then(|| format!("spec.pace.minNodes keeps {} in service", pace.min_nodes)),
        );
        obstacles
    }

    pub(super) fn admission(&self, run: Option<&GateRun>) -> Admission {
        let admit = |turnstile: &Turnstile| turnstile.admit(run, self.ledger.starts.last().copied(), self.clock.now);
        self.turnstile.as_ref().map_or(Admission::Passed, admit)
    }

    fn group(&self, node: &Node) -> Option<&'a str> {
        self.inspection.report(node)?.group.as_deref()
    }

    pub(super) fn start(&mut self, node: &Node, reason: DueReason) {
        self.shrinking.extend(self.group(node).filter(|_| reason == DueReason::Empty));
        let domain = self.domain(node).map(String::from);
        self.degraded.extend(domain.clone());
        self.going.insert(node.uid.to_string(), NodePhase::Active);
        (self.busy, self.in_service) = (self.busy + 1, self.in_service.saturating_sub(1));
        let reservation = Reservation {
            node: node.name.to_string(),
            node_uid: node.uid.to_string(),
            reason,
            started_at: self.clock.now,
            newcomers_after: self.newest,
            domain,
            replacement: None,
        };
        ledger::enter(&mut self.ledger, reservation, self.pool.pace.as_ref().ok().and_then(|pace| pace.rate));
    }

    pub(super) fn changes_at(&self) -> Option<Timestamp> {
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
