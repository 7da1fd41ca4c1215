//! `due.unhealthy`.

use nodekeep_api::{BlockerCode, DueReason, NodePhase, Reason, marks};
use nodekeep_fleet::{Heartbeat, Node};
use serde_json::{Value, json};

use super::fixtures::{Sim, budget, owned_by, replica};
use crate::{
    disruption::{LeaseReading, Marking, Operation, Outcome},
    testing::merged,
};

const DEADLOCK: &str = "KernelDeadlock";

/// Ten nodes that are not due, in two zones. One goes at a time, and either rule takes 5 minutes.
fn new_sim(changes: Value) -> Sim {
    let rules = json!([
        {"type": "Ready", "statuses": ["False", "Unknown"], "for": "5m"},
        {"type": DEADLOCK, "statuses": ["True"], "for": "5m"},
    ]);
    let spec = json!({
        "due": {"expireAfter": "Never", "unhealthy": {"conditions": rules}},
        "provider": {"type": "Job", "job": {"cronJobName": "c"}, "reboot": {"cronJobName": "r", "timeout": "5m"}},
    });
    let mut sim = Sim::new(10, merged(spec, changes));
    for number in 0..10 {
        let labels = json!({"topology.kubernetes.io/zone": format!("z{}", number / 5)});
        sim.patch(&format!("n{number}"), &json!({"metadata": {"labels": labels}}));
        sim.set_boot_id(&format!("n{number}"), "first");
    }
    sim.run_for(15);
    sim
}

fn with_action(action: &str) -> Value {
    json!({"due": {"unhealthy": {"action": action}}})
}

fn stateful_pod() -> Value {
    replica("db-0", "n0", owned_by("apps/v1", "StatefulSet", "db"))
}

impl Sim {
    fn due(&mut self, node: &str) -> Option<DueReason> {
        self.status(node).due
    }

    fn renew_lease(&mut self, node: &str) {
        let version = self.now.to_string().into();
        let lease = Heartbeat { version, renewed: self.now, duration: std::time::Duration::from_secs(40) };
        self.leases.insert(node.into(), LeaseReading::Found(lease));
    }
}

#[test]
fn the_clock_survives_a_restart_and_a_change_from_one_bad_status_to_another() {
    let mut sim = new_sim(json!({"mode": "Observe"}));
    sim.set_condition("n0", "Ready", "False");
    sim.run_for(200);
    sim.restart();
    sim.set_condition("n0", "Ready", "Unknown");
    sim.run_for(95);
    assert_eq!(sim.due("n0"), None);
    sim.run_for(15);
    assert_eq!((sim.due("n0"), sim.policy().status.unhealthy), (Some(DueReason::Unhealthy), 1));
}

#[test]
fn bad_times_add_up_until_ten_good_minutes_have_passed() {
    for (good_seconds, expected) in [(500, Some(DueReason::Unhealthy)), (700, None)] {
        let mut sim = new_sim(json!({"mode": "Observe"}));
        for (status, seconds) in [("True", 200), ("False", good_seconds), ("True", 200), ("False", 10)] {
            sim.set_condition("n0", DEADLOCK, status);
            sim.run_for(seconds);
        }
        assert_eq!(sim.due("n0"), expected);
        sim.run_for(600);
        assert_eq!((sim.due("n0"), sim.status("n0").health.is_none()), (None, true));
    }
}

#[test]
fn a_live_node_is_drained_and_backs_out_if_it_recovers() {
    let mut sim = new_sim(json!({}));
    sim.add([replica("web", "n0", json!({})), budget("pdb", 1, json!({}))]);
    sim.set_condition("n0", DEADLOCK, "True");
    sim.run_for(310);
    sim.advance("n0", NodePhase::Draining);
    sim.set_condition("n0", DEADLOCK, "False");
    sim.run_for(30);
    assert_eq!((sim.phase(), sim.is_cordoned("n0"), sim.given().as_str()), (NodePhase::Active, false, ""));
    assert!(sim.status("n0").last_attempt.as_ref().unwrap().message.contains("recovered"));

    sim.set_condition("n0", DEADLOCK, "True");
    sim.run_for(90);
    assert_eq!((sim.given().as_str(), sim.objects.contains_key("web")), ("Replace n0", false));
}

