//! The project's own tasks. Run them as `cargo xtask TASK`.

mod bench;
mod charts;
mod conformance;
mod crds;
mod demo;
mod generated;
mod tools;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::generated::Mode;

/// The project's own tasks
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Find or install etcd, the Kubernetes control plane, kubectl and helm
    Tools,
    /// Write crds/ from the Rust types
    Crds(Mode),
    /// Copy the CRDs and the shared templates into the subcharts; with --check, lint the charts too
    Charts(Mode),
    /// Run the controllers on a local control plane until Ctrl-C
    Demo(demo::Flags),
    /// Compare fit with the real scheduler on many random clusters
    Conformance(conformance::Flags),
    /// Measure release builds
    Bench(bench::Flags),
}

#[tokio::main]
async fn main() -> ExitCode {
    match run(Task::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(task: Task) -> Result<()> {
    match task {
        Task::Tools => tools::run().await,
        Task::Crds(mode) => crds::run(mode),
        Task::Charts(mode) => charts::run(mode),
        Task::Bench(flags) => until_interrupted(bench::run(flags)).await,
        Task::Conformance(flags) => conformance::run(&flags).await,
        Task::Demo(flags) => until_interrupted(demo::run(flags)).await,
    }
}

/// Drops `task` on Ctrl-C, SIGTERM or a closed terminal, which stops its processes and removes its files.
async fn until_interrupted(task: impl Future<Output = Result<()>>) -> Result<()> {
    use tokio::signal::unix::{SignalKind, signal};
    let [interrupt, terminate, hangup] =
        [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()].map(signal);
    let (mut interrupt, mut terminate, mut hangup) = (interrupt?, terminate?, hangup?);
    tokio::select! {
        biased;
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
        _ = hangup.recv() => Ok(()),
        outcome = task => outcome,
    }
}
