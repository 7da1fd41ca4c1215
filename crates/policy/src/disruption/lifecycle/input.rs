//! Everything that one step of a disruption is decided from.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nodekeep_api::{EvictedWorkload, MachineFailure, ManagedNodeStatus, Reservation};
use nodekeep_fleet::{Fleet, Node, Pod, Text, Unreadable};

use super::{Recheck, RefusedWrite, WantedPods};
use crate::disruption::{
    Adoption, Clock, DaemonSets, DisruptionBudgets, LeaseReading, ManagedNodeView, NodeContext, OperationStatus,
    PolicySet, PolicyView, blockers::pods::Contents, planner::repairs::clocks_restarted_at,
    spec::compiled::CompiledPolicy,
};

/// A pod as the API server has it now, with the fields that an eviction needs.
pub struct LivePod {
    /// The fields that the cache would hold.
    pub pod: Pod,
    /// The pod's UID.
    pub uid: Box<str>,
    /// The pod's `resourceVersion`.
    pub version: Box<str>,
    /// When the pod was created.
    pub created: Timestamp,
    /// When the pod's grace period ends, if it is terminating.
    pub deadline: Option<Timestamp>,
    /// The pod's `terminationGracePeriodSeconds`.
    pub grace_seconds: u32,
}

impl LivePod {
    /// Presents a cached pod to a decision. It has no UID and no version, so no write can be made through it.
    pub(crate) fn from_cache(pod: &Pod) -> Self {
        Self {
            uid: Box::default(),
            version: Box::default(),
            created: pod.created(),
            deadline: pod.ending.as_ref().and_then(|ending| ending.deleted),
            grace_seconds: pod.placement.grace_seconds,
            pod: pod.clone(),
        }
    }
}

/// The node that a surge has added, as the API server has it now.
pub struct SurgeNode<'a> {
    /// The Node.
    pub node: &'a Node,
    /// The pods on the node.
    pub pods: &'a [LivePod],
    /// One pod on the node that cannot be decoded, if there is any.
    pub unreadable: Option<&'a Unreadable>,
}

/// The inputs of one step. "Live" means read from the API server for this step, and not from a cache.
///
/// The loop first decides with cached objects in place of the live ones, and keeps that step if it only records progress.
pub struct StepInput<'a> {
    /// The name of the node.
    pub node_name: &'a str,
    /// The UID of the Node that the ManagedNode is about.
    pub node_uid: &'a str,
    /// The live Node, if it still exists.
    pub node: Option<&'a Node>,
    /// The node's live pods.
    pub pods: &'a [LivePod],
    /// One pod on the node that cannot be decoded, if there is any.
    pub unreadable: Option<&'a Unreadable>,
    /// The live status of the ManagedNode.
    pub status: &'a ManagedNodeStatus,
    /// The generation of the ManagedNode.
    pub generation: i64,
    /// The name of the node's policy.
    pub policy_name: &'a str,
    /// The live policy, if it still exists.
    pub policy: Option<PolicyView<'a>>,
    /// The specs of all policies. That of the node's own policy is live.
    pub pools: &'a PolicySet,
    /// All nodes and pods, from the cache.
    pub fleet: &'a Fleet,
    /// The PodDisruptionBudgets, from the cache.
    pub budgets: &'a DisruptionBudgets,
    /// The DaemonSets, from the cache.
    pub daemon_sets: &'a DaemonSets,
    /// The names and ManagedNodes of the other nodes in flight, from the cache.
    pub others: &'a [(&'a str, ManagedNodeView<'a>)],
    /// The planner's latest check of the node's room and PodDisruptionBudgets.
    pub recheck: Option<&'a Recheck>,
    /// How many pods some owners want, read live. It holds only the owners that this step depends on.
    pub wanted: &'a BTreeMap<EvictedWorkload, WantedPods>,
    /// The node's live Lease, if the node has stopped reporting and its policy repairs nodes.
    pub lease: Option<&'a LeaseReading>,
    /// The live surge node, while the node is Surging.
    pub newcomer: Option<SurgeNode<'a>>,
    /// The planner's guess at the surge node, when no replacement is recorded.
    pub stray: Option<&'a Text>,
    /// Why the provider would not take the node. The provider is asked at each step until the drain begins.
    pub objection: Option<&'a str>,
    /// Why the provider could not be asked that.
    pub provider_error: Option<&'a str>,
    /// The provider's answer, if the previous decision of this step was to send it a request.
    pub progress: Option<&'a OperationStatus>,
    /// The provider ID of the machine that the provider has added, if its answer names one.
    pub added_provider_id: Option<&'a str>,
    /// The write that the API server has refused, if the previous decision of this step led to one.
    pub refusal: Option<&'a RefusedWrite>,
    /// The time.
    pub clock: Clock,
    /// Since when this process has been the leader with reliable caches and clock. It is `None` while they are not.
    pub sure_since: Option<Timestamp>,
}

impl<'a> StepInput<'a> {
    /// The slot that the policy holds for the node, unless the node has aborted the disruption that it was for.
    pub fn reservation(&self) -> Option<&'a Reservation> {
        self.status.slot_in(&self.policy?.status.ledger, self.node_uid)
    }

    /// Whether a cache is out of date or the clock is wrong. Nothing may be started, evicted or deleted then.
    pub(super) fn is_unreliable(&self) -> bool {
        self.sure_since.is_none()
    }

    /// The spec of the node's policy, unless the policy has been deleted or its spec is invalid.
    pub(super) fn policy_spec(&self) -> Option<&'a CompiledPolicy> {
        self.policy?;
        self.pools.valid_policy(self.policy_name)
    }

    pub(super) fn is_policy_paused(&self) -> bool {
        self.policy.is_some_and(|policy| policy.is_paused())
    }

    /// When the policy was last resumed after a halt.
    pub(super) fn resumed_at(&self) -> Option<Timestamp> {
        self.policy?.status.ledger.resumed_at
    }

    /// The failure in `status`, unless the policy has been resumed since.
    pub(super) fn unresumed_failure<'s>(&self, status: &'s ManagedNodeStatus) -> Option<&'s MachineFailure> {
        status.mishap.as_deref().filter(|failure| Some(failure.at) > self.resumed_at())
    }

    pub(super) fn node_pods(&self) -> impl Iterator<Item = &'a Pod> + Clone + use<'a> {
        self.pods.iter().map(|live| &live.pod)
    }

    /// The node with its live pods, to check what they forbid.
    pub(super) fn contents(&self, node: &'a Node) -> Contents<'a, impl Iterator<Item = &'a Pod> + Clone + use<'a>> {
        Contents { node, pods: self.node_pods(), unreadable: self.unreadable }
    }

    /// The stored status, with its conditions and `due` brought up to date.
    pub(super) fn assessed_status(&self) -> ManagedNodeStatus {
        let host = self.node.and_then(|node| self.fleet.host(&node.name));
        if let Some(host) = host
            && *host.node.uid == *self.node_uid
            && let Adoption::By(claim) = self.pools.adopt(host.node, Some(self.policy_name))
            && claim.policy == self.policy_name
        {
            let context = NodeContext {
                host,
                claim: &claim,
                previous: self.status,
                generation: self.generation,
                newcomers_after: None,
                clocks_restarted_at: self
                    .policy
                    .and_then(|policy| clocks_restarted_at(&policy.status.ledger, host.node)),
                lease: self.lease,
                clock: self.clock,
            };
            return context.assess().status;
        }
        self.status.clone()
    }
}