#[test]
fn a_dead_node_skips_the_drain_a_window_and_the_budget_that_it_uses_up() {
    let window = json!([{"schedule": "0 9 * * *", "duration": "1h"}]);
    let pace = json!({"budgets": [{"nodes": 1}], "windows": window, "oneDomainAtATime": "topology.kubernetes.io/zone"});
    let mut sim = new_sim(json!({"pace": pace}));
    let opted_out = json!({"metadata": {"annotations": {marks::DO_NOT_DISRUPT: "true"}}});
    sim.add([replica("web", "n0", opted_out), replica("web-2", "n5", json!({})), budget("pdb", 0, json!({}))]);
    for node in ["n0", "n5"] {
        sim.set_condition(node, "Ready", "Unknown");
    }
    sim.run_for(360);
    assert_eq!((sim.given().as_str(), sim.history.pod_removals.len()), ("Replace n0", 0));
    assert_eq!(sim.blockers("n5"), [BlockerCode::Budget]);
}

#[test]
fn a_repair_honours_a_pause_a_freeze_a_budget_of_zero_and_the_nodes_opt_out() {
    let freeze = json!({"from": "2026-01-01T00:00:00Z", "until": "2027-01-01T00:00:00Z"});
    let budgets = json!([{"nodes": 0, "reasons": ["Unhealthy"]}]);
    let mut sim = new_sim(json!({"pace": {"freezes": [freeze], "budgets": budgets}}));
    sim.policy().annotations = [(marks::PAUSED, "true")].into_iter().collect();
    sim.patch("n0", &json!({"metadata": {"annotations": {marks::DO_NOT_DISRUPT: "true"}}}));
    sim.add([replica("web", "n0", json!({"spec": {"volumes": [{"name": "data", "hostPath": {"path": "/data"}}]}}))]);
    sim.set_condition("n0", "Ready", "Unknown");
    sim.run_for(360);
    use BlockerCode::{Budget, DoNotDisrupt, Freeze, LocalData, Paused};
    assert_eq!(sim.blockers("n0"), [Paused, DoNotDisrupt, LocalData, Freeze, Budget]);
}

#[test]
fn a_repair_goes_before_an_expired_node_and_counts_against_the_rate() {
    let pace = json!({"budgets": [{"nodes": 3}], "rate": {"nodes": 1, "per": "1h"}});
    let mut sim = new_sim(json!({"mode": "Observe", "pace": pace, "due": {"expireAfter": "30d"}}));
    for node in ["n4", "n9"] {
        sim.set_condition(node, DEADLOCK, "True");
    }
    sim.run_for(310);
    sim.policy().spec["mode"] = "Enforce".into();
    sim.run_for(60);
    assert_eq!((sim.given().as_str(), sim.blockers("n9")), ("Replace n4", vec![BlockerCode::Rate]));
}

#[test]
fn a_silent_node_is_dead_only_once_its_lease_is_seen_to_have_stopped() {
    let mut sim = new_sim(json!({}));
    sim.add([replica("web", "n0", json!({})), budget("pdb", 0, json!({}))]);
    sim.set_condition("n0", "Ready", "Unknown");
    for _ in 0..40 {
        sim.renew_lease("n0");
        sim.run_for(10);
    }
    assert_eq!(sim.blockers("n0"), [BlockerCode::PodDisruptionBudget]);

    let last = sim.leases.insert("n0".into(), LeaseReading::Failed).unwrap();
    sim.run_for(300);
    assert!(sim.given().is_empty() && sim.blockers("n0").contains(&BlockerCode::NodeBusy));
    sim.leases.insert("n0".into(), last);
    sim.run_for(35);
    assert_eq!(sim.given(), "");
    sim.run_for(40);
    assert_eq!(sim.given(), "Replace n0");
}

