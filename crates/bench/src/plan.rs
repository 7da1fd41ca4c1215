//! How long one plan takes when every one of 5,000 nodes is due.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use nodekeep_api::DisruptionPolicyStatus;
use nodekeep_fleet::{Fleet, Labels, Update, wire};
use nodekeep_policy::disruption::{Clock, DisruptionBudgets, Intent, PolicyState, Pools, Scene, plan};
use serde_json::json;

use crate::timing::row;

pub(crate) fn print(fleet: &Fleet) -> Result<()> {
    for (what, allowance, starts) in [
        ("Planning every node as due; 10% start, with their pods placed", 50, 500..=500),
        ("The same, where PodDisruptionBudgets block nearly all", 1, 1..=499),
    ] {
        let (budgets, status, annotations) =
            (budgets(fleet, allowance)?, DisruptionPolicyStatus::default(), Labels::default());
        let spec = json!({
            "nodeSelector": {"matchLabels": {"kubernetes.io/os": "linux"}},
            "mode": "Enforce",
            "due": {"expireAfter": "21d"},
            "provider": {"type": "DrainOnly"},
        });
        let mut pools = Pools::default();
        pools.add_policy("all", Ok(&serde_json::from_value(spec)?));
        let scene = Scene {
            fleet,
            unreadable: &[],
            budgets: &budgets,
            pools: &pools,
            policies: [("all", PolicyState { generation: 1, annotations: &annotations, status: &status })].into(),
            records: Default::default(),
            clock: Clock { now: "2027-01-01T00:00:00Z".parse()?, skewed: false },
        };
        row(what, 1000, |_| {
            let verdicts: Vec<_> =
                plan(&scene, Intent::Act, None).pools.into_values().flat_map(|pool| pool.verdicts).collect();
            let started = verdicts.iter().filter(|verdict| verdict.starts).count();
            ensure!(verdicts.len() == fleet.hosts().count() && starts.contains(&started), "{started} start");
            Ok(())
        })?;
    }
    Ok(())
}

/// One for each workload.
fn budgets(fleet: &Fleet, allowance: u32) -> Result<DisruptionBudgets> {
    const NAME: &str = "app.kubernetes.io/name";
    let workloads =
        fleet.pods().filter(|pod| pod.needs_a_node()).map(|pod| (pod.namespace.as_str(), pod.labels.value(NAME)));
    let mut budgets = DisruptionBudgets::default();
    for (namespace, name) in workloads.collect::<BTreeSet<_>>() {
        let budget: wire::DisruptionBudget = serde_json::from_value(json!({
            "metadata": {"namespace": namespace, "name": name},
            "spec": {"selector": {"matchLabels": {NAME: name}}},
            "status": {"disruptionsAllowed": allowance},
        }))?;
        budgets.update(Update::Put(budget.into()), |_, _| ());
    }
    Ok(budgets)
}
