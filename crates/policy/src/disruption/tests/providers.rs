//! Orders, surges and gates.

use nodekeep_api::{BlockerCode, Duration, NodePhase, Reason};
use serde_json::{Value, json};

use super::stage::{Stage, replica};
use crate::disruption::*;

/// Two nodes that are both full.
fn stage(surge: bool) -> Stage {
    let mut stage = Stage::new(2, json!({"provider": {"type": "Job", "job": {"cronJobName": "c", "surge": surge}}}));
    let whole = json!({"spec": {"containers": [{"resources": {"requests": {"cpu": if surge { "4" } else { "1" }}}}]}});
    stage.add([replica("p0", "n0", whole.clone()), replica("p1", "n1", whole)]);
    stage
}

impl Stage {
    /// Steps `n0` for a minute, or until its disruption is over.
    pub(super) fn run(&mut self) {
        for _ in 0..12 {
            if self.records.get("n0").is_none_or(|record| record.status.phase == NodePhase::Active) {
                return;
            }
            self.step("n0");
            self.wait(5);
        }
    }

    pub(super) fn answer(&mut self, operation: Operation, failure: Option<&str>) {
        self.answers.push((
            operation,
            failure.map_or(OperationStatus::Done(self.now), |why| OperationStatus::Failed(why.into())),
        ));
    }

    fn join(&mut self, changes: Value) {
        self.join_as("new", changes);
    }

