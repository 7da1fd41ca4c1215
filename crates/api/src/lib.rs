//! The custom resources of nodekeep, and the labels, annotations and taints that it uses on other objects.
//!
//! Doc comments on fields become the descriptions that `kubectl explain` shows. Doc comments on enum variants do not,
//! so a field of an enum type lists the values itself. Every error that a CEL rule can detect is refused at `kubectl
//! apply`, with a message that says what to write instead.
#![expect(clippy::duplicated_attributes, reason = "printer columns repeat their type")]

mod baseline;
mod compat;
mod condition;
mod disruption_policy;
mod duration;
mod lenient;
mod managed_node;
pub mod marks;
mod node_disruption;
mod schema;
mod selector;
mod simulated_node_group;
mod third_party_service;

pub use baseline::*;
pub use compat::*;
pub use condition::*;
pub use disruption_policy::*;
pub use duration::*;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
pub use managed_node::*;
pub use node_disruption::*;
pub use selector::*;
pub use simulated_node_group::*;
pub use third_party_service::*;

/// Returns every CustomResourceDefinition, each with the name of the one chart that installs it.
pub fn definitions() -> Vec<(&'static str, CustomResourceDefinition)> {
    vec![
        ("disruption", DisruptionPolicy::crd()),
        ("disruption", ManagedNode::crd()),
        ("disruption", NodeBaseline::crd()),
        ("disruption", without_status_subresource(NodeDisruption::crd())),
        ("endpoints", ThirdPartyService::crd()),
        ("simulator", SimulatedNodeGroup::crd()),
    ]
}

/// Lets one write store the spec and the status together, and lets a backup restore both.
fn without_status_subresource(mut definition: CustomResourceDefinition) -> CustomResourceDefinition {
    definition.spec.versions.iter_mut().for_each(|version| version.subresources = None);
    definition
}
