//! Lifts our marks with no controller running. It needs nothing but the Nodes.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, bail};
use http::StatusCode;
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use nodekeep_api::{NodePhase, Reservation};
use nodekeep_client::{Cluster, Error, Feed, Kind, Writer};
use nodekeep_fleet::{Key, Text, wire};
use nodekeep_policy::disruption::{Marking, released, takes_orders};
use tokio::time::{Instant, sleep};

use crate::{
    live::{self, LiveNode},
    world::{Policy, Record, is_about},
};

const ATTEMPTS: usize = 10;
/// A pod that takes longer is on a dead node, and has long lost the Lease.
const STOPPING: Duration = Duration::from_secs(60);

/// Which nodes to release.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// Not those that are drained already: their machines may be going at this moment.
    BeforeRemoval,
    /// Every one.
    All,
}

enum Fate {
    Lifted,
    /// The controller removes the machine that it added, if it runs.
    Surged,
    /// The controller follows what the provider has begun, if it runs.
    Ordered,
    Kept,
    /// The node may be in any phase, and its machine may be going.
    Unreadable,
    Failed(Error),
}

/// What became of each node that had marks.
pub struct Released(BTreeMap<Text, Fate>);

impl Released {
    /// A line for each.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        let line = |(node, fate): (&Text, &Fate)| match fate {
            Fate::Lifted => format!("node/{node} released"),
            Fate::Surged => {
                format!("node/{node} released; a machine added for it is left over until the controller runs")
            }
            Fate::Ordered => {
                format!("node/{node} released; if its provider has begun to end the machine, that goes on")
            }
            Fate::Kept => {
                format!("node/{node} stays cordoned: it is drained and waits to be removed. --all releases it too")
            }
            Fate::Unreadable => format!(
                "node/{node} is left alone: the status of its ManagedNode cannot be read. Use the version of nodekeep \
                 that wrote it"
            ),
            Fate::Failed(error) => format!("node/{node} could not be released: {error}"),
        };
        self.0.iter().map(line).chain(self.0.is_empty().then(|| "no node has our marks".into()))
    }

    /// An error if any node could not be released.
    pub fn into_result(self) -> Result<()> {
        match self.0.values().filter(|fate| matches!(fate, Fate::Failed(_))).count() {
            0 => Ok(()),
            failed => bail!("our marks are still on {failed} of {} nodes", self.0.len()),
        }
    }
}

/// Backs out of disruptions, and lifts the soft taints.
pub async fn release(cluster: &Cluster, writer: &Writer, reach: Reach) -> Result<Released> {
    let (nodes, _) = Feed::<wire::Node>::new(cluster).list_live().await.context("cannot list nodes")?;
    let marked = nodes.into_iter().filter(|node| !Marking::None.is_on(node)).map(|node| (node.name, None));
    // A controller that is still running may be about to mark these.
    let policies = match Feed::<Policy>::new(cluster).list_live().await {
        Err(error) if error.is_not_served() => Vec::new(),
        listed => listed.context("cannot list DisruptionPolicies")?.0,
    };
    let reserved = policies.iter().flat_map(|policy| &policy.status.ledger.reservations);
    let nodes: BTreeMap<_, _> = marked.chain(reserved.map(|held| (Text::from(&held.node), Some(held)))).collect();
    let mut fates = BTreeMap::new();
    for (name, reservation) in nodes {
        let mut outcome = Ok(None);
        for _ in 0..ATTEMPTS {
            outcome = release_node(cluster, writer, &name, reservation, reach).await;
            if !outcome.as_ref().is_err_and(Error::is_stale) {
                break;
            }
        }
        fates.extend(outcome.unwrap_or_else(|error| Some(Fate::Failed(error))).map(|fate| (name, fate)));
    }
    Ok(Released(fates))
}

/// `None` if the node has gone.
async fn release_node(
    cluster: &Cluster,
    writer: &Writer,
    name: &str,
    reservation: Option<&Reservation>,
    reach: Reach,
) -> Result<Option<Fate>, Error> {
    let record = match live::get::<Record>(cluster, name).await {
        Err(error) if error.is_not_served() => None,
        record => record?,
    };
    let Some(live) = LiveNode::read(cluster, name).await? else { return Ok(None) };
    let record = record.filter(|record| is_about(record, &live.node));
    if record.as_ref().is_some_and(|record| record.status_error.is_some()) {
        return Ok(Some(Fate::Unreadable));
    }
    if reach == Reach::BeforeRemoval && record.as_ref().is_some_and(|record| record.status.phase == NodePhase::Removing)
    {
        return Ok(Some(Fate::Kept));
    }
    live.mark(writer, Marking::None).await?;
    let Some(record) = record else { return Ok(Some(Fate::Lifted)) };
    match &record.status.disruption {
        Some(disruption) if record.status.phase == NodePhase::Removing && takes_orders(&disruption.provider) => {
            return Ok(Some(Fate::Ordered));
        }
        Some(disruption) if disruption.surge.is_some() => return Ok(Some(Fate::Surged)),
        _ => {}
    }
    let unstarted = reservation.filter(|held| *held.node_uid == *live.node.uid && !record.status.has_given_up(held));
    let begun = record.status.disruption.as_ref().map(|disruption| disruption.started_at);
    if let Some(started_at) = begun.or(unstarted.map(|held| held.started_at)) {
        match writer.set_status(&record, &released(&record.status, started_at, Timestamp::now())).await {
            // The controller comes to the same end when it sees the Node, or the pause.
            Err(error) if error.is(StatusCode::FORBIDDEN) => {}
            outcome => outcome?,
        }
    }
    Ok(Some(Fate::Lifted))
}

/// Scales a Deployment to zero, and waits for its pods to end.
pub(crate) async fn stop(cluster: &Cluster, writer: &Writer, deployment: &Key) -> Result<()> {
    let (kind, cannot) = (Kind::of::<Deployment>(), || format!("cannot stop Deployment {deployment}"));
    let Some(scale) = cluster.scale(&kind, deployment.borrowed()).await.with_context(cannot)? else {
        tracing::warn!("Deployment {deployment} does not exist");
        return Ok(());
    };
    writer.scale(&kind, deployment.borrowed(), 0).await.with_context(cannot)?;
    let deadline = Instant::now() + STOPPING;
    loop {
        let pods = Feed::<wire::Pod>::new(cluster).in_namespace(&deployment.namespace).labelled(&scale.status.selector);
        let (mut pods, _) = pods.list_live().await.with_context(cannot)?;
        pods.retain(|pod| !(pod.phase.is_finished() || pod.terminating && Instant::now() > deadline));
        match pods.first() {
            None => return Ok(()),
            Some(pod) if Instant::now() > deadline => bail!("{}: pod {} still runs", cannot(), pod.name),
            Some(_) => sleep(Duration::from_millis(500)).await,
        }
    }
}
