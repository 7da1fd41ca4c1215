//! Where addresses come from.

mod consul;
mod credentials;
mod dns;
mod eureka;
mod follow;
mod http;
mod json;
mod query;
mod registry;
mod service;
mod watched;

use std::{net::IpAddr, sync::Arc};

use nodekeep_api::{MAX_ADDRESSES, Port, Scheme};
use nodekeep_client::Cluster;
use nodekeep_fleet::Text;
use parking_lot::Mutex;

pub(crate) use self::{
    credentials::Secrets,
    dns::{Dns, DnsProblem},
    follow::{Listing, SourceState, Subscriptions},
    query::Query,
};
use crate::{
    guard::Guard,
    model::address::{Address, Host},
    publish::Reference,
};

/// Something that lists servers.
trait Source: Send + 'static {
    /// Whether it hears of each change, so that its list is current until the moment that it fails.
    const IS_WATCHED: bool = false;

    /// The whole list: the first time at once, and after that when it may have changed. An error holds none of a reply.
    fn next(&mut self) -> impl Future<Output = Result<Vec<Entry>, String>> + Send;
}

/// What sources have in common.
pub(crate) struct SourceContext {
    pub(crate) cluster: Cluster,
    pub(crate) dns: Dns,
    pub(crate) guard: Mutex<Guard>,
    pub(crate) secrets: Secrets,
    /// The registries that may be asked wherever they are.
    pub(crate) allowed: Vec<(Host, Port)>,
}

/// What a source says of a server, beside where it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ServerInfo {
    /// Why the source holds it to be unhealthy. It sorts first, so of two entries for one server a healthy one wins.
    pub(crate) down: Option<Text>,
    pub(crate) priority: u16,
    pub(crate) name: Option<Text>,
    pub(crate) scheme: Option<Scheme>,
    /// The host name that its address came from.
    pub(crate) domain: Option<Text>,
    pub(crate) pod: Option<Arc<PodInfo>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PodInfo {
    pub(crate) reference: Reference,
    pub(crate) node: Option<Text>,
}

/// Which ports of the Service an address serves.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ServedPorts {
    Every,
    /// It has a port of its own.
    Number(Port),
    /// That port has a name in a Service, where it is the only one or not.
    Named {
        number: Port,
        name: Text,
        is_only: bool,
    },
}

impl ServedPorts {
    fn port(&self) -> Option<Port> {
        match self {
            Self::Every => None,
            Self::Number(number) | Self::Named { number, .. } => Some(*number),
        }
    }
}

/// A server at `H`: a [`Host`] as listed, or an address.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Server<H = IpAddr> {
    pub(crate) host: H,
    pub(crate) serves: ServedPorts,
    pub(crate) info: ServerInfo,
}

/// An entry that names no server that we can use.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct InvalidEntry {
    pub(crate) written: String,
    pub(crate) name: Option<Text>,
    pub(crate) fault: String,
}

type Entry = Result<Server<Host>, InvalidEntry>;

/// `port` stands for an address that has none of its own.
fn entry(written: &str, port: Option<Port>, info: ServerInfo) -> Entry {
    match written.parse::<Address>() {
        Ok(Address { host, port: own, scheme }) => Ok(Server {
            host,
            serves: own.or(port).map_or(ServedPorts::Every, ServedPorts::Number),
            info: ServerInfo { scheme, ..info },
        }),
        Err(fault) => {
            Err(InvalidEntry { written: format!("{written:.300}"), name: info.name, fault: fault.to_string() })
        }
    }
}

/// The same for what a registry wrote. Whoever chose the URL must not learn from us what else it serves.
fn foreign_entry(written: &str, port: Option<Port>, info: ServerInfo) -> Entry {
    entry(written, port, info).map_err(|invalid| InvalidEntry { written: "(not an address)".into(), ..invalid })
}

fn short_name(name: &str) -> Option<Text> {
    Text::non_empty(&format!("{name:.63}"))
}

fn too_many() -> String {
    format!("it lists over {MAX_ADDRESSES} addresses")
}

/// An entry of a registry that gives the port apart.
fn with_port(written: &str, port: Result<Option<Port>, String>, info: ServerInfo) -> Entry {
    let server = foreign_entry(written, port.clone().unwrap_or_default(), info)?;
    port.map_err(|fault| InvalidEntry { written: server.host.to_string(), name: server.info.name.clone(), fault })?;
    Ok(server)
}

#[cfg(test)]
fn describe(entries: Vec<Entry>) -> Vec<String> {
    let describe = |Server { host, serves, info }: Server<Host>| {
        let port = if let ServedPorts::Number(port) = serves { Some(port.get().to_string()) } else { None };
        let words = [
            Some(host.to_string()),
            port,
            info.scheme.map(|scheme| format!("{scheme:?}")),
            info.down.map(|down| down.to_string()),
        ];
        words.into_iter().flatten().collect::<Vec<_>>().join(" ")
    };
    entries
        .into_iter()
        .map(|entry| entry.map_or_else(|invalid| format!("refused {}", invalid.written), describe))
        .collect()
}
