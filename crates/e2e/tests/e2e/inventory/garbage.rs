//! Garbage collection: what goes, and above all what stays.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use axum::{Router, http::StatusCode, routing::get};
use nodekeep_testkit::{
    Controller, Fault, Options, Profile, Program, Proxy, Verb, binaries, eventually, eventually_within, isolated,
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::{install, start};
use crate::{
    objects::{custom, merged, node, pod},
    plugin::plugin,
    support::{NODES, OURS, PODS, Rig, contains, expect_metric, expect_unready, same},
};

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
/// A Lease's 40 s, a quarantine, and room for a busy machine.
const PATIENCE: Duration = Duration::from_secs(180);

fn deleting(rules: &[&str], more: Value) -> Value {
    json!({"gc": merged(rules.iter().map(|rule| (*rule, json!({"action": "Delete", "after": "0s"}))).collect(), more)})
}

/// For each name, its rule and the codes that block it.
fn digest(garbage: &Value) -> Value {
    let entry = |item: &Value| {
        let guards = item["blockedBy"].as_array().into_iter().flatten().map(|guard| &guard["code"]);
        let words: Vec<_> = [&item["rule"]].into_iter().chain(guards).filter_map(Value::as_str).collect();
        (item["name"].as_str().unwrap_or_default().to_owned(), words.join(" "))
    };
    json!(garbage["items"].as_array().into_iter().flatten().map(entry).collect::<BTreeMap<_, _>>())
}

async fn expect_garbage(inventory: &Controller, expected: &Value) -> Result<()> {
    let check = async || same(&digest(&inventory.get("/api/v1/garbage").await?), expected);
    eventually_within(PATIENCE, "the garbage is as expected", check).await
}

/// The names that were deleted through the proxy.
fn deletes(rig: &Rig) -> Vec<String> {
    let deletes = rig.writes().into_iter().filter(|request| request.verb == Verb::Delete);
    let mut names: Vec<_> =
        deletes.filter_map(|it| Some(it.uri.split('?').next()?.rsplit('/').next()?.into())).collect();
    names.sort();
    names
}

fn unready(name: &str, changes: Value) -> Value {
    merged(node(name, json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}})), changes)
}

fn owned_by(api_version: &str, kind: &str, owner: &Value) -> Value {
    let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
    let reference = json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": true});
    json!({"metadata": {"ownerReferences": [reference]}})
}

type Ledger = Arc<Mutex<(StatusCode, String)>>;

async fn ledger(entries: &Value) -> Result<(Ledger, Value)> {
    let (reply, listener) =
        (Ledger::new((StatusCode::OK, entries.to_string()).into()), TcpListener::bind("127.0.0.1:0"));
    let (listener, served) = (listener.await?, Arc::clone(&reply));
    let config = json!({"ledger": {"url": format!("http://{}/", listener.local_addr()?), "selector": "owner=batch"}});
    tokio::spawn(
        axum::serve(listener, Router::new().route("/", get(async move || served.lock().clone()))).into_future(),
    );
    Ok((reply, config))
}

fn batch(name: &str) -> Value {
    pod(name, "a", "1", json!({"metadata": {"labels": {"owner": "batch"}}, "status": {"phase": "Running"}}))
}

