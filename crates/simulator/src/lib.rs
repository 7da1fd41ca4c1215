//! The simulator runs nodes that have no machines, and pods that have no containers.
//!
//! It acts as the kubelet of the nodes that are marked as simulated, and as the cloud provider of SimulatedNodeGroups.
//! It computes every status from API objects and the current time, so a restart changes nothing.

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
use nodekeep_runtime::ControllerContext;

use crate::{controller::Controller, templates::Templates};

/// Runs the simulator. Returns only if it cannot start.
pub async fn run(shell: ControllerContext, flags: Flags) -> anyhow::Result<()> {
    let templates = Templates::load(&flags)?;
    let named = flags.node_names()?;
    Controller::start(shell, flags, templates, named).run().await;
    Ok(())
}
