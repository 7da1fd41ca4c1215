//! The endpoints controller: servers outside the cluster, health-checked, behind ordinary Services.
//!
//! Sources and probes run as tasks of their own, which resources share. A reconciliation takes the latest list of its
//! source, refuses what the address guard denies, asks the probes how the rest is, and publishes and reports that.

mod cache;
mod controller;
mod decision;
mod flags;
mod guard;
mod model;
mod probe;
mod publish;
mod source;
mod subscriber;
mod transport;

use nodekeep_runtime::Shell;

use crate::controller::Controller;
pub use crate::flags::Flags;

/// Runs the controller. Returns only if it cannot start.
pub async fn run(shell: Shell, flags: Flags) -> anyhow::Result<()> {
    Controller::start(shell, flags).run().await;
    Ok(())
}
