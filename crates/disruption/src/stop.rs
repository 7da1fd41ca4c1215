//! Stops the controller's own Deployment, before an uninstall releases the nodes.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::apps::v1::Deployment;
use nodekeep_client::{Cluster, Feed, Kind, Writer};
use nodekeep_fleet::{Key, wire};
use tokio::time::{Instant, sleep};

/// A pod that is still terminating after this long is on a dead node, and lost the Lease long ago.
const TIMEOUT: Duration = Duration::from_secs(60);

/// Scales a Deployment to zero, and waits for its pods to end.
pub(crate) async fn stop(cluster: &Cluster, writer: &Writer, deployment: &Key) -> Result<()> {
    let kind = Kind::of::<Deployment>();
    let cannot_stop = || format!("cannot stop Deployment {deployment}");
    let Some(scale) = cluster.scale(&kind, deployment.borrowed()).await.with_context(cannot_stop)? else {
        tracing::warn!("Deployment {deployment} does not exist");
        return Ok(());
    };
    writer.scale(&kind, deployment.borrowed(), 0).await.with_context(cannot_stop)?;
    let deadline = Instant::now() + TIMEOUT;
    loop {
        let feed = Feed::<wire::Pod>::new(cluster).in_namespace(&deployment.namespace).labelled(&scale.status.selector);
        let (pods, _) = feed.list_live().await.with_context(cannot_stop)?;
        let is_late = Instant::now() > deadline;
        match pods.iter().find(|pod| !(pod.phase.is_finished() || (pod.terminating && is_late))) {
            None => return Ok(()),
            Some(pod) if is_late => bail!("{}: pod {} still runs", cannot_stop(), pod.name),
            Some(_) => sleep(Duration::from_millis(500)).await,
        }
    }
}
