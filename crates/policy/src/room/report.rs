//! The JSON form of a node, shared by the API and the plugin.

use nodekeep_fleet::{Demand, Labels, Owner, Phase, Pod, Resources, Taint};
use schemars::JsonSchema;
use serde::Serialize;

use super::{NodeRoom, ResourceAmounts};
use crate::offers::{Attributes, NotOffered, Offers};

/// A node and its room.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeReport<'a> {
    name: &'a str,
    ready: bool,
    /// False if the node is cordoned.
    schedulable: bool,
    terminating: bool,
    zone: Option<&'a str>,
    /// The node's first internal IP address, or else its first internal DNS name.
    internal_address: Option<&'a str>,
    /// The node's first external IP address, or else its first external DNS name.
    external_address: Option<&'a str>,
    labels: &'a Labels,
    taints: &'a [Taint],
    /// `hostIp`, and the node's annotations that start with one of `offers.attributePrefixes`, without that prefix.
    attributes: Attributes<'a>,
    /// The amounts of each resource: millicores for cpu, and bytes or counts for the others.
    resources: &'a Resources<ResourceAmounts>,
    /// The reasons why the node is not offered. The list is empty for an offered node.
    not_offered: Vec<NotOffered>,
    /// The node's unfinished pods. They are listed only when a single node is requested.
    #[serde(skip_serializing_if = "Option::is_none")]
    pods: Option<Vec<PodReport<'a>>>,
    /// The pods that cannot be decoded, and that `resources` therefore leaves out. They are listed only with `pods`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unreadable_pods: Vec<UnreadablePod<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct UnreadablePod<'a> {
    namespace: &'a str,
    name: &'a str,
    message: &'a str,
}

#[derive(Serialize, JsonSchema)]
struct PodReport<'a> {
    namespace: &'a str,
    name: &'a str,
    phase: Phase,
    terminating: bool,
    labels: &'a Labels,
    owner: Option<&'a Owner>,
    #[serde(flatten)]
    demand: &'a Demand,
}

impl NodeReport<'_> {
    /// Whether a custom scheduler may use the node now.
    pub fn is_offered(&self) -> bool {
        self.not_offered.is_empty()
    }
}

impl<'a> PodReport<'a> {
    fn new(pod: &'a Pod) -> Self {
        Self {
            namespace: &pod.namespace,
            name: &pod.name,
            phase: pod.phase,
            terminating: pod.terminating,
            labels: &pod.labels,
            owner: pod.owner.as_deref(),
            demand: &pod.demand,
        }
    }
}

impl NodeRoom {
    /// Builds the node's report. The report names pods only if the snapshot was taken by [`Self::with_pods`].
    pub fn report(&self, offers: &Offers) -> NodeReport<'_> {
        let node = &self.node;
        let attributes = offers.attributes(node);
        let listed_unreadable = if self.pods.is_some() { self.unreadable_pods.as_slice() } else { &[] };
        let unreadable_pods = listed_unreadable.iter().map(|pod| UnreadablePod {
            namespace: &pod.key.namespace,
            name: &pod.key.name,
            message: &pod.error,
        });
        NodeReport {
            name: &node.name,
            ready: node.ready,
            schedulable: !node.unschedulable,
            terminating: node.terminating,
            zone: node.zone(),
            internal_address: node.internal_address.as_deref(),
            external_address: node.external_address.as_deref(),
            labels: &node.labels,
            taints: &node.taints,
            not_offered: offers.reasons_not_offered(node, &attributes, self.unreadable_pods.len()),
            attributes,
            resources: &self.resources,
            pods: self.pods.as_ref().map(|pods| pods.iter().map(|pod| PodReport::new(pod)).collect()),
            unreadable_pods: unreadable_pods.collect(),
        }
    }
}
