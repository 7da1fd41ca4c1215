//! The reference fleet: nodes and pods of the size and variety that production clusters hold.
//!
//! Pod `i` runs on node `i / 30`. Everything is derived from those numbers, so every run sees the same fleet.

use std::fmt::Display;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// The number of pods on each node.
pub const PODS_PER_NODE: usize = 30;

const NAMESPACES: usize = 50;
const WORKLOADS: usize = 3000;
const WHEN: &str = "2026-01-05T10:00:00Z";
/// The first pods of each node belong to these DaemonSets.
const AGENTS: [&str; 3] = ["cni", "proxy", "logs"];

/// Returns `digits` hex digits that depend only on `what` and `which`.
fn digest(what: &str, which: impl Display, digits: usize) -> String {
    let hash = Sha256::digest(format!("('{what}', {which})"));
    hash.iter()
        .flat_map(|byte| [byte >> 4, byte & 15])
        .filter_map(|digit| char::from_digit(digit.into(), 16))
        .take(digits)
        .collect()
}

fn uid(what: &str, which: impl Display) -> String {
    let mut uid = digest(what, which, 32);
    [20, 16, 12, 8].into_iter().for_each(|place| uid.insert(place, '-'));
    uid
}

/// The name of node `n`.
pub fn node_name(n: usize) -> String {
    format!("node-{n:05}")
}

fn node_ip(n: usize) -> String {
    format!("10.1.{}.{}", n / 250, n % 250 + 1)
}

/// Every namespace that holds pods.
pub fn namespaces() -> impl Iterator<Item = String> {
    (0..NAMESPACES).map(|team| format!("team-{team}")).chain(["kube-system".into()])
}

/// Returns the Node object of node `n`.
pub fn node(n: usize) -> Value {
    let (shape, cpu, gib) = match n % 4 {
        0 => ("m7i.4xlarge", 16, 64),
        1 => ("c7i.8xlarge", 32, 64),
        2 => ("r7i.4xlarge", 16, 128),
        _ => ("m7i.8xlarge", 32, 128),
    };
    let name = node_name(n);
    let instance = format!("i-{}", digest("instance", n, 17));
    let zone = format!("eu-west-1{}", "abc".chars().nth(n % 3).unwrap_or_default());
    let conditions = [
        ("MemoryPressure", "False", "KubeletHasSufficientMemory"),
        ("DiskPressure", "False", "KubeletHasNoDiskPressure"),
        ("PIDPressure", "False", "KubeletHasSufficientPID"),
        ("Ready", "True", "KubeletReady"),
    ];
    let conditions = conditions.map(|(kind, status, reason)| {
        json!({"type": kind, "status": status, "reason": reason, "message": format!("kubelet reports {reason}"),
               "lastHeartbeatTime": WHEN, "lastTransitionTime": WHEN})
    });
    let images = (n % 7..n % 7 + 25).map(|k| {
        let image = format!("registry.example.com/app-{k}");
        json!({
            "names": [format!("{image}@sha256:{}", digest("image", k, 64)), format!("{image}:1.{k}.0")],
            "sizeBytes": 40_000_000 + k,
        })
    });
    json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {
                "kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64",
                "node.kubernetes.io/instance-type": shape, "topology.kubernetes.io/region": "eu-west-1",
                "topology.kubernetes.io/zone": zone, "example.com/pool": format!("pool-{}", n % 10),
                "example.com/image": "base-2026.01",
                "example.com/capacity-type": if n.is_multiple_of(5) { "spot" } else { "on-demand" },
            },
            "annotations": {
                "node.alpha.kubernetes.io/ttl": "0", "volumes.kubernetes.io/controller-managed-attach-detach": "true",
                "csi.volume.kubernetes.io/nodeid": json!({"disk.csi.example.com": instance}).to_string(),
            },
        },
        "spec": {"providerID": format!("example:///{zone}/{instance}")},
        "status": {
            "capacity": {"cpu": cpu.to_string(), "memory": format!("{}Ki", gib << 20), "pods": "110",
                         "ephemeral-storage": "104845292Ki"},
            "allocatable": {"cpu": format!("{}m", cpu * 1000 - 110), "memory": format!("{}Ki", (gib - 3) << 20),
                            "pods": "110", "ephemeral-storage": "95551679124"},
            "addresses": [
                {"type": "InternalIP", "address": node_ip(n)},
                {"type": "InternalDNS", "address": format!("{name}.example.internal")},
                {"type": "Hostname", "address": name},
            ],
            "conditions": conditions,
            "nodeInfo": {
                "kubeletVersion": "v1.34.3", "kernelVersion": "6.12.40", "osImage": "Example Linux 2026.01",
                "operatingSystem": "linux", "architecture": "amd64", "containerRuntimeVersion": "containerd://2.1.4",
                "machineID": digest("machine", n, 32), "systemUUID": uid("system", n), "bootID": uid("boot", n),
            },
            "images": images.collect::<Value>(),
        },
    })
}

