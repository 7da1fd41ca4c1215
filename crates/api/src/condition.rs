//! Status conditions, in the shape that `kubectl wait` and GitOps tools read.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{lenient::known_entries, schema::Time};

/// The conditions of an object, with at most one of each type.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
pub struct Conditions(#[serde(deserialize_with = "known_entries")] Vec<Condition>);

/// One aspect of an object's current state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The name of the condition, such as `Ready`.
    #[serde(rename = "type")]
    #[schemars(with = "String")]
    pub kind: ConditionType,
    /// Whether the condition applies to the object: `True` or `False`.
    pub status: Truth,
    /// A stable CamelCase code that says why the condition has this status.
    #[schemars(with = "String")]
    pub reason: Reason,
    /// A human-readable explanation of the reason. Its wording may change between versions.
    pub message: String,
    /// The time at which the condition's `status` last changed.
    #[schemars(with = "Time")]
    pub last_transition_time: Timestamp,
    /// The `metadata.generation` of the object when the condition was set.
    #[serde(default)]
    pub observed_generation: i64,
}

/// The name of a condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ConditionType {
    /// The object is valid and in effect.
    Ready,
    /// The node is older than its policy allows.
    Expired,
    /// The node differs from what its policy expects.
    Drifted,
    /// The node runs no workload.
    Empty,
    /// A failure has stopped the policy. It starts no disruption until someone resumes it.
    Halted,
    /// The policy's budgets set no limit at some hours, or for some reason to disrupt a node.
    Unlimited,
    /// The object is not Ready, and will not be until someone acts. Flux reads this condition, and fails at once
    /// instead of waiting for its timeout.
    Stalled,
    /// The policy starts no disruption, because it has the annotation `nodekeep.dev/paused`.
    Paused,
    /// No node of the policy has the label that `oneDomainAtATime` names, so that setting limits nothing.
    NoDomains,
    /// Some servers get no traffic until the annotation `nodekeep.dev/failback` changes.
    FailbackHeld,
    /// The controller has no capacity for some of the endpoints.
    OverCapacity,
    /// An EndpointSlice that nodekeep does not manage sends the Service's traffic to other addresses too.
    ForeignEndpoints,
    /// A port of the Service has no endpoint, although other ports have some.
    PortWithoutEndpoints,
    /// The addresses are probed less often than the spec asks.
    ProbesThrottled,
    /// NodeDisruptions cannot be written or cleared away. Disruptions go on.
    HistoryFailing,
    /// The provider has found a setting that ends nodes without a drain.
    ProviderWarning,
    /// The node is due for repair.
    Unhealthy,
    /// The node needs a reboot.
    RebootRequired,
}

/// The status of a condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Truth {
    /// The condition applies to the object.
    True,
    /// The condition does not apply to the object.
    False,
}

/// The stable code of a condition or an Event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    /// The object is valid, and the controller has acted on its latest spec.
    Reconciled,
    /// The spec has an error that the API server's validation could not detect.
    InvalidSpec,
    /// The controller's clock differs too much from the API server's.
    ClockSkew,
    /// Another policy selects some of the same nodes.
    Overlap,
    /// The NodeBaseline that a policy names does not exist.
    BaselineNotFound,
    /// A pod on the node could not be decoded.
    UnreadablePod,
    /// The node has reached `expireAfter`.
    LifetimeReached,
    /// An expected label, annotation or taint is missing.
    MetadataDrifted,
    /// The node's labels fail a requirement.
    RequirementsDrifted,
    /// The node's software differs from the NodeBaseline.
    BaselineDrifted,
    /// Cluster API says that the node's Machine is not up to date.
    ProviderDrifted,
    /// Someone has asked for the node to be replaced, with `rotateBefore` or the annotation `nodekeep.dev/rotate`.
    RotationRequested,
    /// Only DaemonSet, mirror, finished or terminating pods are on the node.
    NoWorkloads,
    /// A group of the provider terminates machines by itself.
    GroupEndsMachines,
    /// A condition that `due.unhealthy` lists has been bad for long enough.
    ConditionBad,
    /// The node has the condition or the label that `due.reboot` names.
    RebootSignalled,
    /// Someone has asked for the node's reboot, with the annotation `nodekeep.dev/reboot`.
    RebootRequested,
    /// A node has not come back from its reboot within `reboot.timeout`, or still asks for one.
    RebootFailed,
    /// Two replacements in a row have turned unhealthy.
    RepairsFailing,
    /// A drained node was not removed within `provider.timeout`.
    RemovalLate,
    /// No replacement node became Ready within `provider.timeout`.
    ReplacementLate,
    /// An evicted workload did not regain its Ready pods within `provider.timeout`.
    RecoveryLate,
    /// A new node differs from what its policy expects.
    BornDrifted,
    /// The provider or the gate is disabled, or lacks an object or a permission that it needs.
    ProviderUnavailable,
    /// A Job of the provider has failed.
    ProviderFailed,
    /// A machine that a surge added could not be removed again.
    SurgeLeftOver,
    /// A new node is Ready, but cannot do the work of the node that it replaces.
    ReplacementUnusable,
    /// A stored status holds a value that this version does not know.
    UnreadableStatus,
    /// The API server keeps refusing a write that a disruption needs.
    WriteRefused,
    /// The cluster does not serve NodeDisruptions, or refuses a request for them.
    HistoryUnavailable,
    /// Someone has paused the policy.
    Paused,
    /// No node has the label that `oneDomainAtATime` names.
    DomainLabelMissing,
    /// No budget applies, at some hours or always.
    NoBudget,
    /// The endpoint source lists no address.
    NoEndpoints,
    /// No probe has returned a result yet.
    Probing,
    /// Some addresses are unhealthy or refused.
    SomeUnhealthy,
    /// Every address is unhealthy or refused.
    NoneHealthy,
    /// Fewer addresses are healthy than `spec.expectHealthy` asks.
    TooFewHealthy,
    /// A standby has served, so `failback: Manual` keeps traffic from the priorities before it.
    FailbackHeld,
    /// The controller is at its limit on the endpoints of all ThirdPartyServices.
    OverCapacity,
    /// Someone else's EndpointSlice has ready endpoints for the Service.
    ForeignEndpoints,
    /// No listed address serves one of the Service's ports.
    PortWithoutEndpoints,
    /// The ThirdPartyService asks for more probes than its share of the controller allows.
    ProbesThrottled,
    /// The endpoint source cannot be read.
    SourceError,
    /// The endpoint source has just begun to list no address, and the controller does not trust that answer yet.
    SourceEmpty,
    /// The endpoint source is a Service in another namespace, and that Service is not exported to this namespace.
    NotExported,
    /// No selected Service has the annotation `nodekeep.dev/fill-from` that asks for these endpoints.
    ServiceNotFound,
    /// A Service of that name exists, and the controller is not allowed to use it.
    ServiceConflict,
    /// The API server refused a write of the controller.
    WriteFailed,
    /// A SimulatedNodeGroup has too few or too many nodes, or some of its nodes are not Ready.
    NodesNotReady,
    /// A later version of nodekeep wrote a reason that this version does not know. The message explains it.
    #[serde(other)]
    Unrecognized,
}

