//! The pods that add-ons and operators put on real nodes.

use nodekeep_api::{BlockerCode::*, EvictedWorkload, NodePhase};
use serde_json::{Value, json};

use super::fixtures::{Sim, budget, outsider, owned_by, replica};
use crate::{
    disruption::{Action, Marking, Operation, WantedPods},
    testing::merged,
};

const AUTOSCALER: &str = "cluster-autoscaler.kubernetes.io";

fn annotated(name: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {format!("{AUTOSCALER}/{name}"): value}}})
}

/// The changes that make a pod too large for any other node, and give it a writable hostPath.
fn immovable() -> Value {
    json!({"spec": {
        "containers": [{"resources": {"requests": {"cpu": "5"}}}],
        "volumes": [{"name": "host", "hostPath": {"path": "/"}}],
    }})
}

fn tolerant() -> Value {
    json!({"spec": {"tolerations": [{"operator": "Exists"}]}})
}

fn instance_manager() -> Value {
    merged(immovable(), owned_by("longhorn.io/v1beta2", "InstanceManager", "im"))
}

/// `n0` is due and runs the pod `p`, and another node has room.
fn new_sim(spec: Value, pod: Value) -> Sim {
    let mut sim = Sim::new(1, spec);
    sim.add([outsider("other"), replica("p", "n0", pod)]);
    sim
}

#[test]
fn pods_that_belong_to_their_node_or_hold_no_data_block_nothing() {
    let pinned = json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": "n0"}}});
    let of_operator = merged(immovable(), owned_by("example.com/v1", "Agent", "a"));
    let of_rook = merged(merged(immovable(), &pinned), json!({"metadata": {"labels": {"rook_cluster": "ceph"}}}));
    let volumes = |volumes: Value| json!({"spec": {"volumes": volumes}});
    let two_disks = volumes(json!([{"name": "a", "emptyDir": {}}, {"name": "b", "hostPath": {}}]));
    let scheduler = |name: &str| json!({"spec": {"schedulerName": name}});
    for (pod, expected) in [
        (scheduler("gke.io/optimize-utilization-scheduler"), vec![]),
        (scheduler("listed"), vec![]),
        (scheduler("unlisted"), vec![NoRoom]),
        (merged(immovable(), annotated("daemonset-pod", "true")), vec![]),
        (instance_manager(), vec![]),
        (merged(of_operator.clone(), &pinned), vec![LocalData]),
        (merged(of_operator.clone(), json!({"metadata": {"labels": {"example.com/node": "n0"}}})), vec![]),
        (of_operator, vec![LocalData, NoRoom]),
        (merged(immovable(), &pinned), vec![LocalData, NoRoom]),
        (of_rook, vec![LocalData]),
        (volumes(json!([{"name": "a", "emptyDir": {"medium": "Memory"}}])), vec![]),
        (merged(two_disks.clone(), annotated("safe-to-evict-local-volumes", "a, b")), vec![]),
        (merged(two_disks, annotated("safe-to-evict-local-volumes", "b")), vec![LocalData]),
    ] {
        let sim = new_sim(json!({"drain": {"allowLocalData": []}}), pod.clone());
        assert_eq!(sim.blockers("n0"), expected, "{pod}");
    }
}

