//! The inventory reports each node's free resources, offers nodes to external schedulers, and finds and deletes garbage
//! nodes and pods. It serves all of this through an HTTP API, a web page and metrics.

mod api;
mod containers;
mod feeds;
mod garbage;
mod history;
mod live_list;
mod managed_node;
mod metrics;
mod policies;
mod state;
mod transition;
mod view;
mod watch;

use std::{net::SocketAddr, path::PathBuf};

use anyhow::ensure;
use nodekeep_fleet::Text;
use nodekeep_runtime::ControllerContext;
pub use nodekeep_state::{InventoryConfig as Config, LedgerClient};

pub use crate::state::Inventory;
use crate::{
    api::{Access, Tls},
    garbage::Collector,
};

/// The flags that only the inventory has.
#[derive(clap::Args, Debug)]
pub struct Flags {
    /// The address on which to serve the API and the page. An address other than loopback needs TLS
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:8081")]
    api_listen: SocketAddr,
    /// The API's certificate chain, in PEM. If it is set, every API request needs a bearer token
    #[arg(long, value_name = "FILE", requires = "api_tls_key")]
    api_tls_cert: Option<PathBuf>,
    /// The private key of --api-tls-cert, in PEM
    #[arg(long, value_name = "FILE", requires = "api_tls_cert")]
    api_tls_key: Option<PathBuf>,
    /// A YAML file with the sections `offers` and `gc` [default: offer every node that accepts pods, and report
    /// garbage without deleting it]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A scheduler profile that runs the default filters, so that its pods can be known to fit. May be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    scheduler_name: Vec<Text>,
    /// Do not watch the cluster's LimitRanges, ResourceQuotas, PriorityClasses and HorizontalPodAutoscalers. Fit
    /// answers then list these kinds in notCounted
    #[arg(long)]
    no_admission: bool,
}

/// Runs the inventory. It returns only if the inventory cannot start.
pub async fn run(context: ControllerContext, flags: Flags) -> anyhow::Result<()> {
    let Config { offers, gc } = Config::read(flags.config.as_deref())?;
    let tls = flags.api_tls_cert.zip(flags.api_tls_key).map(|(cert, key)| Tls::open(cert, key)).transpose()?;
    ensure!(
        tls.is_some() || flags.api_listen.ip().is_loopback(),
        "--api-listen is not a loopback address, so it needs --api-tls-cert and --api-tls-key"
    );
    let inventory = Inventory::new(offers, context.cluster.health().clone());
    inventory.cache.write().fleet.catalog.scheduler_names = flags.scheduler_name;
    feeds::start(&context.cluster, &inventory, &gc, !flags.no_admission);
    metrics::export(&context, &inventory);
    let collector = Collector::new(&context, &inventory, gc)?;

    let listener = nodekeep_runtime::bind("--api-listen", flags.api_listen).await?;
    tracing::info!(address = %listener.local_addr()?, "serving the API");
    let secure = tls.map(|tls| (tls, Access::new(&context.cluster)));
    tokio::join!(api::serve(&inventory, listener, secure, Some(context.cluster.aside())), collector.run());
    Ok(())
}