#[test]
fn of_partitioned_nodes_only_those_that_no_guard_holds_are_deleted() -> Result<()> {
    isolated(async {
        let options =
            Options { controller_manager: true, node_grace: Some(Duration::from_secs(20)), ..Options::default() };
        let config = deleting(&["deadNode"], json!({"deadNode": {"selector": "pool=a"}}));
        let rig = install(options, &config).await?;
        rig.install_crd("simulatednodegroups").await?;
        let simulator = Controller::start(&binaries(Profile::Debug)?, Program::Simulator, &rig.kubeconfig(), &[])?;
        let healthy = custom("SimulatedNodeGroup", "healthy", json!({"replicas": 9, "bootTime": "0s"}));
        rig.api.create(&format!("{OURS}/simulatednodegroups"), &healthy).await?;

        let marked = |field: &str, key: &str| json!({"metadata": {field: {key: "true"}}});
        let out_of_service =
            json!({"spec": {"taints": [{"key": "node.kubernetes.io/out-of-service", "effect": "NoSchedule"}]}});
        let claiming = json!({"spec": {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}]}});
        for (name, fault, changes) in [
            ("dead", "Partition", json!({})),
            ("fenced", "Partition", out_of_service),
            ("stateful", "Partition", json!({})),
            ("unselected", "Partition", json!({"metadata": {"labels": {"pool": "b"}}})),
            ("control", "Partition", marked("labels", "node-role.kubernetes.io/control-plane")),
            ("kept", "Partition", marked("annotations", "nodekeep.dev/do-not-disrupt")),
            ("marked", "Partition", marked("annotations", "nodekeep.dev/marks")),
            ("sick", "NotReady", json!({})),
        ] {
            rig.api
                .create(NODES, &merged(node(name, marked("annotations", "nodekeep.dev/simulated")), changes))
                .await?;
            let volumes = if ["fenced", "stateful"].contains(&name) { claiming.clone() } else { json!({}) };
            rig.api.create_pod(&pod(name, name, "1", volumes)).await?;
            rig.expect(&format!("{LEASES}/{name}"), json!({"/spec/holderIdentity": name})).await?;
            let fault = json!({"metadata": {"annotations": {"nodekeep.dev/fault": fault}}});
            rig.api.patch(&format!("{NODES}/{name}"), &fault).await?;
        }
        // Its kubelet's clock is years behind.
        rig.api.create(NODES, &unready("skewed", json!({}))).await?;
        rig.api.create(LEASES, &json!({"metadata": {"name": "skewed"}, "spec": {"leaseDurationSeconds": 40}})).await?;
        let inventory = start(&rig, &[]).await?;
        let expected = json!({
            "stateful": "deadNode StatefulPod", "control": "deadNode NotOurs", "kept": "deadNode DoNotDisrupt",
            "marked": "deadNode Disrupting", "sick": "deadNode LiveLease", "skewed": "deadNode LiveLease",
        });
        let mut renewals = 0;
        eventually_within(PATIENCE, "the dead nodes are gone", async || {
            renewals += 1;
            let renewal = json!({"spec": {"renewTime": format!("2001-01-01T00:00:00.{renewals:06}Z")}});
            rig.api.patch(&format!("{LEASES}/skewed"), &renewal).await?;
            same(&digest(&inventory.get("/api/v1/garbage").await?), &expected)
        })
        .await?;
        same(deletes(&rig), ["dead", "fenced"])?;
        contains(&rig.expect_event("dead", "GarbageCollected").await?, "deadNode")?;
        expect_metric(&inventory, "nodekeep_garbage_deleted_total", &[("rule", "deadNode")], Some(2.0)).await?;
        drop(simulator);
        Ok(())
    })
}

async fn litter(rig: &Rig) -> Result<()> {
    let fenced = json!({"spec": {"taints": [{"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}]}});
    for node in [node("a", json!({})), unready("off", merged(fenced, json!({"metadata": {"labels": {"pool": "b"}}})))] {
        rig.api.create(NODES, &node).await?;
    }
    let template = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "app"}]}});
    let job = json!({"metadata": {"name": "job"}, "spec": {"template": template}});
    let of_job = owned_by("batch/v1", "Job", &rig.api.create("/apis/batch/v1/namespaces/default/jobs", &job).await?);
    let [running, succeeded] = ["Running", "Succeeded"].map(|phase| json!({"status": {"phase": phase}}));
    let held = json!({"metadata": {"finalizers": ["batch.kubernetes.io/job-tracking"]}});
    for (name, node, changes) in [
        ("healthy", "a", running.clone()),
        ("orphan", "gone", running.clone()),
        ("tracked", "gone", merged(merged(running.clone(), &held), &of_job)),
        ("mirror", "gone", json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "x"}}})),
        ("finished", "a", succeeded.clone()),
        ("counted", "a", merged(succeeded, &of_job)),
        ("stuck-off", "off", running.clone()),
        ("stuck-on", "a", running),
        ("starting", "a", json!({})),
        ("unbound", "", held),
    ] {
        rig.api.create_pod(&pod(name, node, "1", changes)).await?;
    }
    for name in ["stuck-off", "stuck-on", "starting", "unbound"] {
        rig.api.delete_within(&format!("{PODS}/{name}"), 1).await?;
    }
    for name in ["active", "done", "unknown"] {
        rig.api.create_pod(&batch(name)).await?;
    }
    Ok(())
}

