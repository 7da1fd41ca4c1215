//! One MachineDeployment of two Machines, with changes.

use nodekeep_api::DueReason;
use nodekeep_fleet::Update;
use serde_json::{Value, json};

use super::*;
use crate::testing::merged;

fn capi_objects(changes: &[(&str, Value)]) -> CapiObjects {
    let mut capi_objects = CapiObjects::default();
    for name in ["m1", "m2", "set", "old", "md", "cluster"] {
        let (store, owner, replicas) = match name {
            "m1" | "m2" => (&mut capi_objects.machines, Some(("MachineSet", "set")), 0),
            "set" => (&mut capi_objects.sets, Some(("MachineDeployment", "md")), 2),
            "old" => (&mut capi_objects.sets, Some(("MachineDeployment", "md")), 0),
            "md" => (&mut capi_objects.deployments, None, 2),
            _ => (&mut capi_objects.clusters, None, 0),
        };
        let owners: Vec<_> =
            owner.iter().map(|(kind, name)| json!({"kind": kind, "name": name, "controller": true})).collect();
        let object = json!({
            "metadata": {"namespace": "ns", "name": name, "uid": name, "ownerReferences": owners},
            "spec": {"clusterName": "cluster", "providerID": "id", "replicas": replicas},
            "status": {"nodeRef": {"name": "n"}},
        });
        let own = changes.iter().filter(|(other, _)| *other == name);
        let facts: Object = serde_json::from_value(own.fold(object, |all, (_, change)| merged(all, change))).unwrap();
        store.update(Update::Put(Entry { key: facts.metadata.key().into(), facts }), |_, _| ());
    }
    capi_objects
}

fn ours() -> Machine {
    let [node, provider_id, machine_namespace, machine_name] = ["n", "id", "ns", "m1"].map(String::from);
    Machine { node, provider_id, machine_namespace, machine_name, ..Machine::default() }
}

fn marked(field: &str, key: &str, value: &str) -> Value {
    json!({"metadata": {field: {key: value}}})
}

fn replicas(count: u32) -> Value {
    json!({"spec": {"replicas": count}})
}

#[test]
fn what_cluster_api_cannot_safely_retire_is_refused_with_its_cause() {
    let pool = json!({"metadata": {"ownerReferences": [{"kind": "MachinePool", "name": "p", "controller": true}]}});
    for (change, cause) in [
        (("m1", json!({"spec": {"providerID": "other"}})), "does not point back"),
        (("m1", json!({"status": {"nodeRef": null}})), "does not point back"),
        (("m1", marked("labels", "cluster.x-k8s.io/control-plane", "")), "control plane"),
        (("m1", pool), "MachinePool"),
        (("m1", json!({"metadata": {"ownerReferences": null}})), "no MachineSet"),
        (("set", marked("annotations", "cluster.x-k8s.io/paused", "")), "MachineSet ns/set is paused"),
        (("md", json!({"spec": {"paused": true}})), "MachineDeployment ns/md is paused"),
        (("cluster", json!({"spec": {"paused": true}})), "Cluster ns/cluster is paused"),
        (("old", replicas(1)), "rolling out MachineDeployment ns/md by itself"),
    ] {
        let report = capi_objects(&[change]).report(&ours());
        assert!(report.objection(DueReason::Expired).unwrap().contains(cause), "{report:?}");
    }
    assert!(
        capi_objects(&[]).report(&Machine::default()).objection(DueReason::Expired).unwrap().contains("annotations")
    );
}

#[test]
fn only_an_empty_node_is_held_by_who_owns_the_replicas() {
    let on_delete = ("md", json!({"spec": {"rollout": {"strategy": {"type": "OnDelete"}}}}));
    for (change, cause) in [
        (("md", marked("annotations", MIN_SIZE, "1")), None),
        (("md", marked("annotations", MIN_SIZE, "2")), Some("minimum size of 2")),
        (("md", marked("annotations", MAX_SIZE, "0")), Some("maximum size of 0")),
        (("md", marked("annotations", MIN_SIZE, "two")), Some("whole numbers")),
        (("md", marked("labels", "topology.cluster.x-k8s.io/owned", "")), Some("topology")),
        (("old", json!({"status": {"replicas": 1}})), Some("several MachineSets")),
    ] {
        let report = capi_objects(&[on_delete.clone(), change]).report(&ours());
        assert_eq!(report.objection(DueReason::Expired), None);
        assert_eq!(report.objection(DueReason::Empty).map(|why| why.contains(cause.unwrap())), cause.map(|_| true));
    }
}

