//! Objects that use every field that we read.

use anyhow::Result;
use nodekeep_testkit::{ControlPlane, kubernetes_is_at_least, reference};
use serde_json::{Value, json};

use crate::{
    objects::{merged, pod},
    support::{NODES, PODS},
};

/// Text that their records must hold, so that both encodings cannot agree by missing a field.
const EXPECTED: &[&str] = &[
    "created: 20",
    "terminating: true, labels: Labels([(\"example.com/capacity-type\", \"spot\")",
    "(\"node.alpha.kubernetes.io/ttl\", \"0\")",
    "taints: [Taint { key: \"k\", value: \"v\", effect: NoExecute }], unschedulable: true, ready: true",
    "provider_id: \"example:///",
    "internal_address: Some(\"10.1.0.1\"), host_ip: Some(10.1.0.1), external_address: Some(\"a.example\")",
    "capacity: Resources([(Cpu, 16000)",
    "allocatable: Resources([(Cpu, 15890)",
    "\"v1.34.3\", os_image: \"Example Linux 2026.01\", kernel_version: \"6.12.40\"",
    "containerd://2.1.4",
    "phase: Running, terminating: true",
    "(\"app\", \"web\")",
    "kind: StatefulSet, name: \"db\"",
    "mirror: true",
    "finished: Some(2100-01-01T00:00:00Z)",
    "key: \"disk\", operator: In([\"ssd\"])",
    "key: \"size\", operator: GreaterThan(4) }]), name: [NotIn([\"b\"])]",
    "key: Some(\"t\"), value: Equal(\"v\"), effect: Some(NoSchedule)",
    "number: 53, protocol: \"UDP\", ip: Some(\"192.0.2.1\")",
    "namespaces: [\"near\"], namespace_selector: Some(Selector([])), topology_key: \"rack\"",
    "topology_key: \"host\"",
    "topology_key: \"zone\", max_skew: 2, min_domains: 3, honors_affinity: false, honors_taints: true",
    "priority: 2000001000, other_scheduler: Some(\"mine\"), gate: Some(\"quota\")",
    "name: \"data\", is_generated: false }, Claim { name: \"picky-scratch\", is_generated: true",
    "nominated_node: Some(\"a\")",
];

/// Returns the text that depends on the version, because an older API server drops the fields that it does not serve.
fn expected_on_this_version() -> &'static [&'static str] {
    if kubernetes_is_at_least(34) {
        return &[
            "requests: Resources([(Cpu, 321), (Memory, 7)]), limits: Resources([(Cpu, 41)])",
            "devices: [Claim { name: \"gpu\", is_generated: false",
        ];
    }
    &["requests: Resources([(Cpu, 321)]), limits: Resources([(Cpu, 41)])"]
}

/// Creates the objects, and returns the text that their records must hold.
pub(super) async fn create(plane: &ControlPlane) -> Result<Vec<&'static str>> {
    let node = json!({
        "metadata": {"name": "a", "finalizers": ["example.com/hold"]},
        "spec": {"unschedulable": true, "taints": [{"key": "k", "value": "v", "effect": "NoExecute"}]},
        "status": {
            "addresses": [
                {"type": "InternalIP", "address": "10.1.0.1"},
                {"type": "ExternalDNS", "address": "a.example"},
            ],
        },
    });
    plane.api.create(NODES, &merged(reference::node(0), node)).await?;
    plane.api.delete(&format!("{NODES}/a")).await?;
    let class = json!({"metadata": {"name": "sandbox"}, "handler": "x", "overhead": {"podFixed": {"cpu": "1m"}}});
    plane.api.create("/apis/node.k8s.io/v1/runtimeclasses", &class).await?;

    let cpu = |request: &str, limit: &str| json!({"requests": {"cpu": request}, "limits": {"cpu": limit}});
    let busy = json!({
        "metadata": {
            "labels": {"app": "web"},
            "finalizers": ["example.com/hold"],
            "ownerReferences": [{
                "apiVersion": "apps/v1",
                "kind": "StatefulSet",
                "name": "db",
                "uid": "1",
                "controller": true,
            }],
        },
        "spec": {
            "runtimeClassName": "sandbox",
            "resources": {"requests": {"memory": "7"}},
            "initContainers": [{"name": "side", "image": "app", "restartPolicy": "Always", "resources": cpu("9", "9")}],
        },
        "status": {
            "phase": "Running",
            "conditions": [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}],
            "initContainerStatuses": [{"name": "side", "image": "app", "resources": cpu("20m", "40m")}],
            "containerStatuses": [{
                "name": "main",
                "image": "app",
                "resources": {},
                "allocatedResources": {"cpu": "300m"},
            }],
        },
    });
    plane.api.create_pod(&pod("busy", "a", "9", busy)).await?;
    plane.api.delete(&format!("{PODS}/busy")).await?;
    let mirror = json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "x", "note": "\"é\n}"}}});
    plane.api.create_pod(&pod("static", "a", "1", mirror)).await?;
    plane.api.create_pod(&pod("waiting", "", "1", json!({"status": {"nominatedNodeName": "a"}}))).await?;

    let exit = json!({"name": "main", "image": "app", "state": {"terminated": {"finishedAt": "2100-01-01T00:00:00Z"}}});
    let done = json!({"status": {"phase": "Succeeded", "containerStatuses": [exit]}});
    plane.api.create_pod(&pod("done", "a", "1", done)).await?;
    plane.api.create_pod(&pod("picky", "", "1", json!({"spec": placement()}))).await?;

    Ok([EXPECTED, expected_on_this_version()].concat())
}

fn placement() -> Value {
    const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
    let selector = json!({"matchLabels": {"a": "b"}, "matchExpressions": [{"key": "c", "operator": "Exists"}]});
    let node_term = json!({
        "matchExpressions": [{"key": "size", "operator": "Gt", "values": ["4"]}],
        "matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["b"]}],
    });
    let claim = json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
    let port = json!({"containerPort": 1, "hostPort": 53, "protocol": "UDP", "hostIP": "192.0.2.1"});
    json!({
        "containers": [{"name": "main", "image": "app", "ports": [port]}],
        "nodeSelector": {"disk": "ssd"},
        "tolerations": [{"key": "t", "operator": "Equal", "value": "v", "effect": "NoSchedule"}],
        "affinity": {
            "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [node_term]}},
            "podAffinity": {
                REQUIRED: [
                    {"labelSelector": selector, "namespaces": ["near"], "namespaceSelector": {}, "topologyKey": "rack"},
                ],
            },
            "podAntiAffinity": {REQUIRED: [{"labelSelector": selector, "topologyKey": "host"}]},
        },
        "topologySpreadConstraints": [{
            "maxSkew": 2,
            "minDomains": 3,
            "topologyKey": "zone",
            "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": selector,
            "nodeAffinityPolicy": "Ignore", "nodeTaintsPolicy": "Honor",
        }],
        "priorityClassName": "system-node-critical",
        "schedulerName": "mine",
        "schedulingGates": [{"name": "quota"}],
        "volumes": [
            {"name": "kept", "persistentVolumeClaim": {"claimName": "data"}},
            {"name": "scratch", "ephemeral": {"volumeClaimTemplate": claim}},
        ],
        "resourceClaims": [{"name": "device", "resourceClaimName": "gpu"}],
    })
}
