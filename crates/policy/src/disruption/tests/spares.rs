//! What a surge does to a pool's size, and what it makes possible.

use nodekeep_api::{BlockerCode, NodePhase, Reason};
use serde_json::{Value, json};

use super::fixtures::{Sim, budget, replica};
use crate::{disruption::Operation, testing::merged};

fn surging(spec: Value) -> Value {
    merged(json!({"provider": {"type": "Job", "job": {"cronJobName": "c", "surge": true}}}), spec)
}

#[test]
fn surge_nodes_do_not_raise_a_percentage() {
    for (share, expected) in [("10%", 1), ("50%", 5)] {
        let mut sim = Sim::new(10, surging(json!({"pace": {"budgets": [{"nodes": share}]}})));
        for number in 0..expected {
            sim.advance(&format!("n{number}"), NodePhase::Surging);
        }
        for number in 0..expected {
            sim.join_as(&format!("new{number}"), json!({}));
        }
        assert_eq!(sim.reserve().pools["a"].status.in_flight, expected, "{share}");
    }
}

/// The drain of `n0` has timed out after one pod had moved to the node `new`.
fn with_spare() -> Sim {
    with_spare_and(|_| ())
}

/// The same, with a change that is made just before the timeout.
fn with_spare_and(change: impl FnOnce(&mut Sim)) -> Sim {
    let mut sim = Sim::new(2, surging(json!({"pace": {"budgets": [{"nodes": "50%"}]}})));
    sim.add(["moves", "held"].map(|name| replica(name, "n0", json!({}))));
    sim.add([replica("p1", "n1", json!({}))]);
    sim.advance("n0", NodePhase::Surging);
    sim.answer(Operation::Add, None);
    sim.answer(Operation::Remove, None);
    sim.join_as("new", json!({}));
    sim.advance("n0", NodePhase::Draining);
    sim.patch("moves", &json!({"spec": {"nodeName": "new"}}));
    change(&mut sim);
    sim.wait(3600);
    sim.run();
    sim
}

#[test]
fn an_occupied_surge_node_is_kept_as_a_spare_and_the_next_node_uses_it() {
    let mut sim = with_spare();
    assert_eq!((sim.phase(), sim.halt()), (NodePhase::Active, None));
    assert_eq!((sim.policy().status.spares.clone(), sim.policy().status.in_flight), (vec!["new".to_owned()], 1));
    assert_eq!(sim.policy().status.allowance, "0", "the spare must not raise the budget of 50% to two nodes");

    sim.advance("n1", NodePhase::Recovering);
    sim.add([replica("p1", "new", json!({}))]);
    sim.step("n1");
    sim.reserve();
    assert_eq!((sim.given().as_str(), sim.policy().status.spares.len()), ("Add n0, Remove n1", 0));
}

#[test]
fn a_machine_is_added_after_all_if_the_spare_is_gone_or_in_another_zone() {
    type Change = fn(&mut Sim);
    let changes: [Change; 2] = [
        |sim| sim.patch("n1", &json!({"metadata": {"labels": {"topology.kubernetes.io/zone": "b"}}})),
        |sim| {
            sim.reserve();
            sim.objects.remove("new");
        },
    ];
    for change in changes {
        let mut sim = with_spare();
        change(&mut sim);
        sim.advance("n1", NodePhase::Surging);
        sim.step("n1");
        assert_eq!(sim.given(), "Add n0, Add n1");
    }
}

#[test]
fn a_machine_is_added_after_all_if_the_spare_is_full() {
    let mut sim = with_spare_and(|sim| {
        let large = json!({"spec": {"containers": [{"resources": {"requests": {"cpu": "4"}}}]}});
        sim.patch("p1", &large);
    });
    sim.advance("n1", NodePhase::Surging);
    sim.step("n1");
    assert_eq!(sim.given(), "Add n0, Add n1");
}

#[test]
fn a_node_that_backs_out_leaves_its_spare_in_service() {
    let mut sim = with_spare();
    sim.advance("n1", NodePhase::Draining);
    sim.objects.remove("moves");
    sim.policy().spec["mode"] = "Observe".into();
    sim.advance("n1", NodePhase::Active);
    sim.reserve();
    assert_eq!((sim.given().as_str(), sim.policy().status.spares.clone()), ("Add n0", vec!["new".to_owned()]));
}

#[test]
fn a_pool_halts_rather_than_keep_ever_more_spares() {
    let mut sim = with_spare_and(|sim| {
        for name in ["s0", "s1", "s2"] {
            sim.join_as(name, json!({}));
            let uid = sim.objects[name]["metadata"]["uid"].as_str().unwrap().to_owned();
            sim.policy().status.ledger.spares.push(uid);
        }
    });
    assert_eq!(sim.halt().map(|(reason, _)| reason), Some(Reason::SurgeLeftOver));
}

/// Three nodes hold the same number of replicas each, with a hard spread over hosts and a budget of one.
fn spread_over_hosts(spec: Value, replicas_per_node: usize, taints_policy: &str) -> Sim {
    let mut sim = Sim::new(3, spec);
    let spread = json!({"spec": {
        "containers": [{}],
        "topologySpreadConstraints": [{
            "maxSkew": 1, "topologyKey": "host", "whenUnsatisfiable": "DoNotSchedule",
            "nodeTaintsPolicy": taints_policy, "labelSelector": {"matchLabels": {"app": "web"}},
        }],
    }});
    for node in ["n0", "n1", "n2"] {
        sim.patch(node, &json!({"metadata": {"labels": {"host": node}}}));
        sim.add((0..replicas_per_node).map(|number| replica(&format!("{node}-{number}"), node, spread.clone())));
    }
    sim.add([budget("b", 1, json!({}))]);
    sim
}

#[test]
fn a_cordoned_node_still_counts_as_a_spread_domain() {
    let obstacles = spread_over_hosts(json!({}), 2, "Ignore").blocked_by("n0");
    assert_eq!(obstacles.iter().map(|obstacle| obstacle.code).collect::<Vec<_>>(), [BlockerCode::NoRoom; 2]);
    assert!(obstacles[0].message.contains("nodeTaintsPolicy: Honor"), "{}", obstacles[0].message);
    assert_eq!(spread_over_hosts(json!({}), 2, "Honor").starts(), ["n0"]);
}

#[test]
fn after_a_surge_as_many_pods_may_wait_for_the_nodes_deletion_as_their_budget_allows() {
    for (replicas_per_node, phase) in [(2, NodePhase::Draining), (3, NodePhase::Draining), (4, NodePhase::Surging)] {
        let mut sim = spread_over_hosts(surging(json!({})), replicas_per_node, "Ignore");
        sim.advance("n0", NodePhase::Surging);
        sim.answer(Operation::Add, None);
        sim.join_as("new", json!({"metadata": {"labels": {"host": "new"}}}));
        sim.run();
        assert_eq!(sim.phase(), phase, "{replicas_per_node} replicas on each node");
    }
}
