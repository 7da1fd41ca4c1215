//! The command's formats, exit status and rights, on a cluster and on its dump.

use std::fs;

use anyhow::{Result, ensure};
use nodekeep_testkit::{ControlPlane, Options, isolated};
use serde_json::{Value, json};

use super::text;
use crate::{
    objects::{node, pod},
    plugin::plugin,
    support::{NODES, contains, has, same},
};

const APPS: &str = "/apis/apps/v1/namespaces/default";
/// Markdown would read the underscore as emphasis.
const OWNER: &str = "a_b";
const DUMPED: &str = "nodes,pods,pdb,ns,deploy,rs,jobs,svc,validatingwebhookconfigurations";

fn owned_pod(name: &str, node: &str, [api_version, kind, owner]: [&str; 3]) -> Value {
    let owner = json!({"apiVersion": api_version, "kind": kind, "name": owner, "uid": "1", "controller": true});
    let metadata = json!({"labels": {"app": name, "pod-template-hash": "abc"}, "ownerReferences": [owner]});
    pod(name, node, "1", json!({"metadata": metadata}))
}

/// Node `a` has a webhook's only pod, `b` a Job with no retry, and `c` a pod whose budget never opens.
async fn populate(plane: &ControlPlane) -> Result<()> {
    let api = &plane.api;
    for name in ["a", "b", "c"] {
        api.create(NODES, &node(name, json!({"metadata": {"labels": {"name": name}}}))).await?;
    }
    api.patch("/api/v1/namespaces/default", &json!({"metadata": {"labels": {"team": "platform"}}})).await?;
    api.create_pod(&owned_pod("hook", "a", ["apps/v1", "ReplicaSet", "hook-abc"])).await?;
    api.create_pod(&owned_pod("report", "b", ["batch/v1", "Job", "report"])).await?;
    api.create_pod(&owned_pod("db", "c", ["apps/v1", "StatefulSet", "db"])).await?;
    let ready = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
    for name in ["hook", "report", "db"] {
        api.patch(&format!("/api/v1/namespaces/default/pods/{name}/status"), &ready).await?;
    }
    let containers = json!([{"name": "main", "image": "app"}]);
    let template = json!({"metadata": {"labels": {"app": "hook"}}, "spec": {"containers": containers}});
    let spec = json!({"selector": {"matchLabels": {"app": "hook"}}, "template": template});
    let metadata = json!({"name": "hook", "labels": {"team": OWNER}});
    api.create(&format!("{APPS}/deployments"), &json!({"metadata": metadata, "spec": spec})).await?;
    let spec = json!({"backoffLimit": 0, "template": {"spec": {"containers": containers, "restartPolicy": "Never"}}});
    api.create("/apis/batch/v1/namespaces/default/jobs", &json!({"metadata": {"name": "report"}, "spec": spec}))
        .await?;
    let budget =
        json!({"metadata": {"name": "db"}, "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}}});
    api.create("/apis/policy/v1/namespaces/default/poddisruptionbudgets", &budget).await?;
    let service =
        json!({"metadata": {"name": "hook"}, "spec": {"selector": {"app": "hook"}, "ports": [{"port": 443}]}});
    api.create("/api/v1/namespaces/default/services", &service).await?;
    let webhook = json!({
        "name": "check.example.com",
        "clientConfig": {"service": {"namespace": "default", "name": "hook"}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    });
    let configuration = json!({"metadata": {"name": "checks"}, "webhooks": [webhook]});
    api.create("/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations", &configuration).await.map(drop)
}

fn summaries(report: &Value) -> Vec<String> {
    let summary =
        |finding: &Value| ["severity", "code", "kind", "name", "owner"].map(|field| text(&finding[field])).join(" ");
    report["findings"].as_array().into_iter().flatten().map(summary).collect()
}

#[test]
fn a_cluster_and_its_dump_give_the_same_findings_in_every_format() -> Result<()> {
    isolated(async {
        let plane = ControlPlane::start(Options::default()).await?;
        populate(&plane).await?;
        let run =
            |arguments: &str| plugin(&plane, &format!("preflight --owner-label team --at 2030-01-01 {arguments}"), "");
        let live = run("-o json")?;
        same((live.status, live.err.as_str()), (Some(1), ""))?;
        let report = live.json()?;
        let expected = [
            "Blocks PodDisruptionBudget StatefulSet db platform",
            "Harms Outage Deployment hook a_b",
            "Harms JobLost Job report platform",
            "Note WebhookOutage Deployment hook a_b",
        ];
        same(summaries(&report), expected)?;
        let forecast = json!({
            "/forecast/stuck": ["c"],
            "/forecast/seconds": 390,
            "/forecast/endsAt": "2030-01-01T00:06:30Z",
            "/forecast/waves/1": {"startsAt": "2030-01-01T00:03:15Z", "nodes": ["b"]},
            "/unknown": [],
        });
        has(&report, &forecast)?;

        fs::write(plane.dir().join("all.yaml"), plane.kubectl(&["get", DUMPED, "-A", "-o", "yaml"]).await?)?;
        let of_dump = run("--from all.yaml -o json")?.json()?;
        same((&of_dump["findings"], &of_dump["forecast"]), (&report["findings"], &report["forecast"]))?;
        fs::write(plane.dir().join("some.json"), plane.kubectl(&["get", "nodes,pods", "-A", "-o", "json"]).await?)?;
        let partial = run("--from some.json")?;
        same(partial.status, Some(0))?;
        for words in ["as far as could be read", "The dump has no PodDisruptionBudget", "The dump has no Job"] {
            contains(&partial.out, words)?;
        }

        let headlines: Vec<_> =
            run("-l name")?.out.lines().take_while(|line| !line.is_empty()).map(String::from).collect();
        same(headlines.len(), 4)?;
        same(&headlines[0], "1 of 3 nodes would be stuck (1 PodDisruptionBudget).")?;
        contains(&run("-o markdown")?.out, "| Harms | Outage | Deployment default/hook | a\\_b | a |")?;
        contains(&run("-o csv")?.out, "\nHarms,JobLost,default,Job,report,platform,b,")?;
        same([run("-l name!=c")?.status, run("-l name!=c --fail-on harms")?.status], [Some(0), Some(1)])?;
        let typo = run("-l name=d")?;
        same(typo.status, Some(2))?;
        contains(&typo.err, "no node")
    })
}

#[test]
fn a_reader_needs_no_right_to_our_resources_and_hears_what_is_hidden() -> Result<()> {
    isolated(async {
        let plane = ControlPlane::start(Options::default()).await?;
        populate(&plane).await?;
        plane.kubectl(&["create", "serviceaccount", "reader"]).await?;
        plane
            .kubectl(&["create", "clusterrole", "reader", "--verb=list", "--resource=nodes,pods,poddisruptionbudgets"])
            .await?;
        plane
            .kubectl(&[
                "create",
                "clusterrolebinding",
                "reader",
                "--clusterrole=reader",
                "--serviceaccount=default:reader",
            ])
            .await?;
        let kubeconfig = plane.write_kubeconfig("reader", plane.url(), &plane.token("default", "reader").await?)?;
        let arguments = format!("preflight -o json --kubeconfig {}", kubeconfig.display());
        let report =
            nodekeep_testkit::eventually("the role is in effect", async || plugin(&plane, &arguments, "")?.json())
                .await?;
        same(summaries(&report), ["Blocks PodDisruptionBudget StatefulSet db ", "Harms Outage Deployment hook "])?;
        let unknown: Vec<_> = report["unknown"].as_array().into_iter().flatten().map(|it| text(&it["kind"])).collect();
        ensure!(unknown == ["Job", "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"], "{unknown:?}");
        Ok(())
    })
}
