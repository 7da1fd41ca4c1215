//! One node's way out, and every way back.

use nodekeep_api::{BlockerCode, ConditionType, NodePhase::*, Reason, marks};
use serde_json::{Value, json};

use super::stage::{Stage, owned_by, replica};
use crate::{
    disruption::{Action, Marking, PlanMode, WantedPods},
    testing::{merged, node},
};

/// `n0` is due, and runs the pod `p`.
fn stage(spec: Value) -> Stage {
    let mut stage = Stage::new(1, spec);
    stage.add([node("spare", json!({"metadata": {"labels": {"pool": null}}})), replica("p", "n0", json!({}))]);
    stage
}

fn join(stage: &mut Stage, name: &str, changes: Value) {
    let new = json!({"metadata": {"uid": format!("new-{name}"), "creationTimestamp": stage.now}});
    stage.add([node(name, merged(new, changes))]);
}

fn halt(stage: &mut Stage) -> Option<Reason> {
    stage.reserve();
    stage.policy().status.conditions.get(ConditionType::Halted).map(|halt| halt.reason)
}

fn annotate(stage: &mut Stage, key: &str, value: &str) {
    stage.wait(1);
    stage.policy().annotations = [(key, value)].into_iter().collect();
}

/// Of the only node in pool `a`.
fn local_volume() -> Value {
    let term = json!({"matchExpressions": [{"key": "pool", "operator": "In", "values": ["a"]}]});
    let spec = json!({"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}});
    json!({"kind": "Volume", "metadata": {"name": "pv"}, "spec": spec, "status": {"phase": "Bound"}})
}

fn retry_in_minutes(stage: &Stage) -> i64 {
    stage.records["n0"].status.last_attempt.as_ref().unwrap().retry_at.duration_since(stage.now).as_mins()
}

#[test]
fn the_slot_is_held_until_the_node_is_replaced_and_its_workloads_are_whole() {
    let mut stage = stage(json!({"drain": {"loadBalancerDelay": "1m"}}));
    assert_eq!([stage.step("n0"), stage.step("n0")], [Action::Mark(Marking::Disrupted), Action::Wait]);
    stage.wait(15);
    assert_eq!([(); 3].map(|()| stage.step("n0")), [Action::Mark(Marking::Unlisted), Action::Wait, Action::Wait]);
    stage.wait(60);
    assert_eq!(stage.evictions("n0"), ["p"]);
    stage.objects.remove("p");
    stage.add([json!({
        "kind": "Attachment",
        "metadata": {"name": "va"},
        "spec": {"nodeName": "n0", "source": {"persistentVolumeName": "pv"}},
    })]);
    let waits_for = |stage: &mut Stage, what: &str| {
        assert_eq!(stage.step("n0"), Action::Wait);
        let awaited = &stage.records["n0"].status.disruption.as_ref().unwrap().waiting_for;
        assert!(awaited.contains(what), "{awaited}");
    };
    waits_for(&mut stage, "PersistentVolume pv");
    stage.objects.remove("va");
    waits_for(&mut stage, "load balancers");
    stage.wait(5);
    assert_eq!([(); 3].map(|()| stage.step("n0")), [Action::Wait, Action::DeleteNode, Action::Wait]);

    join(&mut stage, "n0", json!({"status": {"conditions": []}}));
    waits_for(&mut stage, "a new node");
    join(&mut stage, "n0", json!({}));
    waits_for(&mut stage, "ReplicaSet ns/web");
    assert_eq!(stage.policy().status.allowed.values().sum::<i32>(), 0);
    stage.add([replica("q", "n0", json!({}))]);
    assert_eq!(stage.step("n0"), Action::Finish);
    assert_eq!(stage.reserve().pools["a"].status.in_flight, 0);
}

#[test]
fn pods_leave_in_waves_and_those_that_would_come_back_stay() {
    let daemon =
        json!({"metadata": {"ownerReferences": [{"apiVersion": "apps/v1", "kind": "DaemonSet", "controller": true}]}});
    let (critical, tolerant) =
        (json!({"spec": {"priority": 2_000_001_000}}), json!({"spec": {"tolerations": [{"operator": "Exists"}]}}));
    let mut stage = stage(json!({"drain": {"requireFit": false}}));
    let pods = [
        merged(daemon.clone(), &tolerant),
        json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "x"}}}),
        merged(daemon.clone(), &critical),
        critical,
        daemon,
        tolerant,
    ];
    stage.add(pods.into_iter().enumerate().map(|(place, pod)| replica(&place.to_string(), "n0", pod)));
    stage.advance("n0", Draining);
    assert_eq!([stage.step("n0"), stage.step("n0")], [Action::Wait, Action::Evict(vec![6])]);
    stage.patch("p", &json!({"metadata": {"deletionTimestamp": "2026-05-01T00:00:00Z"}}));
    assert_eq!(stage.step("n0"), Action::Wait);
    for (gone, next) in [("p", 4), ("4", 3), ("3", 2)] {
        stage.objects.remove(gone);
        assert_eq!(stage.step("n0"), Action::Evict(vec![next]));
    }
    stage.objects.remove("2");
    assert_eq!(stage.evictions("n0"), ["5"]);
    stage.objects.remove("5");
    stage.advance("n0", Removing);
}

