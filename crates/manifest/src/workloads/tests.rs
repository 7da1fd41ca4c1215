//! Asks fit questions about whole manifests, on one node of 4 cpu.

use nodekeep_fleet::{CatalogKind, Fleet, Update, wire};
use nodekeep_policy::fit::{Detail, NotCounted, Outcome, Question};
use serde_json::{Value, json};

use super::*;

fn template(cpu: &str) -> Value {
    json!({"spec": {"containers": [{"name": "main", "image": "app", "resources": {"requests": {"cpu": cpu}}}]}})
}

fn object(version: &str, kind: &str, name: &str, spec: Value) -> Value {
    let mut object = json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}});
    object["spec"] = spec;
    object
}

/// The Deployment `web`, with `spec` beside its template.
fn web(cpu: &str, mut spec: Value) -> Value {
    spec["template"] = template(cpu);
    object("apps/v1", "Deployment", "web", spec)
}

fn autoscaler(target: &str, least: u32) -> Value {
    let spec =
        json!({"scaleTargetRef": {"kind": "Deployment", "name": target}, "minReplicas": least, "maxReplicas": 9});
    object("autoscaling/v2", "HorizontalPodAutoscaler", target, spec)
}

fn quota(hard: &Value) -> Value {
    object("v1", "ResourceQuota", "q", json!({"hard": hard}))
}

fn question(objects: &[Value]) -> Question<'static> {
    let found = Workloads::new("ns").read(json!(objects).to_string().as_bytes()).unwrap();
    let (manifests, companions) = found.finish_with_companions().unwrap();
    Question { manifests, companions, ..Question::default() }
}

/// A cluster with these objects of admission, in which the Deployment `web` runs `pods` pods of `cpu` each.
fn cluster(objects: &[Value], pods: usize, cpu: &str) -> Fleet {
    let mut fleet = Fleet::default();
    for object in objects {
        admission::read(object, object["kind"].as_str().unwrap(), "ns", &mut fleet.catalog).unwrap();
    }
    let node = json!({"metadata": {"name": "a"}, "status": {"allocatable": {"cpu": "4", "pods": "110"}}});
    fleet.update_nodes(Update::Put(decode::<wire::Node>(&node).unwrap().try_into().unwrap()), |_| ());
    for number in 0..pods {
        let mut pod = template(cpu);
        pod["spec"]["nodeName"] = "a".into();
        pod["metadata"] = json!({
            "namespace": "ns",
            "name": format!("web-abc-{number}"),
            "labels": {"pod-template-hash": "abc"},
            "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-abc", "controller": true}],
        });
        fleet.update_pods(Update::Put(decode::<wire::Pod>(&pod).unwrap().try_into().unwrap()), |_| ());
    }
    fleet
}

fn answer(question: Question<'_>, fleet: &Fleet, unreadable: &[CatalogKind]) -> (Vec<Outcome>, Vec<NotCounted>) {
    let (mut view, workloads) = question.prepare(fleet, unreadable).unwrap();
    let outcomes = view.place_all(&workloads, Detail::Always).collect();
    (outcomes, view.not_counted)
}

/// Describes an answer as in `web 2/3, ?main`, where a question mark is an object that was not counted.
fn describe((outcomes, not_counted): (Vec<Outcome>, Vec<NotCounted>)) -> String {
    let counted = outcomes.iter().map(|it| format!("{} {}/{}", it.name, it.replicas_that_fit, it.replicas));
    let others = not_counted.iter().map(|it| format!("?{}", if it.name.is_empty() { &it.kind } else { &it.name }));
    counted.chain(others).collect::<Vec<_>>().join(", ")
}

fn fit(objects: &[Value], fleet: &Fleet) -> String {
    describe(answer(question(objects), fleet, &[]))
}

fn upgrade(objects: &[Value], fleet: &Fleet) -> String {
    let mut question = question(objects);
    let remaining = question.replace_running(fleet, &[]).unwrap();
    describe(answer(question, &remaining, &[]))
}

