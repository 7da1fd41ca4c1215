//! Random workloads whose replicas share their rules, most of which turn on where other pods are.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::{
    conformance::cluster::{ZONE, one_in, pick},
    objects::pod,
};

pub(super) const APPS: [&str; 3] = ["web", "db", "cache"];
pub(super) const HOST: &str = "kubernetes.io/hostname";
pub(super) const OUR_TAINT: &str = "status-taint.cluster-autoscaler.kubernetes.io/nodekeep-disrupted";
pub(super) const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const AGENT: &str = "agent";

fn owned(kind: &str, app: &str, cpu: &str) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": app, "uid": app, "controller": true});
    pod("", "", cpu, json!({"metadata": {"labels": {"app": app}, "ownerReferences": [owner]}}))
}

fn term(app: &str, topology_key: &str) -> Value {
    json!({"topologyKey": topology_key, "labelSelector": {"matchLabels": {"app": app}}})
}

/// A DaemonSet's pod. It stays on a drained node, where it still counts for the rules of others.
pub(super) fn agent(rng: &mut Rng) -> Value {
    let mut pod = owned("DaemonSet", AGENT, pick(rng, &["0", "500m"]));
    pod["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    if one_in(rng, 8) {
        pod["spec"]["affinity"]["podAntiAffinity"][REQUIRED] = json!([term(pick(rng, &APPS), ZONE)]);
    }
    pod
}

/// The pod of a ReplicaSet.
pub(super) fn template(app: &str, rng: &mut Rng) -> Value {
    let mut pod = owned("ReplicaSet", app, pick(rng, &["100m", "250m", "500m", "1"]));
    let spec = &mut pod["spec"];
    let any_app = |rng: &mut Rng| pick(rng, &[APPS[0], APPS[1], APPS[2], AGENT]);
    if rng.bool() {
        spec["topologySpreadConstraints"] = json!([spread(app, rng)]);
    }
    if one_in(rng, 4) {
        let avoided = if one_in(rng, 3) { any_app(rng) } else { app };
        spec["affinity"]["podAntiAffinity"][REQUIRED] = json!([term(avoided, pick(rng, &[HOST, HOST, HOST, ZONE]))]);
    }
    if one_in(rng, 4) {
        spec["affinity"]["podAffinity"][REQUIRED] = json!([term(any_app(rng), pick(rng, &[HOST, ZONE, ZONE, ZONE]))]);
    }
    if one_in(rng, 8) {
        spec["nodeSelector"] = json!({"pool": "a"});
    }
    if one_in(rng, 12) {
        spec["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": 80}]);
    }
    spec["tolerations"] = match rng.u8(..12) {
        0 | 1 => json!([{"key": "dedicated", "operator": "Exists"}]),
        2 => json!([{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}]),
        3 => json!([{"key": OUR_TAINT, "operator": "Exists"}]),
        4 => json!([{"operator": "Exists"}]),
        _ => Value::Null,
    };
    pod
}

/// A workload with anti-affinity has few replicas, or else it could never move.
pub(super) fn replicas(template: &Value, nodes: usize, rng: &mut Rng) -> usize {
    if template["spec"]["affinity"]["podAntiAffinity"].is_object() {
        return rng.usize(1..nodes);
    }
    rng.usize(1..=nodes + 1)
}

fn spread(app: &str, rng: &mut Rng) -> Value {
    let mut rule = term(app, pick(rng, &[HOST, ZONE]));
    rule["whenUnsatisfiable"] = "DoNotSchedule".into();
    rule["maxSkew"] = if one_in(rng, 4) { 2 } else { 1 }.into();
    rule["nodeTaintsPolicy"] = pick(rng, &["Honor", "Ignore"]).into();
    if one_in(rng, 8) {
        rule["minDomains"] = rng.u8(2..=4).into();
    }
    rule
}

/// Whether a pod has affinity to the DaemonSet's pods.
pub(super) fn needs_agent(pod: &Value) -> bool {
    pod["spec"]["affinity"]["podAffinity"][REQUIRED][0]["labelSelector"]["matchLabels"]["app"] == AGENT
}

/// Which of the rules that the test must exercise a pod has.
pub(super) fn rules_of(pod: &Value) -> impl Iterator<Item = &'static str> {
    let spec = &pod["spec"];
    let taints_policy = &spec["topologySpreadConstraints"][0]["nodeTaintsPolicy"];
    let rules = [
        ("affinity", spec["affinity"]["podAffinity"].is_object()),
        ("anti-affinity", spec["affinity"]["podAntiAffinity"].is_object()),
        ("spread that honours taints", taints_policy == "Honor"),
        ("spread that ignores taints", taints_policy == "Ignore"),
    ];
    rules.into_iter().filter(|(_, is_present)| *is_present).map(|(rule, _)| rule)
}
