//! The next step of one node's disruption. It is decided from live reads, and each step is safe to repeat.
//!
//! Active → Marked → (Surging →) Draining → Removing → Recovering → gone. Until the provider has begun to end the
//! machine, it can back out to Active. After a surge, it does so through Surging.

mod deadline;
mod drain;
mod jobs;
mod marked;
pub(crate) mod marks;
mod operators;
mod recovery;
mod removal;
pub(crate) mod replacement;
mod staying;
mod surge;

use std::collections::BTreeMap;

use jiff::Timestamp;
use nodekeep_api::{
    Attempt, BlockerCode, Call, Disruption, DueReason, Duration, EvictedWorkload, Machine, ManagedNodeStatus, Mishap,
    Mode, NodePhase, Provider, Reason, Reservation,
};
use nodekeep_fleet::{Fleet, Node, Pod, Text, Unreadable};

pub(crate) use self::jobs::ignores_job_pods;
pub use self::{
    operators::owners_behind_closed_budgets,
    recovery::{WantedPods, short_of_pods},
};
use crate::disruption::{
    Adoption, Clock, CurrentBlocker, DaemonSets, DisruptionBudgets, ManagedNodeView, Marking, NodeContext, Operation,
    OperationStatus, PolicySet, PolicyView, ProviderRequest, Recheck, blockers::availability,
    lifecycle::replacement::needs_of, snapshot::unreadable_status, spec::compiled::CompiledPolicy,
};

/// So that a cache which is behind cannot start the node again at once.
const BREATHER: Duration = Duration::from_secs(10);
const FIRST_BACKOFF_SECONDS: u64 = 3600;
const POLICY_DELETED: &str = "the policy was deleted";
const POLICY_FAULTY: &str = "the policy's spec is faulty";

/// A pod as it is now.
pub struct LivePod {
    /// Its record.
    pub pod: Pod,
    /// Its UID.
    pub uid: Box<str>,
    /// Its `resourceVersion`.
    pub version: Box<str>,
    /// When it was created.
    pub created: Timestamp,
    /// If it is terminating, when its grace runs out.
    pub deadline: Option<Timestamp>,
    /// How many seconds of grace it asks for.
    pub grace_seconds: u32,
}

/// The node that a surge has added, as it is now.
pub struct SurgeNode<'a> {
    /// Its record.
    pub node: &'a Node,
    /// Its pods.
    pub pods: &'a [LivePod],
    /// One of them that cannot be read.
    pub unreadable: Option<&'a Unreadable>,
}

/// All that a step is decided by.
pub struct StepInput<'a> {
    /// The name of the node.
    pub node_name: &'a str,
    /// The UID that the ManagedNode is about.
    pub node_uid: &'a str,
    /// That Node, live, if it still exists.
    pub node: Option<&'a Node>,
    /// Its pods, live.
    pub pods: &'a [LivePod],
    /// One of them that cannot be read.
    pub unreadable: Option<&'a Unreadable>,
    /// The status of its ManagedNode, live.
    pub status: &'a ManagedNodeStatus,
    /// The generation of its ManagedNode.
    pub generation: i64,
    /// The name of its policy.
    pub policy_name: &'a str,
    /// That policy, live, if it still exists.
    pub policy: Option<PolicyView<'a>>,
    /// The specs of all policies, with that one's live.
    pub pools: &'a PolicySet,
    /// The rest of the cluster, from the cache.
    pub fleet: &'a Fleet,
    /// The PodDisruptionBudgets, from the cache.
    pub budgets: &'a DisruptionBudgets,
    /// The DaemonSets, from the cache.
    pub daemon_sets: &'a DaemonSets,
    /// The names and ManagedNodes of the other nodes in flight, from the cache.
    pub others: &'a [(&'a str, ManagedNodeView<'a>)],
    /// The planner's latest look at the node.
    pub recheck: Option<&'a Recheck>,
    /// How many pods the owners from [`short_of_pods`] or [`owners_behind_closed_budgets`] want, live.
    pub wanted: &'a BTreeMap<EvictedWorkload, WantedPods>,
    /// The node that its surge has added, live, while it is Surging.
    pub newcomer: Option<SurgeNode<'a>>,
    /// The node that the planner takes for that, where the ledger has none.
    pub stray: Option<&'a Text>,
    /// Why the provider would not take the node, live, until the drain begins.
    pub objection: Option<&'a str>,
    /// The answer to [`Action::Order`], once that has been given.
    pub progress: Option<&'a OperationStatus>,
    /// The time.
    pub clock: Clock,
    /// Since when we have led with no doubt of a cache or the clock. `None` while there is one.
    pub sure_since: Option<Timestamp>,
}

