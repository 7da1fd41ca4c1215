//! Keeps the Fleet equal to the cluster.

use nodekeep_client::{Cluster, EachSource, Feed, Health, Source, each_source};
use nodekeep_fleet::Section;

use crate::SharedFleet;

pub(crate) fn start(cluster: &Cluster, fleet: &SharedFleet) {
    struct Starter<'a>(&'a Cluster, &'a SharedFleet);

    impl EachSource for Starter<'_> {
        fn visit<S: Source>(&mut self) {
            let feed = if S::SECTION.is_some() { Feed::<S>::new(self.0).optional() } else { Feed::new(self.0) };
            feed.spawn_for(self.1, |fleet, update| S::apply(&mut fleet.write(), update));
        }
    }

    each_source(&mut Starter(cluster, fleet));
}

/// The kinds of the catalog whose feeds are not current.
pub(crate) fn unreadable(health: &Health) -> Vec<Section> {
    struct Checker<'a>(&'a Health, Vec<Section>);

    impl EachSource for Checker<'_> {
        fn visit<S: Source>(&mut self) {
            self.1.extend(S::SECTION.filter(|_| !self.0.is_synced(&S::kind().name)));
        }
    }

    let mut checker = Checker(health, Vec::new());
    each_source(&mut checker);
    checker.1
}
