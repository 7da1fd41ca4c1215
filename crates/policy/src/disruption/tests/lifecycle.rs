//! The steps of one node's disruption, and every way to abort it.

use nodekeep_api::{BlockerCode, ConditionType, NodePhase::*, Reason, marks};
use serde_json::{Value, json};

use super::fixtures::{Sim, owned_by, replica};
use crate::{
    disruption::{Action, Marking, Outcome, PlanMode, WantedPods},
    testing::{merged, node},
};

/// `n0` is due, and runs the pod `p`.
fn new_sim(spec: Value) -> Sim {
    let mut sim = Sim::new(1, spec);
    sim.add([node("spare", json!({"metadata": {"labels": {"pool": null}}})), replica("p", "n0", json!({}))]);
    sim
}

fn join(sim: &mut Sim, name: &str, changes: Value) {
    let new = json!({"metadata": {"uid": format!("new-{name}"), "creationTimestamp": sim.now}});
    sim.add([node(name, merged(new, changes))]);
}

fn halt(sim: &mut Sim) -> Option<Reason> {
    sim.reserve();
    sim.policy().status.conditions.get(ConditionType::Halted).map(|halt| halt.reason)
}

fn annotate(sim: &mut Sim, key: &str, value: &str) {
    sim.wait(1);
    sim.policy().annotations = [(key, value)].into_iter().collect();
}

/// Of the only node in pool `a`.
fn local_volume() -> Value {
    let term = json!({"matchExpressions": [{"key": "pool", "operator": "In", "values": ["a"]}]});
    let spec = json!({"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}});
    json!({"kind": "Volume", "metadata": {"name": "pv"}, "spec": spec, "status": {"phase": "Bound"}})
}

fn retry_in_minutes(sim: &Sim) -> i64 {
    sim.managed_nodes["n0"].status.last_attempt.as_ref().unwrap().retry_at.duration_since(sim.now).as_mins()
}

#[test]
fn the_slot_is_held_until_the_node_is_replaced_and_its_workloads_are_whole() {
    let mut sim = new_sim(json!({"drain": {"loadBalancerDelay": "1m"}}));
    assert_eq!([sim.step("n0"), sim.step("n0")], [Action::Mark(Marking::Disrupted), Action::Wait]);
    sim.wait(15);
    assert_eq!([(); 3].map(|()| sim.step("n0")), [Action::Mark(Marking::Unlisted), Action::Wait, Action::Wait]);
    sim.wait(60);
    assert_eq!(sim.evictions("n0"), ["p"]);
    sim.objects.remove("p");
    sim.add([json!({
        "kind": "Attachment",
        "metadata": {"name": "va"},
        "spec": {"nodeName": "n0", "source": {"persistentVolumeName": "pv"}},
    })]);
    let waits_for = |sim: &mut Sim, what: &str| {
        assert_eq!(sim.step("n0"), Action::Wait);
        let awaited = &sim.managed_nodes["n0"].status.disruption.as_ref().unwrap().waiting_for;
        assert!(awaited.contains(what), "{awaited}");
    };
    waits_for(&mut sim, "PersistentVolume pv");
    sim.objects.remove("va");
    waits_for(&mut sim, "load balancers");
    sim.wait(5);
    assert_eq!([(); 3].map(|()| sim.step("n0")), [Action::Wait, Action::DeleteNode, Action::Wait]);

    join(&mut sim, "n0", json!({"status": {"conditions": []}}));
    waits_for(&mut sim, "a new node");
    join(&mut sim, "n0", json!({}));
    waits_for(&mut sim, "ReplicaSet ns/web");
    assert_eq!(sim.policy().status.allowed.values().sum::<i32>(), 0);
    sim.add([replica("q", "n0", json!({}))]);
    assert_eq!(sim.step("n0"), Action::Finish);
    assert_eq!(sim.reserve().pools["a"].status.in_flight, 0);
}

#[test]
fn pods_leave_in_waves_and_those_that_would_come_back_stay() {
    let daemon =
        json!({"metadata": {"ownerReferences": [{"apiVersion": "apps/v1", "kind": "DaemonSet", "controller": true}]}});
    let (critical, tolerant) =
        (json!({"spec": {"priority": 2_000_001_000}}), json!({"spec": {"tolerations": [{"operator": "Exists"}]}}));
    let mut sim = new_sim(json!({"drain": {"requireFit": false}}));
    let pods = [
        merged(daemon.clone(), &tolerant),
        json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "x"}}}),
        merged(daemon.clone(), &critical),
        critical,
        daemon,
        tolerant,
    ];
    sim.add(pods.into_iter().enumerate().map(|(place, pod)| replica(&place.to_string(), "n0", pod)));
    sim.advance("n0", Draining);
    assert_eq!(sim.step("n0"), Action::Evict(vec![6]));
    sim.patch("p", &json!({"metadata": {"deletionTimestamp": "2026-05-01T00:00:00Z"}}));
    assert_eq!(sim.step("n0"), Action::Wait);
    for (gone, next) in [("p", 4), ("4", 3), ("3", 2)] {
        sim.objects.remove(gone);
        assert_eq!(sim.step("n0"), Action::Evict(vec![next]));
    }
    sim.objects.remove("2");
    assert_eq!(sim.evictions("n0"), ["5"]);
    sim.objects.remove("5");
    sim.advance("n0", Removing);
}

