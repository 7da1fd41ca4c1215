//! The pods of an unreachable node that Kubernetes does not replace by itself.

use super::*;

/// Where each evicted pod goes in an outage of node `a1`, and then the subjects of `not_counted`.
fn outage(pod: Value) -> Vec<String> {
    let fleet = fleet([zoned("a1", "a"), zoned("a2", "a"), pod]);
    let mut view = WhatIf::new(&fleet, &[], |_| false).with_outage(&"host=a1".parse().unwrap()).unwrap();
    let workloads = view.workloads_in_outage(None).unwrap();
    let outcomes = view.place_all(&workloads, Detail::OnFailure);
    let mut lines: Vec<_> = outcomes.map(|outcome| format!("{:?}", outcome.placements)).collect();
    lines.extend(view.not_counted.iter().map(NotCounted::subject));
    lines
}

#[test]
fn a_stateful_set_replaces_its_pod_only_once_the_old_one_is_gone() {
    let apart = web("a1", avoiding("zone", &Value::Null));
    assert_eq!(outage(apart.clone()), ["{}"]);
    let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "controller": true});
    let stateful = merged(apart, json!({"metadata": {"ownerReferences": [owner]}}));
    assert_eq!(outage(stateful), [r#"{"a2": 1}"#, "StatefulSet ns/db"]);
}

#[test]
fn a_pod_that_tolerates_the_outage_without_a_time_limit_is_not_replaced() {
    let tolerating = |seconds: Value| {
        let toleration = json!({"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds});
        web("a1", json!({"tolerations": [toleration]}))
    };
    assert_eq!(outage(tolerating(json!(300))), [r#"{"a2": 1}"#]);
    assert_eq!(outage(tolerating(Value::Null)), ["Pod ns/web-a1"]);
}

#[test]
fn no_new_pod_goes_to_an_unreachable_node() {
    let fleet = fleet([zoned("a1", "a"), zoned("b1", "b")]);
    let mut view = WhatIf::new(&fleet, &[], |_| false).with_outage(&"zone=a".parse().unwrap()).unwrap();
    let tolerant = web("", json!({"tolerations": [{"operator": "Exists"}]}));
    let outcome = place(&mut view, tolerant.clone(), Replicas::Count(1));
    assert_eq!(outcome.summary, "1 of 2 nodes fit: 1 is unreachable");
    assert_eq!(place(&mut view, tolerant, Replicas::PerNode).replicas, 1);
}