#[test]
fn a_generic_ephemeral_volume_is_made_anew_wherever_its_class_allows() {
    let zone_b = json!([{"matchLabelExpressions": [{"key": "zone", "values": ["b"]}]}]);
    for (class, expected) in [
        (json!({"provisioner": "lvm"}), vec![]),
        (json!({"provisioner": "lvm", "allowedTopologies": zone_b}), vec![NoRoom]),
        (json!({"provisioner": "kubernetes.io/no-provisioner"}), vec![NoRoom]),
    ] {
        let mut sim = new_sim(json!({}), json!({"spec": {"volumes": [{"name": "tmp", "ephemeral": {}}]}}));
        let only_n0 = json!({"matchExpressions": [{"key": "pool", "operator": "In", "values": ["a"]}]});
        sim.add([
            merged(json!({"kind": "StorageClass", "metadata": {"name": "local"}}), &class),
            json!({
                "kind": "Claim",
                "metadata": {"namespace": "ns", "name": "p-tmp"},
                "spec": {"volumeName": "pv", "storageClassName": "local"},
                "status": {"phase": "Bound"},
            }),
            json!({
                "kind": "Volume",
                "metadata": {"name": "pv"},
                "spec": {
                    "claimRef": {"namespace": "ns", "name": "p-tmp"},
                    "nodeAffinity": {"required": {"nodeSelectorTerms": [only_n0]}},
                },
                "status": {"phase": "Bound"},
            }),
        ]);
        assert_eq!(sim.blockers("n0"), expected, "{class}");
        if expected.is_empty() {
            // The volume outlasts its pod and its claim by a moment.
            sim.advance("n0", NodePhase::Draining);
            sim.objects.retain(|name, _| !["p", "p-tmp"].contains(&name.as_str()));
            sim.advance("n0", NodePhase::Removing);
        }
    }
}

#[test]
fn an_operators_per_node_pod_goes_first_and_an_agent_may_ask_to_stay() {
    let critical = json!({"spec": {"priority": 2_000_001_000}});
    let mut sim = new_sim(json!({}), json!({}));
    let daemon = owned_by("apps/v1", "DaemonSet", "logs");
    sim.add([
        replica("im", "n0", merged(instance_manager(), critical)),
        replica("agent", "n0", annotated("daemonset-pod", "true")),
        replica("logs", "n0", merged(daemon, annotated("enable-ds-eviction", "false"))),
    ]);
    sim.advance("n0", NodePhase::Draining);
    assert_eq!(sim.evictions("n0"), ["im", "p"]);
    sim.objects.retain(|name, _| !["im", "p"].contains(&name.as_str()));
    assert_eq!(sim.evictions("n0"), ["agent"]);

    // Their owners bind both to the node again.
    let is_new = json!({"metadata": {"creationTimestamp": sim.now}});
    sim.patch("agent", &is_new);
    sim.add([replica("im", "n0", merged(instance_manager(), is_new))]);
    assert_eq!(sim.evictions("n0"), [""; 0]);
    sim.advance("n0", NodePhase::Recovering);
    let awaited = &sim.managed_nodes["n0"].status.disruption.as_ref().unwrap().workloads;
    assert_eq!(awaited.iter().map(|workload| &workload.kind).collect::<Vec<_>>(), ["ReplicaSet"]);
}

#[test]
fn a_closed_budget_of_an_operator_is_tried_only_when_asked_and_not_for_a_single_instance() {
    let primary = owned_by("postgresql.cnpg.io/v1", "Cluster", "db");
    let mut strict = new_sim(json!({}), primary.clone());
    strict.add([budget("b", 0, json!({}))]);
    assert!(strict.blocked_by("n0")[0].message.contains("drain.checkPDBsFirst: false"));

    for (instances, act) in [(3, Action::Mark(Marking::Disrupted)), (1, Action::Mark(Marking::None))] {
        let mut sim = new_sim(json!({"drain": {"checkPDBsFirst": false}}), primary.clone());
        sim.add([budget("b", 0, json!({}))]);
        let [namespace, name, kind, api_version] = ["ns", "db", "Cluster", "postgresql.cnpg.io/v1"].map(String::from);
        let owner = EvictedWorkload { namespace, name, kind, api_version, ready: 0, newest_evicted_pod: None };
        sim.wanted.insert(owner, WantedPods::Pods(instances));
        assert_eq!(sim.step("n0"), act, "{instances} instances");
    }
}

