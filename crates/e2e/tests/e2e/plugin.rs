//! `kubectl nodekeep`.

use std::{
    fs,
    io::Write,
    os::unix::fs::PermissionsExt,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use nodekeep_testkit::{ControlPlane, Options, Profile, Program, Tool, binaries, eventually, isolated};
use serde_json::{Value, json};

use crate::{
    objects::{node, pod},
    support::{NODES, Rig, contains, has, same},
};

#[derive(Debug, PartialEq)]
pub(crate) struct Run {
    pub(crate) status: Option<i32>,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Run {
    pub(crate) fn json(&self) -> Result<Value> {
        serde_json::from_str(&self.out).with_context(|| format!("{self:?}"))
    }
}

pub(crate) fn command(plane: &ControlPlane, arguments: &str) -> Result<Command> {
    let mut command = Command::new(binaries(Profile::Debug)?.join("kubectl-nodekeep"));
    command.args(arguments.split(' ')).current_dir(plane.dir()).env_clear().env("KUBECONFIG", plane.kubeconfig());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    Ok(command)
}

/// Runs the plugin as the administrator, in the control plane's folder.
pub(crate) fn plugin(plane: &ControlPlane, arguments: &str, input: &str) -> Result<Run> {
    let mut child = command(plane, arguments)?.spawn()?;
    child.stdin.take().context("no pipe")?.write_all(input.as_bytes())?;
    let output = child.wait_with_output()?;
    Ok(Run {
        status: output.status.code(),
        out: String::from_utf8(output.stdout)?,
        err: String::from_utf8(output.stderr)?,
    })
}

async fn populate(plane: &ControlPlane) -> Result<()> {
    let tainted = json!({
        "metadata": {"labels": {"pool": "b", "on": "no"}},
        "spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]},
    });
    for (name, changes) in [("a", json!({})), ("b", json!({})), ("c", tainted)] {
        plane.api.create(NODES, &node(name, changes)).await?;
    }
    plane.api.create_pod(&pod("big", "a", "3500m", json!({}))).await?;
    plane.api.create_pod(&pod("small", "b", "1", json!({}))).await.map(drop)
}

const DEPLOYMENT: &str = "kind: Deployment
metadata: {name: web}
spec: {replicas: 2, template: {spec: {containers: [{resources: {limits: {cpu: 1}}}]}}}
";

#[test]
fn nodes_gives_the_inventorys_answer_from_a_cluster_or_a_dump() -> Result<()> {
    isolated(async {
        let rig = Rig::new(Program::Inventory).await?;
        populate(&rig).await?;
        let inventory = rig.start().await?;
        for (flags, route) in
            [("", "nodes"), (" -l pool=b", "nodes?selector=pool=b"), (" --group-by pool", "summary?groupBy=pool")]
        {
            same(
                plugin(&rig, &format!("nodes -o json{flags}"), "")?.json()?,
                inventory.get(&format!("/api/v1/{route}")).await?,
            )?;
        }
        let table = "\
NAME   STATUS   CPU-REQUESTED   CPU-FREE   MEMORY-REQUESTED   MEMORY-FREE   PODS-REQUESTED   PODS-FREE   POOL
c      Ready    0(0%)           4          0(0%)              8Gi           0(0%)            110         b
b      Ready    1(25%)          3          0(0%)              8Gi           1(0%)            109         a
a      Ready    3.5(87%)        500m       0(0%)              8Gi           1(0%)            109         a
";
        let live = plugin(&rig, "nodes --sort-by free-cpu -L pool", "")?;
        same(&live, &Run { status: Some(0), out: table.into(), err: String::new() })?;
        for (format, line_end) in [("json", "\n"), ("yaml", "\n"), ("yaml", "\r\n")] {
            let dump =
                rig.kubectl(&["get", "nodes,pods,services", "-A", "--show-managed-fields", "-o", format]).await?;
            let dump = dump.replace('\n', line_end);
            same(&plugin(&rig, "nodes --sort-by free-cpu -L pool --from -", &dump)?, &live)?;
        }
        contains(&plugin(&rig, "nodes -o csv --no-headers", "")?.out, "a,Ready,3500,500,4000,0,0,8589934592,")?;
        // kubectl reads YAML 1.1, in which a bare `on` or `no` is a boolean.
        contains(&plugin(&rig, "nodes -o yaml -l pool=b", "")?.out.replace('\'', "\""), "\"on\": \"no\"")?;

        let mut closed = command(&rig, "nodes")?.spawn()?;
        drop(closed.stdout.take());
        let closed = closed.wait_with_output()?;
        same((closed.status.code(), closed.stderr), (Some(0), Vec::new()))?;

        let through_kubectl = Command::new(Tool::Kubectl.path()?)
            .args(["nodekeep", "completion", "bash"])
            .env("PATH", binaries(Profile::Debug)?)
            .output()?;
        contains(&String::from_utf8(through_kubectl.stdout)?, "--group-by")
    })
}

#[test]
fn fit_leads_with_the_verdict_and_exits_with_the_answer() -> Result<()> {
    isolated(async {
        let plane = ControlPlane::start(Options::default()).await?;
        populate(&plane).await?;
        let report = "\
Yes: 2 of 2 pods fit.

Deployment default/web: 2 of 2 replicas fit
";
        let nodes = "
For the first pod of Deployment default/web, 1 of 3 nodes fit: 1 has taint gpu, 1 lacks cpu
NODE   VERDICT   PLACED   REASONS
b      Fits      2        <none>
a      No        0        the pod needs 1 cpu and 500m is free
c      No        0        taint gpu:NoSchedule is not tolerated
";
        same(plugin(&plane, "fit -f - -o wide", DEPLOYMENT)?.out, format!("{report}{nodes}"))?;
        same(plugin(&plane, "fit -f -", DEPLOYMENT)?, Run { status: Some(0), out: report.into(), err: String::new() })?;
        let twice = plugin(&plane, "fit -f - -o json", &format!("{DEPLOYMENT}---\n{DEPLOYMENT}"))?;
        has(
            &twice.json()?,
            &json!({"/items/0/replicasThatFit": 2, "/items/1/replicasThatFit": 1, "/items/1/kind": "Deployment"}),
        )?;
        same(twice.status, Some(1))?;

        fs::write(plane.dir().join("bad.yaml"), DEPLOYMENT.replace("cpu: 1", "cpu: 1 core"))?;
        fs::write(plane.dir().join("operated.yaml"), "{apiVersion: example.com/v1, kind: Database}")?;
        for (arguments, status, part) in [
            ("fit --without kubernetes.io/hostname=c", 0, "0 of 0 pods fit elsewhere, with 1 of 3 nodes left out"),
            (
                "fit --without kubernetes.io/hostname=a",
                1,
                "default     big    0 of 2 nodes fit: 1 has taint gpu, 1 lacks cpu",
            ),
            ("fit --without pool=typo", 2, "matches no node"),
            ("fit --outage pool=typo", 2, "matches no node"),
            ("fit --outage-each typo", 2, "no node has the label typo"),
            ("fit -f operated.yaml --outage-each kubernetes.io/hostname", 0, "No pod was checked"),
            ("fit --outage pool=a --without pool=b", 2, "cannot be used with"),
            (
                "fit -f bad.yaml",
                2,
                "error: bad.yaml: line 3: spec.template.spec.containers[0].resources.limits.cpu: \"1 core\" is not",
            ),
            ("fit -f absent.yaml", 2, "error: absent.yaml: No such file"),
            ("nodes --from bad.yaml", 2, "contains no Node"),
            ("nodes --context there", 2, "it has: local"),
            ("nodes -l a=b,", 2, "is not a label key"),
        ] {
            let run = plugin(&plane, arguments, "")?;
            same(run.status, Some(status)).and(contains(&(run.out + &run.err), part)).context(arguments)?;
        }
        plane.write_kubeconfig("nowhere", "https://127.0.0.1:1", "x")?;
        let run = plugin(&plane, "nodes --kubeconfig nowhere.kubeconfig", "")?;
        same((run.status, run.err.lines().count()), (Some(2), 1)).and(contains(&run.err, "Connection refused"))
    })
}

#[test]
fn fit_says_which_nodes_would_make_room() -> Result<()> {
    isolated(async {
        let plane = ControlPlane::start(Options::default()).await?;
        populate(&plane).await?;
        let report = "\
No: 3 of 8 pods fit.
To make room, add 2 nodes like a (4 cpu, 8Gi memory).

Deployment default/web: 3 of 8 replicas fit; after that, 0 of 3 nodes fit: 2 lack cpu, 1 has taint gpu

For the next pod of Deployment default/web:
NODE   VERDICT   PLACED   REASONS
b      No        3        the pod needs 1 cpu and 0 is free
a      No        0        the pod needs 1 cpu and 500m is free
c      No        0        taint gpu:NoSchedule is not tolerated
";
        let run = plugin(&plane, "fit -f - --replicas 8", DEPLOYMENT)?;
        same(run, Run { status: Some(1), out: report.into(), err: String::new() })?;
        let json = plugin(&plane, "fit -f - --replicas 8 -o json", DEPLOYMENT)?.json()?;
        has(&json, &json!({"/items/0/nodesToAdd/0/count": 2, "/items/0/nodesToAdd/0/like": "a"}))?;

        let huge = plugin(&plane, "fit -f -", &DEPLOYMENT.replace("cpu: 1", "cpu: 5"))?;
        contains(&huge.out, "More nodes of the existing shapes would not make room for Deployment default/web.")?;
        let many = plugin(&plane, "fit -f - --replicas 5000", DEPLOYMENT)?;
        contains(&many.out, "Even 1000 more nodes would not make room")?;
        let gated = DEPLOYMENT.replace("containers:", "schedulingGates: [{name: quota}], containers:");
        contains(&plugin(&plane, "fit -f -", &gated)?.out, "Unknown: 0 of 2 pods fit.\n\n")
    })
}

#[test]
fn it_logs_in_by_an_exec_plugin_and_names_what_it_may_not_read() -> Result<()> {
    isolated(async {
        let plane = ControlPlane::start(Options::default()).await?;
        populate(&plane).await?;
        let version = "client.authentication.k8s.io/v1";
        let credential = json!({
            "apiVersion": version,
            "kind": "ExecCredential",
            "status": {"token": plane.token("default", "default").await?},
        });
        let login = plane.dir().join("login");
        fs::write(&login, format!("#!/bin/sh\necho '{credential}'\n"))?;
        fs::set_permissions(&login, fs::Permissions::from_mode(0o700))?;
        let config = json!({
            "clusters": [{"name": "c", "cluster": {"server": plane.url(), "certificate-authority": "ca.crt"}}],
            "users": [{
                "name": "u",
                "user": {"exec": {"apiVersion": version, "command": login, "interactiveMode": "Never"}},
            }],
            "contexts": [{"name": "reader", "context": {"cluster": "c", "user": "u", "namespace": "team"}}],
        });
        fs::write(plane.dir().join("exec.json"), config.to_string())?;
        let as_reader = |command: &str, input: &str| {
            plugin(&plane, &format!("{command} --kubeconfig exec.json --context reader"), input)
        };

        let refused = as_reader("nodes", "")?;
        let error = "error: you may not list nodes, pods across the cluster: \
                     ask for that permission, or read a dump with --from\n";
        same((refused.status, &*refused.err), (Some(2), error))?;
        plane.kubectl(&["create", "clusterrole", "reader", "--verb=list", "--resource=nodes,pods"]).await?;
        plane
            .kubectl(&[
                "create",
                "clusterrolebinding",
                "reader",
                "--clusterrole=reader",
                "--serviceaccount=default:default",
            ])
            .await?;
        eventually("the role is in force", async || same(as_reader("nodes", "")?.err, "")).await?;

        let claiming = DEPLOYMENT
            .replace("containers:", "volumes: [{name: v, persistentVolumeClaim: {claimName: c}}], containers:");
        let run = as_reader("fit -f - -o json", &claiming)?;
        ensure!(run.err.starts_with("warning: you may not list namespaces, persistentvolumeclaims,"), "{}", run.err);
        has(
            &run.json()?,
            &json!({
                "/notCounted/0/kind": "LimitRange",
                "/notCounted/1/kind": "ResourceQuota",
                "/items/0/namespace": "team",
                "/items/0/nodes/1/verdict": "Unknown",
                "/items/0/replicasThatFit": 0,
            }),
        )
    })
}