#[test]
fn no_repair_starts_in_a_zone_or_a_pool_with_too_many_and_the_clocks_start_again_afterwards() {
    // Two are too many for a zone of five. Three are too many for the pool, even if the third has only just turned bad.
    for (at_once, later) in [(&["n0", "n1"][..], &[][..]), (&["n0", "n5"], &["n6"])] {
        let mut sim = new_sim(json!({"pace": {"budgets": [{"nodes": 10}]}}));
        at_once.iter().for_each(|node| sim.set_condition(node, "Ready", "Unknown"));
        sim.run_for(280);
        later.iter().for_each(|node| sim.set_condition(node, DEADLOCK, "True"));
        sim.run_for(900);
        assert_eq!((sim.given().as_str(), sim.blockers("n0")), ("", vec![BlockerCode::TooManyUnhealthy]));

        sim.set_condition(at_once[1], "Ready", "True");
        later.iter().for_each(|node| sim.set_condition(node, DEADLOCK, "False"));
        sim.run_for(280);
        assert_eq!(sim.given(), "");
        sim.run_for(90);
        assert_eq!(sim.given(), "Replace n0");
    }
}

#[test]
fn a_stateful_pod_blocks_a_dead_node_unless_the_machine_is_confirmed_to_be_off() {
    let mut sim = new_sim(json!({}));
    sim.add([stateful_pod()]);
    sim.set_condition("n0", "Ready", "Unknown");
    sim.run_for(900);
    assert_eq!(sim.blockers("n0"), [BlockerCode::StatefulPod]);

    sim.policy().spec["provider"]["job"]["confirmsPowerOff"] = true.into();
    sim.run_for(900);
    assert_eq!((sim.given().as_str(), sim.has_taint("n0", Node::OUT_OF_SERVICE)), ("Replace n0", false));
    sim.answer(Operation::Replace, None);
    sim.run_for(60);
    assert!(sim.has_taint("n0", Node::OUT_OF_SERVICE));
    sim.objects.remove("db-0");
    sim.run_for(15);
    assert!(!sim.objects.contains_key("n0"));
}

#[test]
fn a_job_that_was_never_seen_running_confirms_too() {
    let mut sim = new_sim(json!({"provider": {"job": {"confirmsPowerOff": true}}}));
    sim.add([stateful_pod()]);
    sim.answer(Operation::Replace, None);
    sim.set_condition("n0", "Ready", "Unknown");
    sim.run_for(400);
    assert!(sim.has_taint("n0", Node::OUT_OF_SERVICE));
}

#[test]
fn a_failed_job_confirms_nothing() {
    let mut sim = new_sim(json!({"provider": {"job": {"confirmsPowerOff": true}}}));
    sim.add([stateful_pod()]);
    sim.answer(Operation::Replace, Some("Job j failed"));
    sim.set_condition("n0", "Ready", "Unknown");
    sim.run_for(3000);
    assert_eq!((sim.halt().unwrap().0, sim.has_taint("n0", Node::OUT_OF_SERVICE)), (Reason::ProviderFailed, false));
}

#[test]
fn a_node_is_rebooted_once_a_day_and_is_then_replaced_or_left() {
    for (action, expected) in [("RebootThenReplace", "Reboot n0, Replace n0"), ("Reboot", "Reboot n0")] {
        let mut sim = new_sim(with_action(action));
        sim.answer(Operation::Reboot, None);
        sim.set_condition("n0", DEADLOCK, "True");
        sim.run_for(360);
        sim.set_boot_id("n0", "second");
        sim.run_for(60);
        assert_eq!(sim.history.outcomes, [("n0".into(), Outcome::Rebooted)]);
        sim.restart();
        sim.run_for(600);
        assert_eq!(sim.given(), expected);
        if action == "Reboot" {
            assert_eq!(sim.blockers("n0"), [BlockerCode::Backoff]);
            sim.wait(86_400);
            sim.run_for(60);
            assert_eq!(sim.given(), "Reboot n0, Reboot n0");
        }
    }
}