/// What to do to the cluster.
#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    /// Nothing.
    Wait,
    /// Mark the Node so.
    Mark(Marking),
    /// Evict the pods at these places in [`StepInput::pods`].
    Evict(Vec<usize>),
    /// Delete them.
    Force(Vec<usize>),
    /// Delete the Node.
    DeleteNode,
    /// Delete the Node of [`StepInput::newcomer`].
    DeleteNewcomer,
    /// Give this to the provider of the status, and decide again with its answer.
    Order(Box<ProviderRequest>),
    /// Delete the ManagedNode, which frees the slot.
    Finish,
}

/// An act, and the status to write once it is done.
#[derive(Debug)]
pub struct Step {
    /// The act.
    pub act: Action,
    /// The status.
    pub status: ManagedNodeStatus,
    /// When time alone will call for another step.
    pub changes_at: Option<Timestamp>,
}

/// Why a disruption ends early.
enum AbortReason {
    /// Something stands in the way, which the planner sees too.
    Blocked(String),
    /// The node itself would fail again, so it waits longer each time.
    Failed(String),
}

/// The status of a node whose disruption of this start ends at someone's request.
pub fn released(status: &ManagedNodeStatus, started_at: Timestamp, now: Timestamp) -> ManagedNodeStatus {
    backed_out(status.clone(), started_at, AbortReason::Blocked("the node was released".into()), now)
}

/// In place of the status of a step whose marks the API server has refused.
pub fn refused(status: ManagedNodeStatus, why: String, now: Timestamp) -> ManagedNodeStatus {
    let started_at = status.disruption.as_ref().map_or(now, |disruption| disruption.started_at);
    backed_out(status, started_at, AbortReason::Failed(why), now)
}

fn backed_out(status: ManagedNodeStatus, started_at: Timestamp, why: AbortReason, now: Timestamp) -> ManagedNodeStatus {
    let failures = status.last_attempt.as_ref().map_or(0, |attempt| attempt.failures.max(0));
    let (message, wait, failures) = match why {
        AbortReason::Blocked(message) => (message, BREATHER, failures),
        AbortReason::Failed(message) => {
            (message, Duration::from_secs(FIRST_BACKOFF_SECONDS << failures.min(7)), failures.saturating_add(1))
        }
    };
    let attempt = Attempt { started_at, message, retry_at: wait.after(now), failures, spare_uid: None };
    ManagedNodeStatus { phase: NodePhase::Active, disruption: None, last_attempt: Some(attempt.into()), ..status }
}

impl Step {
    fn new(act: Action, status: ManagedNodeStatus) -> Self {
        Self { act, status, changes_at: None }
    }

    fn until(self, time: impl Into<Option<Timestamp>>) -> Self {
        Self { changes_at: self.changes_at.into_iter().chain(time.into()).min(), ..self }
    }
}

/// A flight that has begun, with the status as assessed now.
struct Transition<'a, 'f> {
    flight: &'f StepInput<'a>,
    status: ManagedNodeStatus,
    disruption: Disruption,
    /// Since when the node has waited for kured. The status keeps it only if this step waits for kured too.
    awaiting_kured_since: Option<Timestamp>,
}

