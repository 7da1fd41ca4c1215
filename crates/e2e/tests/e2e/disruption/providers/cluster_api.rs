//! The ClusterAPI provider.

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use nodekeep_testkit::{ControlPlane, Options, Verb, eventually, isolated};
use serde_json::{Value, json};

use super::{
    beside, crash_until, enforce, has_settled,
    management::{Management, path},
    occupy, rig, rotate, start,
};
use crate::{
    disruption::{expect_unmarked, policy, record},
    objects::merged,
    support::{NODES, Rig, contains, has, same},
};

async fn expect_blocked(rig: &Rig, node: &str, cause: &str) -> Result<()> {
    eventually(&format!("{node} is blocked by {cause}"), async || {
        let record = rig.api.get(&record(node)).await?;
        has(&record, &json!({"/status/blockedBy/0/code": "Provider"})).and(contains(&record.to_string(), cause))
    })
    .await
}

#[test]
fn exactly_one_machine_goes_for_each_node_through_a_crash_after_every_write() -> Result<()> {
    isolated(async {
        let rig = rig(Options::default(), json!({"clusterAPI": {"enabled": true}})).await?;
        let management = Management::install(&rig, &rig.api, 3).await?;
        let outdated =
            json!({"status": {"conditions": [{"type": "UpToDate", "status": "False", "message": "* Version"}]}});
        rig.api.patch(&path("machines", "m1"), &outdated).await?;
        occupy(&rig, "m0", "1").await?;
        enforce(&rig, json!({"provider": {"type": "ClusterAPI"}})).await?;
        beside(async || management.step().await, async {
            crash_until(&rig, async || has_settled(&rig, &["m0", "m2", "m3"]).await).await?;

            // Two are empty, and the minimum leaves room for one to go: the one whose status says so first.
            let minimum = json!({"cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size": "2"});
            let deployment = path("machinedeployments", "workers");
            rig.api.patch(&deployment, &json!({"metadata": {"annotations": minimum}})).await?;
            rig.api
                .patch(
                    &policy("p"),
                    &json!({"spec": {"due": {"emptyAfter": "0s"}, "pace": {"budgets": [{"nodes": 3}]}}}),
                )
                .await?;
            let is_left = async |node| has_settled(&rig, &["m0", node]).await;
            crash_until(&rig, async || is_left("m2").await.or(is_left("m3").await)).await?;
            let (left, gone) = if is_left("m3").await.is_ok() { ("m3", "m2") } else { ("m2", "m3") };
            let _controller = start(&rig).await?;
            expect_blocked(&rig, left, "minimum size of 2").await?;
            same(&rig.api.get(&deployment).await?["spec"]["replicas"], 2)?;
            same(management.deleted.lock().clone(), ["m1", gone])
        })
        .await?;
        ensure!(rig.writes().iter().all(|write| write.verb != Verb::Delete || write.resource != "nodes"));
        Ok(())
    })
}

#[test]
fn machines_elsewhere_are_reached_only_by_an_inert_kubeconfig_and_only_when_free_to_go() -> Result<()> {
    isolated(async {
        let rig = rig(Options::default(), json!({"clusterAPI": {"kubeconfigSecrets": ["hub"]}})).await?;
        let hub = ControlPlane::start(Options::default()).await?;
        let management = Management::install(&hub, &rig.api, 2).await?;
        hub.api.patch(&path("clusters", "workers"), &json!({"spec": {"paused": true}})).await?;
        rotate(&rig, "m0").await?;
        enforce(&rig, json!({"provider": {"type": "ClusterAPI"}})).await?;
        let _controller = start(&rig).await?;
        expect_blocked(&rig, "m0", "providers.clusterAPI.enabled").await?;
        rig.api
            .patch(&policy("p"), &json!({"spec": {"provider": {"clusterAPI": {"kubeconfigSecret": "hub"}}}}))
            .await?;
        expect_blocked(&rig, "m0", "Secret nodekeep/hub does not exist").await?;

        let (secrets, witness) = ("/api/v1/namespaces/nodekeep/secrets", rig.dir().join("ran"));
        rig.api.create(secrets, &json!({"metadata": {"name": "hub"}})).await?;
        let authority = BASE64_STANDARD.encode(std::fs::read(hub.dir().join("ca.crt"))?);
        let store = async |user: Value| {
            let kubeconfig = json!({
                "clusters": [{"name": "c", "cluster": {"server": hub.url(), "certificate-authority-data": authority}}],
                "users": [{"name": "u", "user": merged(json!({"token": hub.admin_token()}), user)}],
                "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
                "current-context": "x",
            });
            rig.api.patch(&format!("{secrets}/hub"), &json!({"stringData": {"value": kubeconfig.to_string()}})).await
        };
        store(
            json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [witness]}}),
        )
        .await?;
        expect_blocked(&rig, "m0", "its exec would run a command").await?;
        store(json!({"tokenFile": hub.dir().join("tokens.csv")})).await?;
        expect_blocked(&rig, "m0", "its tokenFile would").await?;
        store(json!({})).await?;
        expect_blocked(&rig, "m0", "Cluster default/workers is paused").await?;
        ensure!(!witness.exists());
        same(&rig.api.get(&format!("{NODES}/m0")).await?["spec"]["unschedulable"], &Value::Null)?;

        hub.api.patch(&path("clusters", "workers"), &json!({"spec": {"paused": false}})).await?;
        let replaced = eventually("the Machine is replaced", async || has_settled(&rig, &["m1", "m2"]).await);
        beside(async || management.step().await, replaced).await
    })
}

#[test]
fn a_marked_node_backs_out_when_machines_are_no_longer_served() -> Result<()> {
    isolated(async {
        let rig = rig(Options::default(), json!({"clusterAPI": {"enabled": true}})).await?;
        Management::install(&rig, &rig.api, 2).await?;
        rotate(&rig, "m0").await?;
        enforce(&rig, json!({"provider": {"type": "ClusterAPI"}, "drain": {"settleTime": "1h"}})).await?;
        let _controller = start(&rig).await?;
        rig.expect(&record("m0"), json!({"/status/phase": "Marked"})).await?;
        rig.serve_crd("machines.cluster.x-k8s.io", false).await?;
        eventually("they are not served", async || same(rig.api.get(&path("machines", "m0")).await.is_ok(), false))
            .await?;
        rig.api.patch(&policy("p"), &json!({"spec": {"drain": {"settleTime": "0s"}}})).await?;
        expect_blocked(&rig, "m0", "does not serve machines.cluster.x-k8s.io").await?;
        expect_unmarked(&rig, "m0").await.map(drop)
    })
}

#[test]
fn a_shrink_that_is_reverted_puts_the_node_back_in_service() -> Result<()> {
    isolated(async {
        let rig = rig(Options::default(), json!({"clusterAPI": {"enabled": true}})).await?;
        Management::install(&rig, &rig.api, 2).await?;
        occupy(&rig, "m0", "1").await?;
        enforce(&rig, json!({"provider": {"type": "ClusterAPI"}, "due": {"emptyAfter": "0s"}})).await?;
        let _controller = start(&rig).await?;
        rig.expect(&record("m1"), json!({"/status/disruption/call/begun": true})).await?;
        rig.api.patch(&path("machinedeployments", "workers"), &json!({"spec": {"replicas": 2}})).await?;
        rig.expect(&record("m1"), json!({"/status/phase": "Active", "/status/lastAttempt/failures": 1})).await?;
        expect_unmarked(&rig, "m1").await?;
        same(&rig.api.get(&path("machines", "m1")).await?["metadata"]["annotations"], &Value::Null)
    })
}
