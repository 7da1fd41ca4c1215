//! What a resource asks of its source.

use nodekeep_api::{
    ConsulSource, DnsSource, DnsType, EndpointSource, EurekaSource, HttpSource, Registry, StaticEndpoint,
};
use nodekeep_fleet::{Key, Text};

use super::{Entry, ServerInfo, Source, entry, registry, short_name};
use crate::model::address::{Address, Host};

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
    pub(super) fn fixed(&self) -> Option<Vec<Entry>> {
        let listed = |each: &StaticEndpoint| {
            let (name, priority) = (each.name.as_deref().and_then(short_name), each.priority.unwrap_or_default());
            entry(&each.address, None, ServerInfo { name, priority, ..ServerInfo::default() })
        };
        match self {
            Self::Static(list) => Some(list.iter().map(listed).collect()),
            Self::Dns(DnsSource { name, kind: DnsType::Address }) => {
                Some(vec![entry(name, None, ServerInfo::default())])
            }
            _ => None,
        }
    }
}

/// A list whose names must still be followed.
pub(super) struct Fixed(pub(super) Option<Vec<Entry>>);

impl Source for Fixed {
    async fn next(&mut self) -> Result<Vec<Entry>, String> {
        match self.0.take() {
            Some(entries) => Ok(entries),
            None => std::future::pending().await,
        }
    }
}