/// A reason code together with the message that explains it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// The stable code of the reason.
    pub reason: Reason,
    /// The explanation. It names the object at fault and, where possible, says how to fix the problem.
    pub message: String,
}

/// The content of a `Ready` condition: `Ok` if the object is in effect and `Err` if it is not, each with the reason.
pub type Readiness = Result<Finding, Finding>;

impl Reason {
    /// Whether the problem lasts until someone acts. A missing object does not count, because the same `kubectl apply`
    /// may be about to create it.
    fn needs_a_person(self) -> bool {
        use Reason::*;
        matches!(
            self,
            InvalidSpec
                | Overlap
                | ServiceConflict
                | FailbackHeld
                | RemovalLate
                | ReplacementLate
                | RecoveryLate
                | BornDrifted
                | ProviderFailed
                | SurgeLeftOver
                | RebootFailed
                | RepairsFailing
                | ReplacementUnusable
                | UnreadableStatus
                | WriteRefused
        )
    }

    /// Combines this reason with the message that explains it.
    pub fn because(self, message: impl Into<String>) -> Finding {
        Finding { reason: self, message: message.into() }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// The time and the object generation to record in a condition that is being set.
#[derive(Clone, Copy, Debug)]
pub struct Observed {
    /// The time of the observation.
    pub at: Timestamp,
    /// The object's `metadata.generation`.
    pub generation: i64,
}

/// Drops the fraction of a second from a time, as Kubernetes does when it stores one.
pub fn whole_second(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

impl Conditions {
    /// Returns the condition of this type, if it is present.
    pub fn get(&self, kind: ConditionType) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.kind == kind)
    }

    /// Whether the condition of this type is present and true.
    pub fn holds(&self, kind: ConditionType) -> bool {
        self.get(kind).is_some_and(|condition| condition.status == Truth::True)
    }

    /// Sets `Ready` to true or false. Also sets `Stalled` if someone must act, and clears it otherwise.
    pub fn set_ready(&mut self, readiness: Readiness, observed: Observed) {
        let stall = readiness.as_ref().err().filter(|problem| problem.reason.needs_a_person());
        self.set_or_clear(ConditionType::Stalled, stall.cloned(), observed);
        match readiness {
            Ok(finding) => self.set(ConditionType::Ready, Truth::True, finding, observed),
            Err(finding) => self.set(ConditionType::Ready, Truth::False, finding, observed),
        }
    }

    /// Sets the condition to true if there is a finding, and removes the condition if there is none.
    pub fn set_or_clear(&mut self, kind: ConditionType, finding: Option<Finding>, observed: Observed) {
        match finding {
            Some(finding) => self.set(kind, Truth::True, finding, observed),
            None => self.0.retain(|condition| condition.kind != kind),
        }
    }

    fn set(&mut self, kind: ConditionType, status: Truth, Finding { reason, message }: Finding, observed: Observed) {
        let last_transition_time = match self.get(kind) {
            Some(previous) if previous.status == status => previous.last_transition_time,
            _ => whole_second(observed.at),
        };
        let observed_generation = observed.generation;
        self.0.retain(|condition| condition.kind != kind);
        self.0.push(Condition { kind, status, reason, message, last_transition_time, observed_generation });
        self.0.sort_by_key(|condition| condition.kind);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_transition_time_moves_only_with_the_status() {
        let mut conditions = Conditions::default();
        let mut transition = |millis, readiness| {
            conditions
                .set_ready(readiness, Observed { at: Timestamp::from_millisecond(millis).unwrap(), generation: 1 });
            conditions.get(ConditionType::Ready).unwrap().last_transition_time.as_millisecond()
        };
        assert_eq!(transition(1500, Err(Reason::Overlap.because("a"))), 1000);
        assert_eq!(transition(2000, Err(Reason::ClockSkew.because("b"))), 1000);
        assert_eq!(transition(3000, Ok(Reason::Reconciled.because("c"))), 3000);
    }
}
