//! Moves the clock of a forecast from one event to the next, and runs the controller's loop at each.

use std::{
    cell::Ref,
    pin::pin,
    rc::Rc,
    task::{Context, Poll, Waker},
};

use hashbrown::HashMap;
use jiff::Timestamp;
use nodekeep_api::{
    BlockerCode, BlockerState, BlockingObject, ConditionType, DisruptionPolicySpec, Duration, ManagedNodeStatus,
};
use nodekeep_fleet::{Key, Pod, Text};

use super::{
    Forecast, Outage,
    backend::{Connection, State},
    cluster::Cluster,
    setup::Rotation,
    world::World,
};
use crate::disruption::{
    CurrentBlocker, Marking, PlanMode, Verdict,
    reconcile::{make_plan, reconcile_node, write_plan},
};

/// The forecast ends once no node has finished for this long.
const HORIZON: Duration = Duration::from_secs(366 * 86_400);
/// A node is taken never to finish after this many failed drains, or this many aborts of any kind.
const MAX_FAILURES: i32 = 2;
const MAX_ABORTS: usize = 10;
/// A node needs far fewer steps than this to come to rest.
const MAX_STEPS_AT_ONCE: usize = 50;
/// A plan costs time for each node, so a cluster of this size is planned only [`PLANS_PER_NODE`] times while a node is
/// replaced. A smaller cluster is planned more often, up to once a second.
const LARGE_CLUSTER: u64 = 500;
const PLANS_PER_NODE: u64 = 14;

/// A node that never finishes.
pub(crate) struct StuckNode {
    pub(crate) name: Text,
    pub(crate) policy: String,
    pub(crate) blockers: Vec<CurrentBlocker>,
}

/// The result of a rehearsal.
pub(crate) struct Ending {
    pub(crate) forecast: Forecast,
    pub(crate) stuck: Vec<StuckNode>,
    pub(crate) outages: Vec<Outage>,
    /// How many pods each Job has lost. A successor that is evicted too counts again.
    pub(crate) job_evictions: HashMap<Key, usize>,
    /// The cluster as the rotation leaves it.
    pub(crate) cluster: Cluster,
}

/// A rotation that is played forward.
pub(crate) struct Rehearsal {
    connection: Connection,
    plan_interval: Duration,
    earliest_plan_at: Timestamp,
    /// When the last plan changes by itself.
    plan_changes_at: Option<Timestamp>,
    /// When the next step of each node is due, even if nothing changes.
    steps_at: HashMap<Text, Timestamp>,
}

impl Rehearsal {
    /// `workload_of` says which pods serve together, to find outages.
    pub(crate) fn new(rotation: Rotation, workload_of: impl Fn(&Pod) -> BlockingObject) -> Result<Self, String> {
        let world = World::new(rotation, workload_of)?;
        let node_seconds = world.timings.boot.get().saturating_add(world.timings.ready.get()).as_secs();
        let size = LARGE_CLUSTER.min(world.cluster.fleet.hosts().count() as u64);
        let plan_interval = Duration::from_secs((node_seconds / PLANS_PER_NODE * size / LARGE_CLUSTER).max(1));
        let earliest_plan_at = world.now;
        Ok(Self {
            connection: Connection::new(world),
            plan_interval,
            earliest_plan_at,
            plan_changes_at: None,
            steps_at: HashMap::new(),
        })
    }

