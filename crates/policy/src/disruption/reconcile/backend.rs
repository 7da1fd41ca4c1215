//! What the loop needs from a cluster.

use std::fmt::Display;

use nodekeep_api::{
    DisruptionPolicySpec, DisruptionPolicyStatus, DueReason, Duration, EvictedWorkload, Gate, Machine,
    ManagedNodeStatus, NodeDisruption, Provider,
};
use nodekeep_fleet::{CatalogKind, Key, Node, Unreadable};

use super::{Cache, Memory};
use crate::disruption::{
    Action, Clock, LeaseReading, LivePod, ManagedNodeView, Marking, OperationStatus, PlanMode, PolicyView,
    ProviderReply, ProviderRequest, WantedPods, history::RecordChange,
};

/// One version of a ManagedNode. A write through it fails if the object has changed since.
pub trait ManagedNodeObject {
    /// The object's name, which is that of its Node.
    fn name(&self) -> &str;
    /// The object's contents. `node_uid` is empty if the spec cannot be decoded.
    fn view(&self) -> ManagedNodeView<'_>;
    /// Whether the object is being deleted.
    fn is_terminating(&self) -> bool;
}

/// One version of a DisruptionPolicy. A write through it fails if the object has changed since.
pub trait PolicyObject {
    /// The object's name.
    fn name(&self) -> &str;
    /// The object's spec, or why it cannot be decoded.
    fn spec(&self) -> Result<&DisruptionPolicySpec, &String>;
    /// The rest of the object.
    fn view(&self) -> PolicyView<'_>;
    /// Whether `other` is the same version of the same object.
    fn is_same_version(&self, other: &Self) -> bool;
}

/// What the loop needs to know about a failed call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The object has changed or is gone. The cache will catch up, and the node will be reconciled again.
    Stale,
    /// The API server rejected the request itself, as RBAC or a webhook does. Someone must change something.
    Rejected,
    /// The API server refused for another cause, such as overload or a webhook that it cannot reach.
    ServerError,
    /// No answer came, or the request was not sent.
    Unanswered,
}

impl ErrorKind {
    pub(super) fn is_refusal(self) -> bool {
        matches!(self, Self::Rejected | Self::ServerError)
    }
}

/// How a pod is taken off its node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodRemoval {
    /// Through the Eviction API, which honours PodDisruptionBudgets.
    Eviction,
    /// By a deletion with the pod's own grace period, under `drain.forceAfter`.
    Deletion,
}

/// Something that has happened, for Events, metrics and logs.
pub enum Notice<'a, B: Backend> {
    /// A node in flight has taken a step.
    Stepped {
        /// The ManagedNode as it was before the step.
        managed_node: &'a B::ManagedNode,
        /// The node's policy, if it still exists.
        policy: Option<&'a B::Policy>,
        /// The Node, if it existed before the step.
        node: Option<&'a Node>,
        /// What the step did.
        action: &'a Action,
        /// The status after the step. It is `None` if the ManagedNode was deleted.
        after: Option<&'a ManagedNodeStatus>,
    },
    /// The status of a node that is not in flight has been brought up to date.
    Assessed {
        /// The Node.
        node: &'a Node,
        /// The status as it was.
        before: &'a ManagedNodeStatus,
        /// The status as it is now.
        after: &'a ManagedNodeStatus,
    },
    /// The status of a policy has been brought up to date.
    PolicyUpdated {
        /// The policy as it was.
        policy: &'a B::Policy,
        /// Its status as it is now.
        after: &'a DisruptionPolicyStatus,
    },
    /// A policy's status could not be written, because the stored one cannot be read or the API server refused.
    PolicyNotUpdated {
        /// The policy.
        policy: &'a B::Policy,
        /// The cause, which the status would have shown in its `Ready` condition.
        finding: nodekeep_api::Finding,
    },
    /// The API server has refused a write that no ManagedNode can show: one to the ManagedNode, or to a node that has none.
    RefusalNotStored {
        /// The name of the node.
        name: &'a str,
        /// The UID of the Node.
        node_uid: &'a str,
        /// A sentence that names the write and quotes the API server.
        message: &'a str,
    },
    /// A provider has blocked a node that the planner had started, so the planner's view of it is out of date.
    ProviderChanged,
}

/// The reads and writes of the loop. Every `get` and `list` bypasses the cache.
#[expect(async_fn_in_trait, reason = "the loop runs on one thread, so its futures need not be Send")]
pub trait Backend: Sized {
    /// A failed call.
    type Error: Display;
    /// A ManagedNode.
    type ManagedNode: ManagedNodeObject;
    /// A DisruptionPolicy.
    type Policy: PolicyObject;
    /// A Node, with whatever a write to it needs.
    type Node: AsRef<Node>;
    /// The cached objects.
    type Cache: Cache<ManagedNode = Self::ManagedNode, Policy = Self::Policy>;
    /// Whatever the backend keeps between the pod removals of one step.
    type RemovalBatch: Default;

