//! The reference fleet as etcd data. The fleet is loaded once through the API server, which adds defaults and
//! managedFields, and the data is cached for later runs.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use nodekeep_api::marks;
use nodekeep_testkit::{
    ControlPlane, Options, available_mib, cache_dir, kubernetes_version,
    reference::{self, PODS_PER_NODE},
};
use serde_json::Value;
use tempfile::TempDir;

const MAX_NODES: usize = 2000;
/// For 1,000 nodes, the API server needs 3.5 GiB. etcd and the largest peer together need as much again.
const MIB_PER_NODE: f64 = 7.0;
const WRITERS: usize = 16;

/// The state in which the fleet is loaded.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Dataset {
    /// The nodes are Ready, and the pods are running.
    Running,
    /// The nodes are annotated for a simulator, and have fewer pods. No node or pod has started.
    Unstarted,
}

impl Dataset {
    pub(super) fn pods_per_node(self) -> usize {
        if self == Self::Running { PODS_PER_NODE } else { 10 }
    }

    fn node(self, number: usize) -> Value {
        let mut node = reference::node(number);
        if self == Self::Unstarted {
            node.get_mut("status").and_then(Value::as_object_mut).map(|status| status.remove("conditions"));
            let annotations = node.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut);
            annotations.map(|annotations| annotations.insert(marks::SIMULATED.into(), "true".into()));
        }
        node
    }

    fn pod(self, number: usize) -> Value {
        let mut pod = reference::pod(number / self.pods_per_node() * PODS_PER_NODE + number % self.pods_per_node());
        if self == Self::Unstarted
            && let Some(fields) = pod.as_object_mut()
        {
            fields.remove("status");
        }
        pod
    }
}

pub(super) fn check_room(nodes: usize) -> Result<()> {
    refuse_oversize(nodes, available_mib()?)
}

fn refuse_oversize(nodes: usize, available_mib: f64) -> Result<()> {
    ensure!(
        (1..=MAX_NODES).contains(&nodes),
        "choose 1 to {MAX_NODES} nodes; the in-memory suite measures larger fleets"
    );
    let needed = 1000.0 + MIB_PER_NODE * nodes as f64;
    ensure!(
        needed <= available_mib,
        "{nodes} nodes need {needed:.0} MiB of memory, and {available_mib:.0} MiB is available"
    );
    Ok(())
}

/// Starts a control plane on a temporary copy of the fleet's data.
pub(super) async fn start(dataset: Dataset, nodes: usize) -> Result<(ControlPlane, TempDir)> {
    let folder = cache_dir()?.join("fleets");
    fs::create_dir_all(&folder)?;
    let kept = folder.join(format!("{nodes}-{dataset:?}-on-{}", kubernetes_version()));
    let scratch = tempfile::tempdir_in(&folder)?;
    let data = scratch.path().join("etcd");
    if !kept.exists() {
        load(dataset, nodes, data.clone()).await?;
        fs::rename(&data, &kept)?;
    }
    copy(&kept, &data)?;
    let plane = ControlPlane::start(Options { etcd_data: Some(data), ..Options::default() }).await?;
    plane.install_crds().await?;
    Ok((plane, scratch))
}

async fn load(dataset: Dataset, nodes: usize, data: PathBuf) -> Result<()> {
    eprintln!("loading {nodes} nodes and {} pods; later runs reuse them", nodes * dataset.pods_per_node());
    let plane = ControlPlane::start(Options { etcd_data: Some(data), ..Options::default() }).await?;
    let api = &plane.api;
    for namespace in reference::namespaces() {
        api.create_namespace(&namespace).await?;
    }
    let numbers = |count| stream::iter(0..count).map(Ok);
    numbers(nodes)
        .try_for_each_concurrent(WRITERS, async |n| api.create("/api/v1/nodes", &dataset.node(n)).await.map(drop))
        .await?;
    numbers(nodes * dataset.pods_per_node())
        .try_for_each_concurrent(WRITERS, async |i| api.create_pod(&dataset.pod(i)).await.map(drop))
        .await
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    ensure!(Command::new("cp").arg("-a").args([from, to]).status()?.success(), "cannot copy {}", from.display());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_that_does_not_fit_is_refused() {
        let fits = |nodes, mib| refuse_oversize(nodes, mib).is_ok();
        assert_eq!(
            [fits(1000, 9000.0), fits(1000, 7000.0), fits(2001, 1e9), fits(0, 1e9)],
            [true, false, false, false]
        );
    }
}
