//! How blockers are told: every object, and whether each waits or is stuck.

use nodekeep_api::NodePhase;
use nodekeep_fleet::{Pod, wire};
use serde_json::{Value, json};

use super::fixtures::{Sim, budget, outsider, owned_by, replica};
use crate::{
    disruption::{CurrentBlocker, DisruptionBudgets, PlanMode, refused_eviction},
    testing::merged,
};

fn told(obstacle: &CurrentBlocker) -> String {
    let object = obstacle.object.as_ref().map(|object| format!(" {object}")).unwrap_or_default();
    format!("{:?} {:?}{object}", obstacle.state, obstacle.code)
}

fn blockers(sim: &Sim, node: &str) -> Vec<String> {
    sim.blocked_by(node).iter().map(told).collect()
}

/// Two nodes, of which `n1` cannot start while `n0` is in flight.
fn one_at_a_time() -> Sim {
    let mut sim = Sim::new(2, json!({"pace": {"budgets": [{"nodes": 1}]}}));
    sim.add([outsider("other")]);
    sim
}

fn blockers_but_budget(sim: &Sim, node: &str) -> Vec<String> {
    blockers(sim, node).into_iter().filter(|blocker| blocker != "Waiting Budget").collect()
}

fn unlimited(nodes: usize) -> Sim {
    let mut sim = Sim::new(nodes, json!({"pace": {"budgets": []}}));
    sim.add([outsider("other")]);
    sim
}

fn cores(count: &str) -> Value {
    json!({"spec": {"containers": [{"resources": {"requests": {"cpu": count}}}]}})
}

/// The changes to a budget of three pods that requires so many, and has so many healthy.
fn requiring(required: i32, healthy: i32) -> Value {
    json!({"status": {"expectedPods": 3, "desiredHealthy": required, "currentHealthy": healthy}})
}

#[test]
fn every_object_that_blocks_is_named_and_a_busy_budget_hides_no_closed_one() {
    let mut sim = unlimited(2);
    let bare = json!({"metadata": {"ownerReferences": [], "labels": null}});
    let of_db = json!({"spec": {"selector": {"matchLabels": {"app": "db"}}}});
    sim.add([
        replica("web0", "n0", json!({})),
        replica("web1", "n1", json!({})),
        replica("db", "n1", json!({"metadata": {"labels": {"app": "db"}}})),
        replica("bare1", "n1", merged(bare.clone(), cores("0"))),
        replica("bare2", "n1", merged(bare, cores("0"))),
        budget("a-busy", 1, requiring(2, 3)),
        budget("z-closed", 0, merged(of_db, requiring(3, 3))),
    ]);
    let expected = [
        "Stuck UnmanagedPod Pod ns/bare1",
        "Stuck UnmanagedPod Pod ns/bare2",
        "Stuck PodDisruptionBudget PodDisruptionBudget ns/z-closed",
        "Waiting PodDisruptionBudget PodDisruptionBudget ns/a-busy",
    ];
    assert_eq!(blockers(&sim, "n1"), expected);

    let moves = sim.plan_for(PlanMode::Explain, Some("n1")).focus.unwrap().moves;
    let moving: Vec<_> = moves.iter().filter(|next| next.to.is_ok()).map(|next| &*next.pod.name).collect();
    assert_eq!((moves.len(), moving), (4, vec!["web1"]));
}

#[test]
fn a_closed_budget_is_a_wait_only_while_a_node_in_flight_has_closed_it() {
    let mut sim = one_at_a_time();
    sim.add([replica("web0", "n0", json!({})), replica("web1", "n1", json!({})), budget("b", 0, requiring(2, 2))]);
    assert_eq!(blockers_but_budget(&sim, "n1"), ["Stuck PodDisruptionBudget PodDisruptionBudget ns/b"]);

    sim.add([budget("b", 1, requiring(2, 3))]);
    sim.advance("n0", NodePhase::Recovering);
    sim.add([budget("b", 0, requiring(2, 2))]);
    assert_eq!(blockers_but_budget(&sim, "n1"), ["Waiting PodDisruptionBudget PodDisruptionBudget ns/b"]);
    sim.add([budget("b", 0, requiring(3, 2))]);
    assert_eq!(blockers_but_budget(&sim, "n1"), ["Stuck PodDisruptionBudget PodDisruptionBudget ns/b"]);
}

