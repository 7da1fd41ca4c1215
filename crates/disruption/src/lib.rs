//! The disruption controller: adopts nodes by selector, and says which have expired, drifted or emptied.

mod controller;
mod node;
mod policies;
mod world;

use nodekeep_runtime::Shell;

use crate::controller::Controller;

/// The disruption controller has only the common flags.
#[derive(clap::Args, Debug)]
pub struct Flags {}

/// Runs the controller. Returns only if it cannot start.
pub async fn run(shell: Shell, _: Flags) -> anyhow::Result<()> {
    Controller::start(shell).run().await;
    Ok(())
}
