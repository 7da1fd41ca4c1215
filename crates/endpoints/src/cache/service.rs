//! The cached form of a Service.

use std::collections::BTreeMap;

use ipnet::IpNet;
use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::util::intstr::IntOrString};
use nodekeep_api::ServicePort;
use nodekeep_client::Kind;
use nodekeep_fleet::Text;
use serde::{Deserialize, Serialize};

use super::{
    object::{Content, compact_list},
    port::PortEntry,
};
use crate::{
    guard::denial::{Denial, denied_range},
    model::backend::target_port,
};

/// The `clusterIP` of a headless Service.
pub(crate) const HEADLESS: &str = "None";

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Service {
    pub(crate) spec: ServiceSpec,
}

/// The fields of a Service's spec that the controller uses. It reads, but never writes, those that skip serializing.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ServiceSpec {
    #[serde(skip_serializing)]
    pub(crate) r#type: Text,
    #[serde(deserialize_with = "compact_list")]
    pub(crate) ports: Vec<SpecPort>,
    pub(crate) ip_family_policy: Text,
    #[serde(skip_serializing)]
    pub(crate) selector: BTreeMap<Text, Text>,
    #[serde(rename = "clusterIP", skip_serializing_if = "is_assigned_by_api_server")]
    pub(crate) cluster_ip: Box<str>,
    #[serde(skip_serializing, rename = "clusterIPs")]
    pub(crate) cluster_ips: Box<[Box<str>]>,
}

fn is_assigned_by_api_server(cluster_ip: &str) -> bool {
    cluster_ip != HEADLESS
}

/// One entry of a Service's `spec.ports`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SpecPort {
    #[serde(flatten)]
    pub(crate) entry: PortEntry,
    pub(crate) target_port: Option<IntOrString>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) node_port: Option<i32>,
}

impl Service {
    pub(crate) fn is_headless(&self) -> bool {
        *self.spec.cluster_ip == *HEADLESS
    }

    /// Returns the Service's cluster IPs, which the guard denies.
    pub(crate) fn ranges(&self) -> Vec<(IpNet, Denial)> {
        self.spec.cluster_ips.iter().filter_map(|ip| denied_range(ip, Denial::ServiceNetwork)).collect()
    }
}

impl Content for Service {
    fn kind() -> Kind {
        Kind::of::<core::Service>()
    }

    /// The controller owns only the ports. Users may change the Service's type and IP families, and the API server
    /// then adds node ports.
    fn keep_unowned_fields(&mut self, existing: &Self) {
        let mut ports = std::mem::take(&mut self.spec.ports);
        for port in &mut ports {
            let is_same =
                |old: &&SpecPort| old.entry.port == port.entry.port && old.entry.protocol == port.entry.protocol;
            port.node_port = existing.spec.ports.iter().find(is_same).and_then(|old| old.node_port);
        }
        self.spec = ServiceSpec { ports, ..existing.spec.clone() };
    }

    /// The `clusterIP` is immutable, so a patch cannot change whether a Service is headless.
    fn can_patch(&self, existing: &Self) -> bool {
        self.is_headless() == existing.is_headless()
    }
}

/// Returns the resource's port that serves `service_port`. Ports of the same protocol match by name, then by number,
/// and finally if each is the only port on its side.
pub(crate) fn matching_port<'a>(
    service_port: &SpecPort,
    resource_ports: &'a [ServicePort],
    is_only_service_port: bool,
) -> Option<&'a ServicePort> {
    let same_protocol = || resource_ports.iter().filter(|port| port.protocol == service_port.entry.protocol);
    if let Some(port) = same_protocol().find(|port| *port.name == *service_port.entry.name) {
        return Some(port);
    }
    let has_same_number = |port: &&ServicePort| {
        i32::from(port.port.get()) == service_port.entry.port
            || service_port.target_port == Some(IntOrString::Int(target_port(port).get().into()))
    };
    if let Some(port) = same_protocol().find(has_same_number) {
        return Some(port);
    }
    if is_only_service_port && resource_ports.len() == 1 { same_protocol().next() } else { None }
}
