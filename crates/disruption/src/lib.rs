//! The disruption controller: adopts nodes by selector, and retires those that have expired, drifted or emptied.

mod blocked;
mod chronicle;
mod controller;
mod flight;
mod gate;
mod live;
mod metrics;
mod node;
mod outlook;
mod policies;
mod provider;
mod release;
mod world;

use nodekeep_fleet::{Key, Text};
use nodekeep_runtime::Shell;

use crate::controller::Controller;
pub use crate::{
    release::{Reach, Released, release},
    world::World,
};

/// The disruption controller's own flags.
#[derive(clap::Args, Debug)]
pub struct Flags {
    /// A scheduler profile that runs the default filters, so that its pods can be known to fit. May be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    scheduler_name: Vec<Text>,
    #[command(subcommand)]
    errand: Option<Errand>,
}

#[derive(clap::Subcommand, Debug)]
enum Errand {
    /// Lift our marks from nodes, and exit. A controller that still runs would mark nodes again
    Release {
        /// First scale this Deployment of the controller to zero, and wait for its pods to end
        #[arg(long, value_name = "NAMESPACE/NAME", value_parser = namespaced)]
        stop: Option<Key>,
        /// Also lift them from nodes that are drained and wait to be removed
        #[arg(long)]
        all: bool,
    },
}

fn namespaced(text: &str) -> Result<Key, &'static str> {
    let parts = text.split_once('/').filter(|(namespace, name)| !namespace.is_empty() && !name.is_empty());
    parts.map(|(namespace, name)| Key::new(namespace, name)).ok_or("write NAMESPACE/NAME")
}

/// Runs the controller, which returns only if it cannot start, or a subcommand.
pub async fn run(shell: Shell, flags: Flags) -> anyhow::Result<()> {
    let Some(Errand::Release { stop, all }) = flags.errand else {
        Controller::start(shell, flags.scheduler_name)?.run().await;
        return Ok(());
    };
    if let Some(deployment) = stop {
        release::stop(&shell.cluster, &shell.writer, &deployment).await?;
    }
    let released = release(&shell.cluster, &shell.writer, if all { Reach::All } else { Reach::BeforeRemoval }).await?;
    released.lines().for_each(|line| println!("{line}"));
    released.into_result()
}
