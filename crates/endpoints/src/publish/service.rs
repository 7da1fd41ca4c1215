//! Builds the desired Service, and works out what a Service requires of its endpoints.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use nodekeep_api::{ServiceOptions, ServicePort, ThirdPartyServiceSpec};

use super::converge::{Desired, MetadataPatch, metadata_patch};
use crate::{
    cache::{
        object::Object,
        port::PortEntry,
        service::{HEADLESS, Service, ServiceSpec, SpecPort, matching_port},
    },
    model::backend::target_port,
};

/// The annotation in which Rainbond expects the host name of a static list.
pub(super) const DOMAIN: &str = "domain";
/// Without this `ipFamilyPolicy`, a dual-stack cluster would route only its primary IP family.
const PREFER_DUAL_STACK: &str = "PreferDualStack";
/// These two annotations list the label and annotation keys that came from the spec, so that the controller can remove
/// a key from the Service when the key is removed from the spec.
const OWN_LABELS: &str = "nodekeep.dev/own-labels";
const OWN_ANNOTATIONS: &str = "nodekeep.dev/own-annotations";

/// Returns the Service that the controller creates for a resource.
pub(super) fn desired_service(
    name: &str,
    spec: &ThirdPartyServiceSpec,
    domain: Option<&str>,
    existing: Option<&Object<Service>>,
) -> Desired<Service> {
    let ServiceOptions { headless, labels, mut annotations, .. } = spec.service.clone().unwrap_or_default();
    if let Some(domain) = domain {
        annotations.insert(DOMAIN.into(), domain.into());
    }
    let key_lists = [(OWN_LABELS.into(), key_list(&labels)), (OWN_ANNOTATIONS.into(), key_list(&annotations))];
    let previous_keys = |list| existing.and_then(|service| service.annotations.value(list)).unwrap_or_default();
    let labels = replace_keys(previous_keys(OWN_LABELS), labels);
    let mut annotations = replace_keys(previous_keys(OWN_ANNOTATIONS), annotations);
    annotations.extend(key_lists);

    let ports = spec.ports.iter().map(|port| SpecPort {
        entry: port.into(),
        target_port: Some(IntOrString::Int(target_port(port).get().into())),
        node_port: None,
    });
    let spec = ServiceSpec {
        ports: ports.collect(),
        ip_family_policy: PREFER_DUAL_STACK.into(),
        cluster_ip: if headless { HEADLESS } else { "" }.into(),
        ..ServiceSpec::default()
    };
    Desired { name: name.into(), labels, annotations, content: Service { spec } }
}

/// Returns the keys separated by commas, or `None` if there are no keys.
fn key_list(map: &BTreeMap<String, String>) -> Option<String> {
    if map.is_empty() {
        return None;
    }
    Some(map.keys().cloned().collect::<Vec<_>>().join(","))
}

/// Returns a patch that sets `wanted`, and removes the comma-separated `previous_keys` that are no longer wanted.
fn replace_keys(previous_keys: &str, wanted: BTreeMap<String, String>) -> MetadataPatch {
    let mut patch = metadata_patch(previous_keys.split_terminator(',').map(|key| (key, None)));
    patch.extend(wanted.into_iter().map(|(key, value)| (key, Some(value))));
    patch
}

/// The properties of a Service that its EndpointSlices and Endpoints must match.
pub(super) struct ServiceLayout {
    pub(super) is_headless: bool,
    pub(super) labels: MetadataPatch,
    /// The Service's ports, keyed by the name of the resource's port that serves them.
    ports: BTreeMap<String, Vec<PortEntry>>,
}

impl ServiceLayout {
    /// Returns the layout that the Service will have after this reconcile. `desired` is set if the controller owns the
    /// Service, and takes precedence over `existing`.
    pub(super) fn new(
        existing: Option<&Object<Service>>,
        desired: Option<&Desired<Service>>,
        resource_ports: &[ServicePort],
    ) -> Self {
        let mut labels = MetadataPatch::new();
        let mut service = None;
        if let Some(existing) = existing {
            labels =
                metadata_patch(existing.header.labels.iter().map(|(key, value)| (key.as_str(), Some(value.as_str()))));
            service = Some(&existing.content);
        }
        if let Some(desired) = desired {
            labels.extend(desired.labels.clone());
            service = Some(&desired.content);
        }

        let service_ports = service.map(|service| service.spec.ports.as_slice()).unwrap_or_default();
        let mut ports = BTreeMap::<_, Vec<_>>::new();
        if service_ports.is_empty() {
            // A headless Service may have no ports. Its endpoints then get the resource's ports.
            ports.extend(resource_ports.iter().map(|port| (port.name.clone(), vec![port.into()])));
        }
        for service_port in service_ports {
            if let Some(port) = matching_port(service_port, resource_ports, service_ports.len() == 1) {
                ports.entry(port.name.clone()).or_default().push(service_port.entry.clone());
            }
        }
        Self { is_headless: service.is_some_and(Service::is_headless), labels, ports }
    }

    /// Returns the Service's ports that one port of the resource serves.
    pub(super) fn ports_for(&self, resource_port: &ServicePort) -> &[PortEntry] {
        self.ports.get(&resource_port.name).map_or(&[], Vec::as_slice)
    }
}