#[test]
fn nested_templates_count_with_their_replicas() {
    let pod = template("1");
    let overlay = json!({"spec": {"containers": [{"name": "main"}]}});
    let empty = json!({"spec": {"containers": []}});
    let roles = json!({"Master": {"template": pod}, "Worker": {"replicas": 4, "template": pod}});
    let group = json!({"groupName": "gpu", "replicas": 1, "minReplicas": 2, "numOfHosts": 2, "template": pod});
    let job = json!({"replicas": 2, "template": {"spec": {"parallelism": 5, "completions": 3, "template": pod}}});
    let leaders = json!({"size": 3, "leaderTemplate": pod, "workerTemplate": pod});
    let node_sets = json!([{"name": "a", "count": 3, "podTemplate": pod}, {"name": "b", "count": 2}]);
    for (kind, spec, expected) in [
        ("PyTorchJob", json!({"pytorchReplicaSpecs": roles}), "x/Master 1/1, x/Worker 3/4"),
        ("RayCluster", json!({"head": {"template": pod}, "workerGroupSpecs": [group]}), "x/head 1/1, x/gpu 3/4"),
        ("JobSet", json!({"replicatedJobs": [job]}), "x 4/6"),
        (
            "LeaderWorkerSet",
            json!({"replicas": 2, "leaderWorkerTemplate": leaders}),
            "x/leaderTemplate 2/2, x/workerTemplate 2/4",
        ),
        ("Elasticsearch", json!({"nodeSets": node_sets}), "x 3/3, ?x"),
        ("Kibana", json!({"count": 2, "podTemplate": overlay}), "x 2/2, ?x"),
        ("Prometheus", json!({"replicas": 2, "containers": []}), "?x"),
        ("Queue", json!({"template": empty}), "?x"),
        ("Queue", json!({"workers": {"replicas": "auto", "template": pod}}), "?x"),
        ("Queue", json!({"workers": {"replicas": u64::MAX, "parallelism": 2, "template": pod}}), "?x"),
        ("Queue", json!({"workers": {"template": template("lots")}}), "?x"),
        ("TrainingRuntime", json!({"job": {"template": pod}}), "?x"),
    ] {
        assert_eq!(fit(&[object("example.com/v1", kind, "x", spec)], &cluster(&[], 0, "")), expected, "{kind}");
    }
    let policy = object("kyverno.io/v1", "ClusterPolicy", "x", json!({"rules": [{"pattern": pod}]}));
    assert_eq!(fit(&[policy, web("1", json!({}))], &cluster(&[], 0, "")), "web 1/1");
}

#[test]
fn a_template_in_the_usual_place_hides_neither_other_templates_nor_a_minimum() {
    let pod = template("1");
    let mut revision = template("1");
    revision["metadata"] = json!({"annotations": {"autoscaling.knative.dev/min-scale": "5"}});
    let canary = json!({"canary": {"steps": [{"setCanaryScale": {"replicas": 9}}]}});
    for (kind, spec, expected) in [
        ("Grid", json!({"template": pod, "workers": {"replicas": 4, "template": pod}}), "x 1/1, x/workers 3/4"),
        ("Grid", json!({"template": pod, "workers": {"replicas": "auto", "template": pod}}), "x 1/1, ?x"),
        ("Grid", json!({"template": pod, "minReplicas": 5}), "x 4/5"),
        ("Grid", json!({"template": pod, "replicas": {"min": 5}}), "?x"),
        ("Rollout", json!({"template": pod, "replicas": 2, "strategy": canary}), "x 2/2"),
        ("Service", json!({"template": revision}), "x 4/5"),
        ("AutoscalingRunnerSet", json!({"template": pod, "minRunners": 5}), "x 4/5"),
        ("ScaledJob", json!({"jobTargetRef": {"template": pod}, "minReplicaCount": 5}), "x 4/5"),
        ("ScaledJob", json!({"jobTargetRef": {"template": pod}, "minReplicaCount": 0}), "x 1/1"),
    ] {
        assert_eq!(fit(&[object("example.com/v1", kind, "x", spec)], &cluster(&[], 0, "")), expected, "{kind}");
    }
    let broadcast = object("apps.kruise.io/v1alpha1", "BroadcastJob", "x", json!({"template": pod}));
    assert!(question(&[broadcast]).manifests[0].replicas == Replicas::PerNode);
}

#[test]
fn an_object_that_changes_the_workloads_is_not_skipped_silently() {
    for (mode, expected) in [("Recreate", "web 1/1, ?x"), ("Off", "web 1/1")] {
        let spec = json!({"updatePolicy": {"updateMode": mode}});
        let scaler = object("autoscaling.k8s.io/v1", "VerticalPodAutoscaler", "x", spec);
        assert_eq!(fit(&[scaler, web("1", json!({}))], &cluster(&[], 0, "")), expected);
    }
    let text = "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\nreplicas: [{name: web, count: 9}]";
    let error = Workloads::new("ns").read(text.as_bytes()).err().unwrap().to_string();
    assert!(error.starts_with("line 2: ") && error.contains("kubectl kustomize"), "{error}");
}

#[test]
fn a_rollout_takes_the_template_that_its_reference_names() {
    let rollout = |scale_down: &str| {
        let reference = json!({"kind": "Deployment", "name": "web", "scaleDown": scale_down});
        object("argoproj.io/v1alpha1", "Rollout", "canary", json!({"replicas": 5, "workloadRef": reference}))
    };
    let fleet = cluster(&[], 0, "");
    let source = || web("1", json!({"replicas": 2}));
    assert_eq!(fit(&[source(), rollout("never")], &fleet), "web 2/2, canary 2/5");
    assert_eq!(fit(&[rollout("progressively"), source()], &fleet), "canary 4/5, web 0/0");
    assert_eq!(fit(&[rollout("never")], &fleet), "?canary");
}

