//! Keeps the Fleet equal to the cluster.

use nodekeep_client::{Cluster, EachSource, Feed, Source, each_source};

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
