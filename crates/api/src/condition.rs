//! Status conditions, in the shape that `kubectl wait` and GitOps tools read.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{lenient::known_entries, schema::Time};

/// What has been observed of an object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
pub struct Conditions(#[serde(deserialize_with = "known_entries")] Vec<Condition>);

/// One observation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// What it is about.
    #[serde(rename = "type")]
    #[schemars(with = "String")]
    pub kind: ConditionType,
    /// Whether it holds.
    pub status: Truth,
    /// Why, as a stable code.
    #[schemars(with = "String")]
    pub reason: Reason,
    /// Why, in words.
    pub message: String,
    /// When `status` last changed.
    #[schemars(with = "Time")]
    pub last_transition_time: Timestamp,
    /// The generation of the object that it describes.
    #[serde(default)]
    pub observed_generation: i64,
}

/// What a condition is about.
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
    /// The policy starts no node until someone resumes it.
    Halted,
    /// The policy's budgets leave some hours or some reason without a limit.
    Unlimited,
    /// The object is not Ready, and will not be until someone acts. Flux then fails at once.
    Stalled,
    /// The policy starts no node, because it has the annotation `nodekeep.dev/paused`.
    Paused,
    /// No node of the policy has the label that `oneDomainAtATime` names, so that setting limits nothing.
    NoDomains,
}

/// Whether a condition holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Truth {
    /// It does.
    True,
    /// It does not.
    False,
}

/// The stable code of a condition or event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    /// All is well.
    Reconciled,
    /// The spec has a fault that the API server could not see.
    InvalidSpec,
    /// Our clock is too far from the API server's.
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
    /// By `rotateBefore` or the rotate annotation.
    RotationRequested,
    /// Only DaemonSet, mirror, finished or leaving pods are on the node.
    NoWorkloads,
    /// A drained node was not removed in time.
    RemovalLate,
    /// No new node was Ready in time.
    ReplacementLate,
    /// An evicted workload was not whole in time.
    RecoveryLate,
    /// A new node differs from what its policy expects.
    BornDrifted,
    /// The provider or the gate is switched off, or lacks what it needs.
    ProviderUnavailable,
    /// A Job of the provider has failed.
    ProviderFailed,
    /// A machine that a surge added could not be removed again.
    SurgeLeftOver,
    /// A new node is Ready, but cannot do the work of the node that it replaces.
    ReplacementUnusable,
    /// A stored status holds a value that this version does not know.
    UnreadableStatus,
    /// Someone has paused the policy.
    Paused,
    /// No node has the label that `oneDomainAtATime` names.
    DomainLabelMissing,
    /// No budget applies, at some hours or always.
    NoBudget,
    /// The source lists no address.
    NoEndpoints,
    /// No probe has given a verdict yet.
    Probing,
    /// Some addresses are unhealthy or refused.
    SomeUnhealthy,
    /// Every address is unhealthy or refused.
    NoneHealthy,
    /// The source cannot be read.
    SourceError,
    /// The source has turned empty, and is not believed yet.
    SourceEmpty,
    /// The source is a Service of another namespace, which has not consented.
    NotExported,
    /// No Service is selected and has asked to be filled.
    ServiceNotFound,
    /// The Service's name is taken by an object that we may not use.
    ServiceConflict,
    /// The API server refused one of our writes.
    WriteFailed,
    /// A group has too few or too many nodes, or some are not Ready.
    NodesNotReady,
    /// A later version wrote it. Its message says what it means.
    #[serde(other)]
    Unrecognized,
}

/// A reason with its explanation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// The stable code.
    pub reason: Reason,
    /// Names the object at fault and, where it can, the remedy.
    pub message: String,
}

/// Whether an object is in effect, and why or why not.
pub type Readiness = Result<Finding, Finding>;

impl Reason {
    /// Not where an object is merely missing, since the same apply may be about to make it.
    fn needs_a_person(self) -> bool {
        use Reason::*;
        matches!(
            self,
            InvalidSpec
                | Overlap
                | ServiceConflict
                | RemovalLate
                | ReplacementLate
                | RecoveryLate
                | BornDrifted
                | ProviderFailed
                | SurgeLeftOver
                | ReplacementUnusable
                | UnreadableStatus
        )
    }

    /// Pairs it with a message.
    pub fn because(self, message: impl Into<String>) -> Finding {
        Finding { reason: self, message: message.into() }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// When, and of which generation, an observation is made.
#[derive(Clone, Copy, Debug)]
pub struct Observed {
    /// The time.
    pub at: Timestamp,
    /// The object's `metadata.generation`.
    pub generation: i64,
}

/// A time as Kubernetes stores it.
pub fn whole_second(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

impl Conditions {
    /// The condition of this type.
    pub fn get(&self, kind: ConditionType) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.kind == kind)
    }

    /// Whether the condition of this type is present and true.
    pub fn holds(&self, kind: ConditionType) -> bool {
        self.get(kind).is_some_and(|condition| condition.status == Truth::True)
    }

    /// Sets `Ready` to true or false, and `Stalled` with it.
    pub fn set_ready(&mut self, readiness: Readiness, observed: Observed) {
        let stall = readiness.as_ref().err().filter(|fault| fault.reason.needs_a_person());
        self.set_or_clear(ConditionType::Stalled, stall.cloned(), observed);
        match readiness {
            Ok(finding) => self.set(ConditionType::Ready, Truth::True, finding, observed),
            Err(finding) => self.set(ConditionType::Ready, Truth::False, finding, observed),
        }
    }

    /// Sets a condition that is either true or absent.
    pub fn set_or_clear(&mut self, kind: ConditionType, finding: Option<Finding>, observed: Observed) {
        match finding {
            Some(finding) => self.set(kind, Truth::True, finding, observed),
            None => self.0.retain(|condition| condition.kind != kind),
        }
    }

    fn set(&mut self, kind: ConditionType, status: Truth, Finding { reason, message }: Finding, observed: Observed) {
        let unchanged = self.get(kind).filter(|condition| condition.status == status);
        let last_transition_time =
            unchanged.map_or(whole_second(observed.at), |condition| condition.last_transition_time);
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
