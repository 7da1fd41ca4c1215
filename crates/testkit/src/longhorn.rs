//! A stand-in for Longhorn's operator, which cannot run on simulated nodes.
//!
//! Each schedulable node gets an InstanceManager, a pod that it controls, and a PodDisruptionBudget that allows no
//! disruption of that pod. The budget is deleted once the node is cordoned, and a cordoned node gets no new pod.
//! An InstanceManager is never deleted, so a drain cannot count on the owner of an evicted pod going away.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::{Api, ControlPlane};

/// `examples/demo/add-ons/longhorn.yaml` creates a namespace and a PriorityClass with this name.
pub(crate) const NAMESPACE: &str = "demo-longhorn";
const NODE_LABEL: &str = "longhorn.io/node";
const PERIOD: Duration = Duration::from_secs(1);

/// The running stand-in for Longhorn, which stops when it is dropped.
pub struct Longhorn {
    _task: AbortOnDropHandle<()>,
}

impl Longhorn {
    /// Installs the InstanceManager CRD and starts the stand-in. Apply `examples/demo/add-ons/longhorn.yaml` first.
    pub async fn start(plane: &ControlPlane) -> Result<Self> {
        plane.api.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &definition()).await?;
        plane.await_crds().await?;
        plane.api.create_namespace(NAMESPACE).await?;
        let api = plane.api.clone();
        let task = tokio::spawn(async move {
            loop {
                if let Err(error) = reconcile(&api).await {
                    eprintln!("The stand-in for Longhorn failed, and will try again: {error:#}");
                }
                tokio::time::sleep(PERIOD).await;
            }
        });
        Ok(Self { _task: AbortOnDropHandle::new(task) })
    }
}

async fn reconcile(api: &Api) -> Result<()> {
    let budgets = format!("/apis/policy/v1/namespaces/{NAMESPACE}/poddisruptionbudgets");
    let guarded = texts(&api.list(&budgets).await?, "/metadata/labels/longhorn.io~1node");
    let schedulable = texts(&api.list("/api/v1/nodes?fieldSelector=spec.unschedulable=false").await?, "/metadata/name");
    for node in guarded.difference(&schedulable) {
        api.delete(&format!("{budgets}/{}", name_for(node))).await?;
    }
    for node in schedulable.difference(&guarded) {
        let managers = format!("/apis/longhorn.io/v1beta2/namespaces/{NAMESPACE}/instancemanagers");
        let manager = find_or_create(api, &managers, node, &instance_manager(node)).await?;
        let pods = format!("/api/v1/namespaces/{NAMESPACE}/pods");
        let pod = find_or_create(api, &pods, node, &pod(node, &manager)).await?;
        // A pod that is still terminating after an aborted drain must be replaced before it gets a budget.
        if pod.pointer("/metadata/deletionTimestamp").is_none() {
            api.create(&budgets, &budget(node)).await?;
        }
    }
    Ok(())
}

fn texts(objects: &[Value], pointer: &str) -> BTreeSet<String> {
    objects.iter().filter_map(|object| Some(object.pointer(pointer)?.as_str()?.to_owned())).collect()
}

async fn find_or_create(api: &Api, collection: &str, node: &str, object: &Value) -> Result<Value> {
    if let Some(found) = api.find(&format!("{collection}/{}", name_for(node))).await? {
        return Ok(found);
    }
    api.create(collection, object).await
}

/// A node's InstanceManager, pod and PodDisruptionBudget all have this name.
fn name_for(node: &str) -> String {
    format!("instance-manager-{node}")
}

fn labels(node: &str) -> Value {
    json!({"longhorn.io/component": "instance-manager", NODE_LABEL: node})
}

fn definition() -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "metadata": {"name": "instancemanagers.longhorn.io"},
        "spec": {
            "group": "longhorn.io",
            "scope": "Namespaced",
            "names": {"kind": "InstanceManager", "plural": "instancemanagers"},
            "versions": [{"name": "v1beta2", "served": true, "storage": true, "schema": schema}],
        },
    })
}

fn instance_manager(node: &str) -> Value {
    json!({
        "apiVersion": "longhorn.io/v1beta2",
        "kind": "InstanceManager",
        "metadata": {"name": name_for(node), "labels": labels(node)},
        "spec": {"nodeID": node},
    })
}

fn pod(node: &str, manager: &Value) -> Value {
    let owner = json!({
        "apiVersion": manager["apiVersion"],
        "kind": manager["kind"],
        "name": name_for(node),
        "uid": manager.pointer("/metadata/uid"),
        "controller": true,
    });
    let container = json!({
        "name": "instance-manager",
        "image": "registry.example.com/instance-manager:1",
        "resources": {"requests": {"cpu": "480m"}},
        "volumeMounts": [{"name": "data", "mountPath": "/data"}, {"name": "devices", "mountPath": "/host/dev"}],
    });
    json!({
        "metadata": {"name": name_for(node), "labels": labels(node), "ownerReferences": [owner]},
        "spec": {
            "nodeName": node,
            "priorityClassName": NAMESPACE,
            "restartPolicy": "Never",
            "containers": [container],
            "volumes": [
                {"name": "data", "hostPath": {"path": "/var/lib/demo/longhorn"}},
                {"name": "devices", "hostPath": {"path": "/dev"}},
            ],
        },
    })
}

fn budget(node: &str) -> Value {
    json!({
        "metadata": {"name": name_for(node), "labels": labels(node)},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": labels(node)}},
    })
}