#[test]
fn a_lack_of_room_is_a_wait_only_if_nodes_in_flight_have_taken_that_room() {
    for (size, state) in [("3", "Waiting"), ("5", "Stuck")] {
        let mut sim = one_at_a_time();
        sim.add([replica("p0", "n0", cores("3")), replica("p1", "n1", cores(size))]);
        let expected = [format!("{state} NoRoom Pod ns/p1")];
        assert_eq!(blockers_but_budget(&sim, "n1"), expected, "as n0 starts");
        sim.advance("n0", NodePhase::Draining);
        assert_eq!(blockers_but_budget(&sim, "n1"), expected, "as n0 drains");

        let now = sim.now;
        sim.status("n1").blocked_by = CurrentBlocker::dated(&sim.blocked_by("n1"), &[], now);
        sim.advance("n0", NodePhase::Recovering);
        sim.add([replica("p0", "other", cores("3"))]);
        assert_eq!(blockers_but_budget(&sim, "n1"), expected, "until n0 is replaced");
    }
}

#[test]
fn an_opt_out_is_a_wait_only_if_it_has_an_end() {
    for (value, state) in [("4h", "Waiting"), ("true", "Stuck")] {
        let mut sim = unlimited(1);
        let pod = json!({
            "metadata": {"annotations": {"karpenter.sh/do-not-disrupt": value}},
            "status": {"startTime": sim.now},
        });
        sim.add([replica("p", "n0", pod)]);
        assert_eq!(blockers(&sim, "n0"), [format!("{state} DoNotDisrupt Pod ns/p")]);
    }
}

#[test]
fn another_domain_names_the_node_that_is_awaited() {
    let mut sim = Sim::new(2, json!({"pace": {"budgets": [], "oneDomainAtATime": "zone"}}));
    sim.patch("n0", &json!({"metadata": {"labels": {"zone": "x"}}}));
    assert_eq!(blockers(&sim, "n1"), ["Waiting OtherDomain Node n0"]);
    assert!(sim.blocked_by("n1")[0].message.contains("node n0"));
}

#[test]
fn a_webhooks_refusal_is_not_blamed_on_a_budget() {
    let pod: wire::Pod = serde_json::from_value(replica("p", "n0", owned_by("kubevirt.io/v1", "VMI", "vm"))).unwrap();
    let pod = Pod::try_from(pod).unwrap();
    let closed: wire::DisruptionBudget = serde_json::from_value(budget("b", 0, json!({}))).unwrap();
    let mut budgets = DisruptionBudgets::default();
    budgets.update(nodekeep_fleet::Update::Put(closed.into()), |_, _| ());
    for (message, expected) in [
        ("admission webhook \"virt\" denied the request: see the disruption budget", "Stuck EvictionRefused Pod ns/p"),
        (
            "Cannot evict pod as it would violate the pod's disruption budget. (429 Too Many Requests)",
            "Stuck PodDisruptionBudget PodDisruptionBudget ns/b",
        ),
    ] {
        assert_eq!(told(&refused_eviction(&budgets, std::iter::empty(), &pod, message)), expected);
    }
}

#[test]
fn an_explanation_lists_only_the_nodes_own_pods_and_sends_none_to_a_node_that_starts() {
    let mut sim = Sim::new(4, json!({"pace": {"budgets": [{"nodes": 2}]}}));
    for node in ["n0", "n1", "n2", "n3"] {
        sim.add([replica(&format!("on-{node}"), node, json!({}))]);
    }
    assert_eq!(sim.starts(), ["n0", "n1"]);
    for node in ["n0", "n1", "n2", "n3"] {
        let moves = sim.plan_for(PlanMode::Preview, Some(node)).focus.unwrap().moves;
        let moves: Vec<_> = moves.iter().map(|next| (next.pod.name.to_string(), next.to.as_deref().unwrap())).collect();
        assert!(matches!(&moves[..], [(pod, "n2" | "n3")] if *pod == format!("on-{node}")), "{node}: {moves:?}");
    }
}