    /// Whether a waiting node must be looked at from time to time, because some changes reach no watch.
    const POLLS: bool = true;

    /// Whether disruptions are logged in their ManagedNodes, and [`Self::keep_record`] is called.
    const KEEPS_HISTORY: bool = true;

    /// Classifies an error.
    fn kind_of(error: &Self::Error) -> ErrorKind;
    /// The error for a live read which shows that the cache is behind on this object.
    fn outdated(object: String) -> Self::Error;

    /// The time.
    fn clock(&self) -> Clock;
    /// Whether every cache is up to date and the clock is right.
    fn is_reliable(&self) -> bool;

    /// The mode of the next plan.
    fn plan_mode(&self) -> PlanMode {
        if self.is_reliable() { PlanMode::Act } else { PlanMode::Hold }
    }
    /// The kinds that the cache lacks, because they may not be read.
    fn unreadable_kinds(&self) -> Vec<CatalogKind>;
    /// Calls `read` with the cache, which does not change during the call, and with what the loop remembers.
    fn with_cache<T>(&self, read: impl FnOnce(&Self::Cache, &mut Memory) -> T) -> T;

    /// Reads a ManagedNode.
    async fn get_managed_node(&self, name: &str) -> Result<Option<Self::ManagedNode>, Self::Error>;
    /// Reads a policy.
    async fn get_policy(&self, name: &str) -> Result<Option<Self::Policy>, Self::Error>;
    /// Reads every policy.
    async fn list_policies(&self) -> Result<Vec<Self::Policy>, Self::Error>;
    /// Reads a Node.
    async fn get_node(&self, name: &str) -> Result<Option<Self::Node>, Self::Error>;
    /// Reads the pods on a node. The second list holds those that cannot be decoded.
    async fn list_pods(&self, node: &str) -> Result<(Vec<LivePod>, Vec<Unreadable>), Self::Error>;
    /// Reads a node's Lease.
    async fn get_node_lease(&self, node: &str) -> LeaseReading;
    /// Reads how many pods a workload wants. Returns `None` if the workload cannot be read.
    async fn get_wanted_pods(&self, workload: &EvictedWorkload) -> Option<WantedPods>;

    /// Creates the ManagedNode of a node, under this policy.
    async fn create_managed_node(&self, node: &Node, policy: &str) -> Result<(), Self::Error>;
    /// Moves a ManagedNode to this policy.
    async fn set_policy_label(&self, managed_node: &Self::ManagedNode, policy: &str) -> Result<(), Self::Error>;
    /// Replaces the status of a ManagedNode, if that changes it.
    async fn set_status(&self, managed_node: &Self::ManagedNode, status: &ManagedNodeStatus)
    -> Result<(), Self::Error>;
    /// Deletes a ManagedNode.
    async fn delete_managed_node(&self, managed_node: &Self::ManagedNode) -> Result<(), Self::Error>;
    /// Replaces the status of a policy, if that changes it.
    async fn set_policy_status(
        &self,
        policy: &Self::Policy,
        status: &DisruptionPolicyStatus,
    ) -> Result<(), Self::Error>;
    /// Gives a Node this marking, unless it has it.
    async fn mark_node(&self, node: &Self::Node, marking: Marking) -> Result<(), Self::Error>;
    /// Deletes a Node.
    async fn delete_node(&self, node: &Self::Node) -> Result<(), Self::Error>;
    /// Evicts or deletes a pod of `node`.
    async fn remove_pod(
        &self,
        node: &Node,
        pod: &LivePod,
        how: PodRemoval,
        batch: &mut Self::RemovalBatch,
    ) -> Result<(), Self::Error>;

    /// Points the controller reference of a pod of `node` at its Deployment. See [`patch_to_detach`].
    ///
    /// [`patch_to_detach`]: crate::disruption::replace_first::patch_to_detach
    async fn detach_pod(&self, node: &Node, pod: &LivePod) -> Result<(), Self::Error>;

    /// Gives a pod back to its ReplicaSet, if it is detached.
    async fn reattach_pod(&self, pod: &Key) -> Result<(), Self::Error>;

    /// Asks a provider why it would not take this machine for this reason.
    async fn check_provider(
        &self,
        provider: &Provider,
        machine: &Machine,
        reason: DueReason,
    ) -> Result<Option<String>, Self::Error>;
    /// Sends a request to the provider of the policy named `policy`.
    async fn call_provider(&self, provider: &Provider, policy: &str, request: &ProviderRequest) -> ProviderReply;
    /// Starts or follows the Job of a gate's run. A Job that takes longer than `timeout` is ended.
    async fn run_gate(&self, gate: &Gate, policy: &str, run: &ProviderRequest, timeout: Duration) -> OperationStatus;

    /// Stores the record of an attempt. No step depends on that, so the backend deals with a failure by itself.
    async fn keep_record(&self, record: NodeDisruption, change: RecordChange);

    /// Tells users what has happened.
    async fn notify(&self, notice: Notice<'_, Self>);
}
