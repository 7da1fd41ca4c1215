//! Fit admits the pods that the real API server admits.

use std::fs;

use anyhow::{Context, Result, ensure};
use nodekeep_testkit::{ControlPlane, Options, Program, eventually, isolated};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    objects::{merged, node, pod},
    plugin::plugin,
    support::{NODES, Rig, contains, has, same},
};

const REPLICAS: usize = 4;
const CLASSES: &str = "/apis/scheduling.k8s.io/v1/priorityclasses";

/// A namespace's rules, a pod's spec, and how many of four such pods the API server creates.
struct Case {
    limits: Value,
    quota: Value,
    spec: Value,
    admitted: usize,
}

fn case(limits: &Value, quota: Value, spec: &Value, admitted: usize) -> Case {
    Case { limits: limits.clone(), quota, spec: spec.clone(), admitted }
}

fn asking(resources: &Value) -> Value {
    json!({"containers": [{"name": "main", "image": "app", "resources": resources}]})
}

fn cases() -> Vec<Case> {
    let none = json!([]);
    let each = |bounds: Value| json!([merged(json!({"type": "Container"}), bounds)]);
    let hard = |hard: Value| json!({"hard": hard});
    let scoped = |scope: &str| json!({"hard": {"pods": "1"}, "scopes": [scope]});
    let of_class = |class: &str| {
        let expression = json!({"scopeName": "PriorityClass", "operator": "In", "values": [class]});
        json!({"hard": {"pods": "2"}, "scopeSelector": {"matchExpressions": [expression]}})
    };
    let bare = asking(&json!({}));
    let one = asking(&json!({"requests": {"cpu": "1"}}));
    let burst = asking(&json!({"requests": {"cpu": "1"}, "limits": {"cpu": "3"}}));
    let with_init = merged(one.clone(), json!({"initContainers": [{"name": "init", "image": "app"}]}));
    let in_class = |class: &str| merged(one.clone(), json!({"priorityClassName": class}));
    let three_cpu = || hard(json!({"requests.cpu": "3"}));
    let roomy = || hard(json!({"pods": "9"}));
    vec![
        case(&none, hard(json!({"pods": "2"})), &bare, 2),
        case(&none, hard(json!({"count/pods": "3"})), &bare, 3),
        case(&none, hard(json!({"cpu": "2500m"})), &one, 2),
        case(&none, hard(json!({"limits.cpu": "7"})), &burst, 2),
        case(&none, hard(json!({"limits.cpu": "7"})), &one, 0),
        case(&none, three_cpu(), &with_init, 0),
        case(&none, hard(json!({"requests.ephemeral-storage": "0"})), &one, 4),
        case(&none, scoped("BestEffort"), &bare, 1),
        case(&none, scoped("BestEffort"), &one, 4),
        case(&none, scoped("Terminating"), &one, 4),
        case(&none, scoped("Terminating"), &merged(one.clone(), json!({"activeDeadlineSeconds": 60})), 1),
        case(&none, of_class("usual"), &one, 2),
        case(&none, of_class("usual"), &in_class("high"), 4),
        case(&none, roomy(), &in_class("missing"), 0),
        case(&each(json!({"defaultRequest": {"cpu": "1"}})), three_cpu(), &bare, 3),
        case(&each(json!({"max": {"cpu": "1500m"}})), three_cpu(), &bare, 2),
        case(&each(json!({"min": {"cpu": "3"}})), three_cpu(), &bare, 1),
        case(&each(json!({"defaultRequest": {"cpu": "1"}})), three_cpu(), &asking(&json!({"limits": {"cpu": 2}})), 1),
        case(&each(json!({"defaultRequest": {"cpu": "2"}})), three_cpu(), &with_init, 1),
        case(&each(json!({"default": {"cpu": "500m"}})), roomy(), &one, 0),
        case(&each(json!({"min": {"cpu": "2"}})), roomy(), &one, 0),
        case(&each(json!({"max": {"cpu": "2"}})), roomy(), &burst, 0),
        case(&each(json!({"maxLimitRequestRatio": {"cpu": "2"}})), roomy(), &burst, 0),
        case(&each(json!({"maxLimitRequestRatio": {"cpu": "3"}})), roomy(), &burst, 4),
        case(&json!([{"type": "Pod", "max": {"cpu": "3"}}]), roomy(), &one, 0),
        case(&json!([{"type": "Pod", "max": {"cpu": "3"}}]), roomy(), &burst, 4),
    ]
}

