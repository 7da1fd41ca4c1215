//! The kubelet features that a pod can need, and that a node declares in `status.declaredFeatures`.

use crate::{Node, wire};

/// A feature that the scheduler requires a node to declare before it places a pod that uses the feature there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NodeFeature {
    /// A container has a restart rule with the action `RestartAllContainers`.
    RestartAllContainers,
    /// The pod is on the host's network, and has a user namespace of its own.
    UserNamespaceOnHostNetwork,
}

impl NodeFeature {
    /// The name under which a node declares the feature.
    pub fn name(self) -> &'static str {
        match self {
            Self::RestartAllContainers => "RestartAllContainersOnContainerExits",
            Self::UserNamespaceOnHostNetwork => "UserNamespacesHostNetworkSupport",
        }
    }

    /// Whether `node` declares the feature.
    pub fn is_declared_by(self, node: &Node) -> bool {
        node.system.declared_features.iter().any(|declared| declared == self.name())
    }

    pub(crate) fn needed_by(spec: &wire::PodSpec) -> Box<[Self]> {
        let mut needed = Vec::new();
        let containers = spec.containers.iter().chain(&spec.init_containers);
        let mut rules = containers.flat_map(|container| &container.restart_policy_rules);
        if rules.any(|rule| rule.action == "RestartAllContainers") {
            needed.push(Self::RestartAllContainers);
        }
        if spec.host_network && spec.host_users == Some(false) {
            needed.push(Self::UserNamespaceOnHostNetwork);
        }
        needed.into()
    }
}
