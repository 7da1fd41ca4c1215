//! Validates `spec.endpointSource`, and turns it into the key under which a source is shared.

use nodekeep_api::{ConsulSource, DnsSource, EndpointSource, EurekaSource, HttpSource, Registry, StaticEndpoint};
use nodekeep_fleet::{Key, Text};

use super::registry;
use crate::model::address::{Address, Host};

/// Everything that determines what a source lists. Resources with equal queries share one running source.
///
/// The query for a registry includes the key of its Secret. A list that was read with one Secret therefore never
/// reaches a resource that has a different Secret.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Query {
    Static(Vec<StaticEndpoint>),
    Dns(DnsSource),
    Service(Key),
    Http(Box<HttpSource>, Option<Key>),
    Consul(Box<ConsulSource>, Option<Key>),
    Eureka(Box<EurekaSource>, Option<Key>),
}

impl Query {
    /// `namespace` is the namespace of the resource. An error starts with the path of the invalid field.
    pub(crate) fn new(source: &EndpointSource, namespace: &str) -> Result<Self, String> {
        if let Some(list) = &source.endpoints {
            return Ok(Self::Static(list.clone()));
        }
        if let Some(dns) = &source.dns {
            if Host::name(&dns.name).is_none() {
                let error = "spec.endpointSource.dns.name: the name is not valid; write one such as db.example.com";
                return Err(error.into());
            }
            return Ok(Self::Dns(dns.clone()));
        }
        if let Some(service) = &source.kubernetes_service {
            return Ok(Self::Service(Key::new(service.namespace.as_deref().unwrap_or(namespace), &service.name)));
        }
        if let Some(http) = &source.http {
            return Ok(Self::Http(http.clone().into(), validate_registry("http", &http.registry, namespace)?));
        }
        if let Some(consul) = &source.consul {
            return Ok(Self::Consul(consul.clone().into(), validate_registry("consul", &consul.registry, namespace)?));
        }
        if let Some(eureka) = &source.eureka {
            return Ok(Self::Eureka(eureka.clone().into(), validate_registry("eureka", &eureka.registry, namespace)?));
        }
        Err("spec.endpointSource: no source is set; write exactly one".into())
    }

    /// Returns the host name of a static list. If the list has several, returns the last in alphabetical order.
    pub(crate) fn domain(&self) -> Option<Text> {
        let Self::Static(list) = self else { return None };
        list.iter().filter_map(|endpoint| endpoint.address.parse::<Address>().ok()?.host.into_name()).max()
    }
}

/// Validates the registry under `spec.endpointSource.<field>`, and returns the key of its Secret if it has one.
fn validate_registry(field: &str, spec: &Registry, namespace: &str) -> Result<Option<Key>, String> {
    registry::validate(spec).map_err(|error| format!("spec.endpointSource.{field}.{error}"))?;
    Ok(spec.secret_ref.as_ref().map(|secret| Key::new(namespace, &secret.name)))
}
