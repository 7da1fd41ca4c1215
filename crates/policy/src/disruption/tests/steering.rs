//! `rotate --now`, `skip` and `pause --reason`, as the annotations that they write.

use jiff::SignedDuration;
use nodekeep_api::{BlockerCode, BlockerState, ConditionType, NodePhase, marks};
use serde_json::{Value, json};

use super::fixtures::{Sim, budget, outsider, replica};
use crate::disruption::PlanMode;

fn annotation(key: &str, value: impl Into<Value>) -> Value {
    json!({"metadata": {"annotations": {key: value.into()}}})
}

#[test]
fn now_passes_windows_the_rate_and_the_order_of_domains() {
    let window = json!({"schedule": "0 9 * * *", "duration": "1h"});
    let pace = json!({"budgets": [{"nodes": 3}], "windows": [window], "rate": {"nodes": 1, "per": "1h"}, "oneDomainAtATime": "zone"});
    let mut sim = Sim::new(3, json!({"pace": pace}));
    for node in ["n0", "n1", "n2"] {
        sim.patch(node, &json!({"metadata": {"labels": {"zone": node}}}));
    }
    assert_eq!(sim.starts(), [""; 0]);
    sim.patch("n1", &annotation(marks::ROTATE, "now"));
    sim.patch("n2", &annotation(marks::ROTATE, "now"));
    assert_eq!(sim.starts(), ["n1", "n2"]);
    assert_eq!(sim.blockers("n0"), [BlockerCode::OutsideWindow, BlockerCode::Rate, BlockerCode::OtherDomain]);
    sim.advance("n2", NodePhase::Recovering);
}

#[test]
fn now_passes_no_budget_freeze_pause_or_pod_disruption_budget() {
    let freeze = json!({"from": "2026-01-01T00:00:00Z", "until": "2027-01-01T00:00:00Z"});
    let mut sim = Sim::new(1, json!({"pace": {"budgets": [{"nodes": 0}], "freezes": [freeze]}}));
    sim.add([outsider("other"), replica("web", "n0", json!({})), budget("pdb", 0, json!({}))]);
    sim.patch("n0", &annotation(marks::ROTATE, "now"));
    sim.policy().annotations = [(marks::PAUSED, "true")].into_iter().collect();
    use BlockerCode::{Budget, Freeze, Paused, PodDisruptionBudget};
    assert_eq!(sim.blockers("n0"), [Paused, PodDisruptionBudget, Freeze, Budget]);
}

#[test]
fn a_skip_waits_until_its_time_and_aborts_a_drain() {
    let mut sim = Sim::new(1, json!({}));
    sim.advance("n0", NodePhase::Marked);
    let until = sim.now + SignedDuration::from_hours(48);
    sim.patch("n0", &annotation(marks::SKIP_UNTIL, until.to_string()));
    sim.advance("n0", NodePhase::Active);
    sim.wait(60);
    sim.reserve();
    let [blocker] = &sim.blocked_by("n0")[..] else { panic!("{:?}", sim.blocked_by("n0")) };
    assert_eq!((blocker.code, blocker.state), (BlockerCode::DoNotDisrupt, BlockerState::Waiting));
    assert_eq!(sim.plan(PlanMode::Act).changes_at, Some(until));
    sim.now = until;
    assert_eq!(sim.starts(), ["n0"]);
}

#[test]
fn an_opt_out_that_will_not_end_as_its_writer_expects_says_so() {
    let mut sim = Sim::new(2, json!({}));
    sim.patch("n0", &annotation(marks::SKIP_UNTIL, "48h"));
    sim.patch("n1", &annotation(marks::DO_NOT_DISRUPT, "48h"));
    for (node, advice) in [("n0", "write a time such as"), ("n1", "kubectl nodekeep skip n1 --for 48h")] {
        let [blocker] = &sim.blocked_by(node)[..] else { panic!("{:?}", sim.blocked_by(node)) };
        assert!(blocker.state == BlockerState::Stuck && blocker.message.contains(advice), "{blocker:?}");
    }
    sim.policy().spec["due"] = json!({});
    sim.status("n1");
    sim.reconcile_node("n1").unwrap();
    assert_eq!(sim.status("n1").blocked_by[0].code, BlockerCode::DoNotDisrupt, "a node that is not due shows it too");
}

#[test]
fn a_pause_names_its_user_and_reason() {
    let mut sim = Sim::new(1, json!({}));
    let annotations = [(marks::PAUSED, "true"), (marks::PAUSED_BY, "admin"), (marks::PAUSE_REASON, "a sale")];
    sim.policy().annotations = annotations.into_iter().collect();
    sim.reserve();
    let message = &sim.policy().status.conditions.get(ConditionType::Paused).unwrap().message;
    assert!(message.starts_with("the policy is paused by admin (a sale): "), "{message}");
}

#[test]
fn a_skip_after_the_drain_is_no_failed_drain() {
    let mut sim = Sim::new(1, json!({"provider": {"type": "DrainOnly"}}));
    sim.advance("n0", NodePhase::Removing);
    sim.patch("n0", &annotation(marks::SKIP_UNTIL, (sim.now + SignedDuration::from_secs(30)).to_string()));
    sim.advance("n0", NodePhase::Active);
    sim.wait(60);
    assert_eq!(sim.starts(), ["n0"]);
}

#[test]
fn an_annotation_that_the_plugin_did_not_write_is_not_put_down_to_its_last_user() {
    for (value, is_named) in [("now", true), ("2026-05-01T00:00:00Z", true), ("true", false)] {
        let mut sim = Sim::new(1, json!({"mode": "Observe"}));
        sim.patch("n0", &json!({"metadata": {"annotations": {marks::ROTATE: value, marks::REQUESTED_BY: "alice"}}}));
        sim.run_for(15);
        assert_eq!(
            sim.status("n0").conditions.get(ConditionType::Drifted).unwrap().message.contains("alice"),
            is_named
        );
    }
}
