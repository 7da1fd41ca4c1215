//! Starts the feeds, which list and watch the cluster's objects to keep the inventory's cache up to date.

use std::sync::Arc;

use nodekeep_client::{Cluster, EachSource, Feed, Source, Wire, each_source};
use nodekeep_fleet::wire;
use nodekeep_policy::garbage::{Action, GcConfig, NODE_LEASES, Rule};

use crate::{Inventory, managed_node::ManagedNode};

pub(crate) fn start(cluster: &Cluster, inventory: &Arc<Inventory>, gc: &GcConfig, watches_admission: bool) {
    Feed::<wire::Node>::new(cluster).spawn_for(inventory, Inventory::update_nodes);
    Feed::<wire::Pod>::new(cluster).spawn_for(inventory, Inventory::update_pods);
    each_source(&mut CatalogFeeds { cluster, inventory, watches_admission });
    Feed::<ManagedNode>::new(cluster).optional().spawn_for(inventory, Inventory::update_managed_nodes);
    if let Some(leases) = feed_for_guards::<wire::Lease>(cluster, gc, &[Rule::DeadNode]) {
        leases.in_namespace(NODE_LEASES).spawn_for(inventory, Inventory::update_heartbeats);
    }
    if let Some(jobs) = feed_for_guards::<wire::Job>(cluster, gc, &[Rule::TerminalPod, Rule::UnknownPod]) {
        jobs.spawn_for(inventory, |inventory, update| inventory.cache.write().jobs.update(update, |_, _| ()));
    }
}

/// Starts an optional feed for each of the other kinds that fit reads, such as PersistentVolumes and Namespaces.
struct CatalogFeeds<'a> {
    cluster: &'a Cluster,
    inventory: &'a Arc<Inventory>,
    watches_admission: bool,
}

impl EachSource for CatalogFeeds<'_> {
    fn visit<S: Source>(&mut self) {
        if S::SECTION.is_some_and(|kind| self.watches_admission || !kind.is_for_admission()) {
            let feed = Feed::<S>::new(self.cluster).optional();
            feed.spawn_for(self.inventory, |inventory, update| S::apply(&mut inventory.cache.write().fleet, update));
        }
    }
}

/// The feed of a kind that only the guards of `rules` read.
///
/// The feed is required if one of the rules deletes, and optional if they only report. There is none if all are
/// ignored.
fn feed_for_guards<W: Wire>(cluster: &Cluster, gc: &GcConfig, rules: &[Rule]) -> Option<Feed<W>> {
    match rules.iter().map(|rule| gc.action(*rule)).max()? {
        Action::Ignore => None,
        Action::Report => Some(Feed::new(cluster).optional()),
        Action::Delete => Some(Feed::new(cluster)),
    }
}
