//! Random nodes, volumes, devices and running pods.

use anyhow::Result;
use fastrand::Rng;
use nodekeep_testkit::{Api, kubernetes_is_at_least};
use serde_json::{Value, json};

use super::pods;
use crate::{objects::node, support::NODES};

pub(super) const NODES_PER_ROUND: usize = 12;
pub(super) const NAMESPACES: [&str; 2] = ["default", "other"];
pub(super) const ZONE: &str = "topology.kubernetes.io/zone";
pub(super) const CLAIMS: usize = 9;
pub(super) const DEVICE_CLAIMS: usize = 2;
const DRIVER: &str = "disk.example.com";
const RUNNING_PODS: usize = 30;

pub(super) fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

pub(super) fn one_in(rng: &mut Rng, chances: u8) -> bool {
    rng.u8(..chances) == 0
}

/// One random cluster. The names of its objects hold its number, so only its nodes and pods need be cleared away.
pub(super) struct Round(usize);

pub(super) async fn create_constants(api: &Api) -> Result<()> {
    api.create_namespace("other").await?;
    api.patch("/api/v1/namespaces/other", &json!({"metadata": {"labels": {"team": "x"}}})).await?;
    api.create("/apis/storage.k8s.io/v1/storageclasses", &json!({"metadata": {"name": "disk"}, "provisioner": DRIVER}))
        .await?;
    let scheduling = json!({"nodeSelector": {"pool": "a"}, "tolerations": [{"key": "t1", "operator": "Exists"}]});
    let class = json!({
        "metadata": {"name": "sandbox"},
        "handler": "x",
        "overhead": {"podFixed": {"cpu": "700m"}},
        "scheduling": scheduling,
    });
    api.create("/apis/node.k8s.io/v1/runtimeclasses", &class).await.map(drop)
}

pub(super) async fn clear(api: &Api) -> Result<()> {
    for namespace in NAMESPACES {
        api.delete(&format!("/api/v1/namespaces/{namespace}/pods")).await?;
    }
    api.delete(NODES).await.map(drop)
}

impl Round {
    pub(super) fn name(&self, what: &str, index: usize) -> String {
        format!("{what}-{}-{index}", self.0)
    }

    pub(super) fn any_node(&self, rng: &mut Rng) -> String {
        self.name("node", rng.usize(..NODES_PER_ROUND))
    }

    pub(super) async fn create(api: &Api, number: usize, rng: &mut Rng) -> Result<Self> {
        let round = Self(number);
        for index in 0..NODES_PER_ROUND {
            round.create_node(api, index, rng).await?;
        }
        for index in 0..CLAIMS {
            round.create_volume(api, index, rng).await?;
        }
        if kubernetes_is_at_least(34) {
            for index in 0..DEVICE_CLAIMS {
                round.create_device_claim(api, index, rng).await?;
            }
        }
        for index in 0..RUNNING_PODS {
            let pod = api.create_pod(&pods::running(&round.name("pod", index), &round, rng)).await?;
            if one_in(rng, 8) {
                let [namespace, name] =
                    ["namespace", "name"].map(|field| pod["metadata"][field].as_str().unwrap_or_default());
                api.delete_within(&format!("/api/v1/namespaces/{namespace}/pods/{name}"), 3600).await?;
            }
        }
        Ok(round)
    }

