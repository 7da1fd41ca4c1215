//! What the controller manager makes of simulated pods.

use std::collections::BTreeSet;

use anyhow::ensure;
use nodekeep_testkit::isolated;

use super::*;

const APPS: &str = "/apis/apps/v1/namespaces/default";
const JOBS: &str = "/apis/batch/v1/namespaces/default/jobs";

fn template(name: &str, changes: Value) -> Value {
    merged(
        json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "main", "image": "app:1"}]}}),
        changes,
    )
}

fn workload(name: &str, spec: Value) -> Value {
    let common = json!({"selector": {"matchLabels": {"app": name}}, "template": template(name, json!({}))});
    json!({"metadata": {"name": name}, "spec": merged(common, spec)})
}

async fn with_three_nodes() -> Result<(Rig, Controller)> {
    let rig = rig().await?;
    let simulator = start(&rig, &["--no-taint"]).await?;
    create_group(&rig, "g", json!({"replicas": 3, "bootTime": "0s"})).await?;
    Ok((rig, simulator))
}

#[test]
fn workloads_roll_out_and_a_kill_changes_no_pod() -> Result<()> {
    isolated(async {
        let (rig, mut simulator) = with_three_nodes().await?;
        let slow = json!({"replicas": 3, "template": {"metadata": {"annotations": {"nodekeep.dev/start-time": "1s"}}}});
        rig.api.create(&format!("{APPS}/statefulsets"), &workload("db", slow)).await?;
        rig.api.create(&format!("{APPS}/daemonsets"), &workload("agent", json!({}))).await?;
        rig.api
            .create(&format!("{APPS}/deployments"), &workload("web", json!({"replicas": 8, "minReadySeconds": 1})))
            .await?;
        rig.kubectl(&["rollout", "status", "--timeout=60s", "deployment/web"]).await?;
        rig.kubectl(&["set", "image", "deployment/web", "main=app:2"]).await?;
        rig.kubectl(&["rollout", "status", "--timeout=60s", "deployment/web", "statefulset/db", "daemonset/agent"])
            .await?;
        let rolled = json!({"/status/containerStatuses/0/image": "app:2", "/Ready/status": "True"});
        expect_all(&rig, &format!("{PODS}?labelSelector=app=web"), 8, rolled).await?;

        let ordinals = rig.api.list(&format!("{PODS}?labelSelector=app=db")).await?;
        for pair in ordinals.windows(2) {
            let started = text(&pair[0], "/status/containerStatuses/0/state/running/startedAt")?;
            ensure!(
                started <= text(&pair[1], "/metadata/creationTimestamp")?,
                "an ordinal came before the last one ran"
            );
        }

        let before = expect_all(&rig, PODS, 14, json!({"/Ready/status": "True"})).await?;
        simulator.daemon.kill();
        rig.proxy.take_requests();
        rig.kubectl(&["scale", "deployment/web", "--replicas=12"]).await?;
        let _simulator = start(&rig, &["--no-taint"]).await?;
        let after = expect_all(&rig, PODS, 18, json!({"/Ready/status": "True"})).await?;
        ensure!(before.iter().all(|pod| after.contains(pod)), "a pod has changed");
        same(rig.writes().len(), 4).context("only the new pods needed a write")?;
        let ips = after.iter().map(|pod| text(pod, "/status/podIP")).collect::<Result<BTreeSet<_>>>()?;
        same((ips.len(), ips.iter().all(|ip| ip.starts_with("198.18."))), (18, true))
    })
}

#[test]
fn jobs_finish_or_fail_with_their_exit_code() -> Result<()> {
    isolated(async {
        let (rig, _simulator) = with_three_nodes().await?;
        let create = async |name: &str, policy: &str, annotations: Value, spec: Value| {
            let template =
                template(name, json!({"metadata": {"annotations": annotations}, "spec": {"restartPolicy": policy}}));
            rig.api
                .create(JOBS, &json!({"metadata": {"name": name}, "spec": merged(json!({"template": template}), spec)}))
                .await
        };
        let exits = |code: &str| json!({"nodekeep.dev/exit-code": code, "nodekeep.dev/run-time": "0s"});
        let fatal = json!({
            "podFailurePolicy": {"rules": [{"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}}]},
        });
        create("fine", "Never", json!({}), json!({"completions": 2})).await?;
        create("fatal", "Never", exits("42"), fatal).await?;
        create("crashing", "OnFailure", exits("1"), json!({"backoffLimit": 1})).await?;
        create("long", "Never", json!({"nodekeep.dev/run-time": "1h"}), json!({"podReplacementPolicy": "Failed"}))
            .await?;

        rig.expect(&format!("{JOBS}/fine"), json!({"/Complete/status": "True", "/status/succeeded": 2})).await?;
        rig.expect(&format!("{JOBS}/fatal"), json!({"/Failed/reason": "PodFailurePolicy"})).await?;
        rig.expect(&format!("{JOBS}/crashing"), json!({"/Failed/reason": "BackoffLimitExceeded"})).await?;
        expect_all(&rig, &format!("{PODS}?labelSelector=app=long"), 1, json!({"/status/phase": "Running"})).await?;
        rig.kubectl(&["delete", "pods", "--selector=app=long", "--timeout=60s"]).await?;
        rig.expect(&format!("{JOBS}/long"), json!({"/status/failed": 1, "/status/succeeded": null})).await.map(drop)
    })
}
