//! The nodes that surges have added, in all pools, and in those whose policy is gone.

use std::collections::{BTreeMap, BTreeSet};

use nodekeep_api::Surge;
use nodekeep_fleet::{Selector, Text};

use crate::disruption::{ClusterSnapshot, Marking, foreign_label};

/// What the planner knows of the nodes that surges have added.
#[derive(Debug, Default, PartialEq)]
pub struct SurgeNodes {
    /// How each is to be marked.
    pub markings: BTreeMap<Text, Marking>,
    /// For a node whose surge backs out before its new node was fit to replace it, that new node.
    pub strays: BTreeMap<Text, Text>,
}

impl SurgeNodes {
    pub(crate) fn find(scene: &ClusterSnapshot<'_>) -> Self {
        let (mut surges, mut unmatched) = (Self::default(), BTreeMap::<_, BTreeMap<&str, &Surge>>::new());
        for (name, record) in scene.records.iter().filter(|(_, record)| record.is_in_flight()) {
            let Some(surge) = record.status.disruption.as_ref().and_then(|it| it.surge.as_ref()) else { continue };
            let Some(machine) = &surge.machine else {
                unmatched.entry(record.policy).or_default().insert(*name, surge);
                continue;
            };
            let is_surplus = surge.undo.as_ref().is_some_and(|undo| undo.idle_since.is_some());
            if let Some(host) = scene.fleet.host(&(&machine.node).into()).filter(|it| *it.node.uid == machine.node_uid)
            {
                let marking = if is_surplus { Marking::Disrupted } else { Marking::Shielded };
                surges.markings.insert(host.node.name.clone(), marking);
            }
        }
        for (policy, waiting) in unmatched {
            surges.pair(scene, policy, &waiting);
        }
        surges
    }

    /// Nothing says which new node was added for which old one, so this holds only if their numbers agree.
    fn pair(&mut self, scene: &ClusterSnapshot<'_>, policy: Option<&str>, waiting: &BTreeMap<&str, &Surge>) {
        let are_undoing = waiting.values().all(|surge| surge.added && surge.undo.is_some());
        let Some(first) = waiting.values().min_by_key(|surge| surge.newcomers_after).filter(|_| are_undoing) else {
            return;
        };
        let Ok(selector) = first.selector.parse::<Selector>() else { return };
        let ledger = policy.and_then(|policy| scene.policies.get(policy)).map(|policy| &policy.status.ledger);
        let spoken_for: BTreeSet<_> =
            ledger.into_iter().flat_map(|it| it.replacements.iter().chain(&it.spares)).map(String::as_str).collect();
        // A policy that was made anew under another name has the same pool, and no claim until it has started a node.
        let has_same_pool = |name| {
            scene.pools.policies.get(name).is_some_and(|pool| pool.as_ref().is_ok_and(|it| it.selector == selector))
        };
        let is_idle = |name| scene.policies.get(name).is_some_and(|it| it.status.ledger.newcomers_after.is_none());
        let is_successor = |name| ledger.is_none() && has_same_pool(name) && is_idle(name);
        let is_ours = |adopter: Option<_>| adopter == policy || adopter.is_some_and(is_successor);
        let newcomers = scene.fleet.hosts().map(|host| host.node).filter(|node| {
            let is_free = !self.markings.contains_key(&node.name) && !spoken_for.contains(&*node.uid);
            let is_taken = scene.record_of(node).is_some_and(|record| record.is_in_flight() || !is_ours(record.policy));
            let is_of_pool = selector.matches(&node.labels) && foreign_label(node).is_none();
            node.created > first.newcomers_after && is_of_pool && is_free && !is_taken
        });
        let newcomers: Vec<_> = newcomers.map(|node| node.name.clone()).collect();
        if newcomers.len() == waiting.len() {
            self.strays.extend(waiting.keys().map(|name| Text::from(*name)).zip(newcomers));
        }
    }
}
