//! The cases that the conformance test against kube-scheduler cannot cover: placing many pods, nominated pods, and the
//! verdict `Unknown`.

mod outages;
mod scale_up;

use nodekeep_fleet::{CatalogKind, Fleet, Key, Unreadable, Update, wire};
use serde_json::{Value, json};

use super::*;
use crate::testing::{fleet, merged, node, pod};

fn zoned(name: &str, zone: &str) -> Value {
    node(name, json!({"metadata": {"labels": {"zone": zone, "host": name}}}))
}

fn web(node: &str, spec: Value) -> Value {
    pod(
        &format!("web-{node}"),
        node,
        Value::from_iter([("metadata", json!({"labels": {"app": "web"}})), ("spec", spec)]),
    )
}

fn avoiding(key: &str, more: &Value) -> Value {
    let mut term = json!({"topologyKey": key, "labelSelector": {"matchLabels": {"app": "web"}}});
    term.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}})
}

fn spread() -> Value {
    let selector = json!({"matchLabels": {"app": "web"}});
    json!({
        "topologySpreadConstraints": [{
            "maxSkew": 1,
            "topologyKey": "zone",
            "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": selector,
        }],
    })
}

fn manifest(pod: Value, replicas: Replicas) -> Manifest {
    let pod: wire::Pod = serde_json::from_value(pod).unwrap();
    Manifest {
        kind: "Deployment".into(),
        pod,
        replicas,
        details: Default::default(),
        new_claims: vec!["new".into()],
        claim_templates: Vec::new(),
        claim_specs: Vec::new(),
    }
}

fn place(view: &mut WhatIf<'_>, pod: Value, replicas: Replicas) -> Outcome {
    view.place(&Workload::admit(manifest(pod, replicas), view).unwrap(), Detail::Always)
}

/// The verdict and reason codes of each node.
pub(super) fn verdicts(fleet: &Fleet, unreadable: &[CatalogKind], spec: Value) -> Vec<String> {
    let outcome = place(&mut WhatIf::new(fleet, unreadable, |_| false), web("", spec), Replicas::Count(1));
    let describe = |node: &NodeFit| {
        node.reasons.iter().fold(format!("{:?}", node.verdict), |text, reason| format!("{text} {}", reason.code()))
    };
    outcome.nodes.iter().map(describe).collect()
}

#[test]
fn each_placed_pod_counts_for_the_next() {
    let fleet = fleet([zoned("a1", "a"), zoned("a2", "a"), zoned("b1", "b"), pod("other", "b1", json!({}))]);
    let port = json!({"hostNetwork": true, "containers": [{"ports": [{"containerPort": 80}]}]});
    for (spec, expected, shortfall) in [
        (json!({}), 11, "3 lack cpu"),
        (port, 3, "3 have port 80/TCP in use"),
        (avoiding("zone", &Value::Null), 2, "3 break other pods' anti-affinity, 3 break pod anti-affinity"),
        (spread(), 7, "2 break the spread over zone, 1 lacks cpu"),
    ] {
        let outcome = place(&mut WhatIf::new(&fleet, &[], |_| false), web("", spec), Replicas::Count(99));
        assert_eq!((outcome.replicas_that_fit, &*outcome.summary), (expected, "3 of 3 nodes fit"));
        assert_eq!(outcome.shortfall, Some(format!("0 of 3 nodes fit: {shortfall}")));
    }
}