#[test]
fn backing_out_leaves_the_node_as_it_was() {
    type Change = fn(&mut Stage);
    const OPT_OUT: &str = "karpenter.sh/do-not-disrupt";
    let changes: [(Change, &str); 10] = [
        (|stage| stage.add([local_volume()]), "PersistentVolume pv"),
        (|stage| stage.policy().spec["mode"] = "Observe".into(), "only observes"),
        (|stage| stage.policies.clear(), "was deleted"),
        (|stage| stage.policy().spec["due"] = json!({}), "no longer due"),
        (|stage| stage.policy().spec["nodeSelector"] = json!({"matchLabels": {"a": "b"}}), "no longer selects"),
        (|stage| stage.add_policy("b", json!({"nodeSelector": {"matchLabels": {"pool": "a"}}})), "policies a and b"),
        (|stage| stage.wait(1800), "a freeze"),
        (|stage| stage.wait(1200), "the next window"),
        (|stage| stage.patch("p", &json!({"metadata": {"annotations": {OPT_OUT: "true"}}})), "pod ns/p has"),
        (|stage| stage.add([replica("bare", "n0", json!({"metadata": {"ownerReferences": []}}))]), "no controller"),
    ];
    let pace = json!({
        "windows": [{"schedule": "0 * * * *", "duration": "10m"}],
        "freezes": [{"from": "2026-06-01T00:30:00Z", "until": "2026-06-02T00:00:00Z"}],
    });
    for (phase, (change, why)) in [Marked, Draining].into_iter().flat_map(|phase| changes.map(|change| (phase, change)))
    {
        let mut stage = stage(json!({"pace": pace}));
        let theirs = json!([{"key": "theirs", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z"}]);
        stage.patch("n0", &json!({"metadata": {"annotations": {}}, "spec": {"taints": theirs}}));
        let before = stage.objects["n0"].clone();
        stage.advance("n0", phase);
        change(&mut stage);
        assert_eq!(stage.step("n0"), Action::Mark(Marking::None), "{why}");
        assert!(stage.records["n0"].status.last_attempt.as_ref().unwrap().message.contains(why), "{why}");
        assert_eq!(stage.objects["n0"], before);
        assert!(stage.reserve().pools.values().all(|pool| pool.status.in_flight == 0));
    }
}

#[test]
fn marks_that_were_there_before_ours_stay() {
    let theirs = json!({
        "metadata": {"annotations": {}, "labels": {marks::NO_LOAD_BALANCERS: ""}},
        "spec": {"unschedulable": true, "taints": []},
    });
    let mut node = theirs.clone();
    for marking in [Marking::Due, Marking::Unlisted, Marking::None] {
        node = merged(node.clone(), marking.patch(&node));
        assert_eq!(node == theirs, marking == Marking::None);
    }
}

#[test]
fn room_that_is_gone_after_settling_backs_out() {
    let mut stage = stage(json!({}));
    stage.advance("n0", Marked);
    stage.patch("spare", &json!({"spec": {"unschedulable": true}}));
    stage.wait(15);
    assert_eq!(stage.step("n0"), Action::Mark(Marking::None));
    assert_eq!(stage.blockers("n0"), [BlockerCode::NoRoom, BlockerCode::Backoff]);
}

#[test]
fn a_failed_drain_waits_an_hour_and_then_twice_as_long() {
    let mut stage = stage(json!({}));
    type Failure = fn(&mut Stage);
    let failures: [Failure; 3] = [
        |stage| stage.wait(3600),
        |stage| stage.patch("n0", &json!({"spec": {"unschedulable": null}})),
        |stage| {
            stage.step("n0");
            stage.add([replica("back", "n0", json!({"metadata": {"creationTimestamp": stage.now}}))]);
        },
    ];
    for (fail, minutes) in failures.into_iter().zip([60, 120, 240]) {
        stage.advance("n0", Draining);
        fail(&mut stage);
        assert_eq!((stage.step("n0"), retry_in_minutes(&stage)), (Action::Mark(Marking::None), minutes));
        stage.wait(minutes * 60 - 1);
        assert_eq!(stage.blockers("n0"), [BlockerCode::Backoff]);
        stage.wait(1);
    }
}

#[test]
fn only_force_overrides_an_opt_out_and_only_when_its_time_has_come() {
    let mut stage = stage(json!({"drain": {"forceAfter": "2h"}}));
    stage.patch("p", &json!({"metadata": {"annotations": {marks::DO_NOT_DISRUPT: "true"}}}));
    stage.advance("n0", Draining);
    stage.wait(7199);
    assert_eq!([stage.step("n0"), stage.step("n0")], [Action::Wait, Action::Wait]);
    stage.wait(1);
    assert_eq!(stage.step("n0"), Action::Force(vec![0]));

    // The node dies with a StatefulSet's pod on it.
    let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "controller": true});
    stage.patch("p", &json!({"metadata": {"deletionTimestamp": stage.now, "ownerReferences": [owner]}}));
    stage.patch("n0", &json!({"status": {"conditions": []}}));
    stage.advance("n0", Removing);
    assert_eq!(stage.step("n0"), Action::Wait);
    let mut taints = stage.objects["n0"]["spec"]["taints"].as_array().unwrap().clone();
    taints.push(json!({"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}));
    stage.patch("n0", &json!({"spec": {"taints": taints}}));
    assert_eq!(stage.step("n0"), Action::DeleteNode);
}

#[test]
fn whatever_is_late_halts_the_pool_until_it_is_resumed() {
    for (provider, phase, reason) in [
        (json!({"type": "DrainOnly"}), Removing, Reason::RemovalLate),
        (json!({}), Recovering, Reason::ReplacementLate),
        (json!({"awaitReplacement": false}), Recovering, Reason::RecoveryLate),
    ] {
        let mut stage = stage(json!({"provider": provider}));
        annotate(&mut stage, marks::RESUME, "old");
        stage.advance("n0", phase);
        for (seconds, expected) in [(1799, None), (1, Some(reason))] {
            stage.wait(seconds);
            assert_eq!((stage.step("n0"), halt(&mut stage)), (Action::Wait, expected));
        }
        stage.policy().spec["pace"] = json!({"budgets": []});
        stage.add([node("n1", json!({}))]);
        for (key, value) in [("other", "x"), (marks::RESUME, "old")] {
            annotate(&mut stage, key, value);
            assert_eq!((halt(&mut stage), stage.blockers("n1")), (Some(reason), vec![BlockerCode::Halted]));
        }
        annotate(&mut stage, marks::RESUME, "new");
        assert_eq!(stage.step("n0"), if phase == Removing { Action::Wait } else { Action::Finish });
        assert_eq!(halt(&mut stage), None);
    }
}

#[test]
fn ready_names_a_halt_before_a_fault_that_may_pass() {
    let mut stage = stage(json!({}));
    let not_ready_for = |stage: &mut Stage| {
        stage.reserve();
        stage.policy().status.conditions.get(ConditionType::Ready).unwrap().reason
    };
    stage.advance("n0", Recovering);
    stage.add([node("n1", json!({}))]);
    stage.add_policy("b", json!({"nodeSelector": {"matchLabels": {"pool": "a"}}}));
    assert_eq!(not_ready_for(&mut stage), Reason::Overlap);
    stage.wait(1800);
    stage.step("n0");
    assert_eq!(not_ready_for(&mut stage), Reason::ReplacementLate);
}

#[test]
fn a_node_born_drifted_is_no_replacement_and_halts_the_pool() {
    let mut stage = stage(json!({"due": {"expect": {"labels": {"image": "2"}}}, "pace": {"budgets": []}}));
    stage.advance("n0", Recovering);
    stage.add([replica("q", "spare", json!({}))]);
    join(&mut stage, "new", json!({}));
    stage.wait(299);
    assert_eq!(
        (stage.step("n0"), halt(&mut stage), stage.blockers("new")),
        (Action::Wait, None, vec![BlockerCode::NodeBusy])
    );
    stage.wait(1);
    assert_eq!((stage.step("n0"), halt(&mut stage)), (Action::Wait, Some(Reason::BornDrifted)));
    annotate(&mut stage, marks::RESUME, "1");
    assert_eq!((stage.step("n0"), halt(&mut stage)), (Action::Finish, None));
}

#[test]
fn a_new_node_replaces_only_one() {
    let mut stage = Stage::new(2, json!({"pace": {"budgets": []}}));
    ["n0", "n1"].into_iter().for_each(|name| stage.advance(name, Recovering));
    join(&mut stage, "new", json!({}));
    assert_eq!([stage.step("n0"), stage.step("n1"), stage.step("n1")], [Action::Finish, Action::Wait, Action::Wait]);
    join(&mut stage, "newer", json!({}));
    assert_eq!(stage.step("n1"), Action::Finish);
}

#[test]
fn a_workload_is_whole_with_all_that_it_now_wants() {
    for (wanted, seconds, act) in [
        (WantedPods::Pods(1), 600, Action::Wait),
        (WantedPods::Pods(0), 0, Action::Finish),
        (WantedPods::Unknown, 59, Action::Wait),
        (WantedPods::Unknown, 60, Action::Finish),
    ] {
        let mut stage = stage(json!({"provider": {"awaitReplacement": false}}));
        stage.advance("n0", Recovering);
        stage.wanted.insert(stage.records["n0"].status.disruption.as_ref().unwrap().workloads[0].clone(), wanted);
        stage.wait(seconds);
        assert_eq!(stage.step("n0"), act, "{wanted:?}");
    }
}

#[test]
fn a_pause_stops_starts_and_soft_taints_but_no_drain() {
    let mut stage = stage(json!({}));
    stage.add([node("n1", json!({})), replica("q", "n1", json!({}))]);
    stage.advance("n0", Marked);
    assert!(stage.plan(PlanMode::Act).pools["a"].verdicts[0].is_waiting);
    annotate(&mut stage, marks::PAUSED, "true");
    assert!(!stage.plan(PlanMode::Act).pools["a"].verdicts[0].is_waiting);
    stage.advance("n0", Recovering);
    assert_eq!(stage.blockers("n1")[0], BlockerCode::Paused);
}

#[test]
fn a_pod_that_its_owner_binds_again_fails_the_drain_however_late_it_comes() {
    for (phase, provider) in [(Draining, "DeleteNode"), (Removing, "DeleteNode"), (Removing, "DrainOnly")] {
        let mut stage = stage(json!({"provider": {"type": provider}}));
        stage.advance("n0", phase);
        if phase == Draining {
            stage.step("n0");
        }
        stage.add([replica("p", "n0", json!({"metadata": {"creationTimestamp": stage.now}}))]);
        assert_eq!((stage.step("n0"), retry_in_minutes(&stage)), (Action::Mark(Marking::None), 60));
    }
}

fn wants_reboot(value: Value) -> Value {
    json!({"metadata": {"annotations": Value::from_iter([("weave.works/kured-reboot-in-progress", value)])}})
}

#[test]
fn a_node_that_only_waits_for_kured_is_drained() {
    let mut stage = stage(json!({}));
    stage.patch("n0", &wants_reboot("x".into()));
    stage.advance("n0", Recovering);
}

#[test]
fn backing_out_waits_for_kured_until_the_providers_timeout() {
    type Ending = fn(&mut Stage);
    let endings: [Ending; 2] = [|stage| stage.patch("n0", &wants_reboot(Value::Null)), |stage| stage.wait(1)];
    for end_the_wait in endings {
        let mut stage = stage(json!({}));
        stage.advance("n0", Marked);
        stage.patch("n0", &wants_reboot("x".into()));
        stage.policy().spec["mode"] = "Observe".into();
        assert_eq!(stage.step("n0"), Action::Wait);
        stage.wait(1799);
        assert_eq!(stage.step("n0"), Action::Wait);
        end_the_wait(&mut stage);
        assert_eq!(stage.step("n0"), Action::Mark(Marking::None));
    }
}

#[test]
fn no_pod_is_evicted_and_no_timeout_runs_until_load_balancers_have_let_go() {
    let mut stage = stage(json!({"drain": {"loadBalancerDelay": "20m", "timeout": "10m"}}));
    stage.objects.remove("p");
    stage.add([replica("ingress", "n0", owned_by("apps/v1", "DaemonSet", "ingress"))]);
    stage.advance("n0", Draining);
    stage.step("n0");
    stage.wait(1199);
    assert_eq!(stage.evictions("n0"), [""; 0]);
    stage.wait(600);
    assert_eq!(stage.evictions("n0"), ["ingress"]);
    stage.wait(1);
    assert_eq!(stage.step("n0"), Action::Mark(Marking::None));
}

#[test]
fn a_drain_that_an_earlier_version_began_keeps_its_deadline() {
    let mut stage = stage(json!({"drain": {"loadBalancerDelay": "20m"}}));
    stage.advance("n0", Draining);
    let disruption = stage.status("n0").disruption.as_mut().unwrap();
    disruption.drained_at = Some(disruption.since);
    disruption.replacement_needs = None;
    assert_eq!(stage.evictions("n0"), ["p"]);
    stage.wait(3600);
    assert_eq!(stage.step("n0"), Action::Mark(Marking::None));
}
