//! The JSON in which the API serves nodes and pods.

use nodekeep_fleet::{Demand, Host, Phase, Pod, Selector, Text};
use nodekeep_policy::{
    offers::{Attributes, Offers},
    room::{NodeReport, NodeRoom},
};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{containers::Container, managed_node::DisruptionView, state::Cache, transition::Transition};

/// A node, with its total and free resources.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Node<'a> {
    #[serde(flatten)]
    report: NodeReport<'a>,
    /// The node's disruption status. It is set only if the node has a ManagedNode.
    #[serde(skip_serializing_if = "Option::is_none")]
    disruption: Option<DisruptionView>,
    /// It is set only if the node is not Ready for a reason that is no failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    transition: Option<Transition>,
}

/// A pod, and the node that it runs on.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Pod")]
pub(crate) struct PodLocation<'a> {
    namespace: &'a str,
    name: &'a str,
    phase: Phase,
    ready: bool,
    terminating: bool,
    /// The name of the node that the pod is bound to. That node may no longer exist.
    node: Option<&'a str>,
    /// The internal address of the pod's node.
    host_address: Option<&'a str>,
    /// The attributes of the pod's node.
    attributes: Attributes<'a>,
}

/// A pod with its node, its total requests and limits, and its containers.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PodDetail<'a> {
    #[serde(flatten)]
    location: PodLocation<'a>,
    #[serde(flatten)]
    demand: &'a Demand,
    /// The containers, in the order in which they start. They are read from the API server for each request.
    #[serde(skip_serializing_if = "Option::is_none")]
    containers: Option<Vec<Container>>,
    /// Why `containers` is missing.
    #[serde(skip_serializing_if = "Option::is_none")]
    containers_error: Option<String>,
}

/// A node or a pod that has been encoded as JSON.
pub(crate) struct Encoded {
    pub(crate) json: Vec<u8>,
    /// Whether the object is a node that is offered to external schedulers.
    pub(crate) is_offered: bool,
}

pub(crate) fn to_json(value: &impl Serialize) -> Vec<u8> {
    // This cannot fail, because every map in the API has string keys and a write to a Vec always succeeds.
    serde_json::to_vec(value).unwrap_or_default()
}

impl Cache {
    pub(crate) fn node_names(&self, selector: &Selector) -> Vec<Text> {
        let selected = self.fleet.hosts().filter(|host| selector.matches(&host.node.labels));
        selected.map(|host| host.node.name.clone()).collect()
    }

    /// Encodes a node for lists and watches. The result names no pod, so a caller needs only the right to list nodes.
    pub(crate) fn node(&self, host: Host<'_>, offers: &Offers) -> Encoded {
        let room = NodeRoom::of(host);
        let disruption = self.disruption(host);
        let node = Node {
            report: room.report(offers),
            disruption: disruption.map(DisruptionView::without_details),
            transition: Transition::of(host.node, disruption),
        };
        Encoded { json: to_json(&node), is_offered: node.report.is_offered() }
    }

    /// Encodes a node with its pods and its blockers' messages. A caller also needs the right to list pods.
    pub(crate) fn node_in_detail(&self, host: Host<'_>, offers: &Offers) -> Vec<u8> {
        let disruption = self.disruption(host);
        to_json(&Node {
            report: NodeRoom::with_pods(host).report(offers),
            disruption: disruption.cloned(),
            transition: Transition::of(host.node, disruption),
        })
    }

    pub(crate) fn pod(&self, pod: &Pod, offers: &Offers) -> Encoded {
        Encoded { json: to_json(&self.location(pod, offers)), is_offered: false }
    }

    /// Encodes a pod with its totals, and with its containers or the reason why they could not be read.
    pub(crate) fn pod_in_detail(
        &self,
        pod: &Pod,
        containers: Result<Vec<Container>, String>,
        offers: &Offers,
    ) -> Vec<u8> {
        to_json(&PodDetail {
            location: self.location(pod, offers),
            demand: &pod.demand,
            containers_error: containers.as_ref().err().cloned(),
            containers: containers.ok(),
        })
    }

    fn location<'a>(&'a self, pod: &'a Pod, offers: &Offers) -> PodLocation<'a> {
        let node = pod.node.as_ref().and_then(|name| self.fleet.host(name)).map(|host| host.node);
        PodLocation {
            namespace: &pod.namespace,
            name: &pod.name,
            phase: pod.phase,
            ready: pod.ready,
            terminating: pod.terminating,
            node: pod.node.as_deref(),
            host_address: node.and_then(|node| node.internal_address.as_deref()),
            attributes: node.map(|node| offers.attributes(node)).unwrap_or_default(),
        }
    }

    /// The status of the node's ManagedNode. The UIDs must match, because a ManagedNode can outlive its node and a new
    /// node can take the same name.
    fn disruption(&self, host: Host<'_>) -> Option<&DisruptionView> {
        self.managed_nodes.facts("", &host.node.name).filter(|disruption| disruption.node_uid == host.node.uid)
    }
}
