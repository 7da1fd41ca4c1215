//! What is asked of a provider, and what it answers.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nodekeep_api::{BlockerCode, BlockerState, Call, DueReason, Gate, Machine, Provider, ProviderType};
use nodekeep_fleet::{Node, Text};
use serde::Serialize;

use crate::disruption::{CurrentBlocker, cluster_api};

/// What an order or a delete waits for while something casts doubt on what we know.
pub const UNRELIABLE_STATE: &str = "the controller's caches or clock";

/// What a provider or a gate is asked to do. A Job is told it in this spelling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    /// End the machine, so that another takes its place.
    Replace,
    /// End it for good.
    Remove,
    /// Add one like it.
    Add,
    /// Say whether it may start.
    Gate,
}

/// One operation on one machine. However often it is given, it is carried out once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProviderRequest {
    /// What to do.
    pub operation: Operation,
    /// To which machine.
    pub machine: Machine,
    /// The start of the disruption, or of the gate's run.
    pub started_at: Timestamp,
    /// How far it is known to have come.
    pub call: Call,
    /// If not, the provider only says whether it has begun.
    pub may_begin: bool,
}

/// How far an [`ProviderRequest`] has come. Each text is what is awaited, or what went wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OperationStatus {
    /// It has not begun.
    Idle(String),
    /// It has not begun, and will not.
    Refused(String),
    /// It has not begun, since the API server turned it away, as it would the next node's. It may be given again.
    Denied(String),
    /// The provider could not be asked, so it may have begun.
    Unknown(String),
    /// It has begun.
    Running(String),
    /// The provider vouches for the outcome, as of this time.
    Done(Timestamp),
    /// It has begun and gone wrong, and would for the next node too.
    Failed(String),
}

/// What was last found out about one policy's provider and gate.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProviderStatus {
    /// The provider and the gate that were looked at.
    pub subject: (Option<Provider>, Option<Gate>),
    /// Why they cannot be used.
    pub fault: Option<String>,
    /// Under Cluster API, what it says of each node. `None` while it cannot be read.
    pub machines: Option<BTreeMap<Text, cluster_api::NodeReport>>,
}

/// What we know of a policy's provider.
#[derive(Clone, Copy)]
pub(crate) enum Inspection<'a> {
    /// It needs none, or nobody inspects providers, as in a preview.
    Waived,
    Pending,
    Made(&'a ProviderStatus),
}

impl<'a> Inspection<'a> {
    pub(crate) fn report(self, node: &Node) -> Option<&'a cluster_api::NodeReport> {
        let Self::Made(standing) = self else { return None };
        standing.machines.as_ref()?.get(&node.name)
    }

    pub(crate) fn fault(self) -> Option<&'a str> {
        if let Self::Made(standing) = self { standing.fault.as_deref() } else { None }
    }

    /// Why the provider would not take this node.
    pub(crate) fn obstacle(self, node: &Node, reason: DueReason) -> Option<CurrentBlocker> {
        let (state, message) = match (self, self.report(node)) {
            (Self::Waived, _) => return None,
            (Self::Pending, _) => (BlockerState::Waiting, "the provider has not been checked yet"),
            (Self::Made(ProviderStatus { fault: Some(fault), .. }), _) => (BlockerState::Stuck, fault.as_str()),
            (Self::Made(_), Some(report)) => (BlockerState::Stuck, report.objection(reason)?),
            (Self::Made(ProviderStatus { machines: None, .. }), None) => return None,
            (Self::Made(_), None) => (BlockerState::Waiting, "its Machine has not been looked up yet"),
        };
        Some(CurrentBlocker::new(BlockerCode::Provider, message).in_state(state))
    }
}

/// Whether the provider ends machines, and so takes orders.
pub fn takes_orders(provider: &Provider) -> bool {
    matches!(provider.kind, ProviderType::Job | ProviderType::ClusterApi)
}

/// What a provider is told of a node.
pub fn machine_of(node: &Node) -> Machine {
    let annotation = |key| node.annotations.value(key).unwrap_or_default().into();
    Machine {
        node: node.name.to_string(),
        node_uid: node.uid.to_string(),
        provider_id: node.provider_id.to_string(),
        zone: node.zone().unwrap_or_default().into(),
        boot_id: node.boot_id.to_string(),
        machine_namespace: annotation("cluster.x-k8s.io/cluster-namespace"),
        machine_name: annotation("cluster.x-k8s.io/machine"),
    }
}