fn object(version: &str, kind: &str, namespace: &str, spec: &Value) -> Value {
    json!({"apiVersion": version, "kind": kind, "metadata": {"namespace": namespace, "name": "x"}, "spec": spec})
}

fn manifest(objects: &[Value]) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()
}

/// Gives a quota the status that the quota controller gives it in an empty namespace.
async fn enforce(plane: &ControlPlane, namespace: &str, hard: &Value) -> Result<()> {
    let used: Value = hard.as_object().into_iter().flatten().map(|(name, _)| (name.clone(), "0")).collect();
    let path = format!("/api/v1/namespaces/{namespace}/resourcequotas/x/status");
    plane.api.patch(&path, &json!({"status": {"hard": hard, "used": used}})).await.map(drop)
}

/// Creates each case's rules, and waits until the API server enforces them.
async fn create_rules(plane: &ControlPlane, cases: &[Case], rules: &[Value]) -> Result<()> {
    let no_pods = json!({"pods": "0"});
    let last = object("v1", "ResourceQuota", "default", &json!({"hard": no_pods}));
    plane.api.create("/api/v1/namespaces/default/resourcequotas", &last).await?;
    for rule in rules {
        let namespace = rule["metadata"]["namespace"].as_str().unwrap_or_default();
        let path = match rule["kind"].as_str() {
            Some("PriorityClass") => CLASSES.into(),
            Some("LimitRange") => format!("/api/v1/namespaces/{namespace}/limitranges"),
            _ => format!("/api/v1/namespaces/{namespace}/resourcequotas"),
        };
        plane.api.create(&path, rule).await?;
    }
    for (number, case) in cases.iter().enumerate() {
        enforce(plane, &format!("case-{number}"), &case.quota["hard"]).await?;
    }
    // The admission plugin sees changes in order, so once it enforces this quota it enforces the others.
    enforce(plane, "default", &no_pods).await?;
    eventually("the last quota is enforced", async || {
        let path = "/api/v1/namespaces/default/pods?dryRun=All";
        let refusal =
            plane.api.create(path, &pod("probe", "", "0", json!({}))).await.err().context("it is admitted")?;
        contains(&format!("{refusal:#}"), "exceeded quota")
    })
    .await
}

fn fitting(plane: &ControlPlane, flags: &str, objects: &[Value]) -> Result<Vec<Value>> {
    let reply = plugin(plane, &format!("fit -f - -o json{flags}"), &manifest(objects))?.json()?;
    same(&reply["notCounted"], &json!([]))?;
    Ok(reply["items"].as_array().into_iter().flatten().map(|item| item["replicasThatFit"].clone()).collect())
}

