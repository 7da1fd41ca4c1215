//! `drain.replaceFirst`, under the real scheduler and controller manager.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use nodekeep_testkit::{Controller, Options, Profile, Program, Tool, binaries, eventually, isolated, nodes_take_pods};
use serde_json::{Value, json};

use super::{history::records, policy, providers::crash_until, record};
use crate::{
    objects::{custom, merged},
    plugin::plugin,
    referee::{is_serving, watch},
    support::{NAMESPACE, NODES, OURS, PODS, Rig, contains, has, same},
};

const DEPLOYMENT: &str = "/apis/apps/v1/namespaces/default/deployments/web";
const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";
const DETACHED: &str = "/metadata/annotations/nodekeep.dev~1detached-from";
const START_TIME: &str = "nodekeep.dev/start-time";

/// Three simulated nodes with the Deployment `web`: one replica, a Service, an HPA, and a budget that needs that replica.
pub(super) struct Scene {
    pub(super) rig: Rig,
    _simulator: Controller,
}

impl Scene {
    pub(super) async fn new(values: Value) -> Result<Self> {
        let options = Options { scheduler: true, controller_manager: true, ..Options::default() };
        let rig = Rig::with_values(Program::Disruption, options, &values).await?;
        rig.install_crd("simulatednodegroups").await?;
        let group = json!({"replicas": 3, "bootTime": "1s", "template": {"labels": {"pool": "a"}}});
        rig.api.create(&format!("{OURS}/simulatednodegroups"), &custom("SimulatedNodeGroup", "n", group)).await?;
        let simulator =
            Controller::start(&binaries(Profile::Debug)?, Program::Simulator, &rig.kubeconfig(), &["--no-taint"])?;
        eventually("the nodes have booted", async || nodes_take_pods(&rig.api, 3).await).await?;
        for command in [
            "create deployment web --image=web",
            "expose deployment web --port=80",
            "autoscale deployment web --min=1 --max=3",
            "create poddisruptionbudget web --selector=app=web --min-available=1",
        ] {
            rig.kubectl(&command.split(' ').collect::<Vec<_>>()).await?;
        }
        let scene = Self { rig, _simulator: simulator };
        scene.set_start_time("2s").await?;
        scene.whole(1).await?;
        let spec = json!({
            "nodeSelector": {"matchLabels": {"pool": "a"}},
            "mode": "Enforce",
            "drain": {"settleTime": "0s", "replaceFirst": {}},
            "provider": {"type": "DeleteNode"},
        });
        scene.rig.api.create(&format!("{OURS}/disruptionpolicies"), &custom("DisruptionPolicy", "p", spec)).await?;
        Ok(scene)
    }

    /// Starts a rollout.
    async fn set_start_time(&self, time: &str) -> Result<Value> {
        self.rig
            .api
            .patch(DEPLOYMENT, &json!({"spec": {"template": {"metadata": {"annotations": {START_TIME: time}}}}}))
            .await
    }