impl<'a> StepInput<'a> {
    /// The node's slot, unless it has given that up.
    pub fn reservation(&self) -> Option<&'a Reservation> {
        self.status.slot_in(&self.policy?.status.ledger, self.node_uid)
    }

    /// `None` if no disruption is under way or reserved.
    pub fn next(&self) -> Option<Step> {
        let status = self.assessed();
        let Some(mut disruption) = status.disruption.as_deref().filter(|_| status.phase != NodePhase::Active).cloned()
        else {
            return Some(self.begin(status, self.reservation()?));
        };
        let awaiting_kured_since = disruption.awaiting_kured_since.take();
        let leg = Transition { flight: self, status, disruption, awaiting_kured_since };
        // Without the ledger we know neither of the node's slot nor of a halt, so the node stays as it is.
        if let Some(error) = self.policy.and_then(|policy| policy.status_error) {
            let obstacle = unreadable_status("DisruptionPolicy", self.policy_name, error);
            return Some(leg.wait_on(&[obstacle], "the policy's status to be readable"));
        }
        let surge = leg.disruption.surge.clone();
        let node = match (leg.status.phase, self.node, surge.clone()) {
            (NodePhase::Removing, ..) => return Some(leg.remove()),
            (NodePhase::Recovering, ..) => return Some(leg.recover()),
            (NodePhase::Active | NodePhase::Marked, None, _) => return Some(Step::new(Action::Finish, leg.status)),
            (NodePhase::Surging | NodePhase::Draining, None, _) => return Some(leg.outlive_node()),
            (_, Some(_), Some(surge)) if surge.undo.is_some() => return Some(leg.undo(surge)),
            (_, Some(node), _) => node,
        };
        let mandate =
            self.lifted(node).map_or_else(|| self.mandate(node, &leg.status).map_err(AbortReason::Blocked), Err);
        Some(match (mandate, leg.status.phase, surge) {
            (Err(why), ..) => leg.retreat(why),
            (Ok(pool), NodePhase::Draining, _) => leg.drain(node, pool).until(self.pace_changes_at(pool)),
            (Ok(pool), _, Some(surge)) => leg.surge(node, pool, surge).until(self.pace_changes_at(pool)),
            (Ok(pool), _, None) => leg.settle(node, pool).until(self.pace_changes_at(pool)),
        })
    }

    fn in_doubt(&self) -> bool {
        self.sure_since.is_none()
    }

    /// Whoever lifted the marks wants the node back. Had it been `release`, the policy would be paused.
    fn lifted(&self, node: &Node) -> Option<AbortReason> {
        let why = if self.policy.is_none_or(|policy| policy.is_paused()) {
            AbortReason::Blocked
        } else {
            AbortReason::Failed
        };
        (!Marking::Disrupted.is_on(node)).then(|| why("someone lifted the node's marks".into()))
    }

    /// The reservation covers the marking, so the phase is written after it. Marks that are missing later were lifted.
    fn begin(&self, status: ManagedNodeStatus, reservation: &Reservation) -> Step {
        let Some(node) = self.node else { return Step::new(Action::Finish, status) };
        let now = self.clock.now;
        let (pool, provider) = match self.check_start(node, &status, reservation.reason) {
            Ok(checked) => checked,
            Err(why) => {
                return Step::new(Action::Mark(Marking::None), backed_out(status, reservation.started_at, why, now));
            }
        };
        if self.in_doubt() {
            return Step::new(Action::Wait, status);
        }
        let pods = self.pods.iter().map(|live| &live.pod);
        let disruption = Disruption {
            reason: reservation.reason,
            started_at: reservation.started_at,
            since: now,
            waiting_for: String::new(),
            provider: provider.clone(),
            machine: None,
            call: Call::default(),
            surge: None,
            in_place: false,
            replacement_needs: Some(needs_of(node, pods, pool, reservation.newcomers_after)),
            job_wait: None,
            evicting_since: None,
            awaiting_kured_since: None,
            newest_pod: None,
            workloads: Vec::new(),
            drained_at: None,
            forced: false,
            replaced_at: None,
            late_at: None,
        };
        let status = ManagedNodeStatus { mishap: None, gate: None, ..status };
        let leg = Transition { flight: self, status, disruption, awaiting_kured_since: None };
        leg.enter(NodePhase::Marked, Action::Mark(Marking::Disrupted))
    }

    /// The last checks before the cordon, on live reads.
    fn check_start(
        &self,
        node: &Node,
        status: &ManagedNodeStatus,
        reason: DueReason,
    ) -> Result<(&'a CompiledPolicy, &'a Provider), AbortReason> {
        let blocked = |why: &str| AbortReason::Blocked(why.into());
        let pool = self.mandate(node, status).map_err(AbortReason::Blocked)?;
        let busy = if Marking::Disrupted.is_on(node) { availability::trouble(node) } else { availability::busy(node) };
        if let Some(why) = busy {
            return Err(blocked(&why));
        }
        if self.policy.is_some_and(|policy| policy.is_paused()) {
            return Err(blocked("the policy is paused"));
        }
        if let Some(why) = self.objection {
            return Err(blocked(why));
        }
        if let Some(why) = self.obstacle(node, pool, reason) {
            return Err(blocked(&why));
        }
        if let Some(why) = self.single_instance(pool, reason) {
            return Err(AbortReason::Failed(why));
        }
        let provider = pool.provider.as_ref().ok_or_else(|| blocked("the policy has no provider"))?;
        Ok((pool, provider))
    }

    fn assessed(&self) -> ManagedNodeStatus {
        let host =
            self.node.and_then(|node| self.fleet.host(&node.name)).filter(|host| *host.node.uid == *self.node_uid);
        match host.map(|host| (host, self.pools.adopt(host.node, Some(self.policy_name)))) {
            Some((host, Adoption::By(claim))) if claim.policy == self.policy_name => {
                let (previous, generation, clock) = (self.status, self.generation, self.clock);
                NodeContext { host, claim: &claim, previous, generation, newcomers_after: None, clock }.assess().status
            }
            _ => self.status.clone(),
        }
    }

    /// The rules under which the node may go on towards its removal, or why it may not.
    fn mandate(&self, node: &Node, status: &ManagedNodeStatus) -> Result<&'a CompiledPolicy, String> {
        self.policy.ok_or(POLICY_DELETED)?;
        let claim = match self.pools.adopt(node, Some(self.policy_name)) {
            Adoption::By(claim) if claim.policy == self.policy_name => claim,
            Adoption::Undecided => return Err(POLICY_FAULTY.into()),
            Adoption::By(_) | Adoption::None => return Err("the policy no longer selects the node".into()),
        };
        let objections = [
            self.standstill(claim.pool),
            self.reservation().is_none().then(|| "the policy holds no slot for the node".into()),
            claim.overlap(node),
            status.due.is_none().then(|| "the node is no longer due".into()),
        ];
        objections.into_iter().flatten().next().map_or(Ok(claim.pool), Err)
    }

    /// Why the policy's mode or pace forbids the node to go on now.
    fn standstill(&self, pool: &CompiledPolicy) -> Option<String> {
        if pool.mode != Mode::Enforce {
            return Some("the policy only observes".into());
        }
        // A pace with a fault may hold a freeze that we cannot read.
        let pace = match &pool.pace {
            Ok(pace) => pace,
            Err(fault) => return Some(fault.message.clone()),
        };
        let mut closures = pace.closures(self.clock.now);
        if self.is_waiting_for_jobs() {
            closures.retain(|closure| closure.code != BlockerCode::OutsideWindow);
        }
        closures.into_iter().next().map(|closure| closure.message)
    }

    /// The node's policy, unless it has been deleted or its spec is faulty.
    fn pool(&self) -> Option<&'a CompiledPolicy> {
        self.policy?;
        self.pools.policies.get(self.policy_name)?.as_ref().ok()
    }

    fn pace_changes_at(&self, pool: &CompiledPolicy) -> Option<Timestamp> {
        pool.pace.as_ref().ok()?.changes_at(self.clock.now)
    }
}

