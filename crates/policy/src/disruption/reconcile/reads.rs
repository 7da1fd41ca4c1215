//! The objects that one step of a node in flight is decided from. They come from the cache, or from live reads.

use std::{collections::BTreeMap, sync::Arc};

use nodekeep_api::{Disruption, EvictedWorkload, Provider};
use nodekeep_fleet::{Node, Unreadable};

use super::{Backend, Cache, ManagedNodeObject, Notice, PolicyObject, cache::quote};
use crate::disruption::{
    LeaseReading, LivePod, WantedPods,
    lifecycle::{
        owners_behind_closed_budgets,
        replacement::awaits_replacement,
        state::{State, SurgeState},
    },
    machine_of, short_of_pods,
};

pub(super) struct Reads<B: Backend> {
    pub(super) managed_node: B::ManagedNode,
    pub(super) policy: Option<B::Policy>,
    /// This is `None` if the Node is gone, or a later Node has its name.
    pub(super) node: Option<NodeWithPods<B>>,
    pub(super) surge_node: Option<NodeWithPods<B>>,
    /// The node's Lease, if a repair may depend on it.
    pub(super) lease: Option<LeaseReading>,
    /// Why the provider would not take the node.
    pub(super) provider_blocker: Option<String>,
    /// Why the provider could not be asked that.
    pub(super) provider_error: Option<String>,
    pub(super) wanted_pods: BTreeMap<EvictedWorkload, WantedPods>,
}

pub(super) struct NodeWithPods<B: Backend> {
    object: ReadNode<B>,
    pub(super) pods: Vec<LivePod>,
    pub(super) unreadable_pods: Vec<Unreadable>,
}

enum ReadNode<B: Backend> {
    Cached(Arc<Node>),
    Live(B::Node),
}

impl<B: Backend> NodeWithPods<B> {
    fn cached(cache: &B::Cache, name: &str, uid: &str) -> Option<Self> {
        let host = cache.fleet().host(&name.into()).filter(|host| *host.node.uid == *uid)?;
        Some(Self {
            object: ReadNode::Cached(Arc::clone(host.node)),
            pods: host.pods().map(|pod| LivePod::from_cache(pod)).collect(),
            unreadable_pods: host.unreadable_pods().cloned().collect(),
        })
    }

    async fn read(backend: &B, name: &str, uid: &str) -> Result<Option<Self>, B::Error> {
        let Some(object) = backend.get_node(name).await?.filter(|node| *node.as_ref().uid == *uid) else {
            return Ok(None);
        };
        let (pods, unreadable_pods) = backend.list_pods(name).await?;
        Ok(Some(Self { object: ReadNode::Live(object), pods, unreadable_pods }))
    }

    pub(super) fn node(&self) -> &Node {
        match &self.object {
            ReadNode::Cached(node) => node,
            ReadNode::Live(node) => node.as_ref(),
        }
    }

    /// The Node as a write needs it. This fails for a cached Node, because nothing is written to one unless it was read live.
    pub(super) fn live(&self) -> Result<&B::Node, B::Error> {
        match &self.object {
            ReadNode::Cached(node) => Err(B::outdated(format!("Node {}", node.name))),
            ReadNode::Live(node) => Ok(node),
        }
    }
}

impl<B: Backend> Reads<B> {
    /// Returns `None` if the cache cannot stand in for live reads, as when it lacks the node's policy.
    pub(super) async fn cached(backend: &B, name: &str) -> Option<Self> {
        if !backend.is_reliable() {
            return None;
        }
        let mut reads = backend.with_cache(|cache, _| {
            let managed_node = cache.managed_node(name)?;
            let view = managed_node.view();
            let state = State::of(view.status);
            let may_lack_node = view.node_uid.is_empty() || cache.fleet().unreadable_node(&name.into()).is_some();
            if state == State::Active || state.surge_machine().is_some() || may_lack_node {
                return None;
            }
            let policy = cache.policy(view.policy?)?;
            let node = NodeWithPods::cached(cache, name, view.node_uid);
            Some(Self::new(managed_node, Some(policy), node))
        })?;
        reads.read_uncached(backend).await;
        Some(reads)
    }

