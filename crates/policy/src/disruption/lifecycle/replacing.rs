//! The steps of a pod that gets its successor before it is evicted, under `drain.replaceFirst`.
//!
//! A detached pod holds all the state. No abort restores it: once its node is back in service, the loop does.

use jiff::Timestamp;
use nodekeep_api::{Duration, ReplaceFirst};
use nodekeep_fleet::{Deployment, Pod, Text};

use super::Transition;
use crate::disruption::{Marking, refusal_of, replace_first::Replacements};

/// What happens next to a pod whose turn it is to leave.
pub(super) enum NextForPod {
    Evict,
    Detach,
    /// The pod stays until something happens, or until this time.
    Wait {
        awaited: String,
        until: Option<Timestamp>,
    },
    /// The pod's successor is late. The text is the reason for the abort.
    Abort(String),
}

/// The Ready pods of a Deployment on the nodes that are not in flight.
struct OtherPods {
    ready: usize,
    /// When the last of them will have been Ready for `minReadySeconds`, if that is yet to come.
    available_at: Option<Timestamp>,
}

impl<'a> Transition<'a, '_> {
    /// `other_nodes` comes from [`Self::other_leaving_nodes`].
    pub(super) fn next_for_pod(&self, pod: &Pod, settings: Option<ReplaceFirst>, other_nodes: &[Text]) -> NextForPod {
        if self.disruption.forced {
            return NextForPod::Evict;
        }
        // A pod that is detached is seen through, even if the setting has been removed since.
        if let Some(detached_at) = pod.detached_at() {
            return self.await_successor(pod, settings.unwrap_or_default().timeout, detached_at, other_nodes);
        }
        if settings.is_none() || !pod.ready {
            return NextForPod::Evict;
        }
        let replacements = Replacements { fleet: self.input.fleet, budgets: self.input.budgets };
        let Ok(deployment) = replacements.deployment_of(pod) else { return NextForPod::Evict };
        let leaving = self.leaving_ready_pods(pod, other_nodes);
        let others = self.other_pods(pod, deployment, &leaving);
        // If all Ready pods are on nodes in flight, the last by name stays until there is another.
        let is_last = others.ready == 0 && leaving.iter().all(|other| other.name <= pod.name);
        if deployment.replicas == 0 || !(is_last || replacements.opens_budget(pod)) {
            return NextForPod::Evict;
        }
        let name = format!("Deployment {}/{}", pod.namespace, pod.deployment().unwrap_or_default());
        let wait = |awaited| NextForPod::Wait { awaited, until: None };
        if deployment.is_rolling_out {
            return wait(format!("the rollout of {name} to finish, so that pod {} can be replaced first", pod.key()));
        }
        match leaving.iter().find(|other| other.detached_at().is_some()) {
            Some(other) => wait(format!("pod {} to leave, since {name} replaces one pod at a time", other.key())),
            None => NextForPod::Detach,
        }
    }

    /// The pod stays detached through a rollout. Its ReplicaSet may have been scaled to zero by then, and would delete it.
    fn await_successor(
        &self,
        pod: &Pod,
        timeout: Duration,
        detached_at: Timestamp,
        other_nodes: &[Text],
    ) -> NextForPod {
        let deployments = &self.input.fleet.catalog.deployments;
        let name = pod.deployment().unwrap_or_default();
        let deployment = deployments.facts(&pod.namespace, name);
        if deployment.is_some_and(|deployment| deployment.replicas == 0) {
            return NextForPod::Evict;
        }
        let others = deployment.map(|it| self.other_pods(pod, it, &self.leaving_ready_pods(pod, other_nodes)));
        let available_at = others.as_ref().and_then(|others| others.available_at);
        let has_successor = others.is_some_and(|others| others.ready > 0) && available_at.is_none();
        if has_successor && refusal_of(self.input.budgets, pod).is_none() {
            return NextForPod::Evict;
        }
        let successor =
            format!("a new pod of Deployment {}/{name} to be Ready in place of pod {}", pod.namespace, pod.name);
        let deadline = self.input.deadline(detached_at, timeout);
        if self.now() >= deadline {
            return NextForPod::Abort(format!("the drain waited {timeout} for {successor}"));
        }
        NextForPod::Wait { awaited: successor, until: Some(available_at.map_or(deadline, |at| at.min(deadline))) }
    }

    /// The other nodes whose pods are about to leave. That includes those that someone drains by hand.
    pub(super) fn other_leaving_nodes(&self) -> Vec<Text> {
        let fleet = self.input.fleet;
        let marked =
            fleet.hosts().filter(|host| Marking::Disrupted.is_on(host.node)).map(|host| host.node.name.clone());
        let mut nodes: Vec<_> = self.input.others.iter().map(|(name, _)| Text::from(*name)).chain(marked).collect();
        nodes.retain(|name| **name != *self.input.node_name);
        nodes.sort();
        nodes.dedup();
        nodes
    }

    /// The Ready pods of `pod`'s Deployment on this node, as read live, and on `other_nodes`.
    fn leaving_ready_pods(&self, pod: &Pod, other_nodes: &[Text]) -> Vec<&'a Pod> {
        let fleet = self.input.fleet;
        let elsewhere = other_nodes.iter().flat_map(|name| fleet.pods_on(name)).map(AsRef::as_ref);
        self.input.node_pods().chain(elsewhere).filter(|other| serves_with(other, pod)).collect()
    }

    fn other_pods(&self, pod: &Pod, deployment: &Deployment, leaving: &[&Pod]) -> OtherPods {
        let fleet = self.input.fleet;
        let own = pod.owner.as_ref().map(|owner| fleet.pods_of_owner(&pod.namespace, owner.kind.name(), &owner.name));
        let cached_here = fleet.pods_on(&self.input.node_name.into()).iter().filter(|it| serves_with(it, pod)).count();
        let elsewhere = leaving.iter().filter(|it| it.node != pod.node).count();
        let own = own.unwrap_or_default();
        let ready = usize::try_from(own.ready).unwrap_or_default().saturating_sub(cached_here + elsewhere);
        // The counts of one ReplicaSet will do, unless the successor may come from another, or its age matters.
        let may_have_other_replica_set =
            deployment.is_rolling_out || (pod.detached_at().is_some() && ready == 0 && own.unready == 0);
        if !may_have_other_replica_set && deployment.min_ready_seconds == 0 {
            return OtherPods { ready, available_at: None };
        }
        let is_staying = |other: &Pod| other.node != pod.node && leaving.iter().all(|it| it.key() != other.key());
        let others: Vec<_> = fleet.pods().filter(|other| serves_with(other, pod) && is_staying(other)).collect();
        let min_ready = Duration::from_secs(deployment.min_ready_seconds.into());
        let available_at = others.iter().map(|other| min_ready.after(other.ready_changed())).max();
        OtherPods {
            ready: others.len(),
            available_at: available_at.filter(|at| deployment.min_ready_seconds > 0 && *at > self.now()),
        }
    }
}

/// Whether `other` is a Ready pod of the same Deployment as `pod`.
fn serves_with(other: &Pod, pod: &Pod) -> bool {
    other.namespace == pod.namespace && other.ready && !other.terminating && other.deployment() == pod.deployment()
}
