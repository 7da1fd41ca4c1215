//! Which nodes start, and what blocks the others.

use nodekeep_api::{BlockerCode::*, DueReason, NodePhase};
use serde_json::{Value, json};

use super::fixtures::{Sim, budget, replica};
use crate::{
    disruption::PlanMode,
    testing::{merged, node},
};

fn unlimited(changes: Value) -> Value {
    merged(json!({"pace": {"budgets": []}}), changes)
}

fn annotated(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}, "status": {"startTime": "2026-05-31T20:00:00Z"}})
}

fn cores(count: &str) -> Value {
    json!({"spec": {"containers": [{"resources": {"requests": {"cpu": count}}}]}})
}

/// A node that no policy has.
fn spare() -> Value {
    node("spare", json!({"metadata": {"labels": {"pool": null}}}))
}

#[test]
fn expired_nodes_go_first_then_drifted_then_empty() {
    let mut sim = Sim::new(5, unlimited(json!({"due": {"emptyAfter": "1m"}})));
    let young = json!({"metadata": {"creationTimestamp": "2026-05-30T00:00:00Z"}});
    sim.patch("n0", &young);
    sim.patch("n1", &merged(young, annotated("nodekeep.dev/rotate", "")));
    sim.patch("n3", &json!({"metadata": {"creationTimestamp": "2025-01-01T00:00:00Z"}}));
    sim.add([spare(), replica("p2", "n2", json!({})), replica("p3", "n3", json!({}))]);
    assert_eq!(sim.starts(), ["n4", "n3", "n2", "n1", "n0"]);
    assert_eq!(sim.plan(PlanMode::Preview).pools["a"].verdicts[4].reason, DueReason::Empty);
}

#[test]
fn what_is_on_a_node_blocks_it_and_holds_up_no_other() {
    const SAFE: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
    let bare = json!({"metadata": {"ownerReferences": []}});
    let daemon =
        json!({"metadata": {"ownerReferences": [{"apiVersion": "apps/v1", "kind": "DaemonSet", "controller": true}]}});
    let volume = |kind: &str, read_only: bool| {
        json!({
            "spec": {
                "volumes": [{"name": "v", kind: {}}],
                "containers": [{"volumeMounts": [{"name": "v", "readOnly": read_only}]}],
            },
        })
    };
    let (strict, forced) = (json!({"allowLocalData": []}), json!({"forceAfter": "1h", "requireFit": false}));
    for (pod, drain, expected) in [
        (annotated("nodekeep.dev/do-not-disrupt", "true"), json!({}), Some(DoNotDisrupt)),
        (annotated("nodekeep.dev/do-not-disrupt", "yes"), json!({}), Some(DoNotDisrupt)),
        (annotated("nodekeep.dev/do-not-disrupt", "false"), json!({}), None),
        (annotated("nodekeep.dev/do-not-disrupt", "5h"), json!({}), Some(DoNotDisrupt)),
        (annotated("karpenter.sh/do-not-disrupt", "4h"), json!({}), None),
        (annotated("karpenter.sh/do-not-disrupt", "true"), json!({}), Some(DoNotDisrupt)),
        (annotated("karpenter.sh/do-not-disrupt", "true"), forced.clone(), None),
        (annotated(SAFE, "on-completion"), json!({}), Some(DoNotDisrupt)),
        (merged(annotated(SAFE, "false"), &daemon), json!({}), None),
        (merged(annotated("nodekeep.dev/do-not-disrupt", "true"), &daemon), json!({}), Some(DoNotDisrupt)),
        (merged(annotated(SAFE, "false"), json!({"status": {"phase": "Succeeded"}})), json!({}), None),
        (bare.clone(), forced.clone(), Some(UnmanagedPod)),
        (merged(annotated(SAFE, "true"), &bare), json!({}), None),
        (merged(annotated("kubernetes.io/config.mirror", "x"), &bare), json!({}), None),
        (volume("hostPath", false), forced, Some(LocalData)),
        (volume("hostPath", false), json!({"allowLocalData": ["HostPath"]}), None),
        (volume("hostPath", true), json!({}), None),
        (merged(volume("hostPath", false), &daemon), json!({}), None),
        (volume("emptyDir", false), json!({}), None),
        (volume("emptyDir", false), strict.clone(), Some(LocalData)),
        (merged(volume("emptyDir", false), annotated(SAFE, "true")), strict, None),
        (cores("5"), json!({}), Some(NoRoom)),
        (cores("5"), json!({"requireFit": false}), None),
        (json!({"spec": {"schedulerName": "other"}}), json!({}), Some(NoRoom)),
    ] {
        let mut sim = Sim::new(2, json!({"drain": drain}));
        sim.add([replica("p0", "n0", pod.clone()), replica("p1", "n1", json!({})), spare()]);
        assert_eq!(sim.blockers("n0"), Vec::from_iter(expected), "{pod} under {drain}");
        assert_eq!(sim.starts(), [if expected.is_some() { "n1" } else { "n0" }]);
    }
    for key in ["nodekeep.dev/do-not-disrupt", "cluster-autoscaler.kubernetes.io/scale-down-disabled"] {
        let mut sim = Sim::new(1, json!({"drain": {"forceAfter": "1h"}}));
        sim.patch("n0", &annotated(key, "true"));
        assert_eq!(sim.blockers("n0"), [DoNotDisrupt]);
    }
}

