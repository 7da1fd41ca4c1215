//! Chooses the nodes that start now, in all pools at once, and says what blocks each of the others.

pub(crate) mod budget;
pub(crate) mod capacity;
pub(crate) mod gate;
pub(crate) mod halt;
pub(crate) mod pool_nodes;
pub(crate) mod reservations;
pub(crate) mod room;
pub(crate) mod spares;
pub(crate) mod status;
pub(crate) mod surge_nodes;

use std::{collections::BTreeMap, sync::Arc};

use hashbrown::HashMap;
use jiff::Timestamp;
use nodekeep_api::{BlockerCode, BlockerState, DisruptionPolicyStatus, DueReason, GateRun, NodePhase, Probation};
use nodekeep_fleet::{Node, Pod, Text};
use serde::Serialize;

use crate::disruption::{
    ClusterSnapshot, CurrentBlocker, SurgeNodes,
    blockers::availability,
    lifecycle::ignores_job_pods,
    opt_out,
    planner::budget::PoolBudget,
    planner::capacity::{DrainRequest, SharedCapacity},
    planner::gate::GateDecision,
    planner::pool_nodes::{self as roster, AssessedNode, PoolNodes, earliest},
    planner::reservations::Reservations,
    planner::room::FitRule,
    planner::status as summary,
};
use crate::fit::Move;

/// What a plan is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlanMode {
    /// The starts of enforcing policies are entered in their statuses.
    Act,
    /// The snapshot may be out of date, so none is.
    Hold,
    /// Every policy is taken to enforce.
    Preview,
    /// Each policy keeps its mode.
    Explain,
}

/// What should happen now.
#[derive(Debug, Default)]
pub struct Plan {
    /// By the name of the policy.
    pub pools: BTreeMap<String, PoolPlan>,
    /// For each marked node that has settled, whether it may still go.
    pub rechecks: HashMap<Text, Recheck>,
    /// The nodes that surges have added.
    pub surges: SurgeNodes,
    /// The node that was asked about, if a policy has it.
    pub focus: Option<NodeExplanation>,
    /// When time alone will change the plan.
    pub changes_at: Option<Timestamp>,
}

/// What should happen in one pool.
#[derive(Debug, Default)]
pub struct PoolPlan {
    /// The status that its policy should have.
    pub status: DisruptionPolicyStatus,
    /// How many nodes its budgets allowed before this plan's starts. `None` is any number.
    pub allowed: BTreeMap<DueReason, Option<usize>>,
    /// Its nodes that are due and have not begun to go, in their order.
    pub verdicts: Vec<Verdict>,
    /// How many of its nodes could be checked in every way.
    pub checked: usize,
}

/// Whether a node that is due starts.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    /// The node.
    pub name: Text,
    /// Why it is due.
    pub reason: DueReason,
    /// Whether nothing blocks it.
    pub starts: bool,
    /// Whether it waits or is stuck. It is absent for a node that starts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<BlockerState>,
    /// All that blocks it, with one entry for each code and object.
    pub blocked_by: Vec<CurrentBlocker>,
    /// Whether it should have the taint that makes new pods prefer other nodes. This is unrelated to `state`.
    #[serde(skip)]
    pub is_waiting: bool,
    /// Set if it is its turn at the gate.
    #[serde(skip)]
    pub gate_turn: Option<GateTurn>,
}

/// A turn at the gate. It holds only for the node's status that it was given by, so it cannot be taken twice.
#[derive(Clone, Debug, PartialEq)]
pub struct GateTurn {
    /// The node's latest run.
    pub after: Option<Box<GateRun>>,
}

/// The second look at a marked node.
#[derive(Debug)]
pub struct Recheck {
    /// When it was taken.
    pub at: Timestamp,
    /// The pods that it saw.
    pub pods: Vec<Arc<Pod>>,
    /// Whether it took for granted that a surge will make room.
    pub(crate) awaits_room: bool,
    /// Whether it left out the pods of running Jobs.
    pub(crate) ignores_job_pods: bool,
    /// What would block the node now.
    pub obstacles: Vec<CurrentBlocker>,
}

/// All about one node, due or not.
#[derive(Debug)]
pub struct NodeExplanation {
    /// Its policy.
    pub policy: String,
    /// Its status, as assessed now.
    pub status: nodekeep_api::ManagedNodeStatus,
    /// What blocks it, or would if it were due.
    pub blocked_by: Vec<CurrentBlocker>,
    /// Where its pods would go.
    pub moves: Vec<Move>,
}

