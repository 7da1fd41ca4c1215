//! Runs the benchmarks. Figures can be compared only within one run.

mod dataset;
mod dumps;
mod endpoints;
mod network;
mod report;
mod rotation;
mod simulators;
mod subject;
mod tenants;
mod watchers;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use nodekeep_testkit::{Profile, Tool, binaries, cargo};
use tokio::process::Command;

use crate::tools;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// The suites to run [default: all]
    suites: Vec<Suite>,
    /// The sizes of the fleet that `watchers` loads into the API server
    #[arg(long, value_delimiter = ',', default_value = "100,1000")]
    nodes: Vec<usize>,
    /// Measure a peer's binary in the same run: kube-state-metrics, karpenter or kwok
    #[arg(long = "peer", value_name = "NAME=PATH", value_parser = peer)]
    peers: Vec<(Peer, PathBuf)>,
    /// Manifests to apply first, such as a peer's CRDs
    #[arg(long, value_name = "PATH")]
    apply: Vec<PathBuf>,
    /// The stage files to run kwok with
    #[arg(long, value_name = "FILE", num_args = 1..)]
    kwok_stages: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Suite {
    /// Measure whole processes that watch the reference fleet on a real API server
    Watchers,
    /// Measure simulators that bring 1,000 nodes and 10,000 pods to Ready
    Simulators,
    /// Measure the endpoints controller with 10,000 addresses to probe, beside the reference fleet
    Endpoints,
    /// Measure what a heavy ThirdPartyService does to a small one beside it
    Tenants,
    /// Measure a rotation of twelve nodes, beside a loop of kubectl drain
    Rotation,
    /// Measure fleets of up to 5,000 nodes, without an API server
    InMemory,
    /// Measure a complete preflight of up to 5,000 nodes, without an API server
    Preflight,
    /// Measure the plugin as it reads a dump, beside jq
    Dumps,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Peer {
    KubeStateMetrics,
    Karpenter,
    Kwok,
}

fn peer(text: &str) -> Result<(Peer, PathBuf)> {
    let (name, path) = text.split_once('=').context("write NAME=PATH")?;
    let peer = Peer::from_str(name, false).ok().context("the peer is unknown: see --help for the names")?;
    Ok((peer, std::fs::canonicalize(path).with_context(|| format!("cannot find {path}"))?))
}

pub(crate) async fn run(flags: Flags) -> Result<()> {
    let wanted = |suite| flags.suites.is_empty() || flags.suites.contains(&suite);
    if wanted(Suite::Watchers) {
        flags.nodes.iter().try_for_each(|nodes| dataset::check_room(*nodes))?;
        tools::ensure(&Tool::FOR_TESTS).await?;
        let binaries = binaries(Profile::Release)?;
        for nodes in &flags.nodes {
            watchers::run(*nodes, &binaries, &flags).await?;
        }
    }
    if wanted(Suite::Simulators) {
        dataset::check_room(simulators::NODES)?;
        tools::ensure(&Tool::FOR_TESTS).await?;
        simulators::run(&binaries(Profile::Release)?, &flags).await?;
    }
    if wanted(Suite::Endpoints) {
        dataset::check_room(endpoints::NODES)?;
        tools::ensure(&Tool::FOR_TESTS).await?;
        network::isolated("endpoints", &binaries(Profile::Release)?, endpoints::run).await?;
    }
    if wanted(Suite::Tenants) {
        tools::ensure(&Tool::FOR_TESTS).await?;
        network::isolated("tenants", &binaries(Profile::Release)?, tenants::run).await?;
    }
    if wanted(Suite::Rotation) {
        tools::ensure(&Tool::FOR_TESTS).await?;
        network::isolated("rotation", &binaries(Profile::Release)?, rotation::run).await?;
    }
    if wanted(Suite::Dumps) {
        dumps::run(&binaries(Profile::Release)?)?;
    }
    for (suite, arguments) in [(Suite::InMemory, None), (Suite::Preflight, Some("preflight"))] {
        if wanted(suite) {
            let mut cargo = Command::from(cargo());
            cargo.args(["run", "--quiet", "--profile=dist", "--bin=nodekeep-bench"]).args(arguments).kill_on_drop(true);
            ensure!(cargo.status().await?.success(), "an in-memory benchmark failed");
        }
    }
    Ok(())
}
