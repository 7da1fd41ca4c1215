//! Which new nodes count as replacements, and for how long a slot is held.

use nodekeep_api::{BlockerCode, ConditionType, NodePhase, Reason};
use serde_json::{Value, json};

use super::stage::{Stage, outsider, owned_by, replica};
use crate::{
    disruption::{Action, Operation},
    testing::{merged, node},
};

fn tainted(key: &str, effect: &str) -> Value {
    json!({"spec": {"taints": [{"key": key, "effect": effect}]}})
}

fn agent(name: &str, node: &str) -> Value {
    replica(name, node, merged(owned_by("apps/v1", "DaemonSet", "cni"), json!({"metadata": {"labels": null}})))
}

fn gpus(count: &str) -> Value {
    json!({"status": {"allocatable": {"example.com/gpu": count}}})
}

/// `n0` has been removed. It had the taint `old`, a pod of the DaemonSet `cni`, and a pod with 2 GPUs, which has moved.
fn recovering(spec: Value) -> Stage {
    let mut stage = Stage::new(1, spec);
    stage.patch("n0", &merged(tainted("old", "NoSchedule"), gpus("2")));
    let trainer = json!({"spec": {"containers": [{"resources": {"requests": {"example.com/gpu": "2"}}}]}});
    let template = json!({"spec": {"nodeSelector": {"pool": "a"}, "affinity": {"nodeAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": {
            "nodeSelectorTerms": [{"matchExpressions": [{"key": "no-cni", "operator": "DoesNotExist"}]}],
        },
    }}}});
    stage.add([
        merged(outsider("other"), gpus("2")),
        replica("trainer", "n0", trainer.clone()),
        agent("cni-old", "n0"),
        json!({"kind": "DaemonSet", "metadata": {"namespace": "ns", "name": "cni"}, "spec": {"template": template}}),
    ]);
    stage.advance("n0", NodePhase::Recovering);
    stage.add([replica("moved", "other", trainer)]);
    stage
}

#[test]
fn a_new_node_counts_only_if_it_can_do_the_old_nodes_work() {
    let expects_taint = json!({"due": {"expect": {"taints": [{"key": "new", "effect": "NoSchedule"}]}}});
    let unready = json!({"status": {"conditions": []}});
    let good_agent = Some(json!({}));
    for (spec, new_node, its_agent, fault) in [
        (json!({}), json!({}), good_agent.clone(), None),
        (json!({}), tainted("old", "NoSchedule"), good_agent.clone(), None),
        (json!({}), tainted("new", "PreferNoSchedule"), good_agent.clone(), None),
        (expects_taint, tainted("new", "NoSchedule"), good_agent.clone(), None),
        (json!({}), json!({"metadata": {"labels": {"no-cni": ""}}}), None, None),
        (json!({}), tainted("new", "NoSchedule"), good_agent.clone(), Some("the taint new:NoSchedule")),
        (json!({}), tainted("old", "NoExecute"), good_agent.clone(), Some("the taint old:NoExecute")),
        (json!({}), json!({"spec": {"unschedulable": true}}), good_agent.clone(), Some("is cordoned")),
        (json!({}), gpus("1"), good_agent, Some("has 1 example.com/gpu")),
        (json!({}), json!({}), Some(unready), Some("no Ready pod of DaemonSet ns/cni")),
        (json!({}), json!({}), None, Some("no Ready pod of DaemonSet ns/cni")),
    ] {
        let mut stage = recovering(spec);
        stage.join_as("new", merged(gpus("2"), &new_node));
        stage.add(its_agent.map(|changes| merged(agent("cni-new", "new"), changes)));
        let Some(fault) = fault else {
            assert_eq!(stage.step("n0"), Action::Finish, "{new_node}");
            continue;
        };
        stage.wait(1799);
        assert_eq!((stage.step("n0"), stage.halt()), (Action::Wait, None), "{fault}");
        assert!(stage.waiting_for("n0").contains(fault), "{}", stage.waiting_for("n0"));
        stage.wait(1);
        stage.step("n0");
        let (reason, message) = stage.halt().unwrap();
        assert!(reason == Reason::ReplacementUnusable && message.contains(fault), "{reason}: {message}");
        stage.resume("1");
        assert_eq!((stage.step("n0"), stage.halt()), (Action::Finish, None), "{fault}");
    }
}

#[test]
fn a_surge_drains_onto_an_unusable_node_only_after_a_resume() {
    let mut stage = Stage::new(1, json!({"provider": {"type": "Job", "job": {"cronJobName": "c", "surge": true}}}));
    stage.advance("n0", NodePhase::Surging);
    stage.answer(Operation::Add, None);
    stage.join_as("new", tainted("cni-not-ready", "NoSchedule"));
    stage.run();
    stage.wait(1800);
    stage.run();
    assert_eq!((stage.halt().unwrap().0, stage.phase()), (Reason::ReplacementUnusable, NodePhase::Surging));
    stage.resume("1");
    stage.advance("n0", NodePhase::Draining);
    assert_eq!((stage.halt(), stage.given().as_str()), (None, "Add n0"));
}

