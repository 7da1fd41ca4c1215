//! Where a pod may run.

use std::fmt;

use crate::{
    Labels, Node, NodeSelector, Selector, Text, Tolerations,
    node_selector::{equalities, names_one_host, selector},
    pooled, wire,
};

/// The schedulers that are known to run the default filters. GKE gives every pod the second under some profiles.
const DEFAULT_SCHEDULERS: [&str; 3] = ["", "default-scheduler", "gke.io/optimize-utilization-scheduler"];

/// The rules of a pod that the scheduler's filters read. Preferences are left out.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Placement {
    node_selector: Selector,
    node_affinity: Option<NodeSelector>,
    /// The taints that it puts up with.
    pub tolerations: Tolerations,
    /// The ports that it takes on its node.
    pub host_ports: Box<[HostPort]>,
    /// The pods that it must be near.
    pub affinity: Box<[AffinityTerm]>,
    /// The pods that it must not be near.
    pub anti_affinity: Box<[AffinityTerm]>,
    /// Its `DoNotSchedule` spread constraints.
    pub spread: Box<[Spread]>,
    /// Its priority.
    pub priority: i32,
    /// Its scheduler, unless that is the default one.
    pub other_scheduler: Option<Text>,
    /// The first of its scheduling gates.
    pub gate: Option<Text>,
}

pooled!(Placement);

/// A port on the node itself.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPort {
    number: i32,
    protocol: Text,
    /// `None` is every address.
    ip: Option<Text>,
}

/// Some pods, and what counts as near them.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct AffinityTerm {
    /// Their labels. `None` matches no pod.
    pub selector: Option<Selector>,
    /// Their namespaces. With none and no `namespace_selector`, that of the pod that has the term.
    pub namespaces: Box<[Text]>,
    /// More namespaces, by their labels.
    pub namespace_selector: Option<Selector>,
    /// Nodes with the same value of this label are near each other.
    pub topology_key: Text,
}

/// A topology spread constraint.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Spread {
    /// The pods to count. `None` matches no pod.
    pub selector: Option<Selector>,
    /// The label whose values are the domains.
    pub topology_key: Text,
    /// How far a domain may be ahead of the emptiest.
    pub max_skew: i64,
    /// With fewer domains than this, the emptiest counts as having none.
    pub min_domains: usize,
    /// Whether only the nodes that the pod selects make domains.
    pub honors_affinity: bool,
    /// Whether only the nodes whose taints the pod tolerates make domains.
    pub honors_taints: bool,
}

/// The claims that a pod names. Replicas rarely share them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Claims {
    /// PersistentVolumeClaims.
    pub volumes: Vec<Claim>,
    /// ResourceClaims.
    pub devices: Vec<Claim>,
}

/// A claim in the pod's namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    /// Its name.
    pub name: Text,
    /// Whether it is made for the pod from a template, so that a new pod gets a new one.
    pub is_generated: bool,
}

impl Placement {
    pub(crate) fn new(spec: &wire::PodSpec, labels: &Labels) -> Self {
        let running =
            spec.containers.iter().chain(spec.init_containers.iter().filter(|container| container.is_sidecar()));
        let required =
            spec.topology_spread_constraints.iter().filter(|spread| spread.when_unsatisfiable == "DoNotSchedule");
        Self {
            node_selector: equalities(&spec.node_selector).collect(),
            node_affinity: spec.affinity.node_affinity.required.as_ref().map(NodeSelector::from),
            tolerations: Tolerations::new(&spec.tolerations),
            host_ports: running.flat_map(|container| &container.ports).filter_map(HostPort::new).collect(),
            affinity: spec.affinity.pod_affinity.required.iter().map(|term| AffinityTerm::new(term, labels)).collect(),
            anti_affinity: spec
                .affinity
                .pod_anti_affinity
                .required
                .iter()
                .map(|term| AffinityTerm::new(term, labels))
                .collect(),
            spread: required.map(|spread| Spread::new(spread, labels)).collect(),
            priority: spec.priority,
            other_scheduler: (!DEFAULT_SCHEDULERS.contains(&spec.scheduler_name.as_str()))
                .then(|| Text::from(&spec.scheduler_name)),
            gate: spec.scheduling_gates.first().map(|gate| Text::from(&gate.name)),
        }
    }