#[test]
fn each_rule_about_pods_deletes_its_own_and_only_the_leader_does() -> Result<()> {
    isolated(async {
        let entries = [("active", "Active", "a"), ("done", "Done", "a"), ("lost", "Active", "gone")];
        let entries = entries
            .map(|(name, state, node)| json!({"namespace": "default", "name": name, "state": state, "node": node}));
        let (_ledger, source) = ledger(&json!(entries)).await?;
        let rules = ["orphanedPod", "terminalPod", "stuckPod", "pendingDeletedPod", "unknownPod"];
        let rig = install(Options::default(), &deleting(&rules, source)).await?;
        litter(&rig).await?;
        let before = json!({
            "orphan": "orphanedPod", "tracked": "orphanedPod", "mirror": "orphanedPod MirrorPod",
            "finished": "terminalPod", "counted": "terminalPod UnfinishedJob", "done": "terminalPod",
            "stuck-off": "stuckPod", "stuck-on": "stuckPod MayStillRun", "unbound": "pendingDeletedPod",
            "starting": "pendingDeletedPod MayStillRun", "unknown": "unknownPod", "lost": "lostTask ReportOnly",
        });
        let leader = start(&rig, &["--leader-elect"]).await?;
        expect_metric(&leader, "nodekeep_leader", &[], Some(1.0)).await?;
        let (aside, config) =
            (Proxy::start(&rig).await?, format!("--config={}", rig.dir().join("config.json").display()));
        let standby =
            rig.spawn_via(&aside.url(), &["--leader-elect", "--namespace=nodekeep", &config])?.ready().await?;
        eventually_within(PATIENCE, "the plugin sees the same", async || {
            same(&digest(&plugin(&rig, "garbage -o json --config config.json", "")?.json()?), &before)
        })
        .await?;

        // With no kubelet here, the pods that were asked to stop never do.
        let after = json!({
            "orphan": null, "finished": null, "stuck-off": null,
            "tracked": "orphanedPod Finalizers", "unbound": "stuckPod Finalizers",
            "done": "stuckPod MayStillRun", "unknown": "stuckPod MayStillRun",
        });
        expect_garbage(&leader, &merged(before, after)).await?;
        same(deletes(&rig), ["done", "finished", "orphan", "stuck-off", "tracked", "unbound", "unknown"])?;
        let failed_first = json!({
            "/status/phase": "Failed", "/DisruptionTarget/status": "True",
            "/metadata/finalizers": ["batch.kubernetes.io/job-tracking"],
        });
        rig.expect(&format!("{PODS}/tracked"), failed_first).await?;
        let graceful = json!({"/status/phase": "Running", "/metadata/deletionGracePeriodSeconds": 30});
        rig.expect(&format!("{PODS}/unknown"), graceful).await?;
        let garbage = standby.get("/api/v1/garbage").await?;
        same(&garbage["items"].as_array().and_then(|items| items.last()).context("none")?["nodeGone"], true)?;
        expect_metric(&leader, "nodekeep_garbage", &[("rule", "stuckPod")], Some(4.0)).await?;
        same(standby.metrics().await?.sum("nodekeep_garbage", &[]), None)?;
        same(aside.requests().iter().filter(|request| request.is_write()).count(), 0)
    })
}