    async fn create_node(&self, api: &Api, index: usize, rng: &mut Rng) -> Result<()> {
        let name = self.name("node", index);
        let mut labels = json!({"pool": pick(rng, &["a", "a", "b", ""]), "size": pick(rng, &["2", "8", "16", "big"])});
        for (key, values) in [(ZONE, ["z1", "z2", "z3"]), ("rack", ["r1", "r2", "r2"])] {
            if !one_in(rng, 8) {
                labels[key] = pick(rng, &values).into();
            }
        }
        let taints = ["t1", "t2"].map(|key| {
            let taint = json!({
                "key": key,
                "value": pick(rng, &["", "v"]),
                "effect": pick(rng, &["NoSchedule", "NoExecute", "PreferNoSchedule"]),
            });
            one_in(rng, 7).then_some(taint)
        });
        let allocatable = json!({
            "cpu": pick(rng, &["2", "3920m", "8"]),
            "memory": pick(rng, &["3Gi", "8G"]),
            "pods": pick(rng, &["3", "110", "110", "110"]),
            "example.com/gpu": pick(rng, &["0", "1", "4"]),
        });
        let spec = json!({"unschedulable": one_in(rng, 10), "taints": taints.into_iter().flatten().collect::<Value>()});
        api.create(
            NODES,
            &node(&name, json!({"metadata": {"labels": labels}, "spec": spec, "status": {"allocatable": allocatable}})),
        )
        .await?;
        if !one_in(rng, 4) {
            let limit = (!one_in(rng, 5)).then(|| json!({"count": rng.u8(..3)}));
            let drivers = json!([{"name": DRIVER, "nodeID": name, "allocatable": limit}]);
            api.create(
                "/apis/storage.k8s.io/v1/csinodes",
                &json!({"metadata": {"name": name}, "spec": {"drivers": drivers}}),
            )
            .await?;
        }
        Ok(())
    }

    /// The last claim is unbound, and the one before it is ReadWriteOncePod.
    async fn create_volume(&self, api: &Api, index: usize, rng: &mut Rng) -> Result<()> {
        let (name, is_bound) = (self.name("claim", index), index < CLAIMS - 1);
        let modes = [if index == CLAIMS - 2 { "ReadWriteOncePod" } else { "ReadWriteOnce" }];
        let claim = json!({
            "metadata": {
                "name": name,
                "annotations": is_bound.then(|| json!({"pv.kubernetes.io/bind-completed": "yes"})),
            },
            "spec": {
                "accessModes": modes,
                "resources": {"requests": {"storage": "1Gi"}},
                "storageClassName": "disk",
                "volumeName": is_bound.then_some(&name),
            },
        });
        api.create("/api/v1/namespaces/default/persistentvolumeclaims", &claim).await?;
        if !is_bound {
            return Ok(());
        }
        let volume = json!({
            "metadata": {"name": name, "labels": one_in(rng, 5).then(|| json!({ZONE: pick(rng, &["z1", "z2__z3"])}))},
            "spec": {
                "accessModes": modes,
                "capacity": {"storage": "1Gi"},
                "claimRef": {"namespace": "default", "name": name},
                "csi": {"driver": DRIVER, "volumeHandle": self.name("handle", index.max(1))},
                "nodeAffinity": rng.bool().then(|| json!({"required": pods::node_selector(self, rng)})),
            },
        });
        api.create("/api/v1/persistentvolumes", &volume).await?;
        if rng.bool() && kubernetes_is_at_least(32) {
            let spec =
                json!({"attacher": DRIVER, "nodeName": self.any_node(rng), "source": {"persistentVolumeName": name}});
            api.create("/apis/storage.k8s.io/v1/volumeattachments", &json!({"metadata": {"name": name}, "spec": spec}))
                .await?;
        }
        Ok(())
    }

    async fn create_device_claim(&self, api: &Api, index: usize, rng: &mut Rng) -> Result<()> {
        let (name, claims) = (self.name("device", index), "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims");
        let requests = json!([{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]);
        api.create(claims, &json!({"metadata": {"name": name}, "spec": {"devices": {"requests": requests}}})).await?;
        let results = json!([{"request": "gpu", "driver": "gpu.example.com", "pool": "pool", "device": name}]);
        let allocation = json!({
            "devices": {"results": results},
            "nodeSelector": (index > 0 || rng.bool()).then(|| pods::node_selector(self, rng)),
        });
        api.patch(&format!("{claims}/{name}/status"), &json!({"status": {"allocation": allocation}})).await.map(drop)
    }
}
