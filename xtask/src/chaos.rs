//! The fault tests, at length and at random.

use anyhow::{Result, ensure};
use nodekeep_testkit::{Tool, cargo};

use crate::tools;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// How many faults. Each takes about 40 s
    #[arg(long, default_value_t = 200)]
    faults: u64,
    /// Picks the faults, and when each strikes [default: a new one]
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
        "to draw the same again, run `cargo xtask chaos --faults {faults} --seed {seed}`"
    );
    Ok(())
}