    /// The Deployment as a GitOps tool would apply it again.
    async fn manifest(&self) -> Result<String> {
        let spec = self.rig.api.get(DEPLOYMENT).await?["spec"].take();
        let metadata = json!({"name": "web", "labels": {"applied": "again"}});
        Ok(json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}).to_string())
    }

    /// Waits until the Deployment has only these Ready pods, each under its ReplicaSet, and returns the first.
    pub(super) async fn whole(&self, replicas: usize) -> Result<Value> {
        eventually("the Deployment is whole", async || {
            let deployment = self.rig.api.get(DEPLOYMENT).await?;
            let generation = &deployment["metadata"]["generation"];
            let status = json!({"/status/observedGeneration": generation, "/status/replicas": replicas, "/status/updatedReplicas": replicas});
            has(&deployment, &merged(status, json!({"/status/readyReplicas": replicas})))?;
            let pods = self.rig.api.list(PODS).await?;
            same(pods.len(), replicas)?;
            for pod in &pods {
                has(pod, &json!({"/metadata/ownerReferences/0/kind": "ReplicaSet", DETACHED: null}))?;
                ensure!(is_serving(pod), "a pod is not Ready");
            }
            has_ready_endpoint(&self.rig.api.list(SLICES).await?.iter().collect::<Vec<_>>())?;
            pods.into_iter().next().context("there is no pod")
        })
        .await
    }

    /// Makes the node of the Deployment's pod due. Returns the paths of the pod and the node's name.
    async fn rotate(&self) -> Result<(String, String)> {
        let pod = self.whole(1).await?;
        let [name, node] =
            [&pod["metadata"]["name"], &pod["spec"]["nodeName"]].map(|it| it.as_str().unwrap_or_default());
        let due = json!({"metadata": {"annotations": {"nodekeep.dev/rotate": "true"}}});
        self.rig.api.patch(&format!("{NODES}/{node}"), &due).await?;
        Ok((format!("{PODS}/{name}"), node.into()))
    }

    pub(super) async fn expect_detached(&self, pod: &str) -> Result<Value> {
        self.rig.expect(pod, json!({"/metadata/ownerReferences/0/kind": "Deployment"})).await
    }

    async fn is_retired(&self, node: &str) -> Result<()> {
        same(self.rig.api.find(&format!("{NODES}/{node}")).await?, None)?;
        has(&self.rig.api.get(&policy("p")).await?, &json!({"/status/inFlight": 0, "/Halted": null}))
    }

    /// Runs `test`, and fails if the Service is ever without a ready endpoint meanwhile.
    pub(super) async fn without_downtime(&self, test: impl Future<Output = Result<()>>) -> Result<()> {
        tokio::select! {
            biased;
            verdict = watch(&self.rig.api, SLICES, |slices| has_ready_endpoint(&slices)) => verdict.into_error(),
            outcome = test => outcome,
        }
    }
}

fn has_ready_endpoint(slices: &[&Value]) -> Result<()> {
    let of_web = slices.iter().filter(|slice| slice["metadata"]["labels"]["kubernetes.io/service-name"] == "web");
    let mut endpoints = of_web.filter_map(|slice| slice["endpoints"].as_array()).flatten();
    ensure!(endpoints.any(|endpoint| endpoint["conditions"]["ready"] == true), "the Service has no ready endpoint");
    Ok(())
}