#[test]
fn limit_ranges_quotas_and_priority_classes_apply_as_in_the_api_server() -> Result<()> {
    isolated(async {
        let plane = ControlPlane::start(Options::default()).await?;
        plane.api.create(NODES, &node("a", json!({"status": {"allocatable": {"cpu": "1000"}}}))).await?;
        let cases = cases();
        let class = |name: &str, value: i32| {
            let kind = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"});
            merged(kind, json!({"metadata": {"name": name}, "value": value, "globalDefault": name == "usual"}))
        };
        let mut rules = vec![class("usual", 1), class("high", 2)];
        let mut workloads = Vec::new();
        for (number, case) in cases.iter().enumerate() {
            let namespace = format!("case-{number}");
            plane.api.create_namespace(&namespace).await?;
            rules.push(object("v1", "LimitRange", &namespace, &json!({"limits": case.limits})));
            rules.push(object("v1", "ResourceQuota", &namespace, &case.quota));
            let spec = json!({"parallelism": REPLICAS, "template": {"spec": case.spec}});
            workloads.push(object("batch/v1", "Job", &namespace, &spec));
        }
        let expected: Vec<_> = cases.iter().map(|case| case.admitted).collect();
        let with_rules = [workloads.clone(), rules.clone()].concat();
        same(fitting(&plane, "", &with_rules)?, expected.clone()).context("from the manifest")?;

        create_rules(&plane, &cases, &rules).await?;
        same(fitting(&plane, "", &workloads)?, expected.clone()).context("from the cluster")?;
        let dump = plane.kubectl(&["get", "nodes,pods,limits,quota,pc,hpa", "-A", "-o", "json"]).await?;
        fs::write(plane.dir().join("dump.json"), dump)?;
        same(fitting(&plane, " --from dump.json", &workloads)?, expected).context("from a dump")?;

        for (number, case) in cases.iter().enumerate() {
            let path = format!("/api/v1/namespaces/case-{number}/pods");
            let pod = json!({"metadata": {"generateName": "p-"}, "spec": case.spec});
            let mut results = Vec::new();
            for _ in 0..REPLICAS {
                results.push(plane.api.create(&path, &pod).await.map(drop));
            }
            let created = results.iter().filter(|result| result.is_ok()).count();
            ensure!(created == case.admitted, "case {number}: {results:?}");
        }
        // The quota of the first case is now full, and that of the last has room for five more pods.
        let after = fitting(&plane, " --replicas 9", &workloads)?;
        same([after.first(), after.last()], [Some(&json!(0)), Some(&json!(5))])
    })
}

#[test]
fn the_api_answers_an_upgrade_and_lists_what_it_leaves_out() -> Result<()> {
    isolated(async {
        let rig = Rig::new(Program::Inventory).await?;
        rig.api.create(NODES, &node("a", json!({}))).await?;
        let owner =
            json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "x-abc", "uid": "1", "controller": true});
        let owned = json!({"metadata": {"labels": {"pod-template-hash": "abc"}, "ownerReferences": [owner]}});
        for name in ["x-abc-1", "x-abc-2", "x-abc-3"] {
            rig.api.create_pod(&pod(name, "a", "1", owned.clone())).await?;
        }
        let inventory = rig.start().await?;
        let post = async |query: &str, body: &str| {
            let request = inventory.request(Method::POST, &format!("/api/v1/fit{query}")).body(body.to_owned());
            anyhow::Ok(request.send().await?.json::<Value>().await?)
        };
        let spec = json!({"replicas": 3, "template": {"spec": asking(&json!({"requests": {"cpu": "1"}}))}});
        let prometheus = object("monitoring.coreos.com/v1", "Prometheus", "default", &json!({"containers": []}));
        let both = manifest(&[object("apps/v1", "Deployment", "default", &spec), prometheus.clone()]);

        has(&post("", &both).await?, &json!({"/items/0/replicasThatFit": 1, "/items/0/replaces": null}))?;
        // By default, the chart does not let the inventory read the kinds of admission.
        let upgraded = json!({
            "/items/0/replicasThatFit": 3,
            "/items/0/replaces": {"pods": 3, "keptForSurge": 1},
            "/notCounted/0/kind": "Prometheus",
            "/notCounted/1/kind": "LimitRange",
            "/notCounted/2/kind": "ResourceQuota",
        });
        has(&post("?replace=true", &both).await?, &upgraded)?;
        contains(&post("?replace=true&without=pool", "").await?.to_string(), "needs a manifest")?;
        let hard: Value = (0..500).map(|number| (format!("requests.example.com/r{number}"), "1")).collect();
        let large = object("v1", "ResourceQuota", "default", &json!({"hard": hard}));
        contains(&post("", &format!("{both}{large}")).await?.to_string(), "501 entries of LimitRanges")?;

        same(plugin(&rig, "fit -f -", &both)?.status, Some(1))?;
        let run = plugin(&rig, "fit -f - --replace", &both)?;
        same(run.status, Some(0))?;
        contains(&run.out, "replacing 3, with 1 kept for the surge")?;
        contains(&run.out, "Not counted:\n  Prometheus default/x: it has no pod template")?;
        let alone = plugin(&rig, "fit -f -", &prometheus.to_string())?;
        same(alone.status, Some(0)).and(contains(&alone.out, "No pod was checked"))?;
        contains(&plugin(&rig, "fit -f - -o yaml", &prometheus.to_string())?.out, "notCounted:")
    })
}