#[test]
fn a_volume_that_only_one_node_can_use_blocks_that_node() {
    let blockers = |key: &str, phase: &str, drain: Value| {
        let mut sim = Sim::new(1, json!({"drain": drain}));
        sim.patch("n0", &json!({"metadata": {"labels": {key: "here"}}}));
        let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": ["here"]}]});
        let spec = json!({"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}});
        sim.add([
            spare(),
            json!({"kind": "Volume", "metadata": {"name": "pv"}, "spec": spec, "status": {"phase": phase}}),
        ]);
        let without_pod = sim.blockers("n0");
        sim.add([
            json!({
                "kind": "Claim",
                "metadata": {"namespace": "ns", "name": "c"},
                "spec": {"volumeName": "pv"},
                "status": {"phase": "Bound"},
            }),
            replica("p", "n0", json!({"spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "c"}}]}})),
        ]);
        [without_pod, sim.blockers("n0")]
    };
    assert_eq!(blockers("kubernetes.io/hostname", "Bound", json!({"requireFit": false})), [[LocalData]; 2]);
    assert_eq!(blockers("kubernetes.io/hostname", "Bound", json!({"allowLocalData": ["LocalVolume"]})), [[]; 2]);
    assert_eq!(blockers("kubernetes.io/hostname", "Available", json!({}))[0], []);
    assert_eq!(blockers("topology.kubernetes.io/zone", "Bound", json!({})), [vec![], vec![NoRoom]]);
}

#[test]
fn pod_disruption_budgets_are_read_as_the_eviction_api_reads_them() {
    let unready = json!({"status": {"conditions": []}});
    let healthy = json!({"status": {"currentHealthy": 2, "desiredHealthy": 2}});
    for (pod, allowed, changes, is_blocked) in [
        (json!({}), 0, json!({}), true),
        (json!({}), 1, json!({}), false),
        (json!({}), 1, json!({"metadata": {"generation": 2}, "status": {"observedGeneration": 1}}), true),
        (json!({}), 0, json!({"spec": {"selector": null}}), false),
        (json!({"metadata": {"labels": null}}), 0, json!({"spec": {"selector": {"matchLabels": null}}}), true),
        (json!({}), 0, json!({"metadata": {"namespace": "other"}}), false),
        (json!({"status": {"phase": "Pending"}}), 0, json!({}), false),
        (unready.clone(), 0, json!({}), true),
        (unready.clone(), 0, healthy, false),
        (unready, 0, json!({"spec": {"unhealthyPodEvictionPolicy": "AlwaysAllow"}}), false),
    ] {
        let mut sim = Sim::new(1, json!({}));
        sim.add([spare(), replica("p", "n0", pod.clone()), budget("b", allowed, changes.clone())]);
        assert_eq!(sim.blockers("n0") == [PodDisruptionBudget], is_blocked, "{pod} under {changes}");
    }
    let mut sim = Sim::new(1, json!({}));
    sim.add([spare(), replica("p", "n0", json!({})), budget("b", 5, json!({})), budget("c", 5, json!({}))]);
    assert_eq!(sim.blockers("n0"), [PodDisruptionBudget]);
}

/// One node in each of two pools, and a spare of four cores.
fn two_pools(spec: &Value, pod: &Value) -> Sim {
    let mut sim = Sim::new(2, spec.clone());
    sim.add_policy("b", spec.clone());
    sim.patch("n1", &json!({"metadata": {"labels": {"pool": "b"}}}));
    sim.add([spare(), replica("p0", "n0", pod.clone()), replica("p1", "n1", pod.clone())]);
    sim
}

#[test]
fn nodes_of_any_pool_never_count_on_the_same_allowance() {
    for (drain, allowed) in [(json!({}), 1), (json!({"checkPDBsFirst": false}), 0), (json!({"forceAfter": "1h"}), 0)] {
        let mut sim = two_pools(&json!({"drain": drain}), &json!({}));
        sim.add([budget("b", allowed, json!({})), replica("p2", "n0", json!({})), replica("p3", "n1", json!({}))]);
        assert_eq!((sim.starts(), sim.blockers("n1")), (vec!["n0".to_owned()], vec![PodDisruptionBudget]), "{drain}");
        sim.advance("n0", NodePhase::Draining);
        assert_eq!(sim.blockers("n1"), [PodDisruptionBudget]);
        sim.add([budget("b", 2, json!({}))]);
        assert_eq!(sim.starts(), ["n1"]);
    }
}

#[test]
fn nodes_of_any_pool_never_count_on_the_same_room() {
    let mut sim = two_pools(&json!({}), &cores("3"));
    assert_eq!((sim.starts(), sim.blockers("n1")), (vec!["n0".to_owned()], vec![NoRoom]));
    sim.advance("n0", NodePhase::Draining);
    assert_eq!(sim.blockers("n1"), [NoRoom]);
    // Evicted, and not yet scheduled.
    sim.patch("p0", &json!({"spec": {"nodeName": ""}}));
    assert_eq!(sim.blockers("n1"), [NoRoom]);
    sim.patch("p0", &cores("100"));
    assert_eq!(sim.blockers("n1"), []);

    // The pod of the first can go only to the second, which must then stay.
    let mut pair = two_pools(&json!({}), &json!({}));
    pair.objects.remove("spare");
    assert_eq!(pair.starts(), ["n0"]);
}

#[test]
fn an_observing_pool_has_the_same_blockers_and_takes_nothing() {
    let mut sim = two_pools(&json!({}), &cores("3"));
    sim.policy().spec["mode"] = "Observe".into();
    assert_eq!((sim.blockers("n0"), sim.blockers("n1")), (vec![NoRoom, ObserveMode], vec![]));

    let mut sim = Sim::new(2, json!({"mode": "Observe"}));
    assert_eq!([sim.blockers("n0"), sim.blockers("n1")], [vec![ObserveMode], vec![Budget, ObserveMode]]);
    assert_eq!(sim.reserve().pools["a"].status.ledger, Default::default());
    assert_eq!(Sim::new(2, json!({})).plan(PlanMode::Hold).pools["a"].status.ledger, Default::default());
}

#[test]
fn one_domain_goes_at_a_time_until_it_is_done() {
    let mut sim = Sim::new(6, json!({"pace": {"budgets": [{"nodes": 2}], "oneDomainAtATime": "zone"}}));
    for (number, zone) in ["x", "y"].into_iter().cycle().take(6).enumerate() {
        sim.patch(&format!("n{number}"), &json!({"metadata": {"labels": {"zone": zone}}}));
    }
    assert_eq!((sim.starts(), sim.blockers("n1")), (vec!["n0".to_owned(), "n2".into()], vec![OtherDomain]));
    sim.reserve();
    sim.objects.retain(|name, _| !["n0", "n2"].contains(&name.as_str()));
    assert_eq!(sim.starts(), ["n4"]);

    sim.patch("n5", &json!({"status": {"conditions": []}}));
    assert_eq!((sim.starts(), sim.blockers("n4")[0]), (vec!["n1".to_owned()], OtherDomain));
    sim.objects.remove("n5");
    sim.patch("n4", &annotated("nodekeep.dev/do-not-disrupt", "true"));
    assert_eq!(sim.starts(), ["n1", "n3"]);
}

#[test]
fn emptiness_alone_stops_at_min_nodes() {
    let due = json!({"expireAfter": "Never", "emptyAfter": "1m"});
    let mut sim = Sim::new(5, unlimited(json!({"due": due, "pace": {"minNodes": 2}})));
    sim.patch("n4", &json!({"spec": {"unschedulable": true}}));
    assert_eq!(sim.starts(), ["n0", "n1"]);
    assert_eq!(sim.plan(PlanMode::Preview).pools["a"].verdicts[2].blocked_by[0].code, MinNodes);
    sim.policy().spec["due"]["expireAfter"] = "1d".into();
    assert_eq!(sim.starts().len(), 4);
}