#[test]
fn an_abort_leaves_the_node_as_it_was() {
    type Change = fn(&mut Sim);
    const OPT_OUT: &str = "karpenter.sh/do-not-disrupt";
    let changes: [(Change, &str); 10] = [
        (|sim| sim.add([local_volume()]), "PersistentVolume pv"),
        (|sim| sim.policy().spec["mode"] = "Observe".into(), "in Observe mode"),
        (|sim| sim.policies.clear(), "was deleted"),
        (|sim| sim.policy().spec["due"] = json!({}), "no longer due"),
        (|sim| sim.policy().spec["nodeSelector"] = json!({"matchLabels": {"a": "b"}}), "no longer selects"),
        (|sim| sim.add_policy("b", json!({"nodeSelector": {"matchLabels": {"pool": "a"}}})), "policies a and b"),
        (|sim| sim.wait(1800), "a freeze"),
        (|sim| sim.wait(1200), "the next window"),
        (|sim| sim.patch("p", &json!({"metadata": {"annotations": {OPT_OUT: "true"}}})), "pod ns/p has"),
        (|sim| sim.add([replica("bare", "n0", json!({"metadata": {"ownerReferences": []}}))]), "no controller"),
    ];
    let pace = json!({
        "windows": [{"schedule": "0 * * * *", "duration": "10m"}],
        "freezes": [{"from": "2026-06-01T00:30:00Z", "until": "2026-06-02T00:00:00Z"}],
    });
    for (phase, (change, why)) in [Marked, Draining].into_iter().flat_map(|phase| changes.map(|change| (phase, change)))
    {
        let mut sim = new_sim(json!({"pace": pace}));
        let theirs = json!([{"key": "theirs", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z"}]);
        sim.patch("n0", &json!({"metadata": {"annotations": {}}, "spec": {"taints": theirs}}));
        let before = sim.objects["n0"].clone();
        sim.advance("n0", phase);
        change(&mut sim);
        assert_eq!(sim.step("n0"), Action::Mark(Marking::None), "{why}");
        assert!(sim.managed_nodes["n0"].status.last_attempt.as_ref().unwrap().message.contains(why), "{why}");
        assert_eq!(sim.objects["n0"], before);
        assert!(sim.reserve().pools.values().all(|pool| pool.status.in_flight == 0));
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
fn room_that_is_gone_after_settling_aborts() {
    let mut sim = new_sim(json!({}));
    sim.advance("n0", Marked);
    sim.patch("spare", &json!({"spec": {"unschedulable": true}}));
    sim.wait(15);
    assert_eq!(sim.step("n0"), Action::Mark(Marking::None));
    assert_eq!(sim.blockers("n0"), [BlockerCode::NoRoom, BlockerCode::Backoff]);
}

#[test]
fn a_failed_drain_waits_an_hour_and_then_twice_as_long() {
    let mut sim = new_sim(json!({}));
    type Failure = fn(&mut Sim);
    let failures: [Failure; 3] = [
        |sim| sim.wait(3600),
        |sim| sim.patch("n0", &json!({"spec": {"unschedulable": null}})),
        |sim| {
            sim.step("n0");
            sim.add([replica("back", "n0", json!({"metadata": {"creationTimestamp": sim.now}}))]);
        },
    ];
    for (fail, minutes) in failures.into_iter().zip([60, 120, 240]) {
        sim.advance("n0", Draining);
        fail(&mut sim);
        assert_eq!((sim.step("n0"), retry_in_minutes(&sim)), (Action::Mark(Marking::None), minutes));
        sim.wait(minutes * 60 - 1);
        assert_eq!(sim.blockers("n0"), [BlockerCode::Backoff]);
        sim.wait(1);
    }
}

#[test]
fn only_force_overrides_an_opt_out_and_only_when_its_time_has_come() {
    let mut sim = new_sim(json!({"drain": {"forceAfter": "2h"}}));
    sim.patch("p", &json!({"metadata": {"annotations": {marks::DO_NOT_DISRUPT: "true"}}}));
    sim.advance("n0", Draining);
    sim.wait(7199);
    assert_eq!([sim.step("n0"), sim.step("n0")], [Action::Wait, Action::Wait]);
    sim.wait(1);
    assert_eq!(sim.step("n0"), Action::Force(vec![0]));

    // The node dies with a StatefulSet's pod on it.
    let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "controller": true});
    sim.patch("p", &json!({"metadata": {"deletionTimestamp": sim.now, "ownerReferences": [owner]}}));
    sim.patch("n0", &json!({"status": {"conditions": []}}));
    sim.advance("n0", Removing);
    assert_eq!(sim.step("n0"), Action::Wait);
    let mut taints = sim.objects["n0"]["spec"]["taints"].as_array().unwrap().clone();
    taints.push(json!({"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}));
    sim.patch("n0", &json!({"spec": {"taints": taints}}));
    assert_eq!(sim.step("n0"), Action::DeleteNode);
}

#[test]
fn whatever_is_late_halts_the_pool_until_it_is_resumed() {
    for (provider, phase, reason) in [
        (json!({"type": "DrainOnly"}), Removing, Reason::RemovalLate),
        (json!({}), Recovering, Reason::ReplacementLate),
        (json!({"awaitReplacement": false}), Recovering, Reason::RecoveryLate),
    ] {
        let mut sim = new_sim(json!({"provider": provider}));
        annotate(&mut sim, marks::RESUME, "old");
        sim.advance("n0", phase);
        for (seconds, expected) in [(1799, None), (1, Some(reason))] {
            sim.wait(seconds);
            assert_eq!((sim.step("n0"), halt(&mut sim)), (Action::Wait, expected));
        }
        sim.policy().spec["pace"] = json!({"budgets": []});
        sim.add([node("n1", json!({}))]);
        for (key, value) in [("other", "x"), (marks::RESUME, "old")] {
            annotate(&mut sim, key, value);
            assert_eq!((halt(&mut sim), sim.blockers("n1")), (Some(reason), vec![BlockerCode::Halted]));
        }
        annotate(&mut sim, marks::RESUME, "new");
        assert_eq!(sim.step("n0"), if phase == Removing { Action::Wait } else { Action::Finish });
        assert_eq!(halt(&mut sim), None);
    }
}

#[test]
fn ready_names_a_halt_before_a_fault_that_may_pass() {
    let mut sim = new_sim(json!({}));
    let not_ready_for = |sim: &mut Sim| {
        sim.reserve();
        sim.policy().status.conditions.get(ConditionType::Ready).unwrap().reason
    };
    sim.advance("n0", Recovering);
    sim.add([node("n1", json!({}))]);
    sim.add_policy("b", json!({"nodeSelector": {"matchLabels": {"pool": "a"}}}));
    assert_eq!(not_ready_for(&mut sim), Reason::Overlap);
    sim.wait(1800);
    sim.step("n0");
    assert_eq!(not_ready_for(&mut sim), Reason::ReplacementLate);
}

#[test]
fn a_node_born_drifted_is_no_replacement_and_halts_the_pool() {
    let mut sim = new_sim(json!({"due": {"expect": {"labels": {"image": "2"}}}, "pace": {"budgets": []}}));
    sim.advance("n0", Recovering);
    sim.add([replica("q", "spare", json!({}))]);
    join(&mut sim, "new", json!({}));
    sim.wait(299);
    assert_eq!(
        (sim.step("n0"), halt(&mut sim), sim.blockers("new")),
        (Action::Wait, None, vec![BlockerCode::NodeBusy])
    );
    sim.wait(1);
    assert_eq!((sim.step("n0"), halt(&mut sim)), (Action::Wait, Some(Reason::BornDrifted)));
    annotate(&mut sim, marks::RESUME, "1");
    assert_eq!((sim.step("n0"), halt(&mut sim)), (Action::Finish, None));
}

#[test]
fn a_new_node_replaces_only_one() {
    let mut sim = Sim::new(2, json!({"pace": {"budgets": []}}));
    ["n0", "n1"].into_iter().for_each(|name| sim.advance(name, Recovering));
    join(&mut sim, "new", json!({}));
    assert_eq!([sim.step("n0"), sim.step("n1"), sim.step("n1")], [Action::Finish, Action::Wait, Action::Wait]);
    join(&mut sim, "newer", json!({}));
    assert_eq!(sim.step("n1"), Action::Finish);
}

#[test]
fn a_workload_is_whole_with_all_that_it_now_wants() {
    for (wanted, seconds, act) in [
        (WantedPods::Pods(1), 600, Action::Wait),
        (WantedPods::Pods(0), 0, Action::Finish),
        (WantedPods::Unknown, 59, Action::Wait),
        (WantedPods::Unknown, 60, Action::Finish),
    ] {
        let mut sim = new_sim(json!({"provider": {"awaitReplacement": false}}));
        sim.advance("n0", Recovering);
        sim.wanted.insert(sim.managed_nodes["n0"].status.disruption.as_ref().unwrap().workloads[0].clone(), wanted);
        sim.wait(seconds);
        assert_eq!(sim.step("n0"), act, "{wanted:?}");
    }
}

#[test]
fn a_pause_stops_starts_and_soft_taints_but_no_drain() {
    let mut sim = new_sim(json!({}));
    sim.add([node("n1", json!({})), replica("q", "n1", json!({}))]);
    sim.advance("n0", Marked);
    assert!(sim.plan(PlanMode::Act).pools["a"].verdicts[0].is_waiting);
    annotate(&mut sim, marks::PAUSED, "true");
    assert!(!sim.plan(PlanMode::Act).pools["a"].verdicts[0].is_waiting);
    sim.advance("n0", Recovering);
    assert_eq!(sim.blockers("n1")[0], BlockerCode::Paused);
}

#[test]
fn a_pod_that_its_owner_binds_again_fails_the_drain_however_late_it_comes() {
    for (phase, provider) in [(Draining, "DeleteNode"), (Removing, "DeleteNode"), (Removing, "DrainOnly")] {
        let mut sim = new_sim(json!({"provider": {"type": provider}}));
        sim.advance("n0", phase);
        if phase == Draining {
            sim.step("n0");
        }
        sim.add([replica("p", "n0", json!({"metadata": {"creationTimestamp": sim.now}}))]);
        assert_eq!((sim.step("n0"), retry_in_minutes(&sim)), (Action::Mark(Marking::None), 60));
    }
}

fn wants_reboot(value: Value) -> Value {
    json!({"metadata": {"annotations": Value::from_iter([("weave.works/kured-reboot-in-progress", value)])}})
}

#[test]
fn a_node_that_only_waits_for_kured_is_drained() {
    let mut sim = new_sim(json!({}));
    sim.patch("n0", &wants_reboot("x".into()));
    sim.advance("n0", Recovering);
}

#[test]
fn an_abort_waits_for_kured_until_the_providers_timeout() {
    type Ending = fn(&mut Sim);
    let endings: [Ending; 2] = [|sim| sim.patch("n0", &wants_reboot(Value::Null)), |sim| sim.wait(1)];
    for end_the_wait in endings {
        let mut sim = new_sim(json!({}));
        sim.advance("n0", Marked);
        sim.patch("n0", &wants_reboot("x".into()));
        sim.policy().spec["mode"] = "Observe".into();
        assert_eq!(sim.step("n0"), Action::Wait);
        sim.wait(1799);
        assert_eq!(sim.step("n0"), Action::Wait);
        end_the_wait(&mut sim);
        assert_eq!(sim.step("n0"), Action::Mark(Marking::None));
    }
}

#[test]
fn no_pod_is_evicted_and_no_timeout_runs_until_load_balancers_have_let_go() {
    let mut sim = new_sim(json!({"drain": {"loadBalancerDelay": "20m", "timeout": "10m"}}));
    sim.objects.remove("p");
    sim.add([replica("ingress", "n0", owned_by("apps/v1", "DaemonSet", "ingress"))]);
    sim.advance("n0", Draining);
    sim.step("n0");
    sim.wait(1199);
    assert_eq!(sim.evictions("n0"), [""; 0]);
    sim.wait(600);
    assert_eq!(sim.evictions("n0"), ["ingress"]);
    sim.wait(1);
    assert_eq!(sim.step("n0"), Action::Mark(Marking::None));
}

#[test]
fn a_drain_that_an_earlier_version_began_keeps_its_deadline() {
    let mut sim = new_sim(json!({"drain": {"loadBalancerDelay": "20m"}}));
    sim.advance("n0", Draining);
    let disruption = sim.status("n0").disruption.as_mut().unwrap();
    disruption.drained_at = Some(disruption.since);
    disruption.replacement_needs = None;
    assert_eq!(sim.evictions("n0"), ["p"]);
    sim.wait(3600);
    assert_eq!(sim.step("n0"), Action::Mark(Marking::None));
}

#[test]
fn a_node_that_disappears_counts_as_retired_only_if_its_drain_had_begun() {
    let surge = json!({"provider": {"type": "Job", "job": {"cronJobName": "c", "surge": true}}});
    for (spec, phase, outcome) in [
        (json!({}), Marked, Outcome::Disappeared),
        (surge, Surging, Outcome::Disappeared),
        (json!({"provider": {"awaitReplacement": false}}), Draining, Outcome::Retired),
    ] {
        let mut sim = new_sim(spec);
        sim.advance("n0", phase);
        sim.objects.remove("n0");
        sim.add([replica("successor", "elsewhere", json!({}))]);
        sim.after(0);
        sim.resume("1");
        sim.after(1);
        assert_eq!(sim.history.outcomes, [("n0".to_owned(), outcome)], "{phase:?}");
    }
}
