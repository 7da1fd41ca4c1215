//! The volumes of new workloads against the real StatefulSet controller and scheduler.
//!
//! The test asks fit about a manifest, and then applies it. It stands in for a CSI driver with zonal volumes. The
//! scheduler must bind as many pods of each workload as fit said, on the same nodes.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use nodekeep_testkit::{ControlPlane, Options, eventually, isolated};
use serde_json::{Value, json};

use super::cluster::ZONE;
use crate::{
    objects::{merged, node},
    plugin::plugin,
    support::{NODES, PODS, contains, has, same},
};

const CLAIMS: &str = "/api/v1/namespaces/default/persistentvolumeclaims";
const CLASSES: &str = "/apis/storage.k8s.io/v1/storageclasses";
const DRIVER: &str = "disk.example.com";
/// Each node can attach two volumes of this driver.
const LIMITED_DRIVER: &str = "limited.example.com";

/// A class that provisions volumes in one zone. Each zone has one node, of the same name.
fn class(name: &str, zone: &str, changes: Value) -> Value {
    let class = json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": name},
        "provisioner": DRIVER,
        "volumeBindingMode": "WaitForFirstConsumer",
        "allowedTopologies": [{"matchLabelExpressions": [{"key": ZONE, "values": [zone]}]}],
    });
    merged(class, changes)
}

fn claim(name: &str, class: Option<&str>) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    json!({"metadata": {"name": name}, "spec": merged(spec, json!({"storageClassName": class}))})
}

fn workload(kind: &str, name: &str, replicas: usize, changes: Value) -> Value {
    let labels = json!({"app": name});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "app"}]}});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": merged(spec, changes)})
}

fn stateful_set(name: &str, replicas: usize, class: Option<&str>) -> Value {
    let spec = json!({"podManagementPolicy": "Parallel", "volumeClaimTemplates": [claim("data", class)]});
    workload("StatefulSet", name, replicas, spec)
}