impl Transition<'_, '_> {
    fn enter(mut self, phase: NodePhase, act: Action) -> Step {
        (self.status.phase, self.disruption.since, self.disruption.late_at) = (phase, self.flight.clock.now, None);
        self.step(act, String::new())
    }

    fn wait_for(self, what: impl Into<String>) -> Step {
        self.step(Action::Wait, what.into())
    }

    /// Waits, and shows `obstacles` as the node's blockers.
    fn wait_on(self, obstacles: &[CurrentBlocker], what: impl Into<String>) -> Step {
        let blocked_by = CurrentBlocker::dated(obstacles, &self.status.blocked_by, self.flight.clock.now);
        let mut step = self.wait_for(what);
        step.status.blocked_by = blocked_by;
        step
    }

    fn step(self, act: Action, waiting_for: String) -> Step {
        let disruption = Some(Disruption { waiting_for, ..self.disruption }.into());
        Step::new(act, ManagedNodeStatus { disruption, blocked_by: Vec::new(), ..self.status })
    }

    /// For the node's own machine, unless another is given.
    fn order(self, operation: Operation, machine: Option<Machine>, may_begin: bool) -> Step {
        let machine = machine.or(self.disruption.machine.clone()).unwrap_or_default();
        let (started_at, call) = (self.disruption.started_at, self.disruption.call);
        Step::new(
            Action::Order(ProviderRequest { operation, machine, started_at, call, may_begin }.into()),
            self.status,
        )
    }

    /// An earlier refusal of the order is over, and time in which we could not give it does not count against it.
    fn note_progress(&mut self, progress: &OperationStatus) {
        if !self.disruption.call.begun && matches!(progress, OperationStatus::Running(_) | OperationStatus::Failed(_)) {
            self.disruption.call.begun = true;
            self.disruption.since = self.disruption.since.max(self.flight.sure_since.unwrap_or_default());
            self.status.mishap.take_if(|mishap| mishap.reason == Reason::ProviderFailed);
        }
    }

    fn note_mishap(&mut self, reason: Reason, message: &str) {
        self.status.mishap = Some(Mishap { at: self.flight.clock.now, reason, message: message.into() }.into());
    }

    fn retreat(mut self, why: AbortReason) -> Step {
        // kured may have taken our cordon for its own. If we lifted it, the node would take pods as it goes down.
        if self.flight.node.is_some_and(|node| availability::awaits_kured(node) && Marking::Disrupted.is_on(node)) {
            let since = self.awaiting_kured_since.unwrap_or(self.flight.clock.now);
            let deadline = self.disruption.provider.timeout.after(since);
            if self.flight.clock.now < deadline {
                self.disruption.awaiting_kured_since = Some(since);
                return self.wait_for("kured to finish its reboot").until(deadline);
            }
        }
        if let Some(surge) = self.disruption.surge.clone() {
            return self.begin_undo(surge, why);
        }
        let status = backed_out(self.status, self.disruption.started_at, why, self.flight.clock.now);
        Step::new(Action::Mark(Marking::None), status)
    }
}
