//! Plays the cloud for one SimulatedNodeGroup.

mod balance;
mod plan;

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use nodekeep_api::{Observed, Readiness, Reason, SimulatedNodeGroupSpec, SimulatedNodeGroupStatus, marks};
use nodekeep_client::{Error, Next, Wire as _};
use nodekeep_fleet::{Key, Text};
use serde_json::{Map, Value, json};

pub(crate) use self::plan::PendingCreates;
use self::plan::{PENDING_CREATE_TIMEOUT, Plan, ZONE, plan};
use crate::{
    controller::Controller,
    node::{self, Node},
    state::Group,
};

fn new_node(group: &Group, spec: &SimulatedNodeGroupSpec, name: &str, zone: Option<&str>) -> Map<String, Value> {
    let template = &spec.template;
    let mut labels = template.labels.clone();
    labels.insert(marks::SIMULATED_GROUP.into(), group.header.key.name.to_string());
    labels.extend(zone.map(|zone| (ZONE.into(), zone.into())));
    let mut annotations = template.annotations.clone();
    annotations.insert(marks::BOOT_TIME.into(), spec.boot_time.to_string());
    Map::from_iter([
        (
            "metadata".into(),
            json!({"labels": labels, "annotations": annotations, "ownerReferences": [group.as_owner()]}),
        ),
        ("spec".into(), json!({"providerID": format!("simulated:///{name}"), "taints": template.taints})),
        (
            "status".into(),
            json!({"capacity": template.capacity, "allocatable": template.capacity, "nodeInfo": template.node_info}),
        ),
    ])
}

impl Controller {
    pub(crate) async fn reconcile_group(&self, name: &Text) -> Result<Next, Error> {
        let key = Key::cluster(name);
        let group = self.state.lock().groups.get(&key).cloned();
        // Whoever deletes it has chosen whether its nodes go with it.
        if group.as_ref().is_some_and(|group| group.header.terminating) {
            return Ok(Next::OnChange);
        }
        let plan = plan(&mut self.state.lock(), name, group.as_deref());
        let removed = self.remove_nodes(&key, group.as_deref(), &plan.remove).await;
        let Some(group) = group else { return removed.map(|()| Next::OnChange) };
        let added = self.add_nodes(&group, &plan.add).await;

        let (generation, mut conditions) = (group.header.generation, group.status.conditions.clone());
        conditions
            .set_ready(readiness(&group, &plan, added.as_ref().err()), Observed { at: Timestamp::now(), generation });
        let status = SimulatedNodeGroupStatus {
            observed_generation: generation,
            conditions,
            replicas: plan.nodes.try_into().unwrap_or(i32::MAX),
            ready_replicas: plan.ready.try_into().unwrap_or(i32::MAX),
            selector: format!("{}={name}", marks::SIMULATED_GROUP),
        };
        self.shell.writer.set_status(&group, &status).await?;
        removed.and(added).map(|()| if plan.is_resizing { Next::After(PENDING_CREATE_TIMEOUT) } else { Next::OnChange })
    }

    async fn add_nodes(&self, group: &Group, nodes: &[(Text, Option<String>)]) -> Result<(), Error> {
        let Ok(spec) = &group.spec else { return Ok(()) };
        let create = async |(name, zone): &(Text, Option<String>)| {
            let outcome = self.create_node(name, new_node(group, spec, name, zone.as_deref())).await;
            // Without a reply, the node may yet appear.
            if outcome.as_ref().is_err_and(|error| !matches!(error, Error::Unreachable(_))) {
                self.state.lock().pending_creates.remove(name);
            }
            outcome
        };
        // One first: a template that the API server refuses would fail them all.
        let Some((first, rest)) = nodes.split_first() else { return Ok(()) };
        if let Err(error) = create(first).await {
            rest.iter().for_each(|(name, _)| self.state.lock().pending_creates.remove(name));
            return Err(error);
        }
        self.all(rest.iter().map(create)).await
    }

    async fn remove_nodes(&self, key: &Key, group: Option<&Group>, nodes: &[Arc<Node>]) -> Result<(), Error> {
        if nodes.is_empty() {
            return Ok(());
        }
        self.shell.cluster.confirm(&Group::kind(), key.borrowed(), group.map(|group| &group.header)).await?;
        self.all(nodes.iter().map(async |node| self.shell.writer.delete(&node::Wire::kind(), node.seen()).await)).await
    }

    /// Runs every write, and gives the first error.
    async fn all(&self, writes: impl Iterator<Item: Future<Output = Result<(), Error>>>) -> Result<(), Error> {
        stream::iter(writes)
            .buffer_unordered(self.flags.workers.into())
            .fold(Ok(()), async |all, one| all.and(one))
            .await
    }
}

fn readiness(group: &Group, plan: &Plan, failure: Option<&Error>) -> Readiness {
    let spec = group.spec.as_ref().map_err(|fault| Reason::InvalidSpec.because(fault))?;
    if let Some(refusal) = failure.filter(|error| error.is_rejection()) {
        // Without the node's name, which differs at each attempt.
        let refusal = refusal.to_string();
        let cause = refusal.split_once("\" is ").map_or(refusal.as_str(), |(_, cause)| cause);
        return Err(Reason::WriteFailed.because(format!("a Node from spec.template is refused: {cause}")));
    }
    let count = format!("{} of {} nodes are Ready", plan.ready, spec.replicas);
    if plan.is_resizing || plan.ready < plan.nodes {
        Err(Reason::NodesNotReady.because(count))
    } else {
        Ok(Reason::Reconciled.because(count))
    }
}