#[test]
fn an_outage_a_bad_ledger_and_a_stale_cache_delete_nothing() -> Result<()> {
    isolated(async {
        let (ledger, source) = ledger(&json!([{"namespace": "default", "name": "known", "state": "Active"}])).await?;
        let more = merged(source, json!({"terminalPod": {"after": "0s"}}));
        let rig = install(Options::default(), &deleting(&["orphanedPod", "unknownPod"], more)).await?;
        for node in [node("a", json!({})), unready("b", json!({})), unready("dark", json!({}))] {
            rig.api.create(NODES, &node).await?;
        }
        let finished = pod("finished", "a", "1", json!({"status": {"phase": "Failed"}}));
        let orphans = [("canary", "gone"), ("early", "late")].map(|(name, node)| pod(name, node, "1", json!({})));
        for pod in [batch("known"), batch("unknown"), finished].iter().chain(&orphans) {
            rig.api.create_pod(pod).await?;
        }
        let inventory = start(&rig, &[]).await?;
        let expected = |others: &str, unknown: &str, finished: &str| {
            let orphan = format!("orphanedPod {others}");
            json!({"canary": orphan, "early": orphan, "unknown": unknown, "finished": finished})
        };
        expect_garbage(&inventory, &expected("Outage", "unknownPod Outage", "terminalPod Outage ReportOnly")).await?;
        *ledger.lock() = (StatusCode::OK, "[]".into());
        rig.api.delete(&format!("{NODES}/dark")).await?;
        let waiting = merged(expected("Quarantine", "", "terminalPod ReportOnly"), json!({"unknown": null}));
        expect_garbage(&inventory, &waiting).await?;

        *ledger.lock() = (StatusCode::INTERNAL_SERVER_ERROR, "[]".into());
        rig.proxy.replace_rules("nodes", &[(Verb::Watch, Fault::StallAfter(0))]);
        rig.proxy.stall_watches();
        rig.api.create(NODES, &node("late", json!({}))).await?;
        let spared = async || contains(&inventory.daemon.log(), "not deleted: default/early has changed");
        eventually_within(PATIENCE, "the live read finds the node", spared).await?;
        same(deletes(&rig), ["canary"])?;
        contains(&inventory.daemon.log(), "HTTP status 500")?;
        expect_metric(&inventory, "nodekeep_ledger_up", &[], Some(0.0)).await
    })
}

#[test]
fn a_zone_in_outage_keeps_its_garbage_while_the_other_zones_are_collected() -> Result<()> {
    isolated(async {
        let rig = install(Options::default(), &deleting(&["orphanedPod", "terminalPod"], json!({}))).await?;
        let in_zone = |zone: &str| json!({"metadata": {"labels": {"topology.kubernetes.io/zone": zone}}});
        for node in [node("a", in_zone("west")), node("b", in_zone("west")), unready("alone", in_zone("east"))] {
            rig.api.create(NODES, &node).await?;
        }
        for (name, node) in [("in-east", "alone"), ("in-west", "a"), ("orphan", "gone")] {
            rig.api.create_pod(&pod(name, node, "1", json!({"status": {"phase": "Failed"}}))).await?;
        }
        let inventory = start(&rig, &[]).await?;
        expect_garbage(&inventory, &json!({"in-east": "terminalPod Outage"})).await?;
        same(deletes(&rig), ["in-west", "orphan"])?;
        expect_metric(&inventory, "nodekeep_garbage", &[("rule", "terminalPod")], Some(1.0)).await?;

        let served = inventory.get("/api/v1/garbage").await?;
        contains(&served["items"][0]["blockedBy"].to_string(), "the only node in zone east is not Ready")?;
        let listed = plugin(&rig, "garbage -o json --config config.json", "")?.json()?;
        same(&listed["items"][0]["blockedBy"], &served["items"][0]["blockedBy"])
    })
}

#[test]
fn a_finished_pod_stays_until_its_ledger_lets_go_and_every_cache_is_current() -> Result<()> {
    isolated(async {
        let entry = |state| json!([{"namespace": "default", "name": "task", "state": state}]);
        let (ledger, source) = ledger(&entry("Active")).await?;
        let more = merged(source, json!({"deadNode": {"after": "0s"}}));
        let rig = install(Options::default(), &deleting(&["terminalPod"], more)).await?;
        for node in [node("a", json!({})), node("b", json!({})), unready("dead", json!({}))] {
            rig.api.create(NODES, &node).await?;
        }
        rig.api.create_pod(&merged(batch("task"), json!({"status": {"phase": "Succeeded"}}))).await?;
        rig.proxy.always("leases", Fault::Refuse(403));
        let inventory = start(&rig, &[]).await?;
        let expected = |guard: &str, general: &str| {
            let dead = format!("deadNode Unreadable{general} ReportOnly");
            json!({"task": format!("terminalPod {guard}"), "dead": dead})
        };
        expect_garbage(&inventory, &expected("LedgerActive", "")).await?;
        *ledger.lock() = (StatusCode::INTERNAL_SERVER_ERROR, entry("Done").to_string());
        expect_garbage(&inventory, &expected("LedgerUnavailable", "")).await?;

        rig.proxy.always("jobs", Fault::Refuse(500));
        rig.proxy.cut_watches();
        expect_unready(&inventory, "Job").await?;
        ledger.lock().0 = StatusCode::OK;
        expect_garbage(&inventory, &expected("Stale", " Stale")).await?;
        same(deletes(&rig).len(), 0)?;
        rig.proxy.heal();
        eventually_within(PATIENCE, "it is collected", async || same(deletes(&rig), ["task"])).await
    })
}

