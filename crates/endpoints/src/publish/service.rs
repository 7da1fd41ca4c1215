//! The Service.

use ipnet::IpNet;
use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::util::intstr::IntOrString};
use nodekeep_api::ServicePort;
use nodekeep_client::Kind;
use serde::{Deserialize, Serialize};

use super::{Content, Object, groups::PortName};
use crate::{
    backend::target_port,
    guard::{Denial, wire::range},
    world::Resource,
};

/// Without it, a dual-stack cluster would route only its primary family.
const PREFER_DUAL_STACK: &str = "PreferDualStack";

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Service {
    spec: Spec,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[serde(skip_serializing)]
    r#type: String,
    ports: Vec<core::ServicePort>,
    ip_family_policy: String,
    #[serde(skip_serializing)]
    selector: std::collections::BTreeMap<String, String>,
    #[serde(skip_serializing, rename = "clusterIPs")]
    cluster_ips: Vec<String>,
}

impl Service {
    pub(super) fn new(ports: &[ServicePort]) -> Self {
        let ports = ports.iter().map(|port| {
            let named = PortName::from(port);
            core::ServicePort {
                name: named.name_if_any(),
                protocol: named.protocol(),
                app_protocol: named.app_protocol,
                port: port.port.get().into(),
                target_port: Some(IntOrString::Int(target_port(port).get().into())),
                node_port: None,
            }
        });
        Self { spec: Spec { ports: ports.collect(), ip_family_policy: PREFER_DUAL_STACK.into(), ..Spec::default() } }
    }

    /// Its cluster IPs, for the guard.
    pub(crate) fn ranges(&self) -> Vec<(IpNet, Denial)> {
        self.spec.cluster_ips.iter().filter_map(|ip| range(ip, Denial::ServiceNetwork)).collect()
    }
}

impl Content for Service {
    fn kind() -> Kind {
        Kind::of::<core::Service>()
    }

    /// Users may change its type and families, and the API server then adds node ports.
    fn inherit(&mut self, Self { spec: existing }: &Self) {
        let mut ports = std::mem::take(&mut self.spec.ports);
        for port in &mut ports {
            let same_number =
                existing.ports.iter().find(|old| (old.port, &old.protocol) == (port.port, &port.protocol));
            port.node_port = same_number.and_then(|old| old.node_port);
        }
        self.spec = Spec { ports, ..existing.clone() };
    }
}

impl Object<Service> {
    /// Why `resource` may not fill this Service.
    pub(crate) fn conflict(&self, resource: &Resource) -> Option<String> {
        let name = &self.header.key.name;
        if self.belongs_to(resource) && self.content.spec.r#type == "ExternalName" {
            return Some(format!(
                "Service {name} is of type ExternalName, which bypasses its endpoints: change the type"
            ));
        }
        if !self.belongs_to(resource) {
            return Some(format!(
                "Service {name} exists and was not made for this resource: delete it, or set spec.service.name"
            ));
        }
        let selects = !self.content.spec.selector.is_empty();
        selects.then(|| format!("Service {name} has a selector, so Kubernetes fills it with pods: remove the selector"))
    }
}