#[test]
fn an_autoscalers_minimum_counts() {
    let empty = cluster(&[], 0, "");
    let keda = json!({"scaleTargetRef": {"name": "web"}, "minReplicaCount": 3});
    for (spec, scaler, expected) in [
        (json!({}), autoscaler("web", 5), "web 4/5"),
        (json!({"replicas": 3}), autoscaler("web", 2), "web 3/3"),
        (json!({"replicas": 0}), autoscaler("web", 2), "web 0/0"),
        (json!({}), autoscaler("other", 5), "web 1/1"),
        (json!({}), object("keda.sh/v1alpha1", "ScaledObject", "s", keda.clone()), "web 3/3"),
        (json!({"replicas": 0}), object("keda.sh/v1alpha1", "ScaledObject", "s", keda), "web 3/3"),
    ] {
        assert_eq!(fit(&[scaler, web("1", spec)], &empty), expected);
    }
    let scaled = cluster(&[autoscaler("web", 5)], 0, "");
    assert_eq!(fit(&[web("1", json!({}))], &scaled), "web 4/5");
    assert_eq!(fit(&[web("1", json!({})), autoscaler("web", 2)], &scaled), "web 2/2");
    let asked = Question { replicas: Some(2), ..question(&[web("1", json!({}))]) };
    assert_eq!(describe(answer(asked, &scaled, &[])), "web 2/2");
}

#[test]
fn a_default_request_takes_room() {
    let range = object("v1", "LimitRange", "r", json!({"limits": [{"type": "Container", "default": {"cpu": "2"}}]}));
    let mut bare = web("0", json!({"replicas": 3}));
    bare["spec"]["template"]["spec"]["containers"][0]["resources"] = json!({});
    assert_eq!(fit(&[bare.clone(), range.clone()], &cluster(&[], 0, "")), "web 2/3");
    bare["metadata"]["namespace"] = "other".into();
    assert_eq!(fit(&[bare, range], &cluster(&[], 0, "")), "web 3/3");
}

#[test]
fn a_quota_is_shared_by_running_pods_and_all_workloads() {
    let agent = object("apps/v1", "DaemonSet", "agent", json!({"template": template("0")}));
    let objects = [agent, web("100m", json!({"replicas": 3})), quota(&json!({"pods": 3, "services": 1}))];
    let answered = answer(question(&objects), &cluster(&[], 1, "100m"), &[]);
    let refusal = "ResourceQuota q refuses the pod: pods is limited to 3, with 3 used and 1 more needed";
    assert!(answered.0[1].shortfall.as_ref().unwrap().ends_with(refusal), "{answered:?}");
    assert_eq!(describe(answered), "agent 1/1, web 1/3, ?q");
}

#[test]
fn an_unreadable_kind_is_listed_and_changes_no_verdict() {
    let mut important = web("1", json!({}));
    important["spec"]["template"]["spec"]["priorityClassName"] = "high".into();
    let objects = [important];
    let fleet = cluster(&[], 0, "");
    assert_eq!(fit(&objects, &fleet), "web 0/1");
    let unreadable = [CatalogKind::LimitRange, CatalogKind::ResourceQuota, CatalogKind::PriorityClass];
    let expected = "web 1/1, ?LimitRange, ?ResourceQuota, ?PriorityClass";
    assert_eq!(describe(answer(question(&objects), &fleet, &unreadable)), expected);
}

#[test]
fn an_upgrade_replaces_the_running_pods_and_leaves_room_for_its_surge() {
    let surge = |surge: Value| json!({"replicas": 3, "strategy": {"rollingUpdate": {"maxSurge": surge}}});
    let three = cluster(&[], 3, "1");
    assert_eq!(fit(&[web("1", json!({"replicas": 3}))], &three), "web 1/3");
    for (deployment, expected) in [
        (web("1", json!({"replicas": 3})), "web 3/3"),
        (web("1", json!({})), "web 3/3"),
        (web("1", json!({"replicas": 4})), "web 3/4"),
        (web("1", json!({"replicas": 4, "strategy": {"type": "Recreate"}})), "web 4/4"),
        (web("1", surge(json!(2))), "web 2/3"),
        (web("1", surge(json!("100%"))), "web 1/3"),
        (web("1300m", surge(json!(0))), "web 3/3"),
        (object("apps/v1", "StatefulSet", "web", json!({"replicas": 3, "template": template("1")})), "web 1/3"),
    ] {
        assert_eq!(upgrade(std::slice::from_ref(&deployment), &three), expected, "{deployment}");
    }
    // The smaller pods would fit at the end of the update, but the full node has no room for the first one.
    assert_eq!(upgrade(&[web("500m", json!({"replicas": 2}))], &cluster(&[], 2, "2")), "web 0/2");
}

#[test]
fn an_upgrade_frees_quota_but_its_surge_needs_some() {
    for (hard, expected) in [(4, "web 3/3"), (3, "web 2/3")] {
        let mut quota = quota(&json!({"pods": hard}));
        quota["status"] = json!({"used": {"pods": 3}});
        assert_eq!(upgrade(&[web("100m", json!({"replicas": 3}))], &cluster(&[quota], 3, "100m")), expected);
    }
}
