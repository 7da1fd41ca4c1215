//! The wait for running Jobs.

use nodekeep_api::{BlockerCode, ConditionType, NodePhase, Observed, Reason};
use serde_json::{Value, json};

use super::fixtures::{Sim, outsider, owned_by, replica};
use crate::{
    disruption::{Action, Marking},
    testing::merged,
};

const HOUR: i64 = 3600;

fn opted_out() -> Value {
    json!({"metadata": {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}}})
}

/// `n0` is cordoned, and waits up to 4 hours for the pod `job`. It also runs the pod `web`.
fn waiting(spec: Value, job: Value) -> Sim {
    let mut sim = Sim::new(1, merged(json!({"drain": {"waitForJobs": "4h"}}), spec));
    let job = merged(owned_by("batch/v1", "Job", "nightly"), job);
    sim.add([outsider("other"), replica("job", "n0", job), replica("web", "n0", json!({}))]);
    sim.advance("n0", NodePhase::Marked);
    sim.step("n0");
    assert_eq!(sim.managed_nodes["n0"].status.blocked_by[0].code, BlockerCode::RunningJob);
    sim
}

#[test]
fn nothing_is_evicted_until_the_jobs_have_finished_and_the_timeout_starts_then() {
    let too_large = json!({"spec": {"containers": [{"resources": {"requests": {"cpu": "5"}}}]}});
    for job in [json!({}), opted_out(), too_large] {
        let mut sim = waiting(json!({}), job.clone());
        sim.wait(3 * HOUR);
        assert_eq!((sim.evictions("n0"), sim.phase()), (vec![], NodePhase::Marked), "{job}");
        sim.patch("job", &json!({"status": {"phase": "Succeeded"}}));
        assert_eq!(sim.evictions("n0"), ["web"], "{job}");
        sim.wait(HOUR - 1);
        assert_eq!(sim.evictions("n0"), ["web"], "{job}");
    }
}

#[test]
fn when_the_time_is_up_a_job_is_evicted_unless_it_opted_out() {
    let mut sim = waiting(json!({}), json!({}));
    sim.wait(4 * HOUR);
    assert_eq!(sim.evictions("n0"), ["job", "web"]);

    let mut sim = waiting(json!({}), opted_out());
    sim.wait(4 * HOUR);
    assert_eq!(sim.step("n0"), Action::Mark(Marking::None));
    assert_eq!(sim.blockers("n0"), [BlockerCode::Backoff]);
    assert_eq!(sim.managed_nodes["n0"].status.last_attempt.as_ref().unwrap().failures, 1);
}

#[test]
fn force_starts_counting_after_the_wait() {
    let mut sim = waiting(json!({"drain": {"forceAfter": "1h"}}), opted_out());
    sim.wait(4 * HOUR);
    assert_eq!(sim.evictions("n0"), ["web"]);
    sim.objects.remove("web");
    sim.wait(HOUR - 1);
    assert_eq!(sim.step("n0"), Action::Wait);
    sim.wait(1);
    assert_eq!(sim.step("n0"), Action::Force(vec![0]));
}

#[test]
fn a_freeze_ends_the_wait_and_the_end_of_a_window_only_defers_the_evictions() {
    let freeze = json!({"from": "2026-06-01T01:00:00Z", "until": "2026-06-02T00:00:00Z"});
    let mut sim = waiting(json!({"pace": {"freezes": [freeze]}}), json!({}));
    sim.wait(HOUR);
    assert_eq!(sim.step("n0"), Action::Mark(Marking::None));

    let mut sim = waiting(json!({"pace": {"windows": [{"schedule": "@daily", "duration": "1h"}]}}), json!({}));
    sim.wait(2 * HOUR);
    assert_eq!((sim.evictions("n0"), sim.phase()), (vec![], NodePhase::Marked));
    sim.patch("job", &json!({"status": {"phase": "Succeeded"}}));
    sim.wait(21 * HOUR);
    assert_eq!((sim.evictions("n0"), sim.phase()), (vec![], NodePhase::Marked));
    sim.wait(HOUR);
    assert_eq!(sim.evictions("n0"), ["web"]);
}

#[test]
fn room_is_checked_again_after_the_wait() {
    let mut sim = waiting(json!({}), json!({}));
    sim.patch("other", &json!({"spec": {"unschedulable": true}}));
    sim.wait(4 * HOUR);
    assert_eq!(sim.evictions("n0"), [""; 0]);
    assert!(sim.waiting_for("n0").contains("nowhere to go"));
    sim.wait(HOUR);
    assert_eq!(sim.step("n0"), Action::Mark(Marking::None));
}

#[test]
fn a_pause_or_a_halt_ends_the_wait() {
    let mut sim = waiting(json!({}), json!({}));
    sim.policy().annotations = [("nodekeep.dev/paused", "true")].into_iter().collect();
    assert_eq!(sim.step("n0"), Action::Mark(Marking::None));

    let mut sim = waiting(json!({}), json!({}));
    let halt = Some(Reason::ReplacementUnusable.because("another node has no usable replacement"));
    let observed = Observed { generation: 1, at: sim.now };
    sim.policy().status.conditions.set_or_clear(ConditionType::Halted, halt, observed);
    assert_eq!(sim.step("n0"), Action::Mark(Marking::None));
}

#[test]
fn a_job_with_local_data_that_outlasts_the_wait_fails_the_drain() {
    let mut sim = waiting(json!({}), json!({"spec": {"volumes": [{"name": "host", "hostPath": {"path": "/"}}]}}));
    sim.wait(4 * HOUR);
    assert_eq!([sim.step("n0"), sim.step("n0")], [Action::Wait, Action::Mark(Marking::None)]);
    assert_eq!(sim.managed_nodes["n0"].status.last_attempt.as_ref().unwrap().failures, 1);
}