#[test]
fn the_pods_of_nodes_left_out_move_and_no_longer_count_where_they_were() {
    let agent =
        json!({"metadata": {"ownerReferences": [{"apiVersion": "apps/v1", "kind": "DaemonSet", "controller": true}]}});
    let big = json!({"spec": {"containers": [{"resources": {"requests": {"cpu": "3500m"}}}]}});
    let objects = [
        web("a1", avoiding("zone", &Value::Null)),
        pod("agent", "a1", agent),
        pod("big", "a1", big),
        pod("other", "b1", json!({})),
    ];
    let fleet = fleet([zoned("a1", "a"), zoned("a2", "a"), zoned("b1", "b")].into_iter().chain(objects));
    let moves = |left_out: fn(&str) -> bool| {
        let mut view = WhatIf::new(&fleet, &[], |node| left_out(&node.name));
        let outcomes = view.displaced().into_iter().map(|workload| view.place(&workload, Detail::OnFailure));
        outcomes
            .map(|outcome| format!("{} {:?} {}", outcome.name, outcome.placements, outcome.summary))
            .collect::<Vec<_>>()
    };
    assert_eq!(moves(|name| name == "a1"), [r#"big {"a2": 1} "#, r#"web-a1 {"b1": 1} "#]);
    assert_eq!(moves(|name| name != "b1"), ["big {} 0 of 1 nodes fit: 1 lacks cpu", r#"web-a1 {"b1": 1} "#]);
    assert_eq!(moves(|name| name != "a2").last().unwrap(), "web-a1 {} 0 of 1 nodes fit: 1 lacks cpu");
}

#[test]
fn a_daemon_set_wants_every_node_that_it_selects_and_tolerates() {
    let taint = json!({"spec": {"taints": [{"key": "x", "effect": "NoSchedule"}]}});
    let small = json!({"status": {"allocatable": {"cpu": "100m"}}});
    let fleet = fleet([
        node("cordoned", json!({"spec": {"unschedulable": true}})),
        node("small", small),
        node("tainted", taint),
    ]);
    let outcome = place(&mut WhatIf::new(&fleet, &[], |_| false), web("", json!({})), Replicas::PerNode);
    assert_eq!((outcome.replicas, outcome.replicas_that_fit), (2, 1));
    assert_eq!(outcome.summary, "1 of 3 nodes fit: 1 has taint x, 1 lacks cpu");
}

#[test]
fn a_nominated_pod_holds_its_node_against_all_but_more_important_ones() {
    let spec = json!({"priority": 5, "containers": [{"resources": {"requests": {"cpu": "4"}}}]});
    let nominated = pod(
        "n",
        "",
        json!({"metadata": {"labels": {"app": "web"}}, "spec": spec, "status": {"nominatedNodeName": "a"}}),
    );
    let fleet = fleet([zoned("a", "a"), zoned("b", "b"), nominated]);
    let with = |mut spec: Value, priority: i32| {
        spec["priority"] = priority.into();
        verdicts(&fleet, &[], spec)
    };
    assert_eq!(with(avoiding("host", &Value::Null), 5), ["No InsufficientResource PodAntiAffinity", "Fits"]);
    assert_eq!(with(spread(), 0), ["No InsufficientResource TopologySpread", "Fits"]);
    assert_eq!(with(spread(), 6), ["Fits", "Fits"]);
}

#[test]
fn what_cannot_be_known_is_unknown_and_a_sure_no_stays_no() {
    let mut fleet =
        fleet([zoned("a", "a"), web("a", json!({})), node("cordoned", json!({"spec": {"unschedulable": true}}))]);
    let claim = |name| json!({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": name}}]});
    let by_namespace = avoiding("zone", &json!({"namespaceSelector": {"matchLabels": {"team": "x"}}}));
    for (unreadable, spec, expected) in [
        (&[][..], claim("new"), "Unknown VolumeNotProvisioned"),
        (&[], claim("absent"), "No VolumeUnusable"),
        (&[CatalogKind::PersistentVolumeClaim], claim("absent"), "Unknown Unreadable"),
        (&[], json!({"volumes": [{"name": "v", "ephemeral": {}}]}), "Unknown VolumeNotProvisioned"),
        (
            &[],
            json!({"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "t"}]}),
            "Unknown DeviceNotAllocated",
        ),
        (&[], json!({"schedulingGates": [{"name": "quota"}]}), "Unknown SchedulingGated"),
        (&[], json!({"runtimeClassName": "absent"}), "No RuntimeClassMissing"),
        (&[], by_namespace.clone(), "Fits"),
        (&[CatalogKind::Namespace], by_namespace, "Unknown Unreadable"),
    ] {
        let verdicts = verdicts(&fleet, unreadable, spec);
        assert_eq!(verdicts[0], expected);
        assert!(verdicts[1].starts_with("No Cordoned"), "{verdicts:?}");
    }
    assert_eq!(
        verdicts(&fleet, &[], json!({"schedulerName": "x"})),
        ["Unknown OtherScheduler", "Unknown Cordoned OtherScheduler"]
    );
    let sandboxed = verdicts(&fleet, &[CatalogKind::RuntimeClass], json!({"runtimeClassName": "x"}));
    assert_eq!(sandboxed, ["Unknown Unreadable", "Unknown Cordoned Unreadable"]);
    assert_eq!(verdicts(&fleet, &[], json!({"nodeName": "cordoned"})), ["No NodeAffinity", "Fits"]);
    fleet.update_pods(
        Update::SetAside(Unreadable { key: Key::new("ns", "p"), node: Some("a".into()), error: String::new() }),
        |_| (),
    );
    assert_eq!(verdicts(&fleet, &[], json!({}))[0], "Unknown Unreadable");
}

#[test]
fn a_pod_level_limit_becomes_the_request_only_if_no_container_has_one() {
    let fleet = fleet([node("a", json!({}))]);
    let limited = |container: Value| json!({"resources": {"limits": {"cpu": "5"}}, "containers": [container]});
    assert_eq!(verdicts(&fleet, &[], limited(json!({}))), ["No InsufficientResource"]);
    assert_eq!(verdicts(&fleet, &[], limited(json!({"resources": {"limits": {"cpu": "100m"}}}))), ["Fits"]);
}

#[test]
fn a_pod_that_must_be_near_another_is_tried_again_after_it() {
    let near = |app: &str, cpu: &str| {
        let term = json!({"topologyKey": "host", "labelSelector": {"matchLabels": {"app": app}}});
        let containers = json!([{"resources": {"requests": {"cpu": cpu}}}]);
        json!({
            "containers": containers,
            "affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}},
        })
    };
    let middle = json!({"metadata": {"labels": {"app": "middle"}}, "spec": near("web", "1100m")});
    let pods = [
        pod("lost", "a", json!({"spec": near("absent", "2")})),
        pod("front", "a", json!({"spec": near("middle", "1200m")})),
        pod("middle", "a", middle),
    ];
    let fleet = fleet([zoned("a", "a"), zoned("b", "b"), web("a", json!({}))].into_iter().chain(pods));
    let mut view = WhatIf::new(&fleet, &[], |node| *node.name == *"a");
    let displaced = view.displaced();
    let outcomes: Vec<_> = view
        .place_all(&displaced, Detail::OnFailure)
        .map(|outcome| format!("{} {}", outcome.name, outcome.replicas_that_fit))
        .collect();
    assert_eq!(outcomes, ["lost 0", "front 1", "middle 1", "web-a 1"]);
}

#[test]
fn the_pods_of_a_daemon_set_or_a_job_know_each_other() {
    let fleet = fleet([zoned("a1", "a"), zoned("a2", "a"), zoned("b1", "b")]);
    let outcome =
        place(&mut WhatIf::new(&fleet, &[], |_| false), web("", avoiding("zone", &Value::Null)), Replicas::PerNode);
    assert_eq!((outcome.replicas, outcome.replicas_that_fit), (3, 2));

    let apart = avoiding("host", &json!({"labelSelector": {"matchLabels": {"job-name": "web-"}}}));
    let pod = serde_json::from_value(web("", apart)).unwrap();
    let job = Manifest {
        kind: "Job".into(),
        pod,
        replicas: Replicas::Count(5),
        details: Default::default(),
        new_claims: Vec::new(),
        claim_templates: Vec::new(),
        claim_specs: Vec::new(),
    };
    let mut view = WhatIf::new(&fleet, &[], |_| false);
    assert_eq!(view.place(&Workload::admit(job, &view).unwrap(), Detail::Always).replicas_that_fit, 3);
}
