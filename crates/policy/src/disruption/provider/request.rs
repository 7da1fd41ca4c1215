//! What a provider is asked to do, and how it answers.

use jiff::Timestamp;
use nodekeep_api::{Call, Kubelet, Machine};
use nodekeep_fleet::Node;
use serde::Serialize;

/// The text of `waitingFor` while the controller may not act, because a cache is out of date or its clock is wrong.
pub const UNRELIABLE_STATE: &str = "the controller's caches and clock to be reliable";

/// What a provider is asked to do. A Job receives the name in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    /// Terminate the machine, so that another takes its place.
    Replace,
    /// Terminate the machine, and make its group one machine smaller.
    Remove,
    /// Add a machine like this one.
    Add,
    /// Reboot the machine. This is sent to `provider.reboot`, whatever the provider's type.
    Reboot,
    /// Check whether the node may start. This names the Jobs of a policy's gate, and is never sent to a provider.
    Gate,
}

/// One operation on one machine. The provider begins it at most once, however often it gets the request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProviderRequest {
    /// What the provider is to do.
    pub operation: Operation,
    /// The machine that the operation is about.
    pub machine: Machine,
    /// When the disruption, or the run of the gate, started. This tells one attempt from the next.
    pub started_at: Timestamp,
    /// When the node began the wait that this request belongs to. No process has sent a `Replace` or a `Remove` before then.
    pub waiting_since: Timestamp,
    /// The provider ID of the node that a surge has added for this disruption, or of the spare that it uses.
    pub surge_provider_id: Option<String>,
    /// What the ManagedNode's status has recorded about this operation.
    pub call: Call,
    /// Whether the node's kubelet is alive, if the request is for a repair.
    pub kubelet: Option<Kubelet>,
    /// If this is false, the provider begins nothing, and only says whether the operation has already begun.
    pub may_begin: bool,
}

/// How far a [`ProviderRequest`] has come. A text says what is awaited, or what went wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OperationStatus {
    /// The operation has not begun.
    Idle(String),
    /// The provider rejects this node, and the operation will not begin. The disruption is aborted.
    Refused(String),
    /// The request was rejected for a cause that the next node would meet too, such as a quota. The policy halts.
    Denied(String),
    /// The provider could not be asked, so the operation may have begun.
    Unknown(String),
    /// The operation has begun.
    Running(String),
    /// The operation succeeded at this time.
    Done(Timestamp),
    /// The operation began and failed. The policy halts.
    Failed(String),
}

/// A provider's whole answer to a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProviderReply {
    /// How far the operation has come.
    pub status: OperationStatus,
    /// The provider ID of the machine that a finished `Add` created, if the provider knows it.
    pub added_provider_id: Option<String>,
    /// A sentence with the API server's words, if it refused one of the provider's writes.
    pub refusal: Option<String>,
}

impl From<OperationStatus> for ProviderReply {
    fn from(status: OperationStatus) -> Self {
        Self { status, added_provider_id: None, refusal: None }
    }
}

/// Describes a node as a provider needs it.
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