    /// Whether `node` meets both its node selector and its node affinity.
    pub fn selects(&self, node: &Node) -> bool {
        self.node_selector.matches(&node.labels)
            && self.node_affinity.as_ref().is_none_or(|affinity| affinity.matches(node))
    }

    /// Whether its node selector or node affinity names one host, so that it can run on no other node.
    pub fn is_pinned(&self) -> bool {
        names_one_host(&self.node_selector) || self.node_affinity.as_ref().is_some_and(NodeSelector::names_one_node)
    }

    /// Whether both select and tolerate the same nodes, and spread over the same labels in the same way.
    pub fn has_same_domains(&self, other: &Self) -> bool {
        fn shape(spread: &Spread) -> (&Text, bool, bool) {
            (&spread.topology_key, spread.honors_affinity, spread.honors_taints)
        }
        (&self.node_selector, &self.node_affinity, &self.tolerations)
            == (&other.node_selector, &other.node_affinity, &other.tolerations)
            && self.spread.iter().map(shape).eq(other.spread.iter().map(shape))
    }
}

impl HostPort {
    fn new(port: &wire::Port) -> Option<Self> {
        (port.host_port > 0).then(|| Self {
            number: port.host_port,
            protocol: Text::non_empty(&port.protocol).unwrap_or_else(|| "TCP".into()),
            // To the scheduler, `::` is an address like any other.
            ip: Text::non_empty(&port.host_ip).filter(|ip| **ip != *"0.0.0.0"),
        })
    }

    /// Whether two pods on one node cannot have both.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        (self.number, &self.protocol) == (other.number, &other.protocol)
            && (self.ip == other.ip || self.ip.is_none() || other.ip.is_none())
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.number, self.protocol)
    }
}

impl AffinityTerm {
    /// The API server has merged `matchLabelKeys` into the selector already.
    fn new(term: &wire::AffinityTerm, labels: &Labels) -> Self {
        let plain = |given: &Option<wire::LabelSelector>| given.as_ref().map(|given| selector(given, &[], labels));
        Self {
            selector: plain(&term.label_selector),
            namespaces: term.namespaces.iter().map(Text::from).collect(),
            namespace_selector: plain(&term.namespace_selector),
            topology_key: Text::from(&term.topology_key),
        }
    }
}

impl Spread {
    fn new(spread: &wire::Spread, labels: &Labels) -> Self {
        Self {
            selector: spread.label_selector.as_ref().map(|given| selector(given, &spread.match_label_keys, labels)),
            topology_key: Text::from(&spread.topology_key),
            max_skew: spread.max_skew.into(),
            min_domains: spread.min_domains.try_into().unwrap_or_default(),
            honors_affinity: spread.node_affinity_policy != "Ignore",
            honors_taints: spread.node_taints_policy == "Honor",
        }
    }
}

impl Claims {
    pub(crate) fn new(pod: &str, spec: &wire::PodSpec) -> Option<Box<Self>> {
        let named = |name: &String| Claim { name: name.into(), is_generated: false };
        let generated = |name: &str| Claim { name: Text::from(&format!("{pod}-{name}")), is_generated: true };
        let volume = |volume: &wire::Volume| match &volume.source.persistent_volume_claim {
            Some(source) => Some(named(&source.claim_name)),
            None => volume.source.ephemeral.as_ref().map(|_| generated(&volume.name)),
        };
        let device = |claim: &wire::DeviceClaim| {
            if claim.resource_claim_name.is_empty() {
                generated(&claim.name)
            } else {
                named(&claim.resource_claim_name)
            }
        };
        let claims = Self {
            volumes: spec.volumes.iter().filter_map(volume).collect(),
            devices: spec.resource_claims.iter().map(device).collect(),
        };
        (claims != Self::default()).then(|| Box::new(claims))
    }
}
