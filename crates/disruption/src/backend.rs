//! The calls of the loop, made against the API server and the providers.

mod caches;
mod job_loss;
mod pod_removal;

use nodekeep_api::{
    DisruptionPolicy, DisruptionPolicyStatus, DueReason, Duration, EvictedWorkload, Gate, Machine, ManagedNode,
    ManagedNodeSpec, ManagedNodeStatus, NodeDisruption, Provider, marks,
};
use nodekeep_client::{Custom, Error, Feed, Kind, Wire, unreadable_sections};
use nodekeep_fleet::{CatalogKind, Key, Node, Unreadable, wire};
use nodekeep_policy::disruption::{
    Clock, LeaseReading, LivePod, Marking, OperationStatus, ProviderReply, ProviderRequest, WantedPods,
    history::RecordChange,
    reconcile::{Backend, ErrorKind, Memory, Notice, PodRemoval},
};
use nodekeep_state::detach;
use nodekeep_state::live::{self, LiveNode};
use serde_json::json;

pub(crate) use self::caches::Caches;
use self::{caches::Object, job_loss::JobLosses};
use crate::controller::Controller;

impl Backend for Controller {
    type Error = Error;
    type ManagedNode = Object<ManagedNode>;
    type Policy = Object<DisruptionPolicy>;
    type Node = LiveNode;
    type Cache = Caches;
    type RemovalBatch = JobLosses;

    fn kind_of(error: &Error) -> ErrorKind {
        match error {
            _ if error.is_stale() => ErrorKind::Stale,
            _ if error.is_rejection() => ErrorKind::Rejected,
            Error::Refused(_) => ErrorKind::ServerError,
            _ => ErrorKind::Unanswered,
        }
    }

    fn outdated(object: String) -> Error {
        Error::Outdated(object)
    }

    fn clock(&self) -> Clock {
        self.read_clock()
    }

    fn is_reliable(&self) -> bool {
        self.context.cluster.health().doubt().is_none()
    }

    fn unreadable_kinds(&self) -> Vec<CatalogKind> {
        unreadable_sections(self.context.cluster.health())
    }

    fn with_cache<T>(&self, read: impl FnOnce(&Caches, &mut Memory) -> T) -> T {
        let state = &mut *self.state.lock();
        read(&state.caches, &mut state.memory)
    }

    async fn get_managed_node(&self, name: &str) -> Result<Option<Self::ManagedNode>, Error> {
        Ok(live::get::<Custom<ManagedNode>>(&self.context.cluster, name).await?.map(Object::from))
    }

    async fn get_policy(&self, name: &str) -> Result<Option<Self::Policy>, Error> {
        Ok(live::get::<Custom<DisruptionPolicy>>(&self.context.cluster, name).await?.map(Object::from))
    }

    async fn list_policies(&self) -> Result<Vec<Self::Policy>, Error> {
        let (policies, _) = Feed::<Custom<DisruptionPolicy>>::new(&self.context.cluster).list_live().await?;
        Ok(policies.into_iter().map(Object::from).collect())
    }

    async fn get_node(&self, name: &str) -> Result<Option<LiveNode>, Error> {
        LiveNode::read(&self.context.cluster, name).await
    }

    async fn list_pods(&self, node: &str) -> Result<(Vec<LivePod>, Vec<Unreadable>), Error> {
        live::pods_on(&self.context.cluster, node).await
    }

    async fn get_node_lease(&self, node: &str) -> LeaseReading {
        self.providers.read_node_lease(node).await
    }

    async fn get_wanted_pods(&self, workload: &EvictedWorkload) -> Option<WantedPods> {
        let EvictedWorkload { kind, namespace, name, .. } = workload;
        let wanted = live::wanted_by(&self.context.cluster, workload).await;
        wanted.inspect_err(|error| tracing::warn!(%error, "cannot read {kind} {namespace}/{name}")).ok()
    }

    async fn create_managed_node(&self, node: &Node, policy: &str) -> Result<(), Error> {
        let mut managed_node = ManagedNode::new(&node.name, ManagedNodeSpec { node_uid: node.uid.to_string() });
        managed_node.metadata.labels = Some([(marks::POLICY.into(), policy.into())].into());
        self.context.writer.create(&Kind::of::<ManagedNode>(), "", &managed_node).await.map(drop)
    }

