//! Runs the chaos test with many random faults.

use anyhow::{Result, ensure};
use nodekeep_testkit::{Tool, cargo};

use crate::tools;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// The number of faults to inject. Each takes about 40 s
    #[arg(long, default_value_t = 200)]
    faults: u64,
    /// The seed that picks the faults and their timing [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
}

pub(crate) async fn run(Flags { faults, seed }: Flags) -> Result<()> {
    tools::ensure(&Tool::FOR_TESTS).await?;
    let seed = seed.unwrap_or_else(|| fastrand::u32(..).into());
    println!("{faults} faults from seed {seed}");
    let mut test = cargo();
    test.args(["test", "--quiet", "--test=e2e", "chaos::lost_time", "--", "--nocapture"]);
    test.env("NODEKEEP_CHAOS_FAULTS", faults.to_string()).env("NODEKEEP_CHAOS_SEED", seed.to_string());
    ensure!(
        test.status()?.success(),
        "the chaos test failed; to repeat it, run `cargo xtask chaos --faults {faults} --seed {seed}`"
    );
    Ok(())
}
