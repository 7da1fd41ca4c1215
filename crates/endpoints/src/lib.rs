//! The endpoints controller: servers outside the cluster, health-checked, behind ordinary Services.
//!
//! Sources and probes run as tasks of their own, which resources share. A reconciliation takes the latest list of its
//! source, refuses what the address guard denies, asks the probes how the rest is, and publishes and reports that.

mod address;
mod backend;
mod cache;
mod controller;
mod flags;
mod guard;
mod last_known;
mod metrics;
mod probe;
mod publish;
mod readiness;
mod reconcile;
mod source;
mod status;
mod subscriber;
mod transport;
mod worker;

use nodekeep_runtime::Shell;

use crate::controller::Controller;
pub use crate::flags::Flags;

/// Runs the controller. Returns only if it cannot start.
pub async fn run(shell: Shell, flags: Flags) -> anyhow::Result<()> {
    Controller::start(shell, flags).run().await;
    Ok(())
}