    pub(crate) fn cluster(&self) -> Ref<'_, Cluster> {
        Ref::map(self.state(), |state| &state.world.cluster)
    }

    /// The shortest time between two plans, unless a node frees a slot that another can use.
    pub(crate) fn plan_interval(&self) -> Duration {
        self.plan_interval
    }

    fn state(&self) -> Ref<'_, State> {
        self.connection.0.borrow()
    }

    /// Plays the rotation to its end. `progress` is told how many of how many nodes have finished.
    pub(crate) fn run(mut self, mut progress: impl FnMut(usize, usize)) -> Ending {
        self.connection.0.get_mut().world.schedule();
        loop {
            self.play_instant();
            progress(self.state().journal.finished, self.cluster().selected.len());
            let Some(time) = self.next_instant() else { return self.end() };
            let state = self.connection.0.get_mut();
            state.needs_plan |= state.world.advance_to(time) || self.plan_changes_at.is_some_and(|at| at <= time);
        }
    }

    fn play_instant(&mut self) {
        let now = self.state().world.now;
        let due = self.steps_at.iter().filter(|(_, at)| **at <= now).map(|(node, _)| node.clone()).collect();
        self.step_nodes(due);
        let mut may_plan = self.state().needs_plan && now >= self.earliest_plan_at;
        while may_plan {
            let changed = self.plan();
            self.step_nodes(changed);
            may_plan = self.state().has_free_slot && !self.state().journal.waits_for(BlockerCode::PodDisruptionBudget);
        }
    }

    /// Returns the nodes outside the slots that must be reconciled.
    fn plan(&mut self) -> Vec<Text> {
        let is_first = self.state().memory.plan().is_none();
        let planned = make_plan(&self.connection);
        self.plan_changes_at = complete(write_plan(&self.connection, &planned)).and_then(Result::ok).flatten();
        let State { world, memory, journal, needs_plan, has_free_slot, .. } = self.connection.0.get_mut();
        (*needs_plan, *has_free_slot) = (false, false);
        self.earliest_plan_at = self.plan_interval.after(world.now);
        let verdicts =
            || memory.plan().into_iter().flat_map(|plan| plan.pools.values()).flat_map(|pool| &pool.verdicts);
        // The last node in line shows whether the budget was used up, or the nodes could not use it.
        let last_waiting = verdicts().rfind(|verdict| is_waiting(verdict, world));
        journal.note_wait(last_waiting.and_then(|verdict| verdict.blocked_by.first()), world.now);
        if is_first {
            // This is all that the loop would do for these nodes, and it spares each of them a ManagedNode.
            for verdict in verdicts().filter(|verdict| verdict.is_waiting) {
                let node = world.cluster.fleet.host(&verdict.name).map(|host| Marking::Due.applied_to(host.node));
                node.into_iter().for_each(|node| world.put_node(node));
            }
            return Vec::new();
        }
        let mut changed = planned.changed_nodes;
        changed.retain(|node| world.cluster.managed_nodes.contains_key(node.as_str()) || !world.is_selected(node));
        changed
    }

    /// Steps the nodes that hold a slot, and `others`, until each has to wait.
    fn step_nodes(&mut self, others: Vec<Text>) {
        self.connection.0.get_mut().world.schedule();
        let now = self.state().world.now;
        let mut nodes = others;
        let cluster = self.cluster();
        for slot in cluster.slots() {
            // Most nodes in flight only wait for a machine to boot, and are not worth a step before their deadline.
            if !cluster.awaits_machine(slot) {
                nodes.push(Text::from(&slot.node));
            }
        }
        drop(cluster);
        // The order of `others` comes from hash tables, and must not change the forecast.
        nodes.sort();
        nodes.dedup();
        for node in &nodes {
            match self.step_node(node).filter(|at| *at > now) {
                Some(at) => self.steps_at.insert(node.clone(), at),
                None => self.steps_at.remove(node),
            };
            self.give_up_if_hopeless(node);
        }
        self.connection.0.get_mut().world.schedule();
    }

    fn step_node(&self, node: &Text) -> Option<Timestamp> {
        for _ in 0..MAX_STEPS_AT_ONCE {
            let writes = self.state().writes;
            let again_at = complete(reconcile_node(&self.connection, node))?.ok()?;
            if self.state().writes == writes {
                return again_at;
            }
        }
        None
    }

    /// The controller would try such a node for ever, with ever longer pauses.
    fn give_up_if_hopeless(&mut self, node: &Text) {
        let State { world, journal, .. } = self.connection.0.get_mut();
        let Some(aborts) = journal.aborts.get(node) else { return };
        if let Some(managed_node) = world.cluster.managed_nodes.get_mut(node.as_str())
            && let Some(attempt) = &mut Rc::make_mut(managed_node).status.last_attempt
            && (attempt.failures >= MAX_FAILURES || aborts.count >= MAX_ABORTS)
        {
            attempt.retry_at = Timestamp::MAX;
        }
    }

    /// Returns `None` if no further node can finish.
    fn next_instant(&self) -> Option<Timestamp> {
        let State { world, memory, journal, needs_plan, .. } = &*self.state();
        let may_start_later = memory.plan()?.pools.iter().any(|(name, pool)| {
            let Some(policy) = world.cluster.policies.get(name) else { return false };
            pool.verdicts.iter().any(|verdict| is_waiting(verdict, world) && waits_for_time(verdict, &policy.spec))
        });
        let step_at = self.steps_at.values().min().copied();
        let is_plan_awaited = world.cluster.slots().next().is_some() || may_start_later;
        let plan_at = if *needs_plan { Some(world.now) } else { self.plan_changes_at.filter(|_| is_plan_awaited) };
        let times = [world.next_event_at(), step_at, plan_at.map(|at| at.max(self.earliest_plan_at))];
        let next = times.into_iter().flatten().min()?;
        (world.now < next && next < HORIZON.after(journal.last_finish)).then_some(next)
    }

    fn end(mut self) -> Ending {
        // A plan for the forecast finds only one blocker of each node, and this one finds all.
        self.connection.0.get_mut().plan_mode = PlanMode::Act;
        make_plan(&self.connection);
        let state = self.connection.0.into_inner();
        let stuck = stuck_nodes(&state);
        let State { world, journal, .. } = state;
        let forecast = journal.into_forecast(&world.cluster.selected, world.pods_moved);
        Ending {
            forecast,
            stuck,
            job_evictions: world.job_evictions,
            outages: world.availability.into_outages(world.now),
            cluster: world.cluster,
        }
    }
}

