//! Plays the cloud for one SimulatedNodeGroup.

mod plan;

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use nodekeep_api::{Observed, Readiness, Reason, SimulatedNodeGroupSpec, SimulatedNodeGroupStatus, marks};
use nodekeep_client::{Error, Next, Wire as _};
use nodekeep_fleet::{Key, Text};
use serde_json::{Map, Value, json};

use self::plan::{Expendability, Member};
use crate::{
    controller::Controller,
    lease::lease_key,
    node::{self, Fault, Node},
    world::{Group, World},
};

const ZONE: &str = "topology.kubernetes.io/zone";
/// The most nodes that one pass adds or removes, so that a change of mind takes effect soon.
const BATCH: usize = 200;
/// How long a node that we have asked for counts without being seen.
const PATIENCE: Duration = Duration::from_secs(15);

/// Nodes that we have asked for and the feed has not brought yet.
/// Without them, a lagging cache would have us ask again.
#[derive(Default)]
pub(crate) struct Expected(BTreeMap<Text, Expectation>);

struct Expectation {
    group_uid: Box<str>,
    zone: Option<String>,
    since: Instant,
}

impl Expected {
    pub(crate) fn arrived(&mut self, node: &Text) {
        self.0.remove(node);
    }
}

#[derive(Default)]
struct Plan {
    add: Vec<(Text, Option<String>)>,
    remove: Vec<Arc<Node>>,
    nodes: usize,
    ready: usize,
    is_unsettled: bool,
}

fn expendability(world: &World, node: &Node) -> Expendability {
    match world.leases.get(&lease_key(&node.name)).and_then(|lease| lease.held_by_another_for()) {
        Some(_) => Expendability::Untouchable,
        None if node.fault == Some(Fault::Partition) => Expendability::Partitioned,
        None if node.cordoned || !node.is_ready() => Expendability::Idle,
        None => Expendability::Serving,
    }
}

fn plan(world: &mut World, name: &Text, group: Option<&Group>) -> Plan {
    world.expected.0.retain(|_, expectation| expectation.since.elapsed() < PATIENCE);
    let made_for_name = |node: &&Arc<Node>| node.group.as_ref().is_some_and(|owner| owner.name == *name);
    let owned = world.nodes.iter().filter(made_for_name).filter(|node| world.is_marked(node) && !node.terminating);
    let is_current = |uid: &str| group.is_some_and(|group| *group.header.uid == *uid);
    let (current, orphans): (Vec<_>, Vec<_>) =
        owned.partition(|node| node.group.iter().any(|owner| is_current(&owner.uid)));
    let orphans = orphans.into_iter().filter(|node| expendability(world, node) > Expendability::Untouchable);
    let mut plan = Plan {
        remove: orphans.take(BATCH).cloned().collect(),
        nodes: current.len(),
        ready: current.iter().filter(|node| node.is_ready()).count(),
        ..Plan::default()
    };
    let Some((group, Ok(spec))) = group.map(|group| (group, &group.spec)) else { return plan };

    let seen = current.iter().map(|node| Member {
        expendability: expendability(world, node),
        created: node.created,
        zone: node.labels.value(ZONE),
        id: &node.name,
    });
    let coming = world.expected.0.iter().filter(|(_, expectation)| is_current(&expectation.group_uid));
    let coming = coming.map(|(id, Expectation { zone, .. })| Member {
        expendability: Expendability::Untouchable,
        created: Timestamp::MAX,
        zone: zone.as_deref(),
        id,
    });
    let members: Vec<_> = seen.chain(coming).collect();
    let (have, want) = (members.len(), usize::try_from(spec.replicas).unwrap_or_default());
    plan.is_unsettled = plan.nodes != want;
    let zones = plan::additions(&members, &spec.zones, want.saturating_sub(have).min(BATCH));
    plan.add = zones.into_iter().map(|zone| (new_name(name), zone.map(String::from))).collect();
    let surplus = plan::removals(members, &spec.zones, have.saturating_sub(want).min(BATCH));
    plan.remove.extend(surplus.into_iter().filter_map(|name| world.node(name).cloned()));

    for (node, zone) in &plan.add {
        let expectation =
            Expectation { group_uid: group.header.uid.clone(), zone: zone.clone(), since: Instant::now() };
        world.expected.0.insert(node.clone(), expectation);
    }
    plan
}

fn new_name(group: &str) -> Text {
    let suffix: String = std::iter::repeat_with(|| fastrand::digit(36)).take(8).collect();
    Text::from(&format!("{group}-{suffix}"))
}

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
        let group = self.world.lock().groups.get(&key).cloned();
        // Whoever deletes it has chosen whether its nodes go with it.
        if group.as_ref().is_some_and(|group| group.header.terminating) {
            return Ok(Next::OnChange);
        }
        let plan = plan(&mut self.world.lock(), name, group.as_deref());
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
        removed.and(added).map(|()| if plan.is_unsettled { Next::After(PATIENCE) } else { Next::OnChange })
    }

    async fn add_nodes(&self, group: &Group, nodes: &[(Text, Option<String>)]) -> Result<(), Error> {
        let Ok(spec) = &group.spec else { return Ok(()) };
        let create = async |(name, zone): &(Text, Option<String>)| {
            let outcome = self.create_node(name, new_node(group, spec, name, zone.as_deref())).await;
            // Without a reply, the node may yet appear.
            if outcome.as_ref().is_err_and(|error| !matches!(error, Error::Unreachable(_))) {
                self.world.lock().expected.arrived(name);
            }
            outcome
        };
        // One first: a template that the API server refuses would fail them all.
        let Some((first, rest)) = nodes.split_first() else { return Ok(()) };
        if let Err(error) = create(first).await {
            rest.iter().for_each(|(name, _)| self.world.lock().expected.arrived(name));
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
    if plan.is_unsettled || plan.ready < plan.nodes {
        Err(Reason::NodesNotReady.because(count))
    } else {
        Ok(Reason::Reconciled.because(count))
    }
}
