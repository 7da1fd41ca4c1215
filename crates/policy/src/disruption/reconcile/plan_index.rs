//! The latest plan, indexed by node.

use std::collections::BTreeMap;

use hashbrown::{HashMap, HashSet};
use nodekeep_fleet::Text;

use crate::disruption::{Plan, PoolPlan, Recheck, SurgeNodes, Verdict};

/// The latest plan, as the reconciler of each node and the metrics read it.
pub struct PlanIndex {
    /// The plan of each pool, by policy name.
    pub pools: BTreeMap<String, PoolPlan>,
    pub(super) rechecks: HashMap<Text, Recheck>,
    pub(super) surges: SurgeNodes,
    verdicts: HashMap<Text, VerdictPosition>,
    slot_holders: HashSet<Text>,
}

/// Where a node's verdict is in `pools`.
struct VerdictPosition {
    policy: Text,
    index: usize,
}

impl PlanIndex {
    pub(super) fn new(Plan { pools, rechecks, surges, .. }: Plan) -> Self {
        let mut verdicts = HashMap::new();
        let mut slot_holders = HashSet::new();
        for (policy, pool) in &pools {
            let policy = Text::from(policy);
            for (index, verdict) in pool.verdicts.iter().enumerate() {
                verdicts.insert(verdict.name.clone(), VerdictPosition { policy: policy.clone(), index });
            }
            slot_holders.extend(pool.status.ledger.reservations.iter().map(|slot| Text::from(&slot.node)));
        }
        Self { pools, rechecks, surges, verdicts, slot_holders }
    }

    pub(super) fn verdict(&self, node: &Text) -> Option<&Verdict> {
        let position = self.verdicts.get(node)?;
        self.pools.get(position.policy.as_str())?.verdicts.get(position.index)
    }

    /// The nodes that must be reconciled again, because this plan says something about them that `old` did not.
    pub(super) fn nodes_changed_since(&self, old: &Self) -> Vec<Text> {
        let only_in_old = old.verdicts.keys().filter(|node| !self.verdicts.contains_key(*node));
        let with_verdict = only_in_old.chain(self.verdicts.keys());
        let mut changed: Vec<_> =
            with_verdict.filter(|node| old.verdict(node) != self.verdict(node)).cloned().collect();
        if old.surges != self.surges {
            for surges in [&old.surges, &self.surges] {
                changed.extend(surges.markings.keys().chain(surges.strays.keys()).cloned());
            }
        }
        changed.extend(self.rechecks.keys().cloned());
        // A node that stays in service gets its usual marking back only once its slot is free.
        changed.extend(old.slot_holders.difference(&self.slot_holders).cloned());
        changed
    }

    /// Whether the plan has a slot reserved for the node.
    pub fn holds_slot(&self, node: &Text) -> bool {
        self.slot_holders.contains(node)
    }

    /// The names of the nodes that hold a slot.
    pub fn slot_holders(&self) -> impl Iterator<Item = &Text> {
        self.slot_holders.iter()
    }

    /// Whether any node is due or holds a slot.
    pub fn is_busy(&self) -> bool {
        !self.verdicts.is_empty() || !self.slot_holders.is_empty()
    }
}
