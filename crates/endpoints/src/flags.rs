//! The endpoints controller's own flags.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use nodekeep_api::Port;

use crate::model::address::{Address, Host};

/// The endpoints controller's own flags.
#[derive(clap::Args, Debug)]
pub struct Flags {
    /// The DNS server to ask [default: those of /etc/resolv.conf]
    #[arg(long, value_name = "IP:PORT", value_parser = dns_server)]
    pub(crate) dns_server: Option<SocketAddr>,
    /// Serve only the ThirdPartyServices of this namespace [default: all]
    #[arg(long, value_name = "NAME", value_parser = nodekeep_runtime::namespace)]
    pub(crate) watch_namespace: Option<String>,
    /// Let these addresses be dialled and published. The longest prefix wins, and a denial wins a tie
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = range)]
    pub(crate) allow_cidr: Vec<IpNet>,
    /// Refuse these addresses too
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = range)]
    pub(crate) deny_cidr: Vec<IpNet>,
    /// Let a registry be asked though its address is denied, such as one inside the cluster
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',', value_parser = registry)]
    pub(crate) allow_registry: Vec<(Host, Port)>,
}

fn dns_server(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse()
        .or_else(|_| text.parse().map(|ip: IpAddr| (ip, 53).into()))
        .map_err(|_| "write an IP address and a port")
}

fn range(text: &str) -> Result<IpNet, String> {
    let range = text
        .parse()
        .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
        .map_err(|_| "write a range such as 192.0.2.0/24")?;
    if range.addr().to_canonical() != range.addr() {
        return Err("write an IPv4 range as IPv4".into());
    }
    // It is more likely a slip in the length than in the address, and the difference is who gets through.
    if range.trunc() == range { Ok(range) } else { Err(format!("that range begins at {}", range.trunc())) }
}

fn registry(text: &str) -> Result<(Host, Port), &'static str> {
    match text.parse() {
        Ok(Address { host, port: Some(port), scheme: None }) => Ok((host, port)),
        _ => Err("write the host and port of its URL, such as consul.example.com:8500"),
    }
}
