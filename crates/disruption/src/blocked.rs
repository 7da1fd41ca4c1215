//! Tells the owners of pods and PodDisruptionBudgets, in Events, that their object blocks a due node.

use nodekeep_api::{Blocker, BlockerCode, BlockerState, BlockingObject};
use nodekeep_client::{Event, Kind, Severity, Wire};
use nodekeep_fleet::{Key, Node, wire};

use crate::{controller::Controller, live};

/// Whether the node's policy is paused or only observes, so that the node would not start anyway.
fn is_held(blockers: &[Blocker]) -> bool {
    blockers.iter().any(|blocker| blocker.code.holds_policy())
}

/// The object that a stuck blocker names.
fn stuck_object(blocker: &Blocker) -> Option<&BlockingObject> {
    let is_stuck = blocker.state == Some(BlockerState::Stuck);
    // An unreadable status blocks every node of a pool, and is told once, on the policy.
    if is_stuck && blocker.code != BlockerCode::UnreadableStatus { blocker.object.as_deref() } else { None }
}

impl Controller {
    /// Publishes Events for the objects that block the node in `new` and did not in `old`.
    pub(crate) async fn announce_stuck(&self, node: &Node, old: &[Blocker], new: &[Blocker]) {
        let had_code = |code| old.iter().any(|before| before.code == code && stuck_object(before).is_some());
        let is_known = |blocker: &Blocker| {
            old.iter().any(|it| it.code == blocker.code && stuck_object(it) == stuck_object(blocker))
        };
        // Owners hear nothing while the policy is held, so every object is news to them when that ends.
        let (tells_owners, was_held) = (!is_held(new), is_held(old));
        let is_news = |blocker: &&Blocker| !is_known(blocker) || (tells_owners && was_held);
        let fresh: Vec<_> = new.iter().filter(is_news).filter_map(|it| Some((it, stuck_object(it)?))).collect();

        // An Event is tied to its object by UID, and the cache does not hold the UIDs of pods.
        let mut pods = Vec::new();
        if tells_owners && fresh.iter().any(|(_, object)| object.kind == wire::Pod::kind().name) {
            match live::pods_on(&self.shell.cluster, &node.name).await {
                Ok((listed, _)) => pods = listed,
                Err(error) => tracing::warn!(%error, node = %node.name, "cannot list the pods that block the node"),
            }
        }
        let mut last_code = None;
        for (Blocker { code, message, .. }, object) in fresh {
            // The node gets one Event for each code, since its status lists every object.
            if last_code.replace(*code) != Some(*code) && !had_code(*code) {
                self.tell_node(&node.name, &node.uid, Severity::Normal, "Blocked", format!("{code:?}: {message}"));
            }
            let key = Key::new(&object.namespace, &object.name);
            let (kind, uid): (Kind, _) = if object.kind == wire::Pod::kind().name {
                (wire::Pod::kind(), pods.iter().find(|it| it.pod.key() == key.borrowed()).map(|it| it.uid.clone()))
            } else if object.kind == wire::DisruptionBudget::kind().name {
                let uid = self.state.lock().world.budgets.get(&key).map(|budget| budget.facts.uid.clone());
                (wire::DisruptionBudget::kind(), uid)
            } else {
                continue;
            };
            let Some(uid) = uid.filter(|_| tells_owners) else { continue };
            let note = format!("Node {} is due to be retired, and is stuck with {code:?}: {message}", node.name);
            let (severity, reason) = (Severity::Warning, "BlocksNode".into());
            self.shell.events.publish(Event { kind, key, uid, severity, reason, note });
        }
    }
}