/// A node of some pool, in the order in which they have a claim on what pools share.
#[derive(Clone, Copy)]
struct Candidate<'a, 'r> {
    policy: &'a str,
    member: &'r AssessedNode<'a>,
    reason: DueReason,
    /// `None` unless it holds a slot.
    phase: Option<NodePhase>,
}

struct Planner<'a, 's> {
    scene: &'s ClusterSnapshot<'a>,
    intent: PlanMode,
    books: BTreeMap<&'a str, Reservations<'a, 's>>,
    courses: BTreeMap<&'a str, PoolBudget<'a>>,
    /// The spares of each policy that are in service.
    spares: BTreeMap<&'a str, Vec<&'s AssessedNode<'a>>>,
    plan: Plan,
}

/// The plan for `scene`, and all about the node named `focus`.
pub fn plan(scene: &ClusterSnapshot<'_>, intent: PlanMode, focus: Option<&str>) -> Plan {
    let mut rosters = roster::call(scene, intent);
    for name in scene.policies.keys() {
        rosters.entry(*name).or_default();
    }
    let books = scene.policies.iter().filter_map(|(name, policy)| {
        let pool = scene.pools.policies.get(*name)?.as_ref().ok()?;
        Some((*name, Reservations { scene, name, policy: *policy, pool, members: &rosters.get(name)?.members }))
    });
    let books: BTreeMap<_, _> = books.collect();
    let before: BTreeMap<_, _> = books.iter().map(|(name, books)| (*name, PoolBudget::new(books))).collect();
    let spares = before.iter().filter_map(|(name, course)| Some((*name, books.get(name)?.spares(&course.ledger))));
    let mut planner = Planner {
        scene,
        intent,
        spares: spares.collect(),
        books,
        courses: before.clone(),
        plan: Plan { surges: SurgeNodes::find(scene), ..Plan::default() },
    };
    planner.choose(&rosters, focus);

    let Planner { courses, mut plan, .. } = planner;
    for (name, roster) in &rosters {
        let Some(policy) = scene.policies.get(name) else { continue };
        let (before, after) = (before.get(name), courses.get(name));
        let entered = after.filter(|course| intent == PlanMode::Act && course.enforces()).or(before);
        let pool = plan.pools.entry((*name).into()).or_default();
        summary::fill(pool, scene, (name, *policy), roster, entered);
        pool.allowed =
            DueReason::ALL.map(|reason| (reason, before.map_or(Some(0), |course| course.allowed(reason)))).into();
        plan.changes_at = earliest([plan.changes_at, roster.changes_at, entered.and_then(PoolBudget::changes_at)]);
    }
    plan
}