/// Returns the spec and the status of one container of pod `i`.
fn container(i: usize, name: &str, app: &str, cpu: usize, mib: usize) -> (Value, Value) {
    let image = format!("registry.example.com/{app}-{name}:1.4.2");
    let requests = json!({"cpu": format!("{cpu}m"), "memory": format!("{mib}Mi")});
    let resources = json!({"requests": requests, "limits": {"memory": format!("{}Mi", mib * 2)}});
    let probe = json!({"httpGet": {"path": "/healthz", "port": 8080}, "periodSeconds": 10});
    let settings =
        (0..8).map(|k| json!({"name": format!("SETTING_{k}"), "value": format!("{app}-{}", digest(app, k, 20))}));
    let spec = json!({
        "name": name, "image": image, "env": settings.collect::<Value>(), "resources": resources,
        "readinessProbe": probe, "livenessProbe": probe,
        "volumeMounts": [{"name": "config", "mountPath": "/etc/app", "readOnly": true}],
    });
    let status = json!({
        "name": name, "image": image, "imageID": format!("{image}@sha256:{}", digest("image", &image, 64)),
        "containerID": format!("containerd://{}", digest(name, i, 64)),
        "ready": true,
        "started": true,
        "restartCount": 0,
        "state": {"running": {"startedAt": WHEN}}, "resources": resources, "allocatedResources": requests,
    });
    (spec, status)
}

/// Returns the Pod object of pod `i`, with its status.
pub fn pod(i: usize) -> Value {
    let n = i / PODS_PER_NODE;
    let agent = AGENTS.get(i % PODS_PER_NODE);
    let workload = usize::from_str_radix(&digest("workload", i, 6), 16).unwrap_or_default() % WORKLOADS;
    let app = agent.map_or_else(|| format!("app-{workload}"), |agent| (*agent).into());
    let revision = digest("revision", &app, 10);
    let (owner_kind, owner, namespace, part_of) = match agent {
        Some(_) => ("DaemonSet", app.clone(), "kube-system".into(), "platform".into()),
        None => (
            "ReplicaSet",
            format!("{app}-{revision}"),
            format!("team-{}", workload % NAMESPACES),
            format!("shop-{}", workload % 40),
        ),
    };
    let (cpu, mib) = if agent.is_some() { (50, 128) } else { (100 + workload % 5 * 100, 256 << (workload % 3)) };
    let mesh = if agent.is_none() && workload % 2 == 1 { Some(container(i, "mesh", &app, 50, 64)) } else { None };
    let (containers, statuses): (Vec<_>, Vec<_>) =
        [container(i, "main", &app, cpu, mib)].into_iter().chain(mesh).unzip();

    let replicas = json!({"matchLabels": {"app.kubernetes.io/name": app}});
    let placement = match (agent, workload % 10) {
        (Some(_), _) => Some(("tolerations", json!([{"operator": "Exists"}]))),
        (None, 0) => Some((
            "topologySpreadConstraints",
            json!([{"maxSkew": 5, "topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "DoNotSchedule",
                    "labelSelector": replicas}]),
        )),
        (None, 1) => Some((
            "affinity",
            json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [
                {"topologyKey": "kubernetes.io/hostname", "labelSelector": replicas}]}}),
        )),
        (None, _) => None,
    };
    let volumes = json!([{"name": "config", "configMap": {"name": app}}]);
    let spec = [("nodeName", node_name(n).into()), ("containers", containers.into()), ("volumes", volumes)];
    let conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"];
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {
            "name": format!("{owner}-{i:06x}"), "generateName": format!("{owner}-"), "namespace": namespace,
            "labels": {"app.kubernetes.io/name": app, "app.kubernetes.io/part-of": part_of,
                       "app.kubernetes.io/version": "1.4.2", "pod-template-hash": revision},
            "annotations": {"prometheus.io/scrape": "true", "checksum/config": digest("config", &app, 64)},
            "ownerReferences": [
                {
                    "apiVersion": "apps/v1",
                    "kind": owner_kind,
                    "name": owner,
                    "uid": uid("owner", &owner),
                    "controller": true,
                },
            ],
        },
        "spec": spec.into_iter().chain(placement).collect::<Value>(),
        "status": {
            "phase": "Running", "hostIP": node_ip(n), "startTime": WHEN, "containerStatuses": statuses,
            "podIP": format!("10.{}.{}.{}", 128 + (i >> 16), i >> 8 & 255, i & 255),
            "conditions": conditions.map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": WHEN})),
        },
    })
}
