//! The latest plan, as the nodes' reconcilers and the gauges read it.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::Duration,
};

use nodekeep_fleet::Text;
use nodekeep_policy::disruption::{Plan, PoolPlan, Recheck, SurgeNodes, Verdict};

pub(crate) struct PlanIndex {
    pub(crate) pools: BTreeMap<String, PoolPlan>,
    pub(crate) rechecks: HashMap<Text, Recheck>,
    pub(crate) surges: SurgeNodes,
    /// How long it took to make.
    pub(crate) took: Duration,
    /// Each verdict's policy and place.
    places: HashMap<Text, (Text, usize)>,
    going: HashSet<Text>,
}

impl PlanIndex {
    pub(crate) fn new(Plan { pools, rechecks, surges, .. }: Plan, took: Duration) -> Self {
        let (mut places, mut going) = (HashMap::new(), HashSet::new());
        for (policy, pool) in &pools {
            let policy = Text::from(policy);
            places.extend(
                (0..).zip(&pool.verdicts).map(|(place, verdict)| (verdict.name.clone(), (policy.clone(), place))),
            );
            going.extend(pool.status.ledger.reservations.iter().map(|held| Text::from(&held.node)));
        }
        Self { pools, rechecks: rechecks.into_iter().collect(), surges, took, places, going }
    }

    pub(crate) fn verdict(&self, node: &Text) -> Option<&Verdict> {
        let (policy, place) = self.places.get(node)?;
        self.pools.get(policy.as_str())?.verdicts.get(*place)
    }

    /// The nodes of which this says something that `old` did not.
    pub(crate) fn news<'a>(&'a self, old: &'a Self) -> impl Iterator<Item = &'a Text> {
        let changed =
            old.places.keys().chain(self.places.keys()).filter(|node| old.verdict(node) != self.verdict(node));
        let surged = [old, self].into_iter().filter(|_| old.surges != self.surges);
        let surged = surged.flat_map(|outlook| outlook.surges.markings.keys().chain(outlook.surges.strays.keys()));
        changed.chain(surged).chain(self.rechecks.keys())
    }

    pub(crate) fn is_going(&self, node: &Text) -> bool {
        self.going.contains(node)
    }

    pub(crate) fn is_busy(&self) -> bool {
        !(self.places.is_empty() && self.going.is_empty())
    }
}
