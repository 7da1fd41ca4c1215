//! Nodes and pods as the API gives them.

use nodekeep_fleet::{Host, Phase, Pod, Selector, Text};
use nodekeep_policy::{
    offers::{Attributes, Offers},
    room::{NodeReport, NodeRoom},
};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{managed_node::DisruptionView, state::Cache};

/// A node and its room.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Node<'a> {
    #[serde(flatten)]
    report: NodeReport<'a>,
    /// Only for a node that a DisruptionPolicy looks after.
    #[serde(skip_serializing_if = "Option::is_none")]
    disruption: Option<DisruptionView>,
}

/// Where a pod runs.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Pod")]
pub(crate) struct PodLocation<'a> {
    namespace: &'a str,
    name: &'a str,
    phase: Phase,
    ready: bool,
    terminating: bool,
    /// The node that it is bound to, which may be gone.
    node: Option<&'a str>,
    /// That node's internal address.
    host_address: Option<&'a str>,
    /// That node's attributes.
    attributes: Attributes<'a>,
}

/// A node or pod in JSON, and whether it is on offer.
pub(crate) struct Encoded {
    pub(crate) json: Vec<u8>,
    pub(crate) is_offered: bool,
}

pub(crate) fn to_json(value: &impl Serialize) -> Vec<u8> {
    // Our types have only text for keys, and a Vec takes every write.
    serde_json::to_vec(value).unwrap_or_default()
}

impl Cache {
    pub(crate) fn node_names(&self, selector: &Selector) -> Vec<Text> {
        let selected = self.fleet.hosts().filter(|host| selector.matches(&host.node.labels));
        selected.map(|host| host.node.name.clone()).collect()
    }

    /// It names no pod, so the right to list nodes is enough.
    pub(crate) fn node(&self, host: Host<'_>, offers: &Offers) -> Encoded {
        let room = NodeRoom::of(host);
        let node = Node {
            report: room.report(offers),
            disruption: self.disruption(host).map(DisruptionView::without_details),
        };
        Encoded { json: to_json(&node), is_offered: node.report.is_offered() }
    }

    pub(crate) fn node_in_detail(&self, host: Host<'_>, offers: &Offers) -> Vec<u8> {
        to_json(&Node { report: NodeRoom::with_pods(host).report(offers), disruption: self.disruption(host).cloned() })
    }

    pub(crate) fn pod(&self, pod: &Pod, offers: &Offers) -> Encoded {
        let node = pod.node.as_ref().and_then(|name| self.fleet.host(name)).map(|host| host.node);
        let location = PodLocation {
            namespace: &pod.namespace,
            name: &pod.name,
            phase: pod.phase,
            ready: pod.ready,
            terminating: pod.terminating,
            node: pod.node.as_deref(),
            host_address: node.and_then(|node| node.internal_address.as_deref()),
            attributes: node.map(|node| offers.attributes(node)).unwrap_or_default(),
        };
        Encoded { json: to_json(&location), is_offered: false }
    }

    /// A ManagedNode outlives its node, and says nothing of a later one of that name.
    fn disruption(&self, host: Host<'_>) -> Option<&DisruptionView> {
        self.managed_nodes.facts("", &host.node.name).filter(|disruption| disruption.node_uid == host.node.uid)
    }
}