/// Whether a node may still start, with no one's help.
fn is_waiting(verdict: &Verdict, world: &World) -> bool {
    let managed_node = || world.cluster.managed_nodes.get(verdict.name.as_str());
    verdict.state == Some(BlockerState::Waiting) && managed_node().is_none_or(|it| last_abort(&it.status).is_none())
}

fn is_of_the_clock(blocker: &CurrentBlocker) -> bool {
    matches!(blocker.code, BlockerCode::Freeze | BlockerCode::OutsideWindow | BlockerCode::Rate)
}

/// Whether time alone can let a node start. With no node in flight, only a schedule changes what a budget allows.
fn waits_for_time(verdict: &Verdict, policy: &DisruptionPolicySpec) -> bool {
    let has_schedule = policy.pace.budgets.iter().any(|budget| budget.schedule.is_some());
    verdict.blocked_by.iter().all(|blocker| match blocker.code {
        BlockerCode::Budget => has_schedule,
        BlockerCode::OtherDomain => false,
        _ => true,
    })
}

/// Why the last attempt was aborted, if the forecast has given up on the node.
fn last_abort(status: &ManagedNodeStatus) -> Option<&str> {
    Some(&status.last_attempt.as_ref().filter(|attempt| attempt.retry_at == Timestamp::MAX)?.message)
}

fn stuck_nodes(State { world, memory, journal, .. }: &State) -> Vec<StuckNode> {
    let mut stuck = Vec::new();
    for (policy, pool) in memory.plan().into_iter().flat_map(|plan| &plan.pools) {
        let mut add = |name: Text, blockers| stuck.push(StuckNode { name, policy: policy.clone(), blockers });
        for Verdict { name, blocked_by, .. } in &pool.verdicts {
            let mut blockers = blocked_by.clone();
            let managed_node = world.cluster.managed_nodes.get(name.as_str());
            if let Some(why) = managed_node.and_then(|it| last_abort(&it.status)) {
                blockers.retain(|blocker| blocker.state == BlockerState::Stuck);
                blockers.extend(journal.aborts.get(name).into_iter().flat_map(|aborts| aborts.blockers.clone()));
                if blockers.is_empty() {
                    let message = format!("each drain of the node is aborted, because {why}");
                    blockers.push(CurrentBlocker::new(BlockerCode::Backoff, message));
                }
            }
            // A wait that never ends is reported only if nothing else explains the node.
            let worst = CurrentBlocker::state_of(&blockers);
            blockers.retain(|blocker| Some(blocker.state) == worst);
            if !blockers.iter().all(is_of_the_clock) {
                blockers.retain(|blocker| !is_of_the_clock(blocker));
            }
            add(name.clone(), blockers);
        }
        // A node stays in flight if its wait has halted the policy, or has a deadline beyond the horizon.
        let halt = pool.status.conditions.get(ConditionType::Halted);
        for slot in &pool.status.ledger.reservations {
            let disruption = world.cluster.managed_nodes.get(&slot.node).and_then(|it| it.status.disruption.as_ref());
            let awaited = disruption.map_or("its next step", |disruption| &disruption.waiting_for);
            let blocker = match halt {
                Some(halt) => CurrentBlocker::new(BlockerCode::Halted, &halt.message),
                None => {
                    CurrentBlocker::new(BlockerCode::Backoff, format!("the node would wait over a year for {awaited}"))
                }
            };
            add(Text::from(&slot.node), vec![blocker]);
        }
    }
    stuck
}

/// Runs a future of the loop. No call of the forecast's backend waits, so one poll finishes it.
fn complete<T>(future: impl Future<Output = T>) -> Option<T> {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}