    /// Returns `None` if the node has no usable ManagedNode.
    pub(super) async fn live(backend: &B, name: &str) -> Result<Option<Self>, B::Error> {
        let Some(managed_node) = backend.get_managed_node(name).await? else { return Ok(None) };
        let view = managed_node.view();
        if view.status_error.is_some() {
            return Err(B::outdated(format!("ManagedNode {name}")));
        }
        if view.node_uid.is_empty() {
            return Ok(None);
        }
        let policy = match view.policy {
            Some(policy) => backend.get_policy(policy).await?,
            None => None,
        };
        let node = NodeWithPods::read(backend, name, view.node_uid).await?;
        let surge_node = match State::of(view.status).surge_machine() {
            Some(machine) => NodeWithPods::read(backend, &machine.node, &machine.node_uid).await?,
            None => None,
        };
        let mut reads = Self { surge_node, ..Self::new(managed_node, policy, node) };
        match reads.check_provider(backend).await {
            Ok(blocker) => reads.provider_blocker = blocker,
            Err(error) => reads.provider_error = Some(format!("the provider cannot be checked: {}", quote(&error))),
        }
        reads.read_uncached(backend).await;
        Ok(Some(reads))
    }

    fn new(managed_node: B::ManagedNode, policy: Option<B::Policy>, node: Option<NodeWithPods<B>>) -> Self {
        let wanted_pods = BTreeMap::new();
        Self {
            managed_node,
            policy,
            node,
            surge_node: None,
            lease: None,
            provider_blocker: None,
            provider_error: None,
            wanted_pods,
        }
    }

    /// Reads what no cache holds, if the step depends on it.
    async fn read_uncached(&mut self, backend: &B) {
        let repairs = self.policy.as_ref().is_some_and(|it| it.spec().is_ok_and(|spec| spec.due.unhealthy.is_some()));
        if repairs && self.node.as_ref().is_some_and(|it| it.node().is_silent()) {
            self.lease = Some(backend.get_node_lease(self.managed_node.name()).await);
        }
        // An owner that cannot be read is taken to want as many pods as it had.
        for workload in backend.with_cache(|cache, _| self.owners_to_read(cache)) {
            if let Some(wanted) = backend.get_wanted_pods(&workload).await {
                self.wanted_pods.insert(workload, wanted);
            }
        }
    }

    pub(super) fn pods(&self) -> &[LivePod] {
        self.node.as_ref().map_or(&[], |node| &node.pods)
    }

    /// Asks the provider whether it would take the node, in the states that lead up to the drain.
    async fn check_provider(&self, backend: &B) -> Result<Option<String>, B::Error> {
        let view = self.managed_node.view();
        let (Some(provider), Some(policy), Some(node)) = (self.provider_to_check(), &self.policy, &self.node) else {
            return Ok(None);
        };
        let Some(slot) = view.status.slot_in(&policy.view().status.ledger, view.node_uid) else { return Ok(None) };
        let blocker = backend
            .check_provider(provider, &machine_of(node.node()), slot.reason.treated_as(view.status.repair()))
            .await?;
        // Without a new inspection, the planner would start one node after another only to have each aborted.
        if blocker.is_some() && self.surge_node.is_none() {
            backend.notify(Notice::ProviderChanged).await;
        }
        Ok(blocker)
    }

    fn provider_to_check(&self) -> Option<&Provider> {
        let status = self.managed_node.view().status;
        match State::of(status) {
            State::Active | State::Marked => self.policy.as_ref()?.spec().ok()?.provider.as_ref(),
            // The provider that added a machine will also remove one, even if the policy names another by now.
            State::Surging(SurgeState::Settling(_)) => Some(&status.disruption.as_ref()?.provider),
            State::Surging(_) | State::Undoing(_) | State::Draining | State::Removing | State::Recovering => None,
        }
    }

    /// Whether the policy's ledger has yet to name the node's replacement. Its workloads are not looked at until then.
    fn awaits_machine(&self, disruption: &Disruption) -> bool {
        let view = self.managed_node.view();
        let slot =
            self.policy.as_ref().and_then(|policy| view.status.slot_in(&policy.view().status.ledger, view.node_uid));
        awaits_replacement(disruption)
            && disruption.replaced_at.is_none()
            && slot.is_some_and(|slot| slot.replacement.is_none())
    }

    /// The owners whose number of wanted pods the step depends on.
    fn owners_to_read(&self, cache: &B::Cache) -> Vec<EvictedWorkload> {
        let status = self.managed_node.view().status;
        match (State::of(status), &status.disruption) {
            (State::Active, _) => owners_behind_closed_budgets(cache.budgets(), self.pods()),
            (State::Recovering, Some(disruption)) if !self.awaits_machine(disruption) => {
                short_of_pods(cache.fleet(), self.managed_node.name(), disruption)
            }
            _ => Vec::new(),
        }
    }
}