    pub(super) fn given(&self) -> String {
        self.orders
            .iter()
            .map(|order| format!("{:?} {}", order.operation, order.machine.node))
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// The controller comes back after twice the provider's timeout.
    fn sit_out_an_outage(&mut self) {
        self.wait(3600);
        self.sure_since = Some(self.now);
    }

    /// The policy is deleted, and another adopts the new node.
    fn hand_over(&mut self, labels: &Value) {
        self.policies.clear();
        self.add_policy("b", json!({"mode": "Observe", "nodeSelector": {"matchLabels": labels}}));
        self.status("new");
        self.records.get_mut("new").unwrap().policy = "b".into();
    }

    pub(super) fn phase(&self) -> NodePhase {
        self.records["n0"].status.phase
    }
}

#[test]
fn a_failed_job_halts_and_only_a_resume_runs_another() {
    let mut stage = stage(false);
    stage.advance("n0", NodePhase::Removing);
    stage.answer(Operation::Replace, Some("Job j failed"));
    stage.run();
    let (reason, message) = stage.halt().unwrap();
    assert!(reason == Reason::ProviderFailed && message.contains("Job j failed") && stage.objects.contains_key("n0"));
    assert_eq!(stage.given(), "Replace n0");

    // This reboot is not the second Job's work, so the Node is deleted.
    stage.patch("n0", &json!({"status": {"nodeInfo": {"bootID": "2"}}}));
    stage.resume("1");
    stage.step("n0");
    stage.answer(Operation::Replace, None);
    stage.run();
    assert_eq!(
        (stage.given().as_str(), stage.halt(), stage.phase()),
        ("Replace n0, Replace n0", None, NodePhase::Recovering)
    );
    assert!(!stage.objects.contains_key("n0"));
}

/// Halted, with `n0` drained and its Job turned away.
fn over_quota() -> Stage {
    let mut stage = stage(false);
    stage.advance("n0", NodePhase::Removing);
    stage.answers.push((Operation::Replace, OperationStatus::Denied("over quota".into())));
    stage.run();
    assert_eq!((stage.given().as_str(), stage.halt().unwrap().0), ("", Reason::ProviderFailed));
    stage
}

#[test]
fn a_resume_after_a_refusal_does_not_forgive_the_job_that_fails_later() {
    for is_seen_running in [true, false] {
        let mut stage = over_quota();
        stage.answers.clear();
        is_seen_running.then(|| stage.step("n0"));
        stage.resume("1");
        assert_eq!(stage.halt(), None);
        stage.wait(5);
        stage.answer(Operation::Replace, Some("Job j failed"));
        stage.run();
        assert!(stage.halt().unwrap().1.contains("Job j failed"));
        assert_eq!(stage.given(), "Replace n0");
    }
}

#[test]
fn a_node_whose_jobs_were_all_refused_can_still_be_spared() {
    let mut stage = over_quota();
    stage.resume("1");
    stage.run();
    stage.policy().spec["mode"] = "Observe".into();
    stage.answers.clear();
    stage.run();
    assert_eq!((stage.given().as_str(), stage.phase()), ("", NodePhase::Active));
}

#[test]
fn a_node_whose_job_ran_and_failed_is_not_spared_by_a_change_of_mind() {
    let mut stage = stage(false);
    stage.advance("n0", NodePhase::Removing);
    stage.answer(Operation::Replace, Some("Job j failed"));
    stage.run();
    stage.policy().spec["mode"] = "Observe".into();
    stage.resume("1");
    stage.answers.clear();
    stage.answer(Operation::Replace, Some("Job j failed"));
    stage.run();
    assert_eq!((stage.given().as_str(), stage.phase()), ("Replace n0, Replace n0", NodePhase::Removing));
}

#[test]
fn an_outage_of_ours_does_not_undo_a_surge_whose_node_was_settling() {
    let mut stage = stage(true);
    stage.advance("n0", NodePhase::Surging);
    stage.policy().spec["drain"]["settleTime"] = "5m".into();
    stage.answer(Operation::Add, None);
    stage.join(json!({}));
    stage.run();
    assert_eq!(stage.records["n0"].status.disruption.as_ref().unwrap().waiting_for, "the node to settle");
    stage.wait(3600);
    stage.sure_since = None;
    stage.step("n0");
    stage.sit_out_an_outage();
    stage.step("n0");
    assert_eq!(stage.phase(), NodePhase::Draining);
}

#[test]
fn an_outage_of_ours_makes_no_wait_late_before_we_have_caught_up() {
    let mut replacing = stage(false);
    replacing.answer(Operation::Replace, None);
    replacing.advance("n0", NodePhase::Recovering);
    let mut surging = stage(true);
    surging.advance("n0", NodePhase::Surging);
    surging.step("n0");
    for mut stage in [replacing, surging] {
        stage.wait(3600);
        stage.sure_since = None;
        stage.run();
        stage.sit_out_an_outage();
        stage.run();
        assert_eq!(stage.halt(), None);
        stage.step("n0");
        assert_eq!(stage.halt().unwrap().0, Reason::ReplacementLate);

        stage.sit_out_an_outage();
        let late_at = |stage: &Stage| stage.records["n0"].status.disruption.as_ref().unwrap().late_at;
        let before = late_at(&stage);
        stage.step("n0");
        assert_eq!(late_at(&stage), before);
    }
}

#[test]
fn a_job_that_an_outage_of_ours_held_up_gets_its_whole_time() {
    let mut stage = stage(false);
    stage.advance("n0", NodePhase::Removing);
    stage.sit_out_an_outage();
    for (seconds, halt) in [(0, None), (1799, None), (1, Some(Reason::RemovalLate))] {
        stage.wait(seconds);
        stage.step("n0");
        assert_eq!(stage.halt().map(|(reason, _)| reason), halt);
    }
}

#[test]
fn a_node_is_spared_only_until_its_job_has_begun() {
    let changes_of_mind: [fn(&mut Stage); 6] = [
        |stage| {
            let window = json!({"schedule": "@daily", "duration": "24h", "timeZone": "Europe/Berlim"});
            let freeze = json!({"from": stage.now, "until": "2027-01-01T00:00:00Z"});
            stage.policy().spec["pace"] = json!({"freezes": [freeze], "windows": [window]});
        },
        |stage| stage.policy().spec["nodeSelector"] = json!({"matchLabels": {"no spaces": "a"}}),
        |stage| stage.patch("n0", &json!({"spec": {"unschedulable": null}})),
        |stage| stage.policies.clear(),
        |stage| stage.policy().spec["mode"] = "Observe".into(),
        |stage| {
            stage.policy().spec["pace"] = json!({"freezes": [{"from": stage.now, "until": "2027-01-01T00:00:00Z"}]})
        },
    ];
    for change_mind in changes_of_mind {
        for (steps, phase, given) in [(0, NodePhase::Active, ""), (1, NodePhase::Removing, "Replace n0")] {
            let mut stage = stage(false);
            stage.advance("n0", NodePhase::Removing);
            (0..steps).for_each(|_| drop(stage.step("n0")));
            change_mind(&mut stage);
            stage.run();
            assert_eq!((stage.phase(), stage.given().as_str()), (phase, given));
        }
        let mut stage = Stage::new(2, json!({}));
        stage.advance("n0", NodePhase::Removing);
        change_mind(&mut stage);
        assert_eq!(stage.step("n0"), Action::Mark(Marking::None));
    }
}

#[test]
fn a_machine_that_reboots_under_its_node_is_its_own_replacement() {
    let mut stage = stage(false);
    stage.patch("n0", &json!({"metadata": {"annotations": {"nodekeep.dev/rotate": "true"}}}));
    stage.policy().spec["due"]["rotateBefore"] = "2026-05-01T00:00:00Z".into();
    stage.advance("n0", NodePhase::Removing);
    stage.step("n0");
    stage.patch("n0", &json!({"status": {"nodeInfo": {"bootID": "2"}}}));
    stage.add([replica("moved", "n1", json!({}))]);
    stage.answer(Operation::Replace, None);
    stage.run();
    assert_eq!((stage.phase(), stage.records["n0"].status.due), (NodePhase::Active, None));
    assert_eq!((&stage.objects["n0"]["metadata"]["annotations"], stage.starts()), (&json!({}), vec!["n1".into()]));
}

#[test]
fn a_full_pool_surges_and_drains_only_once_the_new_node_has_room() {
    let mut stage = stage(true);
    stage.advance("n0", NodePhase::Surging);
    stage.answer(Operation::Add, None);
    stage.join(json!({"status": {"allocatable": {"cpu": "3"}}}));
    stage.run();
    assert!(stage.records["n0"].status.disruption.as_ref().unwrap().waiting_for.contains("nowhere to go"));
    assert_eq!(
        stage.objects["new"]["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/scale-down-disabled"],
        "true"
    );

    stage.patch("new", &json!({"status": {"allocatable": {"cpu": "4"}}}));
    stage.advance("n0", NodePhase::Removing);
    stage.add([replica("moved", "new", json!({}))]);
    stage.answer(Operation::Remove, None);
    stage.run();
    assert_eq!((stage.given().as_str(), stage.records.len(), stage.halt()), ("Add n0, Remove n0", 0, None));
}

#[test]
fn every_way_out_of_a_surge_restores_the_size_or_says_what_is_left_over() {
    let unready = json!({"status": {"conditions": []}});
    let of_control_plane = json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}});
    let promote: fn(&mut Stage) = |stage| {
        stage.answer(Operation::Add, None);
        (0..2).for_each(|_| drop(stage.step("n0")));
        stage.patch("new", &json!({"metadata": {"labels": {"node-role.kubernetes.io/etcd": ""}}}));
        stage.policies.clear();
    };
    let delete_policy: fn(&mut Stage) = |stage| stage.policies.clear();
    let rename: fn(&mut Stage) = |stage| stage.hand_over(&json!({"pool": "a"}));
    let supplant: fn(&mut Stage) = |stage| stage.hand_over(&json!({"pool": "a", "team": "b"}));
    let rename_and_start: fn(&mut Stage) = |stage| {
        stage.hand_over(&json!({"pool": "a"}));
        stage.policies.get_mut("b").unwrap().status.ledger.newcomers_after = Some(stage.now);
    };
    let of_team = json!({"metadata": {"labels": {"team": "b"}}});
    let observe: fn(&mut Stage) = |stage| stage.policy().spec["mode"] = "Observe".into();
    let time_out: fn(&mut Stage) = |stage| stage.wait(1800);
    let occupy: fn(&mut Stage) = |stage| {
        stage.add([replica("squatter", "new", json!({}))]);
        stage.policy().spec["mode"] = "Observe".into();
    };
    for (joins, way_out, given, mishap) in [
        (Some(json!({})), delete_policy, "Add n0, Remove new", None),
        (Some(json!({})), rename, "Add n0, Remove new", None),
        (Some(json!({})), rename_and_start, "Add n0", Some(Reason::SurgeLeftOver)),
        (Some(of_team), supplant, "Add n0", Some(Reason::SurgeLeftOver)),
        (Some(json!({})), observe, "Add n0, Remove new", None),
        (Some(unready), time_out, "Add n0, Remove new", Some(Reason::ReplacementLate)),
        (Some(json!({})), occupy, "Add n0", None),
        (Some(json!({})), promote, "Add n0", Some(Reason::SurgeLeftOver)),
        (Some(of_control_plane), time_out, "Add n0", Some(Reason::SurgeLeftOver)),
        (None, time_out, "Add n0", Some(Reason::SurgeLeftOver)),
    ] {
        let mut stage = stage(true);
        stage.advance("n0", NodePhase::Surging);
        stage.step("n0");
        joins.into_iter().for_each(|changes| stage.join(changes));
        way_out(&mut stage);
        stage.answer(Operation::Add, None);
        stage.answer(Operation::Remove, None);
        for _ in 0..3 {
            stage.run();
            stage.wait(1800);
        }
        let status = &stage.records["n0"].status;
        assert_eq!((stage.given().as_str(), status.mishap.as_ref().map(|it| it.reason)), (given, mishap));
        assert_eq!((status.phase, &stage.objects["n0"]["spec"]["unschedulable"]), (NodePhase::Active, &Value::Null));
        assert!(given == "Add n0" || !stage.objects.contains_key("new"));
        assert!(stage.objects.get("new").is_none_or(|left| left["spec"]["unschedulable"].is_null()));
    }
}

