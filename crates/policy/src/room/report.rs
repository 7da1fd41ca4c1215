//! A node as the API and the plugin give it.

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
    /// False if it is cordoned.
    schedulable: bool,
    terminating: bool,
    zone: Option<&'a str>,
    /// Its first internal IP, else its first internal DNS name.
    internal_address: Option<&'a str>,
    /// Its first external IP, else its first external DNS name.
    external_address: Option<&'a str>,
    labels: &'a Labels,
    taints: &'a [Taint],
    /// Its annotations that have one of `offers.attributePrefixes`, less the prefix, and `hostIp`.
    attributes: Attributes<'a>,
    /// By resource: millicores for cpu, bytes or counts for the rest.
    resources: &'a Resources<ResourceAmounts>,
    /// Why it is not offered. Empty for an offer.
    not_offered: Vec<NotOffered>,
    /// The pods that hold room on it. Only where one node was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pods: Option<Vec<PodReport<'a>>>,
    /// Those of its pods that cannot be decoded, which its totals leave out. Only beside `pods`.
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
    /// Whether a scheduler may use it now.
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
    /// It names no pod, unless it was taken [`Self::with_pods`].
    pub fn report(&self, offers: &Offers) -> NodeReport<'_> {
        let (node, attributes) = (&self.node, offers.attributes(&self.node));
        let unreadable_pods = self.unreadable_pods.iter().filter(|_| self.pods.is_some()).map(|pod| UnreadablePod {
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
