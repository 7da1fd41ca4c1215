//! The live reads that each step of a node is decided by.

use std::collections::BTreeMap;

use nodekeep_api::{EvictedWorkload, NodePhase};
use nodekeep_client::{Cluster, Error};
use nodekeep_fleet::{Text, Unreadable};
use nodekeep_policy::disruption::{LivePod, WantedPods, machine_of, owners_behind_closed_budgets, short_of_pods};

use crate::{
    controller::Controller,
    live::{self, LiveNode},
    world::{Policy, Record, policy_of},
};

/// One node's affairs, as the API server has them now.
pub(super) struct Reading {
    pub(super) record: Record,
    pub(super) node_uid: String,
    pub(super) policy: Option<Policy>,
    pub(super) own: Premises,
    /// The node that its surge has added.
    pub(super) newcomer: Premises,
    pub(super) objection: Option<String>,
    pub(super) wanted: BTreeMap<EvictedWorkload, WantedPods>,
}

/// A node and its pods, as they are now.
#[derive(Default)]
pub(super) struct Premises {
    pub(super) node: Option<LiveNode>,
    pub(super) pods: Vec<LivePod>,
    pub(super) unreadable: Vec<Unreadable>,
}

impl Premises {
    /// Empty if the node has gone, or is a later one of that name.
    async fn read(cluster: &Cluster, name: &str, uid: &str) -> Result<Self, Error> {
        let Some(node) = LiveNode::read(cluster, name).await?.filter(|live| *live.node.uid == *uid) else {
            return Ok(Self::default());
        };
        let (pods, unreadable) = live::pods_on(cluster, name).await?;
        Ok(Self { node: Some(node), pods, unreadable })
    }
}

impl Controller {
    pub(super) async fn read(&self, name: &Text) -> Result<Option<Reading>, Error> {
        let cluster = &self.shell.cluster;
        let Some(record) = live::get::<Record>(cluster, name).await? else { return Ok(None) };
        if record.status_error.is_some() {
            return Err(Error::Outdated(format!("ManagedNode {name}")));
        }
        let Ok(node_uid) = record.spec.as_ref().map(|spec| spec.node_uid.clone()) else { return Ok(None) };
        let policy = match policy_of(&record) {
            Some(policy) => live::get::<Policy>(cluster, policy).await?,
            None => None,
        };
        let own = Premises::read(cluster, name, &node_uid).await?;
        let surging = record.status.disruption.as_ref().filter(|_| record.status.phase == NodePhase::Surging);
        let newcomer = match surging.and_then(|disruption| disruption.surge.as_ref()?.machine.as_ref()) {
            Some(machine) => Premises::read(cluster, &machine.node, &machine.node_uid).await?,
            None => Premises::default(),
        };
        let objection = self.objection(&record, policy.as_ref(), own.node.as_ref()).await?;
        let owners = match (record.status.phase, &record.status.disruption) {
            (NodePhase::Active, _) => owners_behind_closed_budgets(&self.state.lock().world.budgets, &own.pods),
            (NodePhase::Recovering, Some(disruption)) => {
                short_of_pods(&self.state.lock().world.fleet, name, disruption)
            }
            _ => Vec::new(),
        };
        let mut wanted = BTreeMap::new();
        for workload in owners {
            // An owner that cannot be read is awaited, until that is late.
            match live::wanted_by(cluster, &workload).await {
                Ok(pods) => drop(wanted.insert(workload, pods)),
                Err(error) => {
                    tracing::warn!(%error, "cannot read {} {}/{}", workload.kind, workload.namespace, workload.name)
                }
            }
        }
        Ok(Some(Reading { record, node_uid, policy, own, newcomer, objection, wanted }))
    }

    /// Until the drain begins, the provider is asked whether it would take the node.
    async fn objection(
        &self,
        record: &Record,
        policy: Option<&Policy>,
        node: Option<&LiveNode>,
    ) -> Result<Option<String>, Error> {
        let surged = record.status.disruption.as_ref().filter(|disruption| {
            let awaits_drain = disruption.surge.as_ref().is_some_and(|it| it.machine.is_some() && it.undo.is_none());
            awaits_drain && record.status.phase == NodePhase::Surging
        });
        let of_policy = policy.and_then(|policy| policy.spec.as_ref().ok()?.provider.as_ref());
        let provider = surged.map(|it| &it.provider).or(of_policy.filter(|_| record.status.phase <= NodePhase::Marked));
        let held =
            policy.zip(node).and_then(|(policy, live)| record.status.slot_in(&policy.status.ledger, &live.node.uid));
        let (Some(provider), Some(held), Some(live)) = (provider, held, node) else { return Ok(None) };
        let objection = self.providers.objection(provider, &machine_of(&live.node), held.reason).await?;
        if objection.is_some() && surged.is_none() {
            // Or the planner would start one node after another on its older findings.
            self.inspection_due.notify_one();
        }
        Ok(objection)
    }
}
