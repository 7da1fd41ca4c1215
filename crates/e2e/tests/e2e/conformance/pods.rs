//! Random pods that mix all the filters.

use fastrand::Rng;
use nodekeep_testkit::kubernetes_is_at_least;
use serde_json::{Value, json};

use super::cluster::{CLAIMS, DEVICE_CLAIMS, Round, ZONE, one_in, pick};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const APPS: [&str; 4] = ["web", "db", "cache", "rare"];
const TOPOLOGY_KEYS: [&str; 4] = [ZONE, "rack", "kubernetes.io/hostname", "kubernetes.io/hostname"];

fn some(rng: &mut Rng, most: usize, mut make: impl FnMut(&mut Rng) -> Value) -> Value {
    (0..rng.usize(1..=most)).map(|_| make(rng)).collect()
}

pub(super) fn node_selector(round: &Round, rng: &mut Rng) -> Value {
    let expression = |rng: &mut Rng| match rng.u8(..7) {
        0 => json!({"key": ZONE, "operator": "In", "values": ["z1", "z2"]}),
        1 => json!({"key": ZONE, "operator": "NotIn", "values": ["z1"]}),
        2 => json!({"key": "rack", "operator": pick(rng, &["Exists", "Exists", "DoesNotExist"])}),
        3 => json!({"key": "pool", "operator": "In", "values": ["", "a"]}),
        _ => json!({"key": "size", "operator": pick(rng, &["Gt", "Lt"]), "values": [pick(rng, &["2", "8", "9"])]}),
    };
    let term = |rng: &mut Rng| match rng.u8(..10) {
        0 => json!({}),
        1 | 2 => {
            json!({
                "matchFields": [{
                    "key": "metadata.name",
                    "operator": pick(rng, &["In", "NotIn"]),
                    "values": [round.any_node(rng)],
                }],
            })
        }
        _ => json!({"matchExpressions": some(rng, 2, expression)}),
    };
    json!({"nodeSelectorTerms": some(rng, 2, term)})
}

fn with_selector(mut rule: Value, rng: &mut Rng) -> Value {
    rule["topologyKey"] = pick(rng, &TOPOLOGY_KEYS).into();
    rule["labelSelector"] = match rng.u8(..12) {
        0 => return rule,
        1 => json!({}),
        2 | 3 => {
            json!({
                "matchExpressions": [{"key": "app", "operator": pick(rng, &["In", "NotIn"]), "values": ["web", "db"]}],
            })
        }
        _ => json!({"matchLabels": {"app": pick(rng, &APPS)}}),
    };
    if one_in(rng, 4) {
        let field = if rule.get("maxSkew").is_none() && rng.bool() { "mismatchLabelKeys" } else { "matchLabelKeys" };
        rule[field] = json!(["revision"]);
    }
    rule
}

fn affinity_term(rng: &mut Rng) -> Value {
    let scope = match rng.u8(..8) {
        0 => json!({"namespaces": ["other"]}),
        1 => json!({"namespaceSelector": {}}),
        2 => {
            json!({
                "namespaceSelector": {"matchLabels": {"team": "x"}},
                "namespaces": rng.bool().then_some(["default"]),
            })
        }
        _ => json!({}),
    };
    with_selector(scope, rng)
}

/// Each key once, which the API server insists on.
fn spread(rng: &mut Rng) -> Value {
    let constraint = |rng: &mut Rng| {
        let is_hard = !one_in(rng, 6);
        let rule = json!({
            "maxSkew": rng.u8(1..3), "whenUnsatisfiable": if is_hard { "DoNotSchedule" } else { "ScheduleAnyway" },
            "minDomains": (is_hard && one_in(rng, 3)).then(|| rng.u8(1..6)),
            "nodeAffinityPolicy": rng.bool().then(|| pick(rng, &["Honor", "Ignore"])),
            "nodeTaintsPolicy": rng.bool().then(|| pick(rng, &["Honor", "Ignore"])),
        });
        with_selector(rule, rng)
    };
    let mut constraints = vec![constraint(rng), constraint(rng)];
    constraints.truncate(rng.usize(1..=2));
    constraints.dedup_by_key(|constraint| constraint["topologyKey"].clone());
    constraints.into()
}

fn container(name: &str, port_chances: u8, rng: &mut Rng) -> Value {
    let mut amounts =
        json!({"cpu": pick(rng, &["0", "100m", "0.25", "500m", "1"]), "memory": pick(rng, &["0", "256Mi", "1G"])});
    let side = pick(rng, &["requests", "limits"]);
    if side == "limits" && one_in(rng, 6) {
        amounts["example.com/gpu"] = "1".into();
    }
    let port = json!([{
        "containerPort": 80, "hostPort": 80, "protocol": one_in(rng, 4).then_some("UDP"),
        "hostIP": rng.bool().then(|| pick(rng, &["0.0.0.0", "192.0.2.1", "192.0.2.2", "::"])),
    }]);
    json!({
        "name": name,
        "image": "app",
        "resources": {side: amounts},
        "ports": one_in(rng, port_chances).then_some(port),
    })
}