impl<'a> Planner<'a, '_> {
    fn choose(&mut self, rosters: &BTreeMap<&'a str, PoolNodes<'a>>, focus: Option<&str>) {
        let entrants = self.entrants(rosters, focus);
        if entrants.is_empty() {
            return;
        }
        let is_going = |node: &Node| self.courses.values().any(|course| course.going.contains_key(&*node.uid));
        let mut commons = SharedCapacity::new(self.scene, is_going);
        for entrant in entrants {
            let Candidate { policy, member, phase, .. } = entrant;
            let Some(departure) = self.departure(&entrant) else { continue };
            let moves = (Some(member.host.node.name.as_str()) == focus).then(|| commons.rehearse(departure));
            let job_wait = member.status.disruption.as_ref().and_then(|disruption| disruption.job_wait);
            let is_waiting_for_jobs = job_wait.is_some_and(|wait| wait.ended_at.is_none());
            let blocked_by = match phase {
                None => self.consider(&entrant, departure, &mut commons),
                Some(NodePhase::Active | NodePhase::Marked | NodePhase::Surging) if !is_waiting_for_jobs => {
                    self.recheck(&entrant, departure, &mut commons)
                }
                Some(_) => {
                    commons.commit(member.host);
                    let unreadable = self.courses.get(policy).and_then(PoolBudget::unreadable_status).cloned();
                    let mut stored: Vec<_> = unreadable.into_iter().collect();
                    stored.extend(member.status.blocked_by.iter().map(CurrentBlocker::from));
                    CurrentBlocker::arrange(&mut stored);
                    stored
                }
            };
            if let Some(moves) = moves {
                self.plan.focus =
                    Some(NodeExplanation { policy: policy.into(), status: member.status.clone(), blocked_by, moves });
            }
        }
        self.plan.changes_at = earliest([self.plan.changes_at, commons.changes_at]);
    }

    /// Those that are furthest along come first. Nodes that are only observed come last, so that they take from nobody.
    fn entrants<'r>(
        &self,
        rosters: &'r BTreeMap<&'a str, PoolNodes<'a>>,
        focus: Option<&str>,
    ) -> Vec<Candidate<'a, 'r>> {
        let mut entrants = Vec::new();
        for (policy, course) in &self.courses {
            for member in rosters.get(policy).into_iter().flat_map(|roster| &roster.members) {
                let (node, status) = (member.host.node, &member.status);
                let phase = course.going.get(&*node.uid).copied();
                if phase.is_none() && status.due.is_none() && Some(node.name.as_str()) != focus {
                    continue;
                }
                let begun = status.disruption.as_deref();
                let reason = begun.map(|begun| begun.reason).or(status.due).unwrap_or(DueReason::Drifted);
                let slot = (phase.is_none(), std::cmp::Reverse(phase), begun.map(|begun| begun.started_at));
                // So a node that the gate keeps refusing holds up no other.
                let refusals = status.gate.as_ref().map_or(0, |run| run.failures);
                let rank = (status.due.is_none(), !self.acts_for(course), course.would_move_on(node), refusals, reason);
                let age = (member.host.pods().any(|pod| pod.needs_a_node()), member.due_since(reason), node.created);
                entrants.push(((slot, rank, age, &node.name), Candidate { policy, member, reason, phase }));
            }
        }
        entrants.sort_by_key(|(order, _)| *order);
        entrants.into_iter().map(|(_, entrant)| entrant).collect()
    }

    fn acts_for(&self, course: &PoolBudget<'_>) -> bool {
        self.intent == PlanMode::Preview || course.enforces()
    }

    /// The rules under which a node is checked. No room is asked for while a surge has yet to add it.
    fn departure<'r>(&self, entrant: &Candidate<'a, 'r>) -> Option<DrainRequest<'a, 'r>> {
        let Candidate { policy, member, reason, .. } = *entrant;
        let pool = self.courses.get(policy)?.pool;
        let surge = member.status.disruption.as_ref().and_then(|disruption| disruption.surge.as_ref());
        let fit = match surge {
            _ if !pool.drain.require_fit => FitRule::NotRequired,
            Some(surge) if surge.machine.is_some() => FitRule::RequiredAfterSurge,
            Some(_) => FitRule::NotRequired,
            None if pool.surges(reason) => FitRule::NotRequired,
            None => FitRule::Required,
        };
        Some(DrainRequest {
            host: member.host,
            drain: &pool.drain,
            reason,
            fit,
            ignores_job_pods: ignores_job_pods(&pool.drain, &member.status),
            previous: &member.status.blocked_by,
        })
    }

    /// The spare that a node would use instead of adding a machine.
    fn spare_for(&self, entrant: &Candidate<'a, '_>) -> Option<&'a Node> {
        let books = self.books.get(entrant.policy)?;
        let course = self.courses.get(entrant.policy)?;
        if !course.pool.surges(entrant.reason) {
            return None;
        }
        let mut unused = self.spares.get(entrant.policy)?.iter().filter(|spare| course.is_unused(spare.host.node));
        Some(unused.find(|spare| books.can_stand_in(spare, entrant.member))?.host.node)
    }

    /// Starts a node that is not in flight, or returns what blocks it.
    fn consider(
        &mut self,
        entrant: &Candidate<'a, '_>,
        departure: DrainRequest<'a, '_>,
        commons: &mut SharedCapacity<'a, '_>,
    ) -> Vec<CurrentBlocker> {
        let Candidate { policy, member, reason, .. } = *entrant;
        let node = member.host.node;
        let mut obstacles = self.own_obstacles(member);
        let spare = self.spare_for(entrant);
        let is_observed = self.courses.get(policy).is_some_and(|course| !self.acts_for(course));
        let Some(course) = self.courses.get_mut(policy) else { return obstacles };
        obstacles.extend(course.obstacles(member, reason));
        let is_gated = !is_observed && self.intent != PlanMode::Preview && obstacles.is_empty();
        let admission = if is_gated { course.admission(member.status.gate.as_deref()) } else { GateDecision::Passed };
        if let GateDecision::Held(obstacle) = &admission {
            obstacles.push(obstacle.clone());
        }
        let spare = commons.request_with_spare(departure, spare, &mut obstacles);
        let mut gate_turn = None;
        match (admission, &mut course.turnstile) {
            _ if !obstacles.is_empty() || member.status.due.is_none() => {}
            (GateDecision::MayAsk, Some(turnstile)) => {
                obstacles.push(turnstile.ask());
                gate_turn = (self.intent == PlanMode::Act).then(|| GateTurn { after: member.status.gate.clone() });
            }
            _ => course.start(node, reason, spare),
        }
        obstacles.extend(is_observed.then(|| CurrentBlocker::new(BlockerCode::ObserveMode, "spec.mode is Observe")));
        CurrentBlocker::arrange(&mut obstacles);
        if member.status.due.is_some() {
            let verdict = Verdict {
                name: node.name.clone(),
                reason,
                starts: obstacles.is_empty(),
                state: CurrentBlocker::state_of(&obstacles),
                blocked_by: obstacles.clone(),
                is_waiting: gets_due_taint(node, &obstacles),
                gate_turn,
            };
            self.plan.pools.entry(policy.into()).or_default().verdicts.push(verdict);
        }
        obstacles
    }

    fn own_obstacles(&mut self, member: &AssessedNode<'a>) -> Vec<CurrentBlocker> {
        let (node, status) = (member.host.node, &member.status);
        let mut obstacles = member.obstacles.clone();
        let node_busy = |why: &str| CurrentBlocker::new(BlockerCode::NodeBusy, why);
        if let Some(why) = availability::busy(node) {
            obstacles.push(node_busy(&why));
        } else if let Some(why) = member.unchecked_probation() {
            obstacles.push(node_busy(&why));
        } else if status.probation == Some(Probation::Pending) {
            obstacles.push(node_busy("the node is new, and may yet settle").in_state(BlockerState::Waiting));
        } else if self.scene.records.get(node.name.as_str()).is_some_and(|record| record.is_in_flight()) {
            let why = "the node replaces one whose disruption is not over";
            obstacles.push(node_busy(why).in_state(BlockerState::Waiting));
        }
        if let Some(attempt) = status.last_attempt.as_ref().filter(|attempt| attempt.retry_at > self.scene.clock.now) {
            self.plan.changes_at = earliest([self.plan.changes_at, Some(attempt.retry_at)]);
            let message = format!("until {:.0}, because {}", attempt.retry_at, attempt.message);
            obstacles.push(CurrentBlocker::new(BlockerCode::Backoff, message));
        }
        // Where nobody asks the providers, what the controller last heard from them stands.
        if self.scene.pools.standings.is_none() {
            let heard = status.blocked_by.iter().filter(|blocker| blocker.code == BlockerCode::Provider);
            obstacles.extend(heard.map(CurrentBlocker::from));
        }
        obstacles
    }

    /// Checks a cordoned node again, before its first eviction.
    fn recheck(
        &mut self,
        entrant: &Candidate<'a, '_>,
        departure: DrainRequest<'a, '_>,
        commons: &mut SharedCapacity<'a, '_>,
    ) -> Vec<CurrentBlocker> {
        let Candidate { policy, member, reason, .. } = *entrant;
        let mut obstacles = Vec::new();
        let Some(pool) = self.courses.get(policy).map(|course| course.pool) else { return obstacles };
        let surge = member.status.disruption.as_ref().and_then(|disruption| disruption.surge.as_ref());
        if surge.is_some_and(|surge| surge.undo.is_some()) {
            return obstacles;
        }
        commons.request(departure, &mut obstacles);
        CurrentBlocker::arrange(&mut obstacles);
        if !obstacles.is_empty() {
            // The node keeps its room and allowances until it has backed out.
            commons.commit(member.host);
        }
        let now = self.scene.clock.now;
        let settled_at = member.status.disruption.as_ref().map(|it| pool.drain.settle_time.after(it.since));
        self.plan.changes_at = earliest([self.plan.changes_at, settled_at.filter(|at| *at > now)]);
        if self.intent == PlanMode::Act && settled_at.is_some_and(|at| at <= now) {
            let recheck = Recheck {
                at: now,
                pods: member.host.pods().cloned().collect(),
                awaits_room: surge.map_or(pool.surges(reason), |surge| surge.machine.is_none()),
                ignores_job_pods: departure.ignores_job_pods,
                obstacles: obstacles.clone(),
            };
            self.plan.rechecks.insert(member.host.node.name.clone(), recheck);
        }
        obstacles
    }
}

/// New pods are kept off a due node, unless someone wants it to stay or it is not ours to mark now.
fn gets_due_taint(node: &Node, obstacles: &[CurrentBlocker]) -> bool {
    use BlockerCode::{MinNodes, NodeBusy, ObserveMode, Overlap, Paused, Provider, UnreadableStatus};
    let is_left_alone = |obstacle: &CurrentBlocker| {
        matches!(obstacle.code, ObserveMode | Paused | Overlap | NodeBusy | MinNodes | Provider | UnreadableStatus)
    };
    !obstacles.iter().any(is_left_alone) && opt_out::of_node(node).is_none()
}
