//! The status of each policy, from those of its nodes.

use std::collections::BTreeMap;

use nodekeep_api::{ConditionType, DisruptionPolicyStatus, ManagedNodeStatus, Observed, Readiness, Reason};
use nodekeep_fleet::Node;

use super::{Claim, Clock, Pools};

/// Counts nodes by policy.
#[derive(Default)]
pub struct Survey(BTreeMap<String, Tally>);

#[derive(Clone, Default)]
struct Tally {
    nodes: i32,
    due: i32,
    conditions: BTreeMap<ConditionType, i32>,
    first_overlap: Option<String>,
}

impl Survey {
    /// Counts a node of `policy` that has this status.
    pub fn count(&mut self, policy: &str, status: &ManagedNodeStatus) {
        let tally = self.0.entry(policy.into()).or_default();
        tally.nodes += 1;
        tally.due += i32::from(status.due.is_some());
        for kind in Self::CONDITIONS {
            *tally.conditions.entry(kind).or_default() += i32::from(status.conditions.holds(kind));
        }
    }

    /// Tells every policy that selects `node` if it is not the only one.
    pub fn note_overlap(&mut self, node: &Node, claim: &Claim<'_>) {
        let Some(overlap) = claim.overlap(node) else { return };
        for policy in &claim.contenders {
            self.0.entry((*policy).into()).or_default().first_overlap.get_or_insert_with(|| overlap.clone());
        }
    }

    /// The conditions that are counted.
    pub const CONDITIONS: [ConditionType; 4] =
        [ConditionType::Ready, ConditionType::Expired, ConditionType::Drifted, ConditionType::Empty];

    /// How many nodes of `policy` have this condition true.
    pub fn with_condition(&self, policy: &str, kind: ConditionType) -> i32 {
        self.0.get(policy).and_then(|tally| tally.conditions.get(&kind)).copied().unwrap_or_default()
    }

    /// The status that `policy` should have.
    pub fn status(
        &self,
        pools: &Pools,
        policy: &str,
        previous: &DisruptionPolicyStatus,
        generation: i64,
        clock: Clock,
    ) -> DisruptionPolicyStatus {
        let tally = self.0.get(policy).cloned().unwrap_or_default();
        let mut conditions = previous.conditions.clone();
        conditions.set_ready(readiness(pools, policy, &tally, clock), Observed { at: clock.now, generation });
        DisruptionPolicyStatus {
            observed_generation: generation,
            conditions,
            nodes: tally.nodes,
            due: tally.due,
            expired: self.with_condition(policy, ConditionType::Expired),
            drifted: self.with_condition(policy, ConditionType::Drifted),
            empty: self.with_condition(policy, ConditionType::Empty),
        }
    }
}

fn readiness(pools: &Pools, policy: &str, tally: &Tally, clock: Clock) -> Readiness {
    if let Some(pool) = pools.policies.get(policy) {
        let pool = pool.as_ref().map_err(Clone::clone)?;
        pool.expectation.as_ref().map_err(Clone::clone)?;
        pools.baseline_of(pool)?;
    }
    if let Some(fault) = tally.first_overlap.as_ref().map(|overlap| Reason::Overlap.because(overlap)).or(clock.fault())
    {
        return Err(fault);
    }
    Ok(Reason::Reconciled.because(match tally.nodes {
        0 => "spec.nodeSelector selects no node that may be adopted",
        _ => "the selected nodes are adopted",
    }))
}