#[test]
fn a_dead_node_that_does_not_come_back_is_replaced_unless_it_has_state() {
    let host_path = json!({"spec": {"volumes": [{"name": "data", "hostPath": {"path": "/data"}}]}});
    for (pod, expected, halt) in [
        (replica("web", "n0", json!({})), "Reboot n0, Replace n0", None),
        (replica("web", "n0", host_path), "Reboot n0", Some(Reason::RebootFailed)),
        (stateful_pod(), "Reboot n0", Some(Reason::RebootFailed)),
    ] {
        let mut sim = new_sim(with_action("RebootThenReplace"));
        sim.add([pod]);
        sim.answer(Operation::Reboot, None);
        sim.set_condition("n0", "Ready", "Unknown");
        sim.run_for(900);
        assert_eq!((sim.given().as_str(), sim.halt().map(|(reason, _)| reason)), (expected, halt));
        assert!(!sim.has_taint("n0", Node::OUT_OF_SERVICE));
    }
}

#[test]
fn two_bad_replacements_in_a_row_halt_the_policy() {
    let mut sim = new_sim(json!({}));
    sim.answer(Operation::Replace, None);
    for (bad, replacement) in [("n0", "new1"), ("new1", "new2")] {
        sim.set_condition(bad, DEADLOCK, "True");
        sim.run_for(400);
        sim.join_as(replacement, json!({}));
        sim.run_for(60);
        assert_eq!(sim.halt(), None);
    }
    sim.set_condition("new2", DEADLOCK, "True");
    sim.run_for(400);
    assert_eq!((sim.halt().unwrap().0, sim.given().as_str()), (Reason::RepairsFailing, "Replace n0, Replace new1"));
    sim.resume("1");
    sim.run_for(60);
    assert_eq!((sim.halt(), sim.given().as_str()), (None, "Replace n0, Replace new1, Replace new2"));
}

#[test]
fn only_an_enforcing_policy_marks_its_nodes_for_garbage_collection_to_leave() {
    let marking = |sim: &Sim| {
        let fleet = crate::testing::fleet([sim.objects["n0"].clone()]);
        Marking::trace_on(fleet.hosts().next().unwrap().node)
    };
    let mut sim = new_sim(json!({}));
    assert_eq!(marking(&sim), Marking::Repairable);
    sim.policy().spec["due"]["unhealthy"]["conditions"].as_array_mut().unwrap().remove(0);
    sim.run_for(10);
    assert_eq!(marking(&sim), Marking::None, "no rule would repair a dead node");
    sim.set_condition("n0", DEADLOCK, "True");
    sim.run_for(10);
    assert_eq!(marking(&sim), Marking::Repairable);
    sim.policy().spec["mode"] = "Observe".into();
    sim.run_for(10);
    assert_eq!(marking(&sim), Marking::None);
}

#[test]
fn a_bad_time_whose_end_no_controller_saw_does_not_count() {
    let mut sim = new_sim(json!({"mode": "Observe"}));
    for (status, outage) in [("True", 0), ("False", 400), ("True", 0), ("False", 0)] {
        sim.set_condition("n0", DEADLOCK, status);
        sim.wait(outage);
        sim.run_for(10);
        assert_eq!(sim.due("n0"), None);
    }
}

#[test]
fn too_many_unhealthy_nodes_in_one_zone_restart_no_clock_in_another() {
    let mut sim = new_sim(json!({"pace": {"maxUnhealthy": "50%"}}));
    sim.set_condition("n0", DEADLOCK, "True");
    for status in ["True", "False"].repeat(20) {
        for node in ["n5", "n6", "n7", "n8"] {
            sim.set_condition(node, DEADLOCK, status);
        }
        sim.run_for(10);
    }
    assert_eq!((sim.given().as_str(), sim.history.outcomes.len()), ("Replace n0", 0));
}
