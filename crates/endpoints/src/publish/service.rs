//! The Service.

use std::collections::BTreeMap;

use ipnet::IpNet;
use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::util::intstr::IntOrString};
use nodekeep_api::{ServiceOptions, ServicePort, ThirdPartyServiceSpec};
use nodekeep_client::Kind;
use nodekeep_fleet::Text;
use serde::{Deserialize, Serialize};

use super::{
    Content, DOMAIN, Object,
    converge::{Desired, MetadataPatch, tags},
    groups::PortEntry,
    object::exact,
};
use crate::{
    cache::Resource,
    guard::{Denial, wire::range},
    model::backend::target_port,
};

/// Without it, a dual-stack cluster would route only its primary family.
const PREFER_DUAL_STACK: &str = "PreferDualStack";
const HEADLESS: &str = "None";
/// The annotations that list the keys which came from the spec, so that they go when they leave it.
const OUR_LABELS: &str = "nodekeep.dev/own-labels";
const OUR_ANNOTATIONS: &str = "nodekeep.dev/own-annotations";

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Service {
    spec: Spec,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[serde(skip_serializing)]
    r#type: Text,
    #[serde(deserialize_with = "exact")]
    ports: Vec<Port>,
    ip_family_policy: Text,
    #[serde(skip_serializing)]
    selector: BTreeMap<Text, Text>,
    #[serde(rename = "clusterIP", skip_serializing_if = "is_assigned")]
    cluster_ip: Box<str>,
    #[serde(skip_serializing, rename = "clusterIPs")]
    cluster_ips: Box<[Box<str>]>,
}

fn is_assigned(cluster_ip: &str) -> bool {
    cluster_ip != HEADLESS
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Port {
    #[serde(flatten)]
    entry: PortEntry,
    target_port: Option<IntOrString>,
    #[serde(skip_serializing_if = "Option::is_none")]
    node_port: Option<i32>,
}

/// What the endpoints of a Service must agree with.
pub(super) struct ServiceLayout {
    pub(super) is_headless: bool,
    pub(super) labels: MetadataPatch,
    /// By the name of our port, those of the Service that it serves.
    ports: BTreeMap<String, Vec<PortEntry>>,
}

impl ServiceLayout {
    pub(super) fn ports_for(&self, ours: &ServicePort) -> &[PortEntry] {
        self.ports.get(&ours.name).map_or(&[], Vec::as_slice)
    }
}

impl Service {
    pub(super) fn draft(
        name: &str,
        spec: &ThirdPartyServiceSpec,
        domain: Option<&str>,
        existing: Option<&Object<Self>>,
    ) -> Desired<Self> {
        let ServiceOptions { headless, labels, mut annotations, .. } = spec.service.clone().unwrap_or_default();
        annotations.extend(domain.map(|domain| (DOMAIN.into(), domain.into())));
        let (mut lists, mut wanted) = (MetadataPatch::new(), [MetadataPatch::new(), MetadataPatch::new()]);
        for ((list, given), wanted) in
            [(OUR_LABELS, labels), (OUR_ANNOTATIONS, annotations)].into_iter().zip(&mut wanted)
        {
            let former = existing.and_then(|existing| existing.annotations.value(list)).unwrap_or_default();
            wanted.extend(tags(former.split_terminator(',').map(|key| (key, None))));
            lists.insert(list.into(), (!given.is_empty()).then(|| given.keys().cloned().collect::<Vec<_>>().join(",")));
            wanted.extend(given.into_iter().map(|(key, value)| (key, Some(value))));
        }
        let [labels, mut annotations] = wanted;
        annotations.extend(lists);
        let port = |port: &ServicePort| Port {
            entry: port.into(),
            target_port: Some(IntOrString::Int(target_port(port).get().into())),
            node_port: None,
        };
        let spec = Spec {
            ports: spec.ports.iter().map(port).collect(),
            ip_family_policy: PREFER_DUAL_STACK.into(),
            cluster_ip: if headless { HEADLESS } else { "" }.into(),
            ..Spec::default()
        };
        Desired { name: name.into(), labels, annotations, content: Self { spec } }
    }

    /// Of a Service that exists, or is ours and will be as `draft` says, or both.
    pub(super) fn face(
        existing: Option<&Object<Self>>,
        draft: Option<&Desired<Self>>,
        ours: &[ServicePort],
    ) -> ServiceLayout {
        let present = existing.into_iter().flat_map(|service| service.header.labels.iter());
        let mut labels = tags(present.map(|(key, value)| (key.as_str(), Some(value.as_str()))));
        labels.extend(draft.into_iter().flat_map(|draft| draft.labels.clone()));
        let spec =
            draft.map(|draft| &draft.content).or(existing.map(|service| &service.content)).map(|service| &service.spec);
        let mut ports = BTreeMap::<_, Vec<_>>::new();
        match spec.map(|spec| spec.ports.as_slice()).unwrap_or_default() {
            [] => ports.extend(ours.iter().map(|port| (port.name.clone(), vec![port.into()]))),
            theirs => {
                for (our, their) in theirs.iter().filter_map(|their| Some((serving(their, ours, theirs.len())?, their)))
                {
                    ports.entry(our.name.clone()).or_default().push(their.entry.clone());
                }
            }
        }
        ServiceLayout { is_headless: spec.is_some_and(|spec| !is_assigned(&spec.cluster_ip)), labels, ports }
    }

    /// Its cluster IPs, for the guard.
    pub(crate) fn ranges(&self) -> Vec<(IpNet, Denial)> {
        self.spec.cluster_ips.iter().filter_map(|ip| range(ip, Denial::ServiceNetwork)).collect()
    }
}

/// Our port for one of a Service's `count`: by name, else by number, else because each has only one.
fn serving<'a>(
    Port { entry, target_port: target, .. }: &Port,
    ours: &'a [ServicePort],
    count: usize,
) -> Option<&'a ServicePort> {
    let alike = || ours.iter().filter(|our| our.protocol == entry.protocol);
    let has_number = |our: &&ServicePort| {
        i32::from(our.port.get()) == entry.port || *target == Some(IntOrString::Int(target_port(our).get().into()))
    };
    let only = || alike().next().filter(|_| ours.len() == 1 && count == 1);
    alike().find(|our| *our.name == *entry.name).or_else(|| alike().find(has_number)).or_else(only)
}

