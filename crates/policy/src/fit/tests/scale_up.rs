//! Which nodes are added for the pods that do not fit.

use super::*;

fn workload(view: &WhatIf<'_>, cpu: &str, replicas: Replicas, mut spec: Value) -> Workload {
    spec["containers"] = json!([{"resources": {"requests": {"cpu": cpu}}}]);
    Workload::admit(manifest(web("", spec), replicas), view).unwrap()
}

/// The nodes to add for each workload, and then for all of them.
fn nodes_to_add(fleet: &Fleet, workloads: &[(&str, Replicas, Value)]) -> Vec<String> {
    let mut view = WhatIf::new(fleet, &[], |_| false);
    let workloads: Vec<_> =
        workloads.iter().map(|(cpu, replicas, spec)| workload(&view, cpu, *replicas, spec.clone())).collect();
    let scale_up = ScaleUp::new(&view, &workloads);
    let describe = |nodes: &[NodesToAdd]| {
        nodes.iter().map(|nodes| format!("{} {}", nodes.count, nodes.like)).collect::<Vec<_>>().join(", ")
    };
    let outcomes = scale_up.annotate(view.place_all(&workloads, Detail::OnFailure));
    let mut answers: Vec<_> = outcomes.map(|outcome| describe(&outcome.nodes_to_add)).collect();
    answers.push(describe(scale_up.total()));
    answers
}

fn pods(cpu: &str, count: u32) -> (&str, Replicas, Value) {
    (cpu, Replicas::Count(count), json!({}))
}

#[test]
fn a_new_node_runs_the_daemon_sets_of_the_cluster_and_of_the_manifest() {
    let agent =
        json!({"metadata": {"ownerReferences": [{"apiVersion": "apps/v1", "kind": "DaemonSet", "controller": true}]}});
    let bare = fleet([zoned("n1", "a"), zoned("n2", "a")]);
    assert_eq!(nodes_to_add(&bare, &[pods("1", 20)]), ["3 n1", "3 n1"]);

    let with_agent = fleet([zoned("n1", "a"), zoned("n2", "a"), pod("agent", "n2", agent)]);
    assert_eq!(nodes_to_add(&with_agent, &[pods("1", 19)]), ["4 n2", "4 n2"]);
    let daemon_set = ("1", Replicas::PerNode, json!({}));
    assert_eq!(nodes_to_add(&with_agent, &[daemon_set, pods("1", 17)]), ["", "6 n2", "6 n2"]);
    assert_eq!(nodes_to_add(&with_agent, &[pods("4", 2)]), ["", ""]);
}

#[test]
fn workloads_share_new_nodes_and_one_that_none_helps_adds_none() {
    let fleet = fleet([zoned("n1", "a")]);
    let answers = nodes_to_add(&fleet, &[pods("4", 1), pods("1", 2), pods("5", 1), pods("1", 1)]);
    assert_eq!(answers, ["", "1 n1", "", "1 n1", "1 n1"]);
    let one_per_zone = ("1", Replicas::Count(2), avoiding("zone", &Value::Null));
    let full = crate::testing::fleet([
        zoned("n1", "a"),
        pod(
            "p",
            "n1",
            json!({"spec": {"containers": [
                {"resources": {"requests": {"cpu": "4"}}}
            ]}}),
        ),
    ]);
    assert_eq!(nodes_to_add(&full, &[one_per_zone]), ["", ""]);
}

#[test]
fn the_shape_is_the_smallest_of_those_that_need_the_fewest_nodes() {
    let large = json!({"status": {"allocatable": {"cpu": "16", "pods": "110"}}, "spec": {"unschedulable": true}});
    let tainted = merged(large.clone(), json!({"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}}));
    let fleet = fleet([node("gpu", tainted), node("large", large), node("small", json!({}))]);
    assert_eq!(nodes_to_add(&fleet, &[pods("1", 6)]), ["1 small", "1 small"]);
    assert_eq!(nodes_to_add(&fleet, &[pods("1", 34)]), ["2 large", "2 large"]);
}

#[test]
fn new_nodes_follow_spread_and_anti_affinity() {
    let fleet = fleet([zoned("a1", "a"), zoned("b1", "b")]);
    assert_eq!(nodes_to_add(&fleet, &[("1", Replicas::Count(12), spread())])[1], "1 a1, 1 b1");
    assert_eq!(nodes_to_add(&fleet, &[("1", Replicas::Count(5), avoiding("host", &Value::Null))])[1], "3 a1");
    let pinned = json!({"nodeSelector": {"host": "a1"}});
    assert_eq!(nodes_to_add(&fleet, &[("1", Replicas::Count(5), pinned)])[1], "");
}
