//! Where addresses come from.

mod consul;
mod credentials;
mod dns;
mod eureka;
mod follow;
mod http;
mod json;
mod registry;
mod service;
mod watched;

use std::{net::IpAddr, sync::Arc};

use nodekeep_api::{
    ConsulSource, DnsSource, DnsType, EndpointSource, EurekaSource, HttpSource, MAX_ADDRESSES, Port, Registry, Scheme,
    StaticEndpoint,
};
use nodekeep_client::Cluster;
use nodekeep_fleet::{Key, Text};
use parking_lot::Mutex;

pub(crate) use self::{
    credentials::Secrets,
    dns::{Dns, Trouble},
    follow::{Answer, Listing, Subscriptions},
};
use crate::{
    address::{Address, Host},
    guard::Guard,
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
pub(crate) struct Surroundings {
    pub(crate) cluster: Cluster,
    pub(crate) dns: Dns,
    pub(crate) guard: Mutex<Guard>,
    pub(crate) secrets: Secrets,
    /// The registries that may be asked wherever they are.
    pub(crate) allowed: Vec<(Host, Port)>,
}

/// What a source says of a server, beside where it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Facts {
    /// Why the source holds it to be unhealthy. It sorts first, so of two entries for one server a healthy one wins.
    pub(crate) down: Option<Text>,
    pub(crate) priority: u16,
    pub(crate) name: Option<Text>,
    pub(crate) scheme: Option<Scheme>,
    /// The host name that its address came from.
    pub(crate) domain: Option<Text>,
    pub(crate) pod: Option<Arc<PodFacts>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PodFacts {
    pub(crate) reference: Reference,
    pub(crate) node: Option<Text>,
}

/// Which ports of the Service an address serves.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Serves {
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

impl Serves {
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
    pub(crate) serves: Serves,
    pub(crate) facts: Facts,
}

/// An entry that names no server that we can use.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Unusable {
    pub(crate) written: String,
    pub(crate) name: Option<Text>,
    pub(crate) fault: String,
}

type Entry = Result<Server<Host>, Unusable>;

/// `port` stands for an address that has none of its own.
fn entry(written: &str, port: Option<Port>, facts: Facts) -> Entry {
    match written.parse::<Address>() {
        Ok(Address { host, port: own, scheme }) => Ok(Server {
            host,
            serves: own.or(port).map_or(Serves::Every, Serves::Number),
            facts: Facts { scheme, ..facts },
        }),
        Err(fault) => Err(Unusable { written: format!("{written:.300}"), name: facts.name, fault: fault.to_string() }),
    }
}

/// The same for what a registry wrote. Whoever chose the URL must not learn from us what else it serves.
fn foreign_entry(written: &str, port: Option<Port>, facts: Facts) -> Entry {
    entry(written, port, facts).map_err(|unusable| Unusable { written: "(not an address)".into(), ..unusable })
}

fn short_name(name: &str) -> Option<Text> {
    Text::non_empty(&format!("{name:.63}"))
}

fn too_many() -> String {
    format!("it lists over {MAX_ADDRESSES} addresses")
}

/// All that decides what a source answers. Resources with equal queries share one.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Query {
    Static(Vec<StaticEndpoint>),
    Dns(DnsSource),
    Service(Key),
    /// With the Secret, so that no answer to one credential reaches the holder of another.
    Http(Box<HttpSource>, Option<Key>),
    Consul(Box<ConsulSource>, Option<Key>),
    Eureka(Box<EurekaSource>, Option<Key>),
}

impl Query {
    pub(crate) fn new(source: &EndpointSource, namespace: &str) -> Result<Self, String> {
        let secret = |field: &str, registry: &Registry| {
            registry::check(registry).map_err(|fault| format!("spec.endpointSource.{field}.{fault}"))?;
            Ok::<_, String>(registry.secret_ref.as_ref().map(|secret| Key::new(namespace, &secret.name)))
        };
        Ok(match source.clone() {
            EndpointSource { endpoints: Some(list), .. } => Self::Static(list),
            EndpointSource { dns: Some(dns), .. } => {
                Host::name(&dns.name)
                    .ok_or("spec.endpointSource.dns.name: write a DNS name, such as db.example.com")?;
                Self::Dns(dns)
            }
            EndpointSource { kubernetes_service: Some(service), .. } => {
                Self::Service(Key::new(service.namespace.as_deref().unwrap_or(namespace), &service.name))
            }
            EndpointSource { http: Some(http), .. } => {
                secret("http", &http.registry).map(|key| Self::Http(http.into(), key))?
            }
            EndpointSource { consul: Some(consul), .. } => {
                secret("consul", &consul.registry).map(|key| Self::Consul(consul.into(), key))?
            }
            EndpointSource { eureka: Some(eureka), .. } => {
                secret("eureka", &eureka.registry).map(|key| Self::Eureka(eureka.into(), key))?
            }
            _ => return Err("spec.endpointSource: write one source".into()),
        })
    }

    /// The last by name of the host names in a fixed list.
    pub(crate) fn domain(&self) -> Option<Text> {
        let Self::Static(list) = self else { return None };
        list.iter().filter_map(|each| each.address.parse::<Address>().ok()?.host.into_name()).max()
    }

    /// The entries of a source that never changes.
    fn fixed(&self) -> Option<Vec<Entry>> {
        let listed = |each: &StaticEndpoint| {
            let (name, priority) = (each.name.as_deref().and_then(short_name), each.priority.unwrap_or_default());
            entry(&each.address, None, Facts { name, priority, ..Facts::default() })
        };
        match self {
            Self::Static(list) => Some(list.iter().map(listed).collect()),
            Self::Dns(DnsSource { name, kind: DnsType::Address }) => Some(vec![entry(name, None, Facts::default())]),
            _ => None,
        }
    }
}

/// A list whose names must still be followed.
struct Fixed(Option<Vec<Entry>>);

impl Source for Fixed {
    async fn next(&mut self) -> Result<Vec<Entry>, String> {
        match self.0.take() {
            Some(entries) => Ok(entries),
            None => std::future::pending().await,
        }
    }
}

/// An entry of a registry that gives the port apart.
fn with_port(written: &str, port: Result<Option<Port>, String>, facts: Facts) -> Entry {
    let server = foreign_entry(written, port.clone().unwrap_or_default(), facts)?;
    port.map_err(|fault| Unusable { written: server.host.to_string(), name: server.facts.name.clone(), fault })?;
    Ok(server)
}

#[cfg(test)]
fn describe(entries: Vec<Entry>) -> Vec<String> {
    let describe = |Server { host, serves, facts }: Server<Host>| {
        let port = if let Serves::Number(port) = serves { Some(port.get().to_string()) } else { None };
        let words = [
            Some(host.to_string()),
            port,
            facts.scheme.map(|scheme| format!("{scheme:?}")),
            facts.down.map(|down| down.to_string()),
        ];
        words.into_iter().flatten().collect::<Vec<_>>().join(" ")
    };
    entries
        .into_iter()
        .map(|entry| entry.map_or_else(|unusable| format!("refused {}", unusable.written), describe))
        .collect()
}
