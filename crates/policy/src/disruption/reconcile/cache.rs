//! What the loop knows without asking the API server.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
};

use jiff::Timestamp;
use nodekeep_api::{Duration, Finding, ManagedNodeStatus, NodePhase, Reason};
use nodekeep_fleet::{Fleet, Text};

use super::{Backend, ManagedNodeObject, Notice, PlanIndex, PolicyObject};
use crate::disruption::{DaemonSets, DisruptionBudgets, ManagedNodeView, PolicySet};

/// The objects that watches keep up to date.
pub trait Cache {
    /// A ManagedNode.
    type ManagedNode: ManagedNodeObject;
    /// A DisruptionPolicy.
    type Policy: PolicyObject;

    /// The nodes and pods, and the objects that decide where pods fit.
    fn fleet(&self) -> &Fleet;
    /// The PodDisruptionBudgets.
    fn budgets(&self) -> &DisruptionBudgets;
    /// The DaemonSets.
    fn daemon_sets(&self) -> &DaemonSets;
    /// The compiled specs of the policies and baselines.
    fn policy_set(&self) -> &PolicySet;
    /// Compiles those specs again, into a set that the caller may change.
    fn compile_policies(&self) -> PolicySet;
    /// The policy of this name.
    fn policy(&self, name: &str) -> Option<Self::Policy>;
    /// Every policy.
    fn policies(&self) -> Vec<Self::Policy>;
    /// The ManagedNode of this name.
    fn managed_node(&self, name: &str) -> Option<Self::ManagedNode>;
    /// Every ManagedNode whose spec can be decoded, with its name.
    fn managed_nodes(&self) -> impl Iterator<Item = (&str, ManagedNodeView<'_>)>;
}

/// Whether the cache shows the node in flight, or with a slot that it has yet to use.
pub(super) fn holds_slot<C: Cache>(cache: &C, managed_node: &C::ManagedNode) -> bool {
    let view = managed_node.view();
    if view.status.phase != NodePhase::Active {
        return true;
    }
    let Some(policy) = view.policy.and_then(|name| cache.policy(name)) else { return false };
    let mut slots = policy.view().status.ledger.reservations.iter();
    slots.any(|slot| slot.node == managed_node.name() && !view.status.has_given_up(slot))
}

/// What the loop remembers between calls. A new leader starts with none of it, and loses nothing by that.
#[derive(Default)]
pub struct Memory {
    pub(super) plan: Option<PlanIndex>,
    /// The time of the first step since this process became the leader, or since its caches were last unreliable.
    pub(super) reliable_since: Option<Timestamp>,
    /// By node name, the writes to ManagedNodes that the API server is refusing.
    refusals: BTreeMap<Text, Refusal>,
    /// By node name, when a status was last written only because the words of an error had changed.
    reworded_at: BTreeMap<Text, Timestamp>,
    /// The names of the nodes in flight whose logs are known to hold every pod that has been removed.
    pub(super) complete_logs: BTreeSet<String>,
    /// Whether NodeDisruptions can be kept. The backend sets this, and the next plan shows it on every policy.
    pub history: HistoryHealth,
}

/// Whether NodeDisruptions can be written and cleared away.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum HistoryHealth {
    /// This leader has not tried yet, so the policies keep the condition that they have.
    #[default]
    Unknown,
    /// The latest requests have succeeded.
    Working,
    /// A request has failed. The text says which, and what to do.
    Failing(String),
}

const REWORDING_PAUSE: Duration = Duration::from_secs(30);

fn without_words(status: &ManagedNodeStatus) -> ManagedNodeStatus {
    let mut status = status.clone();
    for blocker in &mut status.blocked_by {
        blocker.message.clear();
    }
    if let Some(disruption) = &mut status.disruption {
        disruption.waiting_for.clear();
    }
    status
}

struct Refusal {
    policy: String,
    message: String,
}

impl Memory {
    /// The latest plan.
    pub fn plan(&self) -> Option<&PlanIndex> {
        self.plan.as_ref()
    }

    /// Records that a cache is out of date or the clock is wrong, even if that ends before the next step.
    pub fn note_unreliable(&mut self) {
        self.reliable_since = None;
    }

    /// Whether the API server is refusing a write to this node's ManagedNode. The next plan shows that on the policy.
    pub fn has_refusal(&self, node: &Text) -> bool {
        self.refusals.contains_key(node)
    }

    /// Whether to skip the write of a status that quotes an error, and differs from the stored one only in its words.
    ///
    /// An error can have other words at each try, such as a request ID. Each write wakes the node's reconciler, so
    /// without a pause it would try again at once, for ever.
    pub(super) fn skips_rewording(
        &mut self,
        node: &str,
        before: &ManagedNodeStatus,
        after: &ManagedNodeStatus,
        now: Timestamp,
    ) -> bool {
        if before == after || without_words(before) != without_words(after) {
            return false;
        }
        self.reworded_at.retain(|_, at| now < REWORDING_PAUSE.after(*at));
        if self.reworded_at.contains_key(&Text::from(node)) {
            return true;
        }
        self.reworded_at.insert(node.into(), now);
        false
    }

    pub(super) fn forget_refusal(&mut self, node: &Text) {
        self.refusals.remove(node);
    }

    /// Why the policy is not Ready, if the API server is refusing a write to one of its ManagedNodes.
    pub(super) fn refusal_for(&self, policy: &str) -> Option<Finding> {
        let refusal = self.refusals.values().find(|refusal| refusal.policy == policy)?;
        Some(Reason::WriteRefused.because(&refusal.message))
    }
}

/// The ManagedNode that a write was for.
#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    pub(super) name: &'a str,
    pub(super) node_uid: &'a str,
    pub(super) policy: &'a str,
}

impl<'a> Target<'a> {
    pub(super) fn of(managed_node: &'a impl ManagedNodeObject) -> Self {
        let view = managed_node.view();
        Self { name: managed_node.name(), node_uid: view.node_uid, policy: view.policy.unwrap_or_default() }
    }

    /// Passes on the result of a write. A refusal is remembered for the policy's status, and reported once.
    pub(super) async fn record<B: Backend>(self, backend: &B, result: Result<(), B::Error>) -> Result<(), B::Error> {
        if let Err(error) = &result
            && B::kind_of(error).is_refusal()
        {
            self.report(backend, format!("ManagedNode {} could not be written: {}", self.name, quote(error))).await;
        }
        result
    }

    /// Remembers and reports a refusal that no ManagedNode can show. The first words stand while it lasts.
    pub(super) async fn report<B: Backend>(self, backend: &B, message: String) {
        let Self { name, node_uid, policy } = self;
        if backend.with_cache(|_, memory| memory.has_refusal(&name.into())) {
            return;
        }
        backend.notify(Notice::RefusalNotStored { name, node_uid, message: &message }).await;
        backend.with_cache(|_, memory| memory.refusals.insert(name.into(), Refusal { policy: policy.into(), message }));
    }
}

/// The API server's words, cut to a length that a status can hold many times.
pub(super) fn quote(error: &impl Display) -> String {
    format!("{:.500}", error.to_string())
}
