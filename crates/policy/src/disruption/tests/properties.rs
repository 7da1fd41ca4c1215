//! What holds of every plan, on random clusters, judged by rules that are written apart from the planner's.

use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde_json::json;

use super::fixtures::{Sim, budget, replica};
use crate::testing::node;

/// Each node has four cores, and each pod takes one.
const CORES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Quirk {
    None,
    Young,
    Unready,
    Cordoned,
    OptedOut,
}

#[derive(Clone, Debug)]
struct Machine {
    pool: usize,
    quirk: Quirk,
    pods: usize,
    /// Whether its pods are under the PodDisruptionBudget.
    covered: bool,
}

fn machine() -> impl Strategy<Value = Machine> {
    let quirk = prop_oneof![
        6 => Just(Quirk::None),
        2 => Just(Quirk::Young),
        1 => Just(Quirk::Unready),
        1 => Just(Quirk::Cordoned),
        1 => Just(Quirk::OptedOut),
    ];
    (0..2_usize, quirk, 0..=CORES, any::<bool>()).prop_map(|(pool, quirk, pods, covered)| Machine {
        pool,
        quirk,
        pods,
        covered,
    })
}

#[derive(Debug)]
struct Cluster {
    machines: Vec<Machine>,
    budgets: [usize; 2],
    allowance: usize,
}

impl Cluster {
    fn new_sim(&self) -> Sim {
        let mut sim = Sim::new(0, json!({}));
        for (name, nodes) in ["a", "b"].into_iter().zip(self.budgets) {
            sim.add_policy(name, json!({"pace": {"budgets": [{"nodes": nodes}]}}));
        }
        sim.add([budget("pdb", self.allowance, json!({}))]);
        for (number, machine) in self.machines.iter().enumerate() {
            let name = number.to_string();
            sim.add([node(&name, json!({"metadata": {"labels": {"pool": (["a", "b"][machine.pool])}}}))]);
            let quirk = match machine.quirk {
                Quirk::None => json!({}),
                Quirk::Young => json!({"metadata": {"creationTimestamp": "2026-05-30T00:00:00Z"}}),
                Quirk::Unready => json!({"status": {"conditions": []}}),
                Quirk::Cordoned => json!({"spec": {"unschedulable": true}}),
                Quirk::OptedOut => json!({"metadata": {"annotations": {"nodekeep.dev/do-not-disrupt": "true"}}}),
            };
            sim.patch(&name, &quirk);
            let labels = json!({"metadata": {"labels": {"app": if machine.covered { "web" } else { "other" }}}});
            sim.add((0..machine.pods).map(|pod| replica(&format!("p{number}-{pod}"), &name, labels.clone())));
        }
        sim
    }

    /// Whether these nodes may all go at once.
    fn permits(&self, going: &[usize]) -> bool {
        let is_out = |machine: &Machine| matches!(machine.quirk, Quirk::Unready | Quirk::Cordoned);
        let leaving = || going.iter().map(|number| &self.machines[*number]);
        let within_budget = |pool: usize| {
            let started = leaving().filter(|machine| machine.pool == pool).count();
            let out = self.machines.iter().filter(|machine| machine.pool == pool && is_out(machine)).count();
            started == 0 || started + out <= self.budgets[pool]
        };
        let staying =
            self.machines.iter().enumerate().filter(|(number, machine)| !going.contains(number) && !is_out(machine));
        leaving().all(|machine| machine.quirk == Quirk::None)
            && within_budget(0)
            && within_budget(1)
            && leaving().filter(|machine| machine.covered && machine.pods > 0).count() <= self.allowance
            && leaving().map(|machine| machine.pods).sum::<usize>()
                <= staying.map(|(_, machine)| CORES - machine.pods).sum()
    }
}

proptest! {
    #![proptest_config(Config {
        cases: 200, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Config::default()
    })]

    #[test]
    fn a_plan_breaks_no_rule_and_leaves_out_no_node_that_could_go(
        machines in vec(machine(), 1..12),
        budgets in [0..6_usize, 0..6_usize],
        allowance in 0..4_usize,
    ) {
        let cluster = Cluster { machines, budgets, allowance };
        let mut sim = cluster.new_sim();
        let going: Vec<usize> = sim.starts().iter().map(|name| name.parse().unwrap()).collect();
        prop_assert!(cluster.permits(&going), "{going:?}");
        for other in (0..cluster.machines.len()).filter(|number| !going.contains(number)) {
            prop_assert!(!cluster.permits(&[&going[..], &[other]].concat()), "{other} could go beside {going:?}");
        }
        // Once they are reserved, no later plan starts another.
        let reserved: i32 = sim.reserve().pools.values().map(|pool| pool.status.in_flight).sum();
        prop_assert_eq!((reserved as usize, sim.starts().len()), (going.len(), 0));
    }
}
