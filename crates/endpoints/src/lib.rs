//! The endpoints controller: servers outside the cluster, health-checked, behind ordinary Services.
//!
//! A reconciliation reads the source into backends, refuses those that the address guard denies, asks the prober how
//! the others are, and then publishes and reports what it has just found.

mod address;
mod backend;
mod controller;
mod guard;
mod probe;
mod publish;
mod reconcile;
mod status;
mod worker;
mod world;

use nodekeep_runtime::Shell;

use crate::controller::Controller;

/// The endpoints controller has only the common flags.
#[derive(clap::Args, Debug)]
pub struct Flags {}

/// Runs the controller. Returns only if it cannot start.
pub async fn run(shell: Shell, _: Flags) -> anyhow::Result<()> {
    Controller::start(shell).run().await;
    Ok(())
}
