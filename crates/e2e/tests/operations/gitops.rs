//! `kubectl wait`, what kstatus reads, and Argo CD's health checks.

use std::fs;

use anyhow::{Context, Result, ensure};
use nodekeep_testkit::{ControlPlane, Controller, Options, Profile, Program, binaries, eventually, isolated, root};
use serde_json::{Value, json};

use crate::run;

const POLICY: &str = "/apis/nodekeep.dev/v1alpha1/disruptionpolicies/workers";

fn lua(value: &Value) -> String {
    let table = |entries: Vec<String>| format!("{{{}}}", entries.join(", "));
    match value {
        Value::Null => "nil".into(),
        Value::Array(items) => table(items.iter().map(lua).collect()),
        Value::Object(fields) => {
            table(fields.iter().map(|(key, field)| format!("[{key:?}] = {}", lua(field))).collect())
        }
        plain => plain.to_string(),
    }
}

fn argo_health(object: &Value) -> Result<String> {
    let settings: Value = serde_yaml::from_slice(&fs::read(root().join("examples/argocd-health.yaml"))?)?;
    let key = format!("resource.customizations.health.nodekeep.dev_{}", object["kind"].as_str().context("no kind")?);
    let check = settings["data"][&key].as_str().with_context(|| format!("no {key}"))?;
    run("lua", &["-"], &format!("obj = {}\nio.write((function()\n{check}\nend)().status)", lua(object)))
}

async fn expect_health(plane: &ControlPlane, expected: &str) -> Result<Value> {
    eventually(&format!("the policy is {expected}"), async || {
        let policy = plane.api.get(POLICY).await?;
        ensure!(argo_health(&policy)? == expected, "{policy}");
        Ok(policy)
    })
    .await
}

#[test]
fn a_resource_is_called_ready_only_once_its_latest_spec_is_in_effect() -> Result<()> {
    isolated(async {
        let plane = ControlPlane::start(Options::default()).await?;
        plane.install_crds().await?;
        let files = ["nodes", "disruption", "endpoints"].map(|name| format!("--filename=examples/demo/{name}.yaml"));
        let on_all =
            async |words: &[&str]| plane.kubectl(&[words, &files.each_ref().map(String::as_str)].concat()).await;
        let all = async || {
            anyhow::Ok(serde_json::from_str::<Value>(&on_all(&["get", "--output=json"]).await?)?["items"].take())
        };
        on_all(&["apply"]).await?;
        let before = all().await?;
        for object in before.as_array().context("no list")? {
            // kstatus takes an object with no status for done.
            ensure!(object["status"]["observedGeneration"] == -1 && argo_health(object)? == "Progressing", "{object}");
        }

        let start = |program| Controller::start(&binaries(Profile::Debug)?, program, &plane.kubeconfig(), &[]);
        let (mut disruption, _others) =
            (start(Program::Disruption)?, [start(Program::Simulator)?, start(Program::Endpoints)?]);
        on_all(&["wait", "--for=condition=Ready", "--timeout=90s"]).await?;
        for (place, object) in all().await?.as_array().context("no list")?.iter().enumerate() {
            ensure!(argo_health(object)? == "Healthy" && object["spec"] == before[place]["spec"], "{object}");
        }

        disruption.daemon.kill();
        plane
            .api
            .patch(POLICY, &json!({"spec": {"pace": {"windows": [{"schedule": "0 0 30 2 *", "duration": "1h"}]}}}))
            .await?;
        ensure!(
            plane.kubectl(&["wait", "--for=condition=Ready", "--timeout=0", "disruptionpolicy/workers"]).await.is_err()
        );
        expect_health(&plane, "Progressing").await?;
        let _disruption = start(Program::Disruption)?;
        ensure!(expect_health(&plane, "Degraded").await?["status"]["conditions"].to_string().contains("Stalled"));
        let mended =
            json!({"metadata": {"annotations": {"nodekeep.dev/paused": "true"}}, "spec": {"pace": {"windows": null}}});
        plane.api.patch(POLICY, &mended).await?;
        expect_health(&plane, "Suspended").await.map(drop)
    })
}

#[test]
fn a_service_that_is_yet_to_be_made_does_not_degrade_a_sync() -> Result<()> {
    for (reason, expected) in [("ServiceNotFound", "Progressing"), ("NoneHealthy", "Degraded")] {
        let conditions = json!([{"type": "Ready", "status": "False", "reason": reason}]);
        let status = json!({"observedGeneration": 1, "phase": "Failed", "conditions": conditions});
        let object = json!({"kind": "ThirdPartyService", "metadata": {"generation": 1}, "status": status});
        ensure!(argo_health(&object)? == expected, "{object}");
    }
    Ok(())
}
