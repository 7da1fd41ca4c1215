//! All that the controller knows of the cluster.

use std::sync::Arc;

use nodekeep_api::{DisruptionPolicy, ManagedNode, ManagedNodeStatus, NodeBaseline, marks};
use nodekeep_client::Custom;
use nodekeep_fleet::{Fleet, Host, Key, Node, Store};
use nodekeep_policy::disruption::{Assessment, Claim, Clock, Pools, Situation};

pub(crate) type Record = Custom<ManagedNode>;

#[derive(Default)]
pub(crate) struct World {
    pub(crate) fleet: Fleet,
    pub(crate) policies: Store<Custom<DisruptionPolicy>>,
    pub(crate) baselines: Store<Custom<NodeBaseline>>,
    pub(crate) records: Store<Record>,
    /// Made from `policies` and `baselines`.
    pub(crate) pools: Pools,
}

impl World {
    pub(crate) fn compile_pools(&mut self) {
        self.pools = Pools::default();
        for policy in self.policies.iter() {
            self.pools.add_policy(&policy.header.key.name, policy.spec.as_ref());
        }
        for baseline in self.baselines.iter() {
            self.pools.add_baseline(&baseline.header.key.name, baseline.spec.as_ref());
        }
    }

    /// The ManagedNode of this very node, and not of an earlier one of its name.
    pub(crate) fn record_of(&self, node: &Node) -> Option<&Arc<Record>> {
        self.records.get(&Key::cluster(&node.name)).filter(|record| is_about(record, node))
    }
}

pub(crate) fn is_about(record: &Record, node: &Node) -> bool {
    record.spec.as_ref().is_ok_and(|spec| *spec.node_uid == *node.uid)
}

pub(crate) fn policy_of(record: &Record) -> Option<&str> {
    record.header.labels.value(marks::POLICY)
}

pub(crate) fn assess(host: Host<'_>, claim: &Claim<'_>, record: Option<&Record>, clock: Clock) -> Assessment {
    let blank = ManagedNodeStatus::default();
    let (previous, generation) = record.map_or((&blank, 0), |record| (&record.status, record.header.generation));
    Situation { host, claim, previous, generation, clock }.assess()
}
