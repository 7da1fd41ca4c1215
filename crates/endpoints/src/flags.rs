//! Defines and parses the command-line flags.

use std::{
    net::{IpAddr, SocketAddr},
    num::{NonZeroU32, NonZeroUsize},
};

use ipnet::IpNet;
use nodekeep_api::Port;

use crate::model::address::{Address, Host};

/// The flags that the endpoints controller has in addition to the common flags.
#[derive(clap::Args, Debug)]
pub struct Flags {
    /// Resolve host names with this DNS server [default: the servers in /etc/resolv.conf]
    #[arg(long, value_name = "IP:PORT", value_parser = dns_server)]
    pub(crate) dns_server: Option<SocketAddr>,
    /// Reconcile only the ThirdPartyServices in this namespace [default: all namespaces]
    #[arg(long, value_name = "NAME", value_parser = nodekeep_runtime::namespace)]
    pub(crate) watch_namespace: Option<String>,
    /// Allow these addresses to be dialled and published, even if they are inside a wider range that is denied. The
    /// range with the longest prefix wins, and a denial wins a tie
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = range)]
    pub(crate) allow_cidr: Vec<IpNet>,
    /// Deny these addresses, in addition to the cluster's own addresses and the reserved ranges
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = range)]
    pub(crate) deny_cidr: Vec<IpNet>,
    /// Allow requests to this registry even if its address is denied, for example because it runs inside the cluster
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',', value_parser = registry)]
    pub(crate) allow_registry: Vec<(Host, Port)>,
    /// Publish at most this many endpoints for all ThirdPartyServices together. The default fits in 256 MiB of memory
    #[arg(long, value_name = "COUNT", default_value = "150000")]
    pub(crate) max_endpoints: NonZeroUsize,
    /// Start at most this many probes a second. Beyond that, the ThirdPartyServices that ask for the most are probed less
    /// often
    #[arg(long, value_name = "COUNT", default_value = "10000")]
    pub(crate) max_probes_per_second: NonZeroU32,
}

fn dns_server(text: &str) -> Result<SocketAddr, &'static str> {
    if let Ok(ip) = text.parse::<IpAddr>() {
        return Ok(SocketAddr::new(ip, 53));
    }
    text.parse().map_err(|_| "write an IP address and a port, such as 192.0.2.53:53")
}

fn range(text: &str) -> Result<IpNet, String> {
    let range = match text.parse::<IpAddr>() {
        Ok(ip) => IpNet::from(ip),
        Err(_) => text.parse().map_err(|_| "write a range such as 192.0.2.0/24")?,
    };
    if range.addr().to_canonical() != range.addr() {
        return Err("the range is an IPv4 range in IPv6 notation: write it as IPv4".into());
    }
    // The mistake is more likely in the prefix length than in the address. Silently clearing the host bits could
    // therefore allow or deny the wrong addresses.
    if range.trunc() != range {
        return Err(format!("the address has bits set after the prefix: write {}, or a longer prefix", range.trunc()));
    }
    Ok(range)
}

fn registry(text: &str) -> Result<(Host, Port), &'static str> {
    match text.parse() {
        Ok(Address { host, port: Some(port), scheme: None }) => Ok((host, port)),
        _ => Err("write the host and port of the registry's URL, such as consul.example.com:8500"),
    }
}
