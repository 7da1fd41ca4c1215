//! Keeps the inventory equal to the cluster.

use std::sync::Arc;

use nodekeep_client::{Cluster, EachSource, Feed, Source, Wire, each_source};
use nodekeep_fleet::wire;
use nodekeep_policy::garbage::{Action, GcConfig, NODE_LEASES, Rule};

use crate::{Inventory, managed_node::ManagedNode};

pub(crate) fn start(cluster: &Cluster, inventory: &Arc<Inventory>, gc: &GcConfig) {
    struct Catalog<'a>(&'a Cluster, &'a Arc<Inventory>);

    impl EachSource for Catalog<'_> {
        fn visit<S: Source>(&mut self) {
            if S::SECTION.is_some() {
                let feed = Feed::<S>::new(self.0).optional();
                feed.spawn_for(self.1, |inventory, update| S::apply(&mut inventory.cache.write().fleet, update));
            }
        }
    }

    Feed::<wire::Node>::new(cluster).spawn_for(inventory, Inventory::update_nodes);
    Feed::<wire::Pod>::new(cluster).spawn_for(inventory, Inventory::update_pods);
    each_source(&mut Catalog(cluster, inventory));
    Feed::<ManagedNode>::new(cluster).optional().spawn_for(inventory, Inventory::update_managed_nodes);
    if let Some(leases) = feed_for_guards::<wire::Lease>(cluster, gc, &[Rule::DeadNode]) {
        leases.in_namespace(NODE_LEASES).spawn_for(inventory, Inventory::update_heartbeats);
    }
    if let Some(jobs) = feed_for_guards::<wire::Job>(cluster, gc, &[Rule::TerminalPod, Rule::UnknownPod]) {
        jobs.spawn_for(inventory, |inventory, update| inventory.cache.write().jobs.update(update, |_, _| ()));
    }
}

/// A feed that only the guards of these rules read. It is required if one of them deletes.
fn feed_for_guards<W: Wire>(cluster: &Cluster, gc: &GcConfig, rules: &[Rule]) -> Option<Feed<W>> {
    match rules.iter().map(|rule| gc.action(*rule)).max()? {
        Action::Ignore => None,
        Action::Report => Some(Feed::new(cluster).optional()),
        Action::Delete => Some(Feed::new(cluster)),
    }
}
