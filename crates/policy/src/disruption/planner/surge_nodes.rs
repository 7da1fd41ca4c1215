//! The nodes that surges have added, in all pools. This also covers the surges whose policy has been deleted.

use std::collections::{BTreeMap, BTreeSet};

use nodekeep_api::{Disruption, Surge};
use nodekeep_fleet::{Node, Selector, Text};

use crate::disruption::{
    ClusterSnapshot, Marking,
    lifecycle::{
        replacement::joined_pool_since,
        state::{State, UndoState},
    },
};

/// What the planner knows about the nodes that surges have added.
#[derive(Debug, Default, PartialEq)]
pub struct SurgeNodes {
    /// The marking that each surge node should have, by its name.
    pub markings: BTreeMap<Text, Marking>,
    /// The planner's guess at the surge node of an aborted surge that has no replacement recorded, by the old node's name.
    pub strays: BTreeMap<Text, Text>,
}

/// A surge of which neither the provider nor the ledger has said which node it added.
struct UnmatchedSurge<'a> {
    surge: &'a Surge,
    state: State<'a>,
}

impl SurgeNodes {
    pub(super) fn find(snapshot: &ClusterSnapshot<'_>) -> Self {
        let mut found = Self::default();
        let mut unmatched_by_policy = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (name, view) in snapshot.records.iter().filter(|(_, view)| view.is_in_flight()) {
            let Some(surge) = view.status.disruption.as_ref().and_then(|it| it.surge.as_ref()) else { continue };
            let state = State::of(view.status);
            if let Some(machine) = &surge.machine {
                let host = snapshot.fleet.host(&(&machine.node).into());
                let is_being_removed = matches!(state, State::Undoing(UndoState::RemovingNode(..)));
                let marking = if is_being_removed { Marking::Disrupted } else { Marking::Shielded };
                if let Some(host) = host.filter(|host| *host.node.uid == machine.node_uid) {
                    found.markings.insert(host.node.name.clone(), marking);
                }
            } else if surge.provider_id.is_none() {
                unmatched_by_policy.entry(view.policy).or_default().insert(*name, UnmatchedSurge { surge, state });
            } else if state == State::Undoing(UndoState::FindingNode) {
                found.strays.extend(node_named_by_provider(snapshot, surge).map(|node| (Text::from(*name), node)));
            }
        }
        for (policy, unmatched) in unmatched_by_policy {
            found.guess(snapshot, policy, &unmatched);
        }
        found
    }

    /// Pairs a policy's aborted surges with its unexplained new nodes.
    ///
    /// Nothing says which new node was added for which old one. So they are paired only if every unmatched surge is
    /// being undone, and there are exactly as many new nodes as surges.
    fn guess(
        &mut self,
        snapshot: &ClusterSnapshot<'_>,
        policy: Option<&str>,
        unmatched: &BTreeMap<&str, UnmatchedSurge<'_>>,
    ) {
        if !unmatched.values().all(|it| it.state == State::Undoing(UndoState::FindingNode)) {
            return;
        }
        let Some(first) = unmatched.values().map(|it| it.surge).min_by_key(|surge| surge.newcomers_after) else {
            return;
        };
        let Ok(selector) = first.selector.parse::<Selector>() else { return };
        let ledger = policy.and_then(|policy| snapshot.policies.get(policy)).map(|policy| &policy.status.ledger);
        let replacements_and_spares: BTreeSet<_> =
            ledger.into_iter().flat_map(|it| it.replacements.iter().chain(&it.spares)).map(String::as_str).collect();
        let added_machines = AddedMachines::find(snapshot);

        let is_explained = |node: &Node| {
            self.markings.contains_key(&node.name)
                || replacements_and_spares.contains(&*node.uid)
                || added_machines.contains(node)
        };
        let is_of_other_policy = |node: &Node| {
            let Some(view) = snapshot.managed_node_of(node) else { return false };
            let was_renamed = ledger.is_none() && view.policy.is_some_and(|it| is_unused_copy(snapshot, it, &selector));
            view.is_in_flight() || (view.policy != policy && !was_renamed)
        };
        let new_nodes = snapshot.fleet.hosts().map(|host| host.node).filter(|node| {
            joined_pool_since(node, &selector, first.newcomers_after)
                && !is_explained(node)
                && !is_of_other_policy(node)
        });
        let new_nodes: Vec<_> = new_nodes.map(|node| node.name.clone()).collect();
        if new_nodes.len() == unmatched.len() {
            self.strays.extend(unmatched.keys().map(|name| Text::from(*name)).zip(new_nodes));
        }
    }
}

/// Whether this policy has that selector and has never started a node, as when a policy is recreated under a new name.
/// Such a policy has adopted the surge node, but cannot have added it.
fn is_unused_copy(snapshot: &ClusterSnapshot<'_>, policy: &str, selector: &Selector) -> bool {
    let has_same_selector = snapshot.pools.valid_policy(policy).is_some_and(|it| it.selector == *selector);
    has_same_selector && snapshot.policies.get(policy).is_some_and(|it| it.status.ledger.newcomers_after.is_none())
}

/// The new node of the pool that has the provider ID which the provider gave for this surge.
fn node_named_by_provider(snapshot: &ClusterSnapshot<'_>, surge: &Surge) -> Option<Text> {
    let provider_id = surge.provider_id.as_deref()?;
    let selector = surge.selector.parse::<Selector>().ok()?;
    // A Job that names the wrong machine must not make us remove a node that was there before, or is not of the pool.
    let mut new_nodes =
        snapshot.fleet.hosts().filter(|host| joined_pool_since(host.node, &selector, surge.newcomers_after));
    Some(new_nodes.find(|host| *host.node.provider_id == *provider_id)?.node.name.clone())
}

/// The provider IDs of the machines that providers say they have added for the surges in flight.
pub(super) struct AddedMachines<'a>(BTreeSet<&'a str>);

impl<'a> AddedMachines<'a> {
    pub(super) fn find(snapshot: &ClusterSnapshot<'a>) -> Self {
        let surges = snapshot.records.values().filter_map(|view| view.status.disruption.as_ref()?.surge.as_ref());
        Self(surges.filter_map(|surge| surge.provider_id.as_deref()).collect())
    }

    fn contains(&self, node: &Node) -> bool {
        self.0.contains(&*node.provider_id)
    }

    /// Whether `node` may be matched to this disruption. A machine that a provider has named belongs to one surge only.
    pub(super) fn may_match(&self, disruption: &Disruption, node: &Node) -> bool {
        match disruption.surge.as_ref().and_then(|surge| surge.provider_id.as_deref()) {
            Some(provider_id) => *node.provider_id == *provider_id,
            None => !self.contains(node),
        }
    }
}
