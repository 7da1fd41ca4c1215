//! The Events for a node that is stuck. The pod or PodDisruptionBudget at fault gets one too, so that its owner hears.

use nodekeep_api::{Blocker, BlockerCode, BlockerState, BlockingObject};
use nodekeep_client::{Event, Severity, Wire};
use nodekeep_fleet::{Key, Node, wire};
use nodekeep_policy::disruption::LivePod;
use nodekeep_state::live;

use crate::controller::Controller;

/// Whether the node's policy is paused or in `Observe` mode, so that the node would not start anyway.
fn is_policy_held(blockers: &[Blocker]) -> bool {
    blockers.iter().any(|blocker| blocker.code.holds_policy())
}

/// The object that a stuck blocker names.
fn stuck_object(blocker: &Blocker) -> Option<&BlockingObject> {
    // An unreadable status blocks every node of a pool, and is reported once, on the policy.
    if blocker.state != Some(BlockerState::Stuck) || blocker.code == BlockerCode::UnreadableStatus {
        return None;
    }
    blocker.object.as_deref()
}

fn is_pod(object: &BlockingObject) -> bool {
    object.kind == wire::Pod::kind().name
}

impl Controller {
    /// Publishes Events for the blockers that the node has in `after` and did not have in `before`.
    pub(crate) async fn report_blockers(&self, node: &Node, before: &[Blocker], after: &[Blocker]) {
        let is_refusal = |blocker: &&Blocker| blocker.code == BlockerCode::WriteRefused;
        if let Some(refusal) = after.iter().find(is_refusal)
            && before.iter().find(is_refusal).is_none()
        {
            self.report_refusal(&node.name, &node.uid, &refusal.message);
        }

        // The node gets one Event for each code, since its status lists every object.
        let mut reported: Vec<_> = before.iter().filter(|it| stuck_object(it).is_some()).map(|it| it.code).collect();
        reported.push(BlockerCode::WriteRefused);
        for Blocker { code, message, .. } in after.iter().filter(|blocker| stuck_object(blocker).is_some()) {
            if !reported.contains(code) {
                reported.push(*code);
                self.publish_node_event(
                    &node.name,
                    &node.uid,
                    Severity::Normal,
                    "Blocked",
                    format!("Node {} is stuck with {code:?}: {message}", self.with_policy(&node.name)),
                );
            }
        }
        if !is_policy_held(after) {
            // Owners are told nothing while the policy is held, so every blocker is new to them when that ends.
            let known = if is_policy_held(before) { &[] } else { before };
            self.tell_owners(node, known, after).await;
        }
    }

    async fn tell_owners(&self, node: &Node, known: &[Blocker], blockers: &[Blocker]) {
        let is_known = |blocker: &Blocker| {
            known.iter().any(|it| it.code == blocker.code && stuck_object(it) == stuck_object(blocker))
        };
        let new_blockers = blockers.iter().filter(|blocker| !is_known(blocker));
        let new_blockers: Vec<_> = new_blockers.filter_map(|blocker| Some((blocker, stuck_object(blocker)?))).collect();

        // An Event is tied to its object by UID, and the cache does not hold the UIDs of pods.
        let mut pods = Vec::new();
        if new_blockers.iter().any(|(_, object)| is_pod(object)) {
            match live::pods_on(&self.context.cluster, &node.name).await {
                Ok((listed, _)) => pods = listed,
                Err(error) => tracing::warn!(%error, "cannot list the pods that block the node"),
            }
        }
        for (Blocker { code, message, .. }, object) in new_blockers {
            let note = format!("Node {} is due, and is stuck with {code:?}: {message}", self.with_policy(&node.name));
            if let Some(event) = self.event_about(object, &pods, note) {
                self.context.events.publish(event);
            }
        }
    }

    /// Returns `None` if the object is gone, or is neither a pod nor a PodDisruptionBudget.
    fn event_about(&self, object: &BlockingObject, pods: &[LivePod], note: String) -> Option<Event> {
        let key = Key::new(&object.namespace, &object.name);
        let (kind, uid) = if is_pod(object) {
            (wire::Pod::kind(), pods.iter().find(|live| live.pod.key() == key.borrowed())?.uid.clone())
        } else if object.kind == wire::DisruptionBudget::kind().name {
            (wire::DisruptionBudget::kind(), self.state.lock().caches.cluster.budgets.get(&key)?.facts.uid.clone())
        } else {
            return None;
        };
        Some(Event { kind, key, uid, severity: Severity::Warning, reason: "BlocksNode".into(), note })
    }
}
