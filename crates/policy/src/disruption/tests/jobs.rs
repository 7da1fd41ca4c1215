//! The wait for running Jobs.

use nodekeep_api::{BlockerCode, ConditionType, NodePhase, Observed, Reason};
use serde_json::{Value, json};

use super::stage::{Stage, outsider, owned_by, replica};
use crate::{
    disruption::{Action, Marking},
    testing::merged,
};

const HOUR: i64 = 3600;

fn opted_out() -> Value {
    json!({"metadata": {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}}})
}

/// `n0` is cordoned, and waits up to 4 hours for the pod `job`. It also runs the pod `web`.
fn waiting(spec: Value, job: Value) -> Stage {
    let mut stage = Stage::new(1, merged(json!({"drain": {"waitForJobs": "4h"}}), spec));
    let job = merged(owned_by("batch/v1", "Job", "nightly"), job);
    stage.add([outsider("other"), replica("job", "n0", job), replica("web", "n0", json!({}))]);
    stage.advance("n0", NodePhase::Marked);
    stage.step("n0");
    assert_eq!(stage.records["n0"].status.blocked_by[0].code, BlockerCode::RunningJob);
    stage
}

#[test]
fn nothing_is_evicted_until_the_jobs_have_finished_and_the_timeout_starts_then() {
    let too_large = json!({"spec": {"containers": [{"resources": {"requests": {"cpu": "5"}}}]}});
    for job in [json!({}), opted_out(), too_large] {
        let mut stage = waiting(json!({}), job.clone());
        stage.wait(3 * HOUR);
        assert_eq!((stage.evictions("n0"), stage.phase()), (vec![], NodePhase::Marked), "{job}");
        stage.patch("job", &json!({"status": {"phase": "Succeeded"}}));
        assert_eq!(stage.evictions("n0"), ["web"], "{job}");
        stage.wait(HOUR - 1);
        assert_eq!(stage.evictions("n0"), ["web"], "{job}");
    }
}

#[test]
fn when_the_time_is_up_a_job_is_evicted_unless_it_opted_out() {
    let mut stage = waiting(json!({}), json!({}));
    stage.wait(4 * HOUR);
    assert_eq!(stage.evictions("n0"), ["job", "web"]);

    let mut stage = waiting(json!({}), opted_out());
    stage.wait(4 * HOUR);
    assert_eq!(stage.step("n0"), Action::Mark(Marking::None));
    assert_eq!(stage.blockers("n0"), [BlockerCode::Backoff]);
    assert_eq!(stage.records["n0"].status.last_attempt.as_ref().unwrap().failures, 1);
}

#[test]
fn force_starts_counting_after_the_wait() {
    let mut stage = waiting(json!({"drain": {"forceAfter": "1h"}}), opted_out());
    stage.wait(4 * HOUR);
    assert_eq!(stage.evictions("n0"), ["web"]);
    stage.objects.remove("web");
    stage.wait(HOUR - 1);
    assert_eq!(stage.step("n0"), Action::Wait);
    stage.wait(1);
    assert_eq!(stage.step("n0"), Action::Force(vec![0]));
}

#[test]
fn a_freeze_ends_the_wait_and_the_end_of_a_window_only_defers_the_evictions() {
    let freeze = json!({"from": "2026-06-01T01:00:00Z", "until": "2026-06-02T00:00:00Z"});
    let mut stage = waiting(json!({"pace": {"freezes": [freeze]}}), json!({}));
    stage.wait(HOUR);
    assert_eq!(stage.step("n0"), Action::Mark(Marking::None));

    let mut stage = waiting(json!({"pace": {"windows": [{"schedule": "@daily", "duration": "1h"}]}}), json!({}));
    stage.wait(2 * HOUR);
    assert_eq!((stage.evictions("n0"), stage.phase()), (vec![], NodePhase::Marked));
    stage.patch("job", &json!({"status": {"phase": "Succeeded"}}));
    stage.wait(21 * HOUR);
    assert_eq!((stage.evictions("n0"), stage.phase()), (vec![], NodePhase::Marked));
    stage.wait(HOUR);
    assert_eq!(stage.evictions("n0"), ["web"]);
}

#[test]
fn room_is_checked_again_after_the_wait() {
    let mut stage = waiting(json!({}), json!({}));
    stage.patch("other", &json!({"spec": {"unschedulable": true}}));
    stage.wait(4 * HOUR);
    assert_eq!(stage.evictions("n0"), [""; 0]);
    assert!(stage.waiting_for("n0").contains("nowhere to go"));
    stage.wait(HOUR);
    assert_eq!(stage.step("n0"), Action::Mark(Marking::None));
}

#[test]
fn a_pause_or_a_halt_ends_the_wait() {
    let mut stage = waiting(json!({}), json!({}));
    stage.policy().annotations = [("nodekeep.dev/paused", "true")].into_iter().collect();
    assert_eq!(stage.step("n0"), Action::Mark(Marking::None));

    let mut stage = waiting(json!({}), json!({}));
    let halt = Some(Reason::ReplacementUnusable.because("another node has no usable replacement"));
    let observed = Observed { generation: 1, at: stage.now };
    stage.policy().status.conditions.set_or_clear(ConditionType::Halted, halt, observed);
    assert_eq!(stage.step("n0"), Action::Mark(Marking::None));
}

#[test]
fn a_job_with_local_data_that_outlasts_the_wait_fails_the_drain() {
    let mut stage = waiting(json!({}), json!({"spec": {"volumes": [{"name": "host", "hostPath": {"path": "/"}}]}}));
    stage.wait(4 * HOUR);
    assert_eq!([stage.step("n0"), stage.step("n0")], [Action::Wait, Action::Mark(Marking::None)]);
    assert_eq!(stage.records["n0"].status.last_attempt.as_ref().unwrap().failures, 1);
}