    async fn set_policy_label(&self, Object(managed_node): &Self::ManagedNode, policy: &str) -> Result<(), Error> {
        let patch = json!({"metadata": {"labels": {marks::POLICY: policy}}});
        self.context.writer.patch(&Kind::of::<ManagedNode>(), managed_node.header.seen(), patch).await.map(drop)
    }

    async fn set_status(
        &self,
        Object(managed_node): &Self::ManagedNode,
        status: &ManagedNodeStatus,
    ) -> Result<(), Error> {
        self.context.writer.set_status(managed_node, status).await
    }

    async fn delete_managed_node(&self, Object(managed_node): &Self::ManagedNode) -> Result<(), Error> {
        self.context.writer.delete(&Kind::of::<ManagedNode>(), managed_node.header.seen()).await
    }

    async fn set_policy_status(
        &self,
        Object(policy): &Self::Policy,
        status: &DisruptionPolicyStatus,
    ) -> Result<(), Error> {
        self.context.writer.set_status(policy, status).await
    }

    async fn mark_node(&self, node: &LiveNode, marking: Marking) -> Result<(), Error> {
        node.mark(&self.context.writer, marking).await
    }

    async fn delete_node(&self, node: &LiveNode) -> Result<(), Error> {
        self.context.writer.delete(&wire::Node::kind(), node.preconditions()).await
    }

    async fn remove_pod(&self, node: &Node, pod: &LivePod, how: PodRemoval, jobs: &mut JobLosses) -> Result<(), Error> {
        self.take_pod_off_node(node, pod, how, jobs).await
    }

    async fn detach_pod(&self, node: &Node, pod: &LivePod) -> Result<(), Error> {
        detach::detach(&self.context.cluster, &self.context.writer, pod, self.read_clock().now).await?;
        self.report_detached(node, pod);
        Ok(())
    }

    async fn reattach_pod(&self, pod: &Key) -> Result<(), Error> {
        if detach::reattach(&self.context.cluster, &self.context.writer, pod.borrowed()).await? {
            tracing::info!(%pod, "the pod was given back to its ReplicaSet");
        }
        Ok(())
    }

    async fn check_provider(
        &self,
        provider: &Provider,
        machine: &Machine,
        reason: DueReason,
    ) -> Result<Option<String>, Error> {
        self.providers.check(provider, machine, reason).await
    }

    async fn call_provider(&self, provider: &Provider, policy: &str, request: &ProviderRequest) -> ProviderReply {
        // The caches may have become unreliable since the step was decided.
        let request = ProviderRequest { may_begin: request.may_begin && self.is_reliable(), ..request.clone() };
        self.providers.call(provider, policy, &request).await
    }

    async fn run_gate(&self, gate: &Gate, policy: &str, run: &ProviderRequest, timeout: Duration) -> OperationStatus {
        self.providers.run_gate(gate, policy, run, timeout).await
    }

    async fn keep_record(&self, record: NodeDisruption, change: RecordChange) {
        self.note_record(record, change).await;
    }

    async fn notify(&self, notice: Notice<'_, Self>) {
        match notice {
            Notice::Stepped { managed_node, policy, node, action, after } => {
                let Object(managed_node) = managed_node;
                tracing::debug!(?action, "the node's disruption took a step");
                self.report_step(managed_node, policy.map(|Object(policy)| &**policy), after);
                if let (Some(node), Some(after)) = (node, after) {
                    self.report_blockers(node, &managed_node.status.blocked_by, &after.blocked_by).await;
                }
            }
            Notice::Assessed { node, before, after } => {
                self.report_due(node, before, after);
                self.report_blockers(node, &before.blocked_by, &after.blocked_by).await;
            }
            Notice::PolicyUpdated { policy, after } => self.report_policy_changes(&policy.0, after),
            Notice::PolicyNotUpdated { policy, finding } => self.report_unwritten_status(&policy.0, finding),
            Notice::RefusalNotStored { name, node_uid, message } => self.report_refusal(name, node_uid, message),
            Notice::ProviderChanged => self.inspect_now.notify_one(),
        }
    }
}
