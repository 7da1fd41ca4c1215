//! Which new nodes count as replacements, and for how long a slot is held.

use nodekeep_api::{BlockerCode, ConditionType, NodePhase, Reason};
use serde_json::{Value, json};

use super::fixtures::{Sim, outsider, owned_by, replica};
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
fn recovering(spec: Value) -> Sim {
    let mut sim = Sim::new(1, spec);
    sim.patch("n0", &merged(tainted("old", "NoSchedule"), gpus("2")));
    let trainer = json!({"spec": {"containers": [{"resources": {"requests": {"example.com/gpu": "2"}}}]}});
    let template = json!({"spec": {"nodeSelector": {"pool": "a"}, "affinity": {"nodeAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": {
            "nodeSelectorTerms": [{"matchExpressions": [{"key": "no-cni", "operator": "DoesNotExist"}]}],
        },
    }}}});
    sim.add([
        merged(outsider("other"), gpus("2")),
        replica("trainer", "n0", trainer.clone()),
        agent("cni-old", "n0"),
        json!({"kind": "DaemonSet", "metadata": {"namespace": "ns", "name": "cni"}, "spec": {"template": template}}),
    ]);
    sim.advance("n0", NodePhase::Recovering);
    sim.add([replica("moved", "other", trainer)]);
    sim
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
        let mut sim = recovering(spec);
        sim.join_as("new", merged(gpus("2"), &new_node));
        sim.add(its_agent.map(|changes| merged(agent("cni-new", "new"), changes)));
        let Some(fault) = fault else {
            assert_eq!(sim.step("n0"), Action::Finish, "{new_node}");
            continue;
        };
        sim.wait(1799);
        assert_eq!((sim.step("n0"), sim.halt()), (Action::Wait, None), "{fault}");
        assert!(sim.waiting_for("n0").contains(fault), "{}", sim.waiting_for("n0"));
        sim.wait(1);
        sim.step("n0");
        let (reason, message) = sim.halt().unwrap();
        assert!(reason == Reason::ReplacementUnusable && message.contains(fault), "{reason}: {message}");
        sim.resume("1");
        assert_eq!((sim.step("n0"), sim.halt()), (Action::Finish, None), "{fault}");
    }
}

#[test]
fn a_surge_drains_onto_an_unusable_node_only_after_a_resume() {
    let mut sim = Sim::new(1, json!({"provider": {"type": "Job", "job": {"cronJobName": "c", "surge": true}}}));
    sim.advance("n0", NodePhase::Surging);
    sim.answer(Operation::Add, None);
    sim.join_as("new", tainted("cni-not-ready", "NoSchedule"));
    sim.run();
    sim.wait(1800);
    sim.run();
    assert_eq!((sim.halt().unwrap().0, sim.phase()), (Reason::ReplacementUnusable, NodePhase::Surging));
    sim.resume("1");
    sim.advance("n0", NodePhase::Draining);
    assert_eq!((sim.halt(), sim.given().as_str()), (None, "Add n0"));
}

#[test]
fn a_machine_that_is_replaced_in_place_must_be_usable_too() {
    let mut sim = Sim::new(1, json!({"provider": {"type": "Job", "job": {"cronJobName": "c"}}}));
    sim.advance("n0", NodePhase::Removing);
    sim.step("n0");
    sim.patch("n0", &json!({"status": {"nodeInfo": {"bootID": "2"}}}));
    let taints =
        json!([{"key": "cni-not-ready", "effect": "NoSchedule"}, {"key": nodekeep_api::marks::DISRUPTED_TAINT}]);
    sim.patch("n0", &json!({"spec": {"taints": taints}}));
    sim.answer(Operation::Replace, None);
    sim.run();
    sim.wait(1800);
    sim.step("n0");
    assert_eq!(sim.halt().unwrap().0, Reason::ReplacementUnusable);
}

#[test]
fn a_new_node_that_cannot_be_checked_for_drift_is_no_replacement() {
    let mut sim = Sim::new(1, json!({}));
    sim.advance("n0", NodePhase::Recovering);
    sim.policy().spec["due"]["expect"] = json!({"baseline": "missing"});
    sim.join_as("new", json!({}));
    assert_eq!(sim.step("n0"), Action::Wait);
    sim.policy().spec["due"]["expect"] = Value::Null;
    assert_eq!(sim.step("n0"), Action::Finish);
}

#[test]
fn a_slot_outlasts_its_policy() {
    for successor in ["a", "renamed"] {
        let spec = json!({"nodeSelector": {"matchLabels": {"pool": "a"}}, "pace": {"budgets": [{"nodes": 1}]}});
        let mut sim = Sim::new(2, spec.clone());
        sim.advance("n0", NodePhase::Recovering);
        sim.policies.clear();
        assert_eq!(sim.step("n0"), Action::Wait, "{successor}");
        sim.add_policy(successor, spec);
        assert_eq!((sim.step("n0"), sim.blockers("n1")), (Action::Wait, vec![BlockerCode::Budget]), "{successor}");
        sim.join_as("new", json!({}));
        assert_eq!(sim.step("n0"), Action::Finish, "{successor}");
        assert_eq!(sim.starts(), ["n1"], "{successor}");
    }
}

#[test]
fn with_no_policy_a_slot_ends_at_the_providers_timeout() {
    let mut sim = Sim::new(1, json!({}));
    sim.advance("n0", NodePhase::Recovering);
    sim.policies.clear();
    sim.wait(1800);
    assert_eq!([sim.step("n0"), sim.step("n0")], [Action::Wait, Action::Finish]);
}

#[test]
fn a_status_that_cannot_be_read_blocks_its_pool_and_holds_a_slot() {
    let mut sim = Sim::new(2, json!({"pace": {"budgets": []}}));
    sim.add_policy("b", json!({}));
    sim.add([node("n2", json!({"metadata": {"labels": {"pool": "b"}}}))]);
    sim.status("n0");
    sim.managed_nodes.get_mut("n0").unwrap().status_error = Some("status.phase: unknown variant `Rebooting`");
    assert_eq!((sim.starts(), sim.blockers("n1")), (vec!["n2".to_owned()], vec![BlockerCode::UnreadableStatus]));
    sim.reserve();
    let status = &sim.policy().status;
    assert_eq!(
        (status.in_flight, status.conditions.get(ConditionType::Ready).unwrap().reason),
        (1, Reason::UnreadableStatus)
    );

    let mut sim = Sim::new(2, json!({"pace": {"budgets": [{"nodes": 1}]}}));
    sim.advance("n0", NodePhase::Removing);
    sim.policy().status = Default::default();
    sim.policy().status_error = Some("status.ledger: unknown variant `Unhealthy`");
    assert_eq!((sim.step("n0"), sim.blockers("n1")[0]), (Action::Wait, BlockerCode::UnreadableStatus));
}

#[test]
fn a_new_node_that_cannot_be_checked_for_drift_is_named_as_unusable() {
    let mut sim = recovering(json!({}));
    sim.policy().spec["due"]["expect"] = json!({"baseline": "missing"});
    sim.join_as("new", gpus("2"));
    sim.add([agent("cni-new", "new")]);
    sim.step("n0");
    assert!(sim.waiting_for("n0").contains("node new is new, and cannot be checked"), "{}", sim.waiting_for("n0"));
}