#[test]
fn a_surge_halts_if_its_job_is_refused_or_its_node_goes_by_itself() {
    let mut refused = stage(true);
    refused.advance("n0", NodePhase::Surging);
    refused.answers.push((Operation::Add, OperationStatus::Refused("over quota".into())));
    refused.run();
    assert_eq!((refused.phase(), refused.halt().unwrap().0), (NodePhase::Active, Reason::ProviderFailed));

    let mut bereft = stage(true);
    bereft.advance("n0", NodePhase::Surging);
    bereft.answer(Operation::Add, None);
    bereft.join(json!({"status": {"allocatable": {"cpu": "3"}}}));
    bereft.run();
    bereft.objects.remove("new");
    bereft.run();
    assert_eq!((bereft.given().as_str(), bereft.halt().unwrap().0), ("Add n0", Reason::SurgeLeftOver));
}

#[test]
fn after_a_surge_the_drain_waits_for_the_provider_to_be_usable() {
    let mut stage = stage(true);
    stage.advance("n0", NodePhase::Surging);
    stage.answer(Operation::Add, None);
    stage.join(json!({}));
    stage.objection = Some("the CronJob has gone");
    stage.run();
    assert!(stage.records["n0"].status.disruption.as_ref().unwrap().waiting_for.contains("the CronJob has gone"));
    stage.objection = None;
    stage.advance("n0", NodePhase::Draining);
}

