//! The simulator: nodes without machines, and pods without containers.
//!
//! It plays the kubelet for the nodes that are marked for it, and the cloud for SimulatedNodeGroups.
//! Everything is worked out from API objects and the time, so a restart changes nothing.

mod addresses;
mod annotations;
mod controller;
mod create;
mod flags;
mod group;
mod lease;
mod node;
mod pod;
mod state;
mod templates;
mod timing;

pub use flags::Flags;
use nodekeep_runtime::Shell;

use crate::{controller::Controller, templates::Templates};

/// Runs the simulator. Returns only if it cannot start.
pub async fn run(shell: Shell, flags: Flags) -> anyhow::Result<()> {
    let templates = Templates::load(&flags)?;
    let named = flags.node_names()?;
    Controller::start(shell, flags, templates, named).run().await;
    Ok(())
}
