//! Parses and checks the simulator's command-line flags.

use std::{collections::BTreeSet, net::IpAddr, path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use clap::value_parser;
use ipnet::IpNet;
use nodekeep_fleet::{Selector, Text, check_label_value};

use crate::timing::MAX_RENEWAL_GAP;

/// The flags of the simulator, in addition to those that every controller has.
#[derive(clap::Args, Debug)]
pub struct Flags {
    /// Also run the nodes that match this label selector
    #[arg(long, value_name = "SELECTOR", value_parser = selector)]
    pub(crate) take_over_selector: Option<Selector>,
    /// Do not taint the nodes that the simulator creates, so that any pod may be scheduled on them
    #[arg(long)]
    pub(crate) no_taint: bool,
    /// Create nodes with these names, and create them again if they are deleted
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    node_name: Vec<String>,
    /// Create nodes named PREFIX0, PREFIX1 and so on, and create them again if they are deleted
    #[arg(long, value_name = "PREFIX", requires = "generate_replicas")]
    generate_node_name: Option<String>,
    /// Create this many nodes for --generate-node-name
    #[arg(long, value_name = "COUNT", requires = "generate_node_name")]
    #[arg(value_parser = value_parser!(u16).range(..=20_000))]
    generate_replicas: Option<u16>,
    /// Give this address to every node that has none [default: a different address from 198.19.0.0/16 for each node]
    #[arg(long, value_name = "IP")]
    pub(crate) node_ip: Option<IpAddr>,
    /// Take pod addresses from this range on nodes that have no podCIDRs
    #[arg(long, value_name = "CIDR", default_value = "198.18.0.0/16")]
    pub(crate) cidr: IpNet,
    /// Renew each node's Lease at this interval, from 1s to 30s
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = interval)]
    pub(crate) heartbeat_interval: Duration,
    /// Send at most this many concurrent writes for pods. Nodes and Leases each have the same limit
    #[arg(long, value_name = "COUNT", default_value_t = 16, value_parser = value_parser!(u16).range(1..=256))]
    pub(crate) workers: u16,
    /// Create the Nodes of --node-name and --generate-node-name from this Go template
    #[arg(long, value_name = "FILE")]
    pub(crate) node_template_file: Option<PathBuf>,
    /// Apply this Go template to a node's status when the simulator begins to run the node
    #[arg(long, value_name = "FILE")]
    pub(crate) node_initialization_template_file: Option<PathBuf>,
    /// Apply this Go template to a node's status at every heartbeat
    #[arg(long, value_name = "FILE")]
    pub(crate) node_heartbeat_template_file: Option<PathBuf>,
}

fn selector(text: &str) -> Result<Selector> {
    ensure!(!text.trim().is_empty(), "an empty selector would take over every node: write one such as type=fake");
    Ok(text.parse()?)
}

fn interval(text: &str) -> Result<Duration> {
    let interval = text.parse::<nodekeep_api::Duration>()?.get();
    ensure!(
        (Duration::from_secs(1)..=MAX_RENEWAL_GAP).contains(&interval),
        "the interval is out of range: write 1s to 30s"
    );
    Ok(interval)
}

impl Flags {
    /// Returns the names of the nodes that the simulator must create if they do not exist.
    pub(crate) fn node_names(&self) -> Result<BTreeSet<Text>> {
        let prefix = self.generate_node_name.as_deref().unwrap_or_default();
        let generated = (0..self.generate_replicas.unwrap_or_default()).map(|number| format!("{prefix}{number}"));
        let names = self.node_name.iter().filter(|name| !name.is_empty()).cloned().chain(generated);
        let checked = |name: String| {
            let valid =
                check_label_value(&name).is_ok() && !name.contains(|next: char| next.is_uppercase() || next == '_');
            ensure!(valid, "{name:?} cannot be a node's name: write up to 63 lower-case letters, digits, '-' or '.'");
            Ok(Text::from(&name))
        };
        names.map(checked).collect()
    }
}