/// What running pods and probes both have.
fn base(name: &str, round: &Round, rng: &mut Rng) -> Value {
    let namespace = pick(rng, &["default", "default", "default", "other"]);
    let app = if one_in(rng, 20) { "rare" } else { pick(rng, &APPS[..3]) };
    let mut spec = json!({"containers": [container("main", 4, rng)]});
    if one_in(rng, 4) {
        // Two containers that run together may not name the same port.
        let is_sidecar = rng.bool();
        let has_port = spec["containers"][0]["ports"].is_array();
        let mut init = container("init", 2, rng);
        init["restartPolicy"] = json!(is_sidecar.then_some("Always"));
        // The scheduler counts the host ports of a sidecar only since 1.34. We always do, because they would clash.
        let is_port_ignored = is_sidecar && !kubernetes_is_at_least(34);
        init["ports"] = if has_port || is_port_ignored { Value::Null } else { init["ports"].take() };
        spec["initContainers"] = json!([init]);
    }
    if namespace == "default" && one_in(rng, 3) {
        // The exclusive claim is the likeliest, and now and then one does not exist.
        let index = |rng: &mut Rng| if one_in(rng, 5) { CLAIMS - 2 } else { rng.usize(..=CLAIMS) };
        let volumes = (0..rng.u8(1..3)).map(|number| {
            json!({
                "name": format!("v{number}"),
                "persistentVolumeClaim": {"claimName": round.name("claim", index(rng))},
            })
        });
        spec["volumes"] = volumes.collect();
    }
    if one_in(rng, 6) {
        spec["affinity"]["podAntiAffinity"][REQUIRED] = some(rng, 2, affinity_term);
    }
    let mut labels = json!({"app": app});
    if !one_in(rng, 4) {
        labels["revision"] = pick(rng, &["1", "2"]).into();
    }
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"namespace": namespace, "name": name, "labels": labels},
        "spec": spec,
    })
}

pub(super) fn running(name: &str, round: &Round, rng: &mut Rng) -> Value {
    let mut pod = base(name, round, rng);
    pod["spec"]["nodeName"] = round.any_node(rng).into();
    if one_in(rng, 10) {
        pod["status"] = json!({"phase": "Succeeded"});
    }
    pod
}

pub(super) fn probe(name: &str, round: &Round, rng: &mut Rng) -> Value {
    let mut pod = base(name, round, rng);
    let toleration = |rng: &mut Rng| match rng.u8(..6) {
        0 => json!({"operator": "Exists"}),
        1 => json!({"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}),
        2 => json!({"key": pick(rng, &["t1", "t2"]), "value": pick(rng, &["", "v"])}),
        _ => {
            json!({
                "key": pick(rng, &["t1", "t2"]),
                "operator": "Exists",
                "effect": pick(rng, &["", "NoSchedule", "NoExecute"]),
            })
        }
    };
    let is_default = pod["metadata"]["namespace"] == "default";
    let spec = &mut pod["spec"];
    spec["tolerations"] = json!(rng.bool().then(|| some(rng, 3, toleration)));
    spec["topologySpreadConstraints"] = json!(one_in(rng, 3).then(|| spread(rng)));
    spec["affinity"]["nodeAffinity"][REQUIRED] = json!(one_in(rng, 5).then(|| node_selector(round, rng)));
    spec["affinity"]["podAffinity"][REQUIRED] = json!(one_in(rng, 5).then(|| some(rng, 2, affinity_term)));
    match rng.u8(..16) {
        0 => spec["runtimeClassName"] = "sandbox".into(),
        1 => spec["nodeSelector"] = json!({"pool": pick(rng, &["a", ""])}),
        2..=6 if !kubernetes_is_at_least(34) => {}
        2 => spec["resources"] = json!({"limits": {"cpu": "3"}}),
        3 => spec["resources"] = json!({"requests": {"memory": "4Gi"}}),
        4..=6 if is_default => {
            spec["resourceClaims"] =
                json!([{"name": "gpu", "resourceClaimName": round.name("device", rng.usize(..DEVICE_CLAIMS))}])
        }
        7 if spec.get("initContainers").is_none() => {
            spec["hostNetwork"] = true.into();
            spec["containers"][0]["ports"] = json!([{"containerPort": 80}]);
        }
        _ => {}
    }
    pod
}