#[test]
fn a_pod_that_tolerates_the_drain_blocks_it_only_if_it_may_not_go_down_with_the_node() {
    let with_claim = merged(tolerant(), json!({"spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "c"}}]}}));
    for (pod, replicas, allowed, expected) in [
        (tolerant(), 1, 1, vec![]),
        (tolerant(), 1, 0, vec![ToleratesDrain]),
        (tolerant(), 2, 1, vec![ToleratesDrain]),
        (with_claim, 1, 1, vec![ToleratesDrain]),
    ] {
        let mut sim = new_sim(json!({"drain": {"checkPDBsFirst": false, "requireFit": false}}), pod.clone());
        sim.add((1..replicas).map(|number| replica(&format!("p{number}"), "n0", pod.clone())));
        sim.add([budget("b", allowed, json!({}))]);
        assert_eq!(sim.blockers("n0"), expected, "{replicas} of {pod} with {allowed} allowed");
    }
}

/// `n0` is Draining, and its tolerant pod has been evicted and has come back.
fn after_return(provider: &Value) -> Sim {
    let mut sim = new_sim(json!({"provider": provider}), tolerant());
    sim.add([replica("plain", "n0", owned_by("apps/v1", "ReplicaSet", "other")), budget("b", 1, json!({}))]);
    sim.advance("n0", NodePhase::Draining);
    assert_eq!(sim.evictions("n0"), ["plain"]);
    sim.objects.remove("plain");
    assert_eq!(sim.evictions("n0"), ["p"]);
    sim.patch("p", &json!({"metadata": {"creationTimestamp": sim.now}}));
    assert_eq!(sim.evictions("n0"), [""; 0]);
    sim
}

#[test]
fn a_pod_that_returns_goes_down_with_the_node_while_its_budget_allows_that() {
    for provider in [json!({"type": "DeleteNode"}), json!({"type": "Job", "job": {"cronJobName": "c"}})] {
        let mut sim = after_return(&provider);
        sim.add([budget("b", 0, json!({}))]);
        sim.run();
        assert_eq!(
            (sim.phase(), sim.managed_nodes["n0"].status.blocked_by[0].code),
            (NodePhase::Draining, ToleratesDrain)
        );
        sim.add([budget("b", 1, json!({}))]);
        sim.answer(Operation::Replace, None);
        sim.advance("n0", NodePhase::Recovering);

        // The budget closes between the end of the drain and the provider's start.
        let mut sim = after_return(&provider);
        sim.advance("n0", NodePhase::Removing);
        sim.add([budget("b", 0, json!({}))]);
        sim.run();
        sim.run();
        assert_eq!((sim.phase(), sim.given().as_str()), (NodePhase::Active, ""), "{provider}");
        assert!(sim.objects.contains_key("n0"));
    }
}

#[test]
fn two_nodes_do_not_take_down_more_returned_pods_than_their_budget_allows() {
    let mut sim = after_return(&json!({"type": "Job", "job": {"cronJobName": "c"}}));
    sim.add([replica("left-behind", "other", tolerant())]);
    sim.status("other").phase = NodePhase::Removing;
    sim.run();
    assert_eq!(sim.phase(), NodePhase::Draining);
    sim.objects.remove("left-behind");
    sim.advance("n0", NodePhase::Removing);
}

#[test]
fn a_returned_pod_uses_its_budget_from_the_end_of_its_nodes_drain() {
    let mut sim = after_return(&json!({"type": "DeleteNode"}));
    let drained = sim.status("n0").clone();
    assert!(drained.disruption.as_ref().unwrap().drained_at.is_some());
    sim.add([outsider("a-first"), replica("left-behind", "a-first", tolerant())]);
    *sim.status("a-first") = drained.clone();
    sim.wait(10);
    sim.run();
    assert_eq!(sim.managed_nodes["n0"].status.blocked_by[0].code, ToleratesDrain);

    // Of two nodes that are drained in the same second, the first by name goes on.
    sim.managed_nodes.remove("a-first");
    sim.patch("left-behind", &json!({"spec": {"nodeName": "other"}}));
    *sim.status("n0") = drained.clone();
    *sim.status("other") = drained.clone();
    sim.advance("n0", NodePhase::Removing);

    let mut sim = new_sim(json!({"pace": {"budgets": []}}), json!({}));
    sim.advance("n0", NodePhase::Draining);
    sim.add([replica("left-behind", "other", tolerant()), budget("b", 1, json!({}))]);
    *sim.status("other") = drained;
    assert_eq!(sim.evictions("n0"), [""; 0]);
}

#[test]
fn a_tolerant_pod_that_lands_during_the_drain_is_evicted_once_too() {
    let arrival = |sim: &Sim| {
        let is_new = json!({"metadata": {"creationTimestamp": sim.now, "labels": null}});
        replica("late", "n0", merged(merged(tolerant(), owned_by("batch/v1", "Job", "late")), is_new))
    };
    let mut sim = after_return(&json!({"type": "DeleteNode"}));
    sim.add([arrival(&sim)]);
    assert_eq!(sim.evictions("n0"), ["late"]);
    sim.wait(1);
    sim.add([arrival(&sim)]);
    assert_eq!(sim.evictions("n0"), [""; 0]);

    for (provider, phase) in [("DeleteNode", NodePhase::Active), ("DrainOnly", NodePhase::Removing)] {
        let mut sim = after_return(&json!({"type": provider}));
        sim.advance("n0", NodePhase::Removing);
        sim.add([arrival(&sim)]);
        sim.step("n0");
        assert_eq!(sim.phase(), phase, "{provider}");
        let attempt = &sim.managed_nodes["n0"].status.last_attempt;
        assert!(attempt.as_ref().is_none_or(|attempt| attempt.failures == 0), "it is no failed drain: {attempt:?}");
    }
}

#[test]
fn the_users_of_volumes_do_not_wait_for_a_storage_operators_pod() {
    let mut sim = new_sim(json!({"drain": {"requireFit": false}}), json!({}));
    let claim = json!({"volumes": [{"persistentVolumeClaim": {"claimName": "c"}}]});
    sim.add([
        replica("im", "n0", instance_manager()),
        replica("critical", "n0", json!({"spec": merged(claim, json!({"priority": 2_000_001_000}))})),
        replica("manager", "n0", owned_by("apps/v1", "DaemonSet", "manager")),
    ]);
    sim.advance("n0", NodePhase::Draining);
    assert_eq!(sim.evictions("n0"), ["im", "p"]);
    sim.objects.remove("p");
    assert_eq!(sim.evictions("n0"), ["im", "critical"]);
}

#[test]
fn one_node_at_a_time_tries_a_closed_budget_even_if_each_has_its_own() {
    let mut sim = Sim::new(3, json!({"drain": {"checkPDBsFirst": false}, "pace": {"budgets": []}}));
    for node in ["n0", "n1"] {
        let (labels, name) = (json!({"im": node}), format!("im-{node}"));
        sim.add([
            replica(&name, node, merged(instance_manager(), json!({"metadata": {"labels": labels}}))),
            budget(&format!("of-{node}"), 0, json!({"spec": {"selector": {"matchLabels": labels}}})),
        ]);
    }
    assert_eq!(sim.starts(), ["n2", "n0"]);
    sim.advance("n0", NodePhase::Draining);
    assert_eq!(sim.blockers("n1"), [PodDisruptionBudget]);
}

#[test]
fn a_pod_that_went_down_with_its_node_uses_its_budget_although_it_still_shows_as_ready() {
    let with_lost_pod = |mut sim: Sim, allowed| {
        sim.add([replica("lost", "deleted", tolerant()), budget("b", allowed, json!({}))]);
        sim.status("deleted").phase = NodePhase::Recovering;
        sim
    };
    let any_number = json!({"pace": {"budgets": []}});
    assert_eq!(with_lost_pod(new_sim(any_number.clone(), json!({})), 1).blockers("n0"), [PodDisruptionBudget]);
    assert_eq!(with_lost_pod(new_sim(any_number.clone(), json!({})), 2).blockers("n0"), []);

    for (allowed, evicted) in [(1, &[][..]), (2, &["p"]), (3, &["p", "q"])] {
        let mut sim = new_sim(any_number.clone(), json!({}));
        sim.add([replica("q", "n0", json!({}))]);
        sim.advance("n0", NodePhase::Draining);
        assert_eq!(with_lost_pod(sim, allowed).evictions("n0"), evicted, "{allowed} allowed");
    }
}