#[test]
fn the_hours_count_holds_across_a_restart() -> Result<()> {
    isolated(async {
        let config = deleting(&["orphanedPod"], json!({"maxDeletesPerHour": {"pods": 2}}));
        let rig = install(Options::default(), &config).await?;
        for name in ["p", "q", "r"] {
            rig.api.create_pod(&pod(name, "gone", "1", json!({}))).await?;
        }
        for _ in 0..2 {
            expect_garbage(&start(&rig, &[]).await?, &json!({"r": "orphanedPod Budget"})).await?;
            same(deletes(&rig), ["p", "q"])?;
        }
        Ok(())
    })
}

#[test]
fn a_pod_that_was_failed_counts_though_its_delete_is_refused() -> Result<()> {
    isolated(async {
        let config = deleting(&["orphanedPod"], json!({"maxDeletesPerHour": {"pods": 1}}));
        let rig = install(Options::default(), &config).await?;
        rig.proxy.replace_rules("pods", &vec![(Verb::Delete, Fault::Refuse(400)); 9]);
        for name in ["p", "q"] {
            rig.api.create_pod(&pod(name, "gone", "1", json!({}))).await?;
        }
        let inventory = start(&rig, &[]).await?;
        expect_garbage(&inventory, &json!({"p": "orphanedPod Budget", "q": "orphanedPod Budget"})).await?;
        same(rig.api.list(&format!("{PODS}?fieldSelector=status.phase=Failed")).await?.len(), 1)
    })
}

#[test]
fn the_chart_grants_only_the_deletes_that_are_asked_for_and_restarts_on_a_change() -> Result<()> {
    isolated(async {
        let (rig, mut checksums) = (Rig::new(Program::Inventory).await?, Vec::new());
        let upgrade = async |values: &str| {
            rig.helm(&["upgrade", "nodekeep", "charts/nodekeep/charts/inventory", "--namespace=nodekeep", values]).await
        };
        for (values, rights) in [
            ("--set=gc.stuckPod.after=1h", [false, false]),
            ("--set=gc.stuckPod.action=Delete", [false, true]),
            ("--set=gc.deadNode.action=Delete,gc.deadNode.selector=a", [true, false]),
        ] {
            upgrade(values).await?;
            for (kind, right) in ["nodes", "pods"].into_iter().zip(rights) {
                let asking =
                    ["auth", "can-i", "delete", kind, "--as=system:serviceaccount:nodekeep:nodekeep-inventory"];
                eventually(kind, async || same(rig.kubectl(&asking).await.is_ok(), right)).await?;
            }
            let mut deployment =
                rig.api.get("/apis/apps/v1/namespaces/nodekeep/deployments/nodekeep-inventory").await?;
            let template = deployment["spec"]["template"].take();
            ensure!(!checksums.contains(&template), "the pods would not restart for {values}");
            checksums.push(template);
        }
        for (values, cause) in [
            ("--set=gc.deadNode.action=Delete", "needs gc.deadNode.selector"),
            ("--set=gc.stuckPod.acton=Delete", "acton"),
            ("--set=gc.ledger.url=http://a", "both a url and a selector"),
        ] {
            contains(&upgrade(values).await.err().context("it was accepted")?.to_string(), cause)?;
        }
        Ok(())
    })
}
