//! What a surge does to a pool's size, and what it makes possible.

use nodekeep_api::{BlockerCode, NodePhase, Reason};
use serde_json::{Value, json};

use super::stage::{Stage, budget, replica};
use crate::{disruption::Operation, testing::merged};

fn surging(spec: Value) -> Value {
    merged(json!({"provider": {"type": "Job", "job": {"cronJobName": "c", "surge": true}}}), spec)
}

#[test]
fn surge_nodes_do_not_raise_a_percentage() {
    for (share, expected) in [("10%", 1), ("50%", 5)] {
        let mut stage = Stage::new(10, surging(json!({"pace": {"budgets": [{"nodes": share}]}})));
        for number in 0..expected {
            stage.advance(&format!("n{number}"), NodePhase::Surging);
        }
        for number in 0..expected {
            stage.join_as(&format!("new{number}"), json!({}));
        }
        assert_eq!(stage.reserve().pools["a"].status.in_flight, expected, "{share}");
    }
}

/// The drain of `n0` has timed out after one pod had moved to the node `new`.
fn with_spare() -> Stage {
    with_spare_and(|_| ())
}

/// The same, with a change that is made just before the timeout.
fn with_spare_and(change: impl FnOnce(&mut Stage)) -> Stage {
    let mut stage = Stage::new(2, surging(json!({"pace": {"budgets": [{"nodes": "50%"}]}})));
    stage.add(["moves", "held"].map(|name| replica(name, "n0", json!({}))));
    stage.add([replica("p1", "n1", json!({}))]);
    stage.advance("n0", NodePhase::Surging);
    stage.answer(Operation::Add, None);
    stage.answer(Operation::Remove, None);
    stage.join_as("new", json!({}));
    stage.advance("n0", NodePhase::Draining);
    stage.patch("moves", &json!({"spec": {"nodeName": "new"}}));
    change(&mut stage);
    stage.wait(3600);
    stage.run();
    stage
}

#[test]
fn an_occupied_surge_node_is_kept_as_a_spare_and_the_next_node_uses_it() {
    let mut stage = with_spare();
    assert_eq!((stage.phase(), stage.halt()), (NodePhase::Active, None));
    assert_eq!((stage.policy().status.spares.clone(), stage.policy().status.in_flight), (vec!["new".to_owned()], 1));
    assert_eq!(stage.policy().status.allowance, "0", "the spare must not raise the budget of 50% to two nodes");

    stage.advance("n1", NodePhase::Recovering);
    stage.add([replica("p1", "new", json!({}))]);
    stage.step("n1");
    stage.reserve();
    assert_eq!((stage.given().as_str(), stage.policy().status.spares.len()), ("Add n0, Remove n1", 0));
}

#[test]
fn a_machine_is_added_after_all_if_the_spare_is_gone_or_in_another_zone() {
    type Change = fn(&mut Stage);
    let changes: [Change; 2] = [
        |stage| stage.patch("n1", &json!({"metadata": {"labels": {"topology.kubernetes.io/zone": "b"}}})),
        |stage| {
            stage.reserve();
            stage.objects.remove("new");
        },
    ];
    for change in changes {
        let mut stage = with_spare();
        change(&mut stage);
        stage.advance("n1", NodePhase::Surging);
        stage.step("n1");
        assert_eq!(stage.given(), "Add n0, Add n1");
    }
}

#[test]
fn a_machine_is_added_after_all_if_the_spare_is_full() {
    let mut stage = with_spare_and(|stage| {
        let large = json!({"spec": {"containers": [{"resources": {"requests": {"cpu": "4"}}}]}});
        stage.patch("p1", &large);
    });
    stage.advance("n1", NodePhase::Surging);
    stage.step("n1");
    assert_eq!(stage.given(), "Add n0, Add n1");
}

#[test]
fn a_node_that_backs_out_leaves_its_spare_in_service() {
    let mut stage = with_spare();
    stage.advance("n1", NodePhase::Draining);
    stage.objects.remove("moves");
    stage.policy().spec["mode"] = "Observe".into();
    stage.advance("n1", NodePhase::Active);
    stage.reserve();
    assert_eq!((stage.given().as_str(), stage.policy().status.spares.clone()), ("Add n0", vec!["new".to_owned()]));
}

#[test]
fn a_pool_halts_rather_than_keep_ever_more_spares() {
    let mut stage = with_spare_and(|stage| {
        for name in ["s0", "s1", "s2"] {
            stage.join_as(name, json!({}));
            let uid = stage.objects[name]["metadata"]["uid"].as_str().unwrap().to_owned();
            stage.policy().status.ledger.spares.push(uid);
        }
    });
    assert_eq!(stage.halt().map(|(reason, _)| reason), Some(Reason::SurgeLeftOver));
}

/// Three nodes hold the same number of replicas each, with a hard spread over hosts and a budget of one.
fn spread_over_hosts(spec: Value, replicas_per_node: usize, taints_policy: &str) -> Stage {
    let mut stage = Stage::new(3, spec);
    let spread = json!({"spec": {
        "containers": [{}],
        "topologySpreadConstraints": [{
            "maxSkew": 1, "topologyKey": "host", "whenUnsatisfiable": "DoNotSchedule",
            "nodeTaintsPolicy": taints_policy, "labelSelector": {"matchLabels": {"app": "web"}},
        }],
    }});
    for node in ["n0", "n1", "n2"] {
        stage.patch(node, &json!({"metadata": {"labels": {"host": node}}}));
        stage.add((0..replicas_per_node).map(|number| replica(&format!("{node}-{number}"), node, spread.clone())));
    }
    stage.add([budget("b", 1, json!({}))]);
    stage
}

#[test]
fn a_cordoned_node_still_counts_as_a_spread_domain() {
    let obstacles = spread_over_hosts(json!({}), 2, "Ignore").obstacles("n0");
    assert_eq!(obstacles.iter().map(|obstacle| obstacle.code).collect::<Vec<_>>(), [BlockerCode::NoRoom; 2]);
    assert!(obstacles[0].message.contains("nodeTaintsPolicy: Honor"), "{}", obstacles[0].message);
    assert_eq!(spread_over_hosts(json!({}), 2, "Honor").starts(), ["n0"]);
}

#[test]
fn after_a_surge_as_many_pods_may_wait_for_the_nodes_deletion_as_their_budget_allows() {
    for (replicas_per_node, phase) in [(2, NodePhase::Draining), (3, NodePhase::Draining), (4, NodePhase::Surging)] {
        let mut stage = spread_over_hosts(surging(json!({})), replicas_per_node, "Ignore");
        stage.advance("n0", NodePhase::Surging);
        stage.answer(Operation::Add, None);
        stage.join_as("new", json!({"metadata": {"labels": {"host": "new"}}}));
        stage.run();
        assert_eq!(stage.phase(), phase, "{replicas_per_node} replicas on each node");
    }
}