impl Content for Service {
    fn kind() -> Kind {
        Kind::of::<core::Service>()
    }

    /// Users may change its type and families, and the API server then adds node ports.
    fn inherit(&mut self, Self { spec: existing }: &Self) {
        let mut ports = std::mem::take(&mut self.spec.ports);
        for port in &mut ports {
            let number = |port: &Port| (port.entry.port, port.entry.protocol);
            port.node_port =
                existing.ports.iter().find(|old| number(old) == number(port)).and_then(|old| old.node_port);
        }
        self.spec = Spec { ports, ..existing.clone() };
    }

    fn can_replace(&self, existing: &Self) -> bool {
        is_assigned(&self.spec.cluster_ip) == is_assigned(&existing.spec.cluster_ip)
    }
}

impl Object<Service> {
    /// Why `resource` may not have this Service as its own.
    pub(crate) fn conflict(&self, resource: &Resource) -> Option<String> {
        if self.belongs_to(resource) {
            return self.refusal();
        }
        Some(format!(
            "Service {} exists and was not made for this resource: delete it, or set spec.service.name",
            self.header.key.name
        ))
    }

    /// Why nobody may fill this Service.
    pub(crate) fn refusal(&self) -> Option<String> {
        let (name, spec) = (&self.header.key.name, &self.content.spec);
        if *spec.r#type == *"ExternalName" {
            return Some(format!(
                "Service {name} is of type ExternalName, which bypasses its endpoints: change the type"
            ));
        }
        let selects = !spec.selector.is_empty();
        selects.then(|| format!("Service {name} has a selector, so Kubernetes fills it with pods: remove the selector"))
    }
}