fn manifest() -> String {
    let with_volume = |name: &str, volume: Value| {
        workload(
            "Deployment",
            name,
            1,
            json!({"template": {"spec": {"volumes": [merged(volume, json!({"name": "v"}))]}}}),
        )
    };
    let template = json!({"spec": claim("", Some("in-b"))["spec"]});
    let objects = [
        class("own", "c", json!({})),
        merged(claim("shared", Some("in-b")), json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim"})),
        stateful_set("default-class", 2, None),
        stateful_set("named-class", 2, Some("in-b")),
        stateful_set("own-class", 1, Some("own")),
        stateful_set("immediate", 1, Some("immediate")),
        stateful_set("limited", 3, Some("limited")),
        stateful_set("resumed", 2, Some("in-b")),
        stateful_set("no-such-zone", 1, Some("nowhere")),
        stateful_set("no-such-class", 1, Some("absent")),
        stateful_set("no-provisioner", 1, Some("local")),
        with_volume("with-claim", json!({"persistentVolumeClaim": {"claimName": "shared"}})),
        with_volume("ephemeral", json!({"ephemeral": {"volumeClaimTemplate": template}})),
    ];
    objects.map(|object| object.to_string()).join("\n")
}

#[test]
fn the_scheduler_binds_new_volumes_where_we_say() -> Result<()> {
    isolated(async {
        // The nodes have no kubelet, and must not become unready for that.
        let node_grace = Some(Duration::from_secs(3600));
        let options = Options { scheduler: true, controller_manager: true, node_grace, ..Options::default() };
        let plane = ControlPlane::start(options).await?;
        create_cluster(&plane).await?;

        let answer = plugin(&plane, "fit -f - -o json", &manifest())?.json()?;
        let items = answer["items"].as_array().context("no items")?;
        let ours: Value =
            items.iter().map(|it| (it["name"].as_str().unwrap_or_default(), it["placements"].clone())).collect();
        let expected = json!({
            "default-class": {"a": 2}, "named-class": {"b": 2}, "own-class": {"c": 1}, "immediate": {"c": 1},
            "limited": {"a": 2}, "resumed": {"b": 1, "c": 1}, "with-claim": {"b": 1}, "ephemeral": {"b": 1},
            "no-such-zone": {}, "no-such-class": {}, "no-provisioner": {},
        });
        same(&ours, &expected)?;
        let pods: u64 = items.iter().filter_map(|item| item["replicas"].as_u64()).sum();
        let limited = items.iter().find(|item| item["name"] == "limited").context("no such item")?;
        has(limited, &json!({"/nodesToAdd/0/count": 1, "/nodesToAdd/0/zone": "a"}))?;

        let anywhere = plugin(&plane, "fit -f -", &stateful_set("db", 3, Some("anywhere")).to_string())?;
        same(anywhere.status, Some(0)).and(contains(&anywhere.out, "default/data-db: its StorageClass binds imm"))?;

        let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": {"pods": "2"}}});
        let capped = plugin(&plane, "fit -f - -o json", &format!("{quota}\n{}", stateful_set("db", 3, None)))?;
        has(&capped.json()?, &json!({"/items/0/replicasThatFit": 2, "/items/0/nodesToAdd": []}))?;

        plane.apply(&manifest()).await?;
        eventually("the scheduler agrees", async || {
            provision(&plane).await?;
            let mut theirs = BTreeMap::<String, BTreeMap<String, u64>>::new();
            let mut decided = 0;
            for pod in plane.api.list(PODS).await? {
                let app = pod["metadata"]["labels"]["app"].as_str().context("no label")?;
                let nodes = theirs.entry(app.into()).or_default();
                if let Some(node) = pod["spec"]["nodeName"].as_str() {
                    *nodes.entry(node.into()).or_default() += 1;
                }
                decided += u64::from(pod["status"]["conditions"][0]["type"] == "PodScheduled");
            }
            same((decided, &json!(theirs)), (pods, &ours))
        })
        .await
    })
}

async fn create_cluster(plane: &ControlPlane) -> Result<()> {
    for name in ["a", "b", "c"] {
        plane.api.create(NODES, &node(name, json!({"metadata": {"labels": {ZONE: name}}}))).await?;
        let driver = json!({"name": LIMITED_DRIVER, "nodeID": name, "allocatable": {"count": 2}});
        let csi_node = json!({"metadata": {"name": name}, "spec": {"drivers": [driver]}});
        plane.api.create("/apis/storage.k8s.io/v1/csinodes", &csi_node).await?;
    }
    let default = json!({"metadata": {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}});
    for class in [
        class("in-a", "a", default),
        class("in-b", "b", json!({})),
        class("in-c", "c", json!({})),
        class("nowhere", "z", json!({})),
        class("immediate", "c", json!({"volumeBindingMode": "Immediate"})),
        class("anywhere", "", json!({"volumeBindingMode": "Immediate", "allowedTopologies": null})),
        class("limited", "a", json!({"provisioner": LIMITED_DRIVER})),
        class("local", "a", json!({"provisioner": "kubernetes.io/no-provisioner"})),
    ] {
        plane.api.create(CLASSES, &class).await?;
    }
    // The second pod of `resumed` takes over this claim, which is still waiting for its first pod.
    plane.api.create(CLAIMS, &claim("data-resumed-1", Some("in-c"))).await?;
    eventually("the nodes are untainted", async || {
        plane.api.list(NODES).await?.iter().try_for_each(|node| has(node, &json!({"/spec/taints": null})))
    })
    .await
}

/// Creates a volume for each claim that Kubernetes has handed to a driver, in the zone of the node that the scheduler
/// has selected. A claim that is bound immediately has no such node, and gets the first zone that its class allows.
async fn provision(plane: &ControlPlane) -> Result<()> {
    for claim in plane.api.list(CLAIMS).await? {
        let metadata = &claim["metadata"];
        let Some(driver) = metadata["annotations"]["volume.kubernetes.io/storage-provisioner"].as_str() else {
            continue;
        };
        let name = metadata["name"].as_str().context("no name")?;
        if plane.api.find(&format!("/api/v1/persistentvolumes/{name}")).await?.is_some() {
            continue;
        }
        let class_name = claim["spec"]["storageClassName"].as_str().context("no class")?;
        let class = plane.api.get(&format!("{CLASSES}/{class_name}")).await?;
        let first_allowed = &class["allowedTopologies"][0]["matchLabelExpressions"][0]["values"][0];
        let zone = metadata["annotations"].get("volume.kubernetes.io/selected-node").unwrap_or(first_allowed);
        let term = json!({"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]});
        let spec = json!({
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "1Gi"},
            "storageClassName": class_name,
            "claimRef": {"namespace": "default", "name": name, "uid": metadata["uid"]},
            "csi": {"driver": driver, "volumeHandle": name},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
        });
        plane.api.create("/api/v1/persistentvolumes", &json!({"metadata": {"name": name}, "spec": spec})).await?;
    }
    Ok(())
}
