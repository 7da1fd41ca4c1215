//! Measures simulators as they bring 1,000 nodes and 10,000 bound pods to Ready.

use std::{
    collections::BTreeMap,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use nodekeep_testkit::{ControlPlane, Controller, Daemon, Metrics, Program, Tool, Usage, eventually_within};
use serde_json::Value;

use super::{
    Flags, Peer,
    dataset::{self, Dataset},
    watchers::until_idle,
};

pub(super) const NODES: usize = 1000;
const LEASE_PERIOD: SignedDuration = SignedDuration::from_secs(10);

pub(super) async fn run(binaries: &Path, flags: &Flags) -> Result<()> {
    let ours = measure(|plane| Ok(Controller::start(binaries, Program::Simulator, &plane.kubeconfig(), &[])?.daemon));
    let mut rows = vec![format!("| simulator | {} |", ours.await?)];
    for (_, path) in flags.peers.iter().filter(|(peer, _)| *peer == Peer::Kwok) {
        let stages = flags.kwok_stages.iter().map(|file| format!("--config={}", file.display()));
        let common =
            ["--manage-all-nodes", "--node-lease-duration-seconds=40", "--cidr=198.18.0.0/16"].map(String::from);
        let theirs = measure(|plane| {
            let flags: Vec<_> = common
                .into_iter()
                .chain(stages)
                .chain([format!("--kubeconfig={}", plane.kubeconfig().display())])
                .collect();
            Daemon::start(path, &flags, &[("HOME", &plane.dir().to_string_lossy())], plane.dir().join("kwok.log"))
        });
        rows.push(format!("| kwok | {} |", theirs.await?));
    }
    println!(
        "\n| | s to Ready | peak MiB | CPU s | API writes | latest Lease, s |\n|---{}|\n{}",
        "|--:".repeat(5),
        rows.join("\n")
    );
    Ok(())
}

async fn measure(start: impl FnOnce(&ControlPlane) -> Result<Daemon>) -> Result<String> {
    let (plane, _data) = dataset::start(Dataset::Unstarted, NODES).await?;
    until_idle(plane.daemon(Tool::ApiServer)?).await?;
    let writes_before = writes(&plane).await?;
    let started = Instant::now();
    let daemon = start(&plane)?;
    let all_running = eventually_within(Duration::from_secs(900), "every pod runs", async || {
        ensure!(
            plane
                .api
                .list(
                    "/api/v1/pods?fieldSelector=status.phase=Pending&limit=1\
                     &resourceVersion=1&resourceVersionMatch=NotOlderThan"
                )
                .await?
                .is_empty()
        );
        Ok(())
    });
    let mut renewals = Renewals { started: Timestamp::now(), last: BTreeMap::new(), longest_gap: SignedDuration::ZERO };
    tokio::select! {
        outcome = all_running => outcome.with_context(|| daemon.last_words())?,
        outcome = renewals.follow(&plane) => outcome?,
    }
    let took = started.elapsed();
    let usage = Usage::of(daemon.id())?;
    let latest = renewals.latest(Timestamp::now());
    let writes = writes(&plane).await? - writes_before;

    drop(daemon);
    for (kind, expected) in [("nodes", NODES), ("pods", NODES * Dataset::Unstarted.pods_per_node())] {
        let rows = plane.kubectl(&["get", kind, "--all-namespaces", "--no-headers"]).await?;
        let is_ready = |word: &str| word == "Ready" || word.split_once('/').is_some_and(|(ready, all)| ready == all);
        ensure!(rows.split_whitespace().filter(|word| is_ready(word)).count() == expected, "not all {kind} are Ready");
    }
    let figures = [took.as_secs_f64(), usage.peak_mib, usage.cpu.as_secs_f64()].map(|figure| format!("{figure:.1}"));
    // The control plane must stop before its data is removed.
    drop(plane);
    Ok(format!("{} | {writes} | {:.1}", figures.join(" | "), latest.as_secs_f64()))
}

async fn writes(plane: &ControlPlane) -> Result<f64> {
    Ok(super::watchers::writes(&Metrics::parse(&plane.api.text("/metrics").await?)?, None))
}

struct Renewals {
    started: Timestamp,
    last: BTreeMap<String, Timestamp>,
    longest_gap: SignedDuration,
}

impl Renewals {
    /// Watches the nodes' Leases and records their renewals. It returns only on an error.
    async fn follow(&mut self, plane: &ControlPlane) -> Result<()> {
        let mut watch = plane
            .api
            .stream("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases?watch=true&resourceVersion=0")
            .await?;
        let mut pending = Vec::new();
        loop {
            pending.extend(watch.chunk().await?.context("the watch of Leases ended")?);
            while let Some(end) = pending.iter().position(|byte| *byte == b'\n') {
                let event: Value = serde_json::from_slice(pending.drain(..=end).as_slice())?;
                let field =
                    |pointer| event.pointer(pointer).and_then(Value::as_str).context("the event holds no Lease");
                // A renewal counts when it arrives, and not at the time that is written in the Lease.
                let now = Timestamp::now();
                let before = self.last.insert(field("/object/metadata/name")?.into(), now);
                self.longest_gap = self.longest_gap.max(now.duration_since(before.unwrap_or(self.started)));
            }
        }
    }

    /// Returns the longest time by which a renewal was overdue. A node's first Lease is due one period after the start.
    fn latest(&self, now: Timestamp) -> SignedDuration {
        let longest = self.last.values().map(|last| now.duration_since(*last)).fold(self.longest_gap, Ord::max);
        (longest - LEASE_PERIOD).max(SignedDuration::ZERO)
    }
}