#[test]
fn a_surge_that_ends_before_its_job_adds_nothing() {
    let mut stage = stage(true);
    stage.advance("n0", NodePhase::Surging);
    stage.policies.clear();
    stage.run();
    assert_eq!((stage.given().as_str(), stage.phase()), ("", NodePhase::Active));
}

#[test]
fn each_start_needs_a_fresh_pass_of_its_own() {
    let mut stage = Stage::new(3, json!({"pace": {"budgets": [{"nodes": 3}], "gate": {"cronJobName": "g"}}}));
    let turn = |stage: &Stage| {
        let mut verdicts = stage.plan(PlanMode::Act).pools.into_values().flat_map(|pool| pool.verdicts);
        verdicts.find(|verdict| verdict.gate_turn.is_some()).map(|verdict| verdict.name.to_string())
    };
    let run = |stage: &mut Stage, name: &str, progress| {
        let (now, status) = (stage.now, stage.status(name));
        let run = next_gate_run(status.gate.as_deref(), now);
        status.gate = Some(gate_run_after(&run, progress, Duration::from_secs(60), now).into());
    };
    assert_eq!((turn(&stage), stage.blockers("n2")), (Some("n0".into()), vec![BlockerCode::Gate]));
    for (name, pause, next) in [("n0", 5, "n1"), ("n1", 10, "n2"), ("n2", 20, "n0")] {
        run(&mut stage, name, OperationStatus::Failed("no".into()));
        stage.wait(pause - 1);
        assert_eq!(turn(&stage), None);
        stage.wait(1);
        assert_eq!(turn(&stage).as_deref(), Some(next));
    }
    let now = stage.now;
    run(&mut stage, "n0", OperationStatus::Done(now));
    stage.wait(60);
    assert_eq!(turn(&stage).as_deref(), Some("n0"));
    let now = stage.now;
    ["n0", "n1"].into_iter().for_each(|name| run(&mut stage, name, OperationStatus::Done(now)));
    stage.reserve();
    assert_eq!((stage.policy().status.in_flight, turn(&stage).as_deref()), (1, Some("n1")));
}
