//! Runs the differential tests of fit and of drains on many random clusters.

use anyhow::{Result, ensure};
use nodekeep_testkit::{Tool, cargo};

use crate::tools;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// The minimum number of pairs of pod and node to compare
    #[arg(long, default_value_t = 10_000)]
    pairs: usize,
    /// The minimum number of drains to check
    #[arg(long, default_value_t = 1_000)]
    drains: usize,
    /// The seed that picks the random clusters
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

pub(crate) async fn run(flags: &Flags) -> Result<()> {
    tools::ensure(&Tool::FOR_TESTS).await?;
    let mut test = cargo();
    test.args(["test", "--quiet", "--test=e2e", "conformance::", "--", "--nocapture"]);
    test.env("NODEKEEP_CONFORMANCE_PAIRS", flags.pairs.to_string())
        .env("NODEKEEP_CONFORMANCE_DRAINS", flags.drains.to_string())
        .env("NODEKEEP_CONFORMANCE_SEED", flags.seed.to_string());
    ensure!(test.status()?.success(), "fit and the scheduler disagree");
    Ok(())
}
