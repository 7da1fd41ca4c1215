//! A stand-in for Cluster API's controllers, with one MachineDeployment `workers` and its MachineSet of that name.

use anyhow::{Context, Result};
use nodekeep_testkit::{Api, ControlPlane};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    objects::{merged, node},
    support::NODES,
};

pub(super) fn path(plural: &str, name: &str) -> String {
    format!("/apis/cluster.x-k8s.io/v1beta2/namespaces/default/{plural}/{name}").trim_end_matches('/').into()
}

pub(super) struct Management {
    pub(super) api: Api,
    workload: Api,
    made: Mutex<usize>,
    /// The Machines that have gone, in order.
    pub(super) deleted: Mutex<Vec<String>>,
}

fn object(kind: &str, name: &str, owner: Option<&Value>, spec: Value) -> Value {
    let owners = owner.iter().map(|owner| {
        let (kind, uid) = (&owner["kind"], &owner["metadata"]["uid"]);
        json!({"apiVersion": owner["apiVersion"], "kind": kind, "name": "workers", "uid": uid, "controller": true})
    });
    let metadata = json!({"name": name, "ownerReferences": owners.collect::<Value>()});
    let spec = merged(json!({"clusterName": "workers"}), spec);
    json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": kind, "metadata": metadata, "spec": spec})
}

fn crd(kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let scale = json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"});
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version =
        json!({"name": "v1beta2", "served": true, "storage": true, "schema": schema, "subresources": {"scale": scale}});
    json!({
        "metadata": {"name": format!("{plural}.cluster.x-k8s.io")},
        "spec": {
            "group": "cluster.x-k8s.io",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [version],
        },
    })
}

impl Management {
    /// The Machines are `m0` and on, and each has a node of its name in `workload`.
    pub(super) async fn install(plane: &ControlPlane, workload: &Api, replicas: usize) -> Result<Self> {
        for kind in ["Cluster", "MachineDeployment", "MachineSet", "Machine"] {
            plane.api.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &crd(kind)).await?;
        }
        plane.await_crds().await?;
        let (api, size) = (plane.api.clone(), json!({"replicas": replicas}));
        api.create(&path("clusters", ""), &object("Cluster", "workers", None, json!({}))).await?;
        let spec = merged(size.clone(), json!({"rollout": {"strategy": {"type": "OnDelete"}}}));
        let deployment =
            api.create(&path("machinedeployments", ""), &object("MachineDeployment", "workers", None, spec)).await?;
        api.create(&path("machinesets", ""), &object("MachineSet", "workers", Some(&deployment), size)).await?;
        let management = Self { api, workload: workload.clone(), made: Mutex::new(0), deleted: Mutex::default() };
        for _ in 0..replicas {
            management.step().await?;
        }
        Ok(management)
    }

    /// A MachineSet counts its deleting Machines. When it shrinks, a marked one goes before the first by name.
    pub(super) async fn step(&self) -> Result<()> {
        let replicas = self.api.get(&path("machinedeployments", "workers")).await?["spec"]["replicas"].take();
        let set = self.api.patch(&path("machinesets", "workers"), &json!({"spec": {"replicas": replicas}})).await?;
        let mut machines = self.api.list(&path("machines", "")).await?;
        machines.sort_by_key(|machine| {
            let metadata = &machine["metadata"];
            (
                metadata["deletionTimestamp"].is_null(),
                metadata["annotations"]["cluster.x-k8s.io/delete-machine"].is_null(),
            )
        });
        let first = machines.first().and_then(|machine| machine["metadata"]["name"].as_str()).unwrap_or_default();
        let wanted = replicas.as_u64().context("no replicas")? as usize;
        if machines.first().is_some_and(|machine| !machine["metadata"]["deletionTimestamp"].is_null()) {
            self.workload.delete(&format!("{NODES}/{first}")).await?;
            self.api.patch(&path("machines", first), &json!({"metadata": {"finalizers": null}})).await?;
            self.deleted.lock().push(first.into());
        } else if machines.len() > wanted {
            self.api.delete(&path("machines", first)).await?;
        } else if machines.len() < wanted {
            self.boot(&set).await?;
        }
        Ok(())
    }

    async fn boot(&self, set: &Value) -> Result<()> {
        let name = {
            let made = &mut *self.made.lock();
            format!("m{}", std::mem::replace(made, *made + 1))
        };
        let id = json!({"providerID": format!("test://{name}")});
        let more =
            json!({"metadata": {"finalizers": ["machine.cluster.x-k8s.io"]}, "status": {"nodeRef": {"name": name}}});
        self.api.create(&path("machines", ""), &merged(object("Machine", &name, Some(set), id.clone()), more)).await?;
        let annotations = json!({"cluster.x-k8s.io/machine": name, "cluster.x-k8s.io/cluster-namespace": "default"});
        self.workload
            .create(NODES, &node(&name, json!({"metadata": {"annotations": annotations}, "spec": id})))
            .await
            .map(drop)
    }
}