#[test]
fn a_machine_that_is_replaced_in_place_must_be_usable_too() {
    let mut stage = Stage::new(1, json!({"provider": {"type": "Job", "job": {"cronJobName": "c"}}}));
    stage.advance("n0", NodePhase::Removing);
    stage.step("n0");
    stage.patch("n0", &json!({"status": {"nodeInfo": {"bootID": "2"}}}));
    let taints =
        json!([{"key": "cni-not-ready", "effect": "NoSchedule"}, {"key": nodekeep_api::marks::DISRUPTED_TAINT}]);
    stage.patch("n0", &json!({"spec": {"taints": taints}}));
    stage.answer(Operation::Replace, None);
    stage.run();
    stage.wait(1800);
    stage.step("n0");
    assert_eq!(stage.halt().unwrap().0, Reason::ReplacementUnusable);
}

#[test]
fn a_new_node_that_cannot_be_checked_for_drift_is_no_replacement() {
    let mut stage = Stage::new(1, json!({}));
    stage.advance("n0", NodePhase::Recovering);
    stage.policy().spec["due"]["expect"] = json!({"baseline": "missing"});
    stage.join_as("new", json!({}));
    assert_eq!(stage.step("n0"), Action::Wait);
    stage.policy().spec["due"]["expect"] = Value::Null;
    assert_eq!(stage.step("n0"), Action::Finish);
}

#[test]
fn a_slot_outlasts_its_policy() {
    for successor in ["a", "renamed"] {
        let spec = json!({"nodeSelector": {"matchLabels": {"pool": "a"}}, "pace": {"budgets": [{"nodes": 1}]}});
        let mut stage = Stage::new(2, spec.clone());
        stage.advance("n0", NodePhase::Recovering);
        stage.policies.clear();
        assert_eq!(stage.step("n0"), Action::Wait, "{successor}");
        stage.add_policy(successor, spec);
        assert_eq!((stage.step("n0"), stage.blockers("n1")), (Action::Wait, vec![BlockerCode::Budget]), "{successor}");
        stage.join_as("new", json!({}));
        assert_eq!(stage.step("n0"), Action::Finish, "{successor}");
        assert_eq!(stage.starts(), ["n1"], "{successor}");
    }
}

#[test]
fn with_no_policy_a_slot_ends_at_the_providers_timeout() {
    let mut stage = Stage::new(1, json!({}));
    stage.advance("n0", NodePhase::Recovering);
    stage.policies.clear();
    stage.wait(1800);
    assert_eq!([stage.step("n0"), stage.step("n0")], [Action::Wait, Action::Finish]);
}

#[test]
fn a_status_that_cannot_be_read_blocks_its_pool_and_holds_a_slot() {
    let mut stage = Stage::new(2, json!({"pace": {"budgets": []}}));
    stage.add_policy("b", json!({}));
    stage.add([node("n2", json!({"metadata": {"labels": {"pool": "b"}}}))]);
    stage.status("n0");
    stage.records.get_mut("n0").unwrap().status_error = Some("status.phase: unknown variant `Rebooting`");
    assert_eq!((stage.starts(), stage.blockers("n1")), (vec!["n2".to_owned()], vec![BlockerCode::UnreadableStatus]));
    stage.reserve();
    let status = &stage.policy().status;
    assert_eq!(
        (status.in_flight, status.conditions.get(ConditionType::Ready).unwrap().reason),
        (1, Reason::UnreadableStatus)
    );

    let mut stage = Stage::new(2, json!({"pace": {"budgets": [{"nodes": 1}]}}));
    stage.advance("n0", NodePhase::Removing);
    stage.policy().status = Default::default();
    stage.policy().status_error = Some("status.ledger: unknown variant `Unhealthy`");
    assert_eq!((stage.step("n0"), stage.blockers("n1")[0]), (Action::Wait, BlockerCode::UnreadableStatus));
}

#[test]
fn a_new_node_that_cannot_be_checked_for_drift_is_named_as_unusable() {
    let mut stage = recovering(json!({}));
    stage.policy().spec["due"]["expect"] = json!({"baseline": "missing"});
    stage.join_as("new", gpus("2"));
    stage.add([agent("cni-new", "new")]);
    stage.step("n0");
    assert!(stage.waiting_for("n0").contains("node new is new, and cannot be checked"), "{}", stage.waiting_for("n0"));
}