#[test]
fn a_single_replica_stays_up_through_crashes_rollouts_and_scaling() -> Result<()> {
    isolated(async {
        let scene = Scene::new(json!({"allowReplaceFirst": true})).await?;
        let rig = &scene.rig;
        scene
            .without_downtime(async {
                let generation = rig.api.get(DEPLOYMENT).await?["metadata"]["generation"].take();
                let (_, node) = scene.rotate().await?;
                let why = plugin(rig, &format!("why {node}"), "")?.out;
                contains(&why, "gets its successor before it is evicted")?;
                ensure!(crash_until(rig, async || scene.is_retired(&node).await).await? > 10);
                scene.whole(1).await?;
                same(&rig.api.get(DEPLOYMENT).await?["metadata"]["generation"], &generation)?;
                // The crashes have neither doubled the record nor lost a part of it.
                let [record] = records(rig).await?;
                let pod = json!({"/status/pods/0/how": "ReplacedFirst", "/status/pods/0/owner": "Deployment/web", "/status/pods/1": null});
                has(&record, &merged(pod, json!({"/status/outcome": "Completed", "/status/phases/3/phase": "Recovering"})))?;
                ensure!(record["status"]["replacement"].is_string(), "{record}");

                let _controller = rig.start().await?;
                let (pod, node) = scene.rotate().await?;
                scene.expect_detached(&pod).await?;
                scene.set_start_time("3s").await?;
                eventually("the node is retired", async || scene.is_retired(&node).await).await?;

                let (pod, node) = scene.rotate().await?;
                scene.expect_detached(&pod).await?;
                rig.run(
                    Tool::Kubectl,
                    &["apply", "--server-side", "--force-conflicts", "-f-"],
                    &scene.manifest().await?,
                )
                .await?;
                eventually("the node is retired", async || scene.is_retired(&node).await).await?;

                let (pod, node) = scene.rotate().await?;
                scene.expect_detached(&pod).await?;
                // Even with no metrics, the HPA scales the Deployment up to its minimum.
                rig.kubectl(&["patch", "hpa/web", "--patch", r#"{"spec": {"minReplicas": 2}}"#]).await?;
                eventually("the node is retired", async || scene.is_retired(&node).await).await?;
                scene.whole(2).await.map(drop)
            })
            .await
    })
}

#[test]
fn a_late_successor_a_release_and_an_uninstall_each_give_the_pod_back() -> Result<()> {
    isolated(async {
        let scene = Scene::new(json!({"allowReplaceFirst": true})).await?;
        let rig = &scene.rig;
        // With this quota, no successor can be created.
        rig.kubectl(&["create", "quota", "one", "--hard=pods=1"]).await?;
        rig.expect("/api/v1/namespaces/default/resourcequotas/one", json!({"/status/used/pods": "1"})).await?;
        scene
            .without_downtime(async {
                let controller = rig.start().await?;
                let (pod, node) = scene.rotate().await?;
                scene.expect_detached(&pod).await?;
                drop(controller);
                same(plugin(rig, "release", "")?.status, Some(0))?;
                has(
                    &rig.api.get(&pod).await?,
                    &json!({"/metadata/ownerReferences/0/kind": "ReplicaSet", DETACHED: null}),
                )?;

                // The chart's uninstall hook runs this command, with the controller's own rights.
                same(plugin(rig, "resume p", "")?.status, Some(0))?;
                let controller = rig.start().await?;
                scene.expect_detached(&pod).await?;
                drop(controller);
                let mut hook = Command::new(binaries(Profile::Debug)?.join(Program::Disruption.binary()));
                ensure!(
                    hook.args(["release", "--kubeconfig"])
                        .arg(rig.kubeconfig_via(rig.url())?)
                        .output()?
                        .status
                        .success()
                );
                has(
                    &rig.api.get(&pod).await?,
                    &json!({"/metadata/ownerReferences/0/kind": "ReplicaSet", DETACHED: null}),
                )?;

                rig.api.patch(&policy("p"), &json!({"spec": {"drain": {"replaceFirst": {"timeout": "3s"}}}})).await?;
                let _controller = rig.start().await?;
                let aborted = rig.expect(&record(&node), json!({"/status/lastAttempt/failures": 1})).await?;
                contains(
                    &aborted["status"]["lastAttempt"].to_string(),
                    "waited 3s for a new pod of Deployment default/web",
                )?;
                let kept = scene.whole(1).await?;
                same(&kept["spec"]["nodeName"], &json!(node))
            })
            .await?;

        let account = format!("--as=system:serviceaccount:{NAMESPACE}:nodekeep-disruption");
        let pod = format!("pod/{}", scene.whole(1).await?["metadata"]["name"].as_str().context("no name")?);
        for patch in [
            json!({"spec": {"containers": [{"name": "web", "image": "other"}]}}),
            json!({"metadata": {"labels": {"app": "other"}}}),
            json!({"metadata": {"annotations": {"other": "value"}}}),
            json!({"metadata": {"ownerReferences": null}}),
        ] {
            let refusal = rig.kubectl(&["patch", &pod, &account, "--patch", &patch.to_string()]).await.err();
            contains(&format!("{:#}", refusal.with_context(|| format!("{patch} was allowed"))?), "nodekeep may")?;
        }
        Ok(())
    })
}

#[test]
fn without_the_rights_the_policy_says_so_and_starts_nothing() -> Result<()> {
    isolated(async {
        let scene = Scene::new(json!({})).await?;
        let _controller = scene.rig.start().await?;
        let (_, node) = scene.rotate().await?;
        let status = scene.rig.expect(&policy("p"), json!({"/Ready/reason": "ProviderUnavailable"})).await?;
        contains(&status.to_string(), "disruption.allowReplaceFirst=true")?;
        let blocked = json!({"/status/phase": "Active", "/status/blockedBy/0/code": "Provider"});
        scene.rig.expect(&record(&node), blocked).await.map(drop)
    })
}
