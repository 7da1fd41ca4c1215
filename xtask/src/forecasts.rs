//! Compares the predictions of `preflight` with real rotations of many random clusters.

use anyhow::{Result, ensure};
use nodekeep_testkit::{Tool, cargo};

use crate::tools;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// The number of clusters to rotate. The targets for NoRoom, Outage and the duration are checked from 20 on
    #[arg(long, default_value_t = 20)]
    clusters: usize,
    /// The seed of the first cluster
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

pub(crate) async fn run(flags: &Flags) -> Result<()> {
    tools::ensure(&Tool::FOR_TESTS).await?;
    let mut test = cargo();
    test.args(["test", "--quiet", "--test=e2e", "preflight::predictions", "--", "--nocapture"]);
    test.env("NODEKEEP_FORECAST_CLUSTERS", flags.clusters.to_string());
    test.env("NODEKEEP_FORECAST_SEED", flags.seed.to_string());
    ensure!(test.status()?.success(), "the predictions and the rotations disagree");
    Ok(())
}
