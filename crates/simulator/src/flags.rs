//! The simulator's own flags.

use std::{collections::BTreeSet, net::IpAddr, path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use clap::value_parser;
use ipnet::IpNet;
use nodekeep_fleet::{Selector, Text, check_label_value};

use crate::timing::MAX_RENEWAL_GAP;

/// The simulator's own flags.
#[derive(clap::Args, Debug)]
pub struct Flags {
    /// Also run the nodes that match this label selector
    #[arg(long, value_name = "SELECTOR", value_parser = selector)]
    pub(crate) take_over_selector: Option<Selector>,
    /// Do not taint the nodes that the simulator makes, so that any pod may be scheduled on them
    #[arg(long)]
    pub(crate) no_taint: bool,
    /// Keep nodes of these names in being
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    node_name: Vec<String>,
    /// Keep nodes named PREFIX0, PREFIX1 and so on in being
    #[arg(long, value_name = "PREFIX", requires = "generate_replicas")]
    generate_node_name: Option<String>,
    /// How many of those
    #[arg(long, value_name = "COUNT", requires = "generate_node_name")]
    #[arg(value_parser = value_parser!(u16).range(..=20_000))]
    generate_replicas: Option<u16>,
    /// The address of every node that has none [default: one each, from 198.19.0.0/16]
    #[arg(long, value_name = "IP")]
    pub(crate) node_ip: Option<IpAddr>,
    /// The range of pod addresses, for nodes without podCIDRs
    #[arg(long, value_name = "CIDR", default_value = "198.18.0.0/16")]
    pub(crate) cidr: IpNet,
    /// How often each node's Lease is renewed, from 1s to 30s
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = interval)]
    pub(crate) heartbeat_interval: Duration,
    /// How many writes may be in flight for pods, and as many again for nodes and for Leases
    #[arg(long, value_name = "COUNT", default_value_t = 16, value_parser = value_parser!(u16).range(1..=256))]
    pub(crate) workers: u16,
    /// A Go template of the Node to make for each name that the flags above give
    #[arg(long, value_name = "FILE")]
    pub(crate) node_template_file: Option<PathBuf>,
    /// A Go template of a node's status, applied when the simulator begins to run it
    #[arg(long, value_name = "FILE")]
    pub(crate) node_initialization_template_file: Option<PathBuf>,
    /// A Go template of a node's status, applied at every heartbeat
    #[arg(long, value_name = "FILE")]
    pub(crate) node_heartbeat_template_file: Option<PathBuf>,
}

fn selector(text: &str) -> Result<Selector> {
    ensure!(!text.trim().is_empty(), "an empty selector would take over every node: write one such as type=fake");
    Ok(text.parse()?)
}

fn interval(text: &str) -> Result<Duration> {
    let interval = text.parse::<nodekeep_api::Duration>()?.get();
    ensure!((Duration::from_secs(1)..=MAX_RENEWAL_GAP).contains(&interval), "write 1s to 30s");
    Ok(interval)
}

impl Flags {
    /// The names of the nodes to keep in being.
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
