//! The inventory: what room each node really has, over HTTP and as metrics.

mod api;
mod feeds;
mod metrics;

use std::{net::SocketAddr, sync::Arc};

use nodekeep_fleet::Fleet;
use nodekeep_runtime::Shell;
use parking_lot::RwLock;

/// The inventory's own flags.
#[derive(clap::Args, Debug)]
pub struct Flags {
    /// Where to serve the API. It asks for no credentials, so this must be a loopback address
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:8081", value_parser = loopback)]
    api_listen: SocketAddr,
}

fn loopback(text: &str) -> anyhow::Result<SocketAddr> {
    let address: SocketAddr = text.parse()?;
    anyhow::ensure!(address.ip().is_loopback(), "write a loopback address, and reach it with kubectl port-forward");
    Ok(address)
}

type SharedFleet = Arc<RwLock<Fleet>>;

/// Runs the inventory. Returns only if it cannot start.
pub async fn run(shell: Shell, flags: Flags) -> anyhow::Result<()> {
    let fleet = SharedFleet::default();
    feeds::start(&shell.cluster, &fleet);
    metrics::export(&shell, Arc::clone(&fleet));

    let listener = nodekeep_runtime::bind("--api-listen", flags.api_listen).await?;
    tracing::info!(address = %listener.local_addr()?, "serving the API");
    Ok(axum::serve(listener, api::router(fleet, shell.cluster.health().clone())).await?)
}