#[test]
fn an_outdated_machine_has_drifted_only_where_the_pace_is_ours() {
    let outdated =
        ("m1", json!({"status": {"conditions": [{"type": "UpToDate", "status": "False", "message": "* a\n* b"}]}}));
    let on_delete = ("md", json!({"spec": {"rollout": {"strategy": {"type": "OnDelete"}}}}));
    let mut paced = capi_objects(&[outdated.clone(), on_delete]).report(&ours());
    assert_eq!(paced.drift.as_deref(), Some("Machine m1 is not up to date: a; b"));
    assert_eq!(paced.objection(DueReason::Drifted), None);
    let mut rolling = capi_objects(&[outdated]).report(&ours());
    NodeReport::share_rollouts([&mut paced, &mut rolling]);
    assert!(rolling.drift.is_none() && paced.objection(DueReason::Drifted).is_some());
}

#[test]
fn replicas_are_lowered_once_and_only_when_that_takes_our_machine() {
    let shrinking = |changes: &[(&str, Value)]| capi_objects(changes).lineage(&ours()).unwrap().shrinking();
    let first = || marked("annotations", DELETE_FIRST, "x");
    assert_eq!([shrinking(&[]), shrinking(&[("m1", first())])], [Shrinking::To(1), Shrinking::To(1)]);
    assert_eq!(shrinking(&[("m1", first()), ("md", replicas(1))]), Shrinking::UnderWay);
    for (by, objects) in [("x", true), (OURS, false)] {
        let report = capi_objects(&[("m2", marked("annotations", DELETE_FIRST, by))]).report(&ours());
        assert_eq!(report.objection(DueReason::Empty).is_some_and(|why| why.contains("marked to go first")), objects);
    }
    let deleting = json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}});
    for change in [("m2", first()), ("m2", deleting), ("md", replicas(3)), ("md", replicas(1)), ("set", replicas(3))] {
        assert!(matches!(shrinking(std::slice::from_ref(&change)), Shrinking::After(_)), "{change:?}");
    }
}

fn surge_step(changes: &[(&str, Value)], may_begin: bool) -> SurgeStep {
    capi_objects(changes).lineage(&ours()).unwrap().surge_step(jiff::Timestamp::UNIX_EPOCH, may_begin)
}

fn recorded(step: SurgeStep) -> Value {
    let SurgeStep::Record(Some(record)) = step else { panic!("{step:?}") };
    marked("annotations", SURGE, &json!(record).to_string())
}

#[test]
fn the_replicas_are_raised_again_only_while_the_generation_is_unchanged() {
    let record = recorded(surge_step(&[], true));
    let changed = |count| merged(replicas(count), json!({"metadata": {"generation": 1}}));
    assert_eq!(surge_step(&[("m1", record.clone())], true), SurgeStep::Raise(3));
    assert_eq!(surge_step(&[("m1", record.clone())], false), SurgeStep::Record(None));
    let raised = surge_step(&[("m1", record.clone()), ("md", changed(3))], true);
    assert!(format!("{raised:?}").contains("Running"), "{raised:?}");

    // The failure is stored, so it stands even if the replicas come to match later.
    let failure = recorded(surge_step(&[("m1", record.clone()), ("md", changed(4))], true));
    let failed = surge_step(&[("m1", failure), ("md", changed(3))], true);
    assert!(format!("{failed:?}").contains("Failed(\"something else changed"), "{failed:?}");

    // Another surge, or a shrink, would change the generation.
    let others = [("m2", record), ("m1", marked("annotations", DELETE_FIRST, OURS))];
    assert!(format!("{:?}", surge_step(&others[..1], true)).contains("Idle"));
    assert!(matches!(capi_objects(&others).lineage(&ours()).unwrap().shrinking(), Shrinking::After(_)));
}

#[test]
fn under_on_delete_only_the_oldest_set_surges_and_shrinks() {
    let on_delete = json!({"spec": {"replicas": 3, "rollout": {"strategy": {"type": "OnDelete"}}}});
    for (year, is_ours_oldest) in [(2025, true), (2027, false)] {
        let created = |year: u32| json!({"metadata": {"creationTimestamp": format!("{year}-01-01T00:00:00Z")}});
        let objects = capi_objects(&[
            ("md", on_delete.clone()),
            ("set", created(year)),
            ("old", created(2026)),
            ("old", replicas(1)),
        ]);
        let report = objects.report(&ours());
        assert_eq!((report.surge_blocker.is_none(), report.replacement_blocker()), (is_ours_oldest, None));
        assert_eq!(objects.lineage(&ours()).unwrap().lowering_blocker().is_none(), is_ours_oldest);
    }
}

#[test]
fn a_topology_a_rolling_update_and_the_maximum_keep_a_surge_from_beginning() {
    for (change, expected) in [
        (("md", marked("labels", "topology.cluster.x-k8s.io/owned", "")), "Refused"),
        (("old", replicas(1)), "Refused"),
        (("md", marked("annotations", MAX_SIZE, "2")), "Idle"),
        (("m2", json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}})), "Idle"),
    ] {
        let step = surge_step(&[change], true);
        assert!(format!("{step:?}").contains(expected), "{step:?}");
    }
}
