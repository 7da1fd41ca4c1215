//! What is found, and under which object.

use super::*;

const NONE: [&str; 0] = [];

fn two_replicas(changes: Value) -> Vec<Value> {
    deployment("web", &[0, 1], changes)
}

#[test]
fn a_budget_that_is_only_busy_is_no_finding() {
    let one_at_a_time = budget("web", json!({"maxUnavailable": 1}));
    let report = run(&[nodes(4), deployment("web", &[0, 0, 1], json!({})), one_at_a_time.clone()], at_a_time(4));
    assert_eq!((findings(&report), report.forecast.finished), (vec![], 4));

    let unready = |created: &str| {
        let changes = json!({"metadata": {"name": "new", "creationTimestamp": created}, "status": {"conditions": []}});
        run(&[nodes(3), two_replicas(json!({})), deployment("web", &[2], changes), one_at_a_time.clone()], Value::Null)
    };
    assert_eq!(findings(&unready("2026-05-31T23:55:00Z")), NONE);
    let crash_looping = unready("2026-05-31T23:00:00Z");
    assert_eq!(findings(&crash_looping), ["Blocks PodDisruptionBudget Deployment/web n0,n1"]);
    assert!(crash_looping.findings[0].message.contains("too few of its 3 pods are Ready"));
}

#[test]
fn a_budget_that_can_never_open_is_one_finding_with_its_cause() {
    let failed = json!({"conditions": [{"type": "DisruptionAllowed", "status": "False", "reason": "SyncFailed"}]});
    for (rule, status, words) in [
        (json!({"maxUnavailable": 0}), Value::Null, "(maxUnavailable: 0)"),
        (json!({"minAvailable": "100%"}), Value::Null, "(minAvailable: 100%)"),
        (json!({"minAvailable": "51%"}), Value::Null, "requires 2 of 2 pods"),
        (json!({"minAvailable": 2}), json!({"expectedPods": 2, "desiredHealthy": 2}), "requires 2 of 2 pods"),
        (json!({"maxUnavailable": 1}), failed, "expects no pods"),
    ] {
        let budget = vec![merged(budget("web", rule).remove(0), json!({"status": status}))];
        let report = run(&[nodes(3), two_replicas(json!({})), budget], Value::Null);
        assert_eq!(findings(&report), ["Blocks PodDisruptionBudget Deployment/web n0,n1"]);
        assert!(report.findings[0].message.contains(words), "{:?}", report.findings);
        assert_eq!(report.forecast.stuck.len(), 2);
    }
}

#[test]
fn each_blocker_is_filed_under_its_workload_or_node() {
    let opt_out = json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}});
    let mut nodes = nodes(9);
    nodes[5] = merged(nodes[5].clone(), &opt_out);
    nodes[6] = merged(nodes[6].clone(), json!({"spec": {"unschedulable": true}}));
    let second_budget =
        merged(budget("twice", json!({"minAvailable": 0})).remove(0), json!({"metadata": {"name": "x"}}));
    let stuck = json!({"metadata": {"deletionTimestamp": "2026-05-01T00:00:00Z"}});
    let objects = [
        nodes,
        deployment("out", &[0], opt_out),
        deployment("bare", &[1], json!({"metadata": {"ownerReferences": null}})),
        deployment("disk", &[2], json!({"spec": {"volumes": [{"name": "a", "hostPath": {"path": "/a"}}]}})),
        deployment("pinned", &[3], json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": "n3"}}})),
        deployment("twice", &[4], json!({})),
        budget("twice", json!({"minAvailable": 0})),
        vec![second_budget],
        deployment("finalizer", &[7], stuck),
    ];
    let report = run(&objects, at_a_time(3));
    let expected = [
        "Blocks DoNotDisrupt Node/n5 n5",
        "Blocks NodeBusy Node/n6 n6",
        "Blocks UnmanagedPod Pod/bare-0 n1",
        "Blocks LocalData Deployment/disk n2",
        "Blocks Backoff Deployment/finalizer n7",
        "Blocks DoNotDisrupt Deployment/out n0",
        "Blocks NoRoom Deployment/pinned n3",
        "Blocks PodDisruptionBudget Deployment/twice n4",
    ];
    assert_eq!(findings(&report), expected);
    assert!(report.findings[4].message.contains("pod ns/finalizer-0 to leave"));
    assert!(
        report.findings[3].message.ends_with("would be lost") && report.findings[7].message.ends_with("such a pod")
    );
    assert_eq!(report.forecast.finished, 1);
}

#[test]
fn a_node_that_is_down_can_use_up_the_whole_budget() {
    let mut nodes = nodes(3);
    nodes[0] = merged(nodes[0].clone(), json!({"status": {"conditions": []}}));
    let report = run(&[nodes], Value::Null);
    assert_eq!(findings(&report), ["Blocks Budget DisruptionPolicy/default n1,n2", "Blocks NodeBusy Node/n0 n0"]);
}

#[test]
fn an_outage_is_found_wherever_all_ready_pods_go_together() {
    let outages = |pods: &[usize], policy| findings(&run(&[nodes(4), deployment("web", pods, json!({}))], policy));
    assert_eq!(
        outages(&[0], at_a_time(1))[0].split(' ').take(3).collect::<Vec<_>>(),
        ["Harms", "Outage", "Deployment/web"]
    );
    assert_eq!(outages(&[3, 3], at_a_time(1)), ["Harms Outage Deployment/web n3"]);
    assert_eq!(outages(&[2, 3], at_a_time(2)), ["Harms Outage Deployment/web n2,n3"]);
    assert_eq!(outages(&[2, 3], at_a_time(1)), NONE);

    let allows_all =
        run(&[nodes(2), deployment("web", &[1], json!({})), budget("web", json!({"maxUnavailable": 1}))], Value::Null);
    assert_eq!(findings(&allows_all), ["Harms Outage Deployment/web n1"]);
    assert!(allows_all.findings[0].message.contains("for about 30s"));
}

#[test]
fn the_replica_sets_of_a_rollout_serve_together() {
    let mut new = owned_by("apps/v1", "ReplicaSet", "web-def");
    new = merged(new, json!({"metadata": {"name": "new", "labels": {"pod-template-hash": "def"}}}));
    let objects = [nodes(3), deployment("web", &[1], json!({})), deployment("web", &[2], new)];
    assert_eq!(findings(&run(&objects, Value::Null)), NONE);
}

#[test]
fn a_harm_on_a_stuck_node_is_not_hidden() {
    let objects = [
        nodes(2),
        deployment("web", &[0], json!({})),
        deployment("db", &[0], json!({})),
        budget("db", json!({"minAvailable": 1})),
    ];
    let expected = ["Blocks PodDisruptionBudget Deployment/db n0", "Harms Outage Deployment/web n0"];
    assert_eq!(findings(&run(&objects, Value::Null)), expected);
}

#[test]
fn a_job_is_lost_unless_it_has_retries_or_is_waited_for() {
    let jobs = |limit: i32, policy| {
        let job = json!({"kind": "Job", "metadata": {"namespace": "ns", "name": "j"}, "spec": {"backoffLimit": limit}});
        findings(&run(&[nodes(3), two_replicas(owned_by("batch/v1", "Job", "j")), vec![job]], policy))
    };
    assert_eq!(jobs(1, Value::Null), ["Harms JobLost Job/j n0,n1"]);
    assert_eq!(jobs(6, Value::Null), NONE);
    assert_eq!(jobs(0, json!({"drain": {"waitForJobs": "1h"}})), ["Note JobLost Job/j n0,n1"]);
}

#[test]
fn data_on_disk_is_lost_unless_it_is_scratch() {
    let lost = |changes| findings(&run(&[nodes(3), two_replicas(changes)], Value::Null));
    let empty_dir = |source: Value| json!({"spec": {"volumes": [{"name": "tmp", "emptyDir": source}]}});
    assert_eq!(lost(empty_dir(json!({}))), ["Harms DataLost Deployment/web n0,n1"]);
    assert_eq!(lost(empty_dir(json!({"medium": "Memory"}))), NONE);
    let scratch =
        json!({"metadata": {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes": "tmp"}}});
    assert_eq!(lost(merged(empty_dir(json!({})), scratch)), NONE);
}

#[test]
fn a_local_volume_blocks_its_workload_or_is_lost() {
    let on_node = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["n1"]}]});
    let volume = json!({
        "kind": "PersistentVolume",
        "metadata": {"name": "v"},
        "spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [on_node]}}},
        "status": {"phase": "Bound"},
    });
    let claim = json!({
        "kind": "PersistentVolumeClaim",
        "metadata": {"namespace": "ns", "name": "c"},
        "spec": {"volumeName": "v"},
        "status": {"phase": "Bound"},
    });
    let user = json!({"metadata": {"name": "user"}, "spec": {"volumes": [{"name": "a", "persistentVolumeClaim": {"claimName": "c"}}]}});
    let objects = [nodes(3), deployment("db", &[1], user), deployment("db", &[2], json!({})), vec![volume, claim]];
    assert_eq!(findings(&run(&objects, Value::Null)), ["Blocks LocalData Deployment/db n1"]);
    let allowed = run(&objects, json!({"drain": {"allowLocalData": ["LocalVolume"]}}));
    assert_eq!((findings(&allowed), allowed.forecast.finished), (vec!["Harms DataLost Deployment/db n1".into()], 3));
}

#[test]
fn a_webhook_gets_a_note_only_if_it_fails_closed_and_loses_every_pod() {
    let notes = |failure_policy: &str, pods: &[usize]| {
        let webhook = json!({"name": "w", "failurePolicy": failure_policy, "clientConfig": {"service": {"namespace": "ns", "name": "s"}}});
        let configuration = json!({"kind": "Webhooks", "metadata": {"name": "c"}, "webhooks": [webhook]});
        let service = json!({"kind": "Service", "metadata": {"namespace": "ns", "name": "s"}, "spec": {"selector": {"app": "web"}}});
        let report = run(&[nodes(3), deployment("web", pods, json!({})), vec![configuration, service]], Value::Null);
        findings(&report).iter().filter(|finding| finding.starts_with("Note WebhookOutage")).count()
    };
    assert_eq!(
        [notes("Fail", &[1]), notes("Fail", &[1, 1]), notes("Fail", &[1, 2]), notes("Ignore", &[1])],
        [1, 1, 0, 0]
    );
}

#[test]
fn what_slows_the_rotation_gets_a_note() {
    let grace = |seconds: u32| {
        run(&[nodes(3), two_replicas(json!({"spec": {"terminationGracePeriodSeconds": seconds}}))], Value::Null)
    };
    assert_eq!(findings(&grace(600)), NONE);
    assert_eq!(findings(&grace(7200)), ["Note LongGracePeriod Deployment/web n0,n1"]);
    assert!(grace(7200).findings[0].message.ends_with("a drain is aborted after 1h"));

    let other_pool = vec![testing::node("other", json!({"metadata": {"labels": {"pool": "b"}}}))];
    let objects =
        [nodes(3), other_pool, deployment("web", &[0, 1, 2], json!({})), budget("web", json!({"maxUnavailable": 1}))];
    assert_eq!(findings(&run(&objects, at_a_time(1))), NONE);
    let serial = run(&objects, at_a_time(3));
    assert_eq!(findings(&serial), ["Note OneNodeAtATime Deployment/web n0,n1,n2"]);
    assert!(serial.forecast.limited_by.unwrap().message.starts_with("PodDisruptionBudget ns/web"));
}

#[test]
fn the_owner_comes_from_the_workload_its_controller_its_pods_or_its_namespace() {
    let object = |kind: &str, name: &str, changes: Value| {
        merged(json!({"kind": kind, "metadata": {"namespace": "ns", "name": name}}), changes)
    };
    let team = |name: &str| json!({"metadata": {"labels": {"team": name}}});
    let job = merged(owned_by("batch/v1", "CronJob", "nightly"), json!({"spec": {"backoffLimit": 0}}));
    let objects = [
        nodes(2),
        deployment("a", &[1], team("ignored")),
        deployment("b", &[1], owned_by("batch/v1", "Job", "b")),
        deployment("c", &[1], team("of-pod")),
        deployment("d", &[1], owned_by("apps/v1", "ReplicaSet", "odd")),
        vec![
            object("Deployment", "a", team("of-deployment")),
            object("Job", "b", job),
            object("CronJob", "nightly", team("of-cron-job")),
            object("ReplicaSet", "odd", owned_by("apps/v1", "Deployment", "d")),
            json!({"kind": "Namespace", "metadata": {"name": "ns", "labels": {"team": "of-namespace"}}}),
        ],
    ];
    let report = run(&objects, Value::Null);
    let owners: Vec<_> =
        report.findings.iter().map(|it| format!("{} {}", it.name, it.owner.as_ref().unwrap())).collect();
    assert_eq!(owners, ["a of-deployment", "c of-pod", "d of-namespace", "b of-cron-job"]);
}

#[test]
fn replace_first_turns_an_outage_or_a_closed_budget_into_a_note_and_says_where_it_cannot() {
    let object = |name: &str, strategy: &str| json!({"kind": "Deployment", "metadata": {"namespace": "ns", "name": name}, "spec": {"strategy": {"type": strategy}}});
    let objects = [
        nodes(2),
        deployment("guarded", &[1], json!({})),
        budget("guarded", json!({"minAvailable": 1})),
        deployment("single", &[1], json!({})),
        deployment("unique", &[1], json!({})),
        vec![object("guarded", "RollingUpdate"), object("single", "RollingUpdate"), object("unique", "Recreate")],
    ];
    let report = run(&objects, json!({"drain": {"replaceFirst": {}}}));
    let expected = [
        "Harms Outage Deployment/unique n1",
        "Note ReplacedFirst Deployment/guarded n1",
        "Note ReplacedFirst Deployment/single n1",
    ];
    assert_eq!(findings(&report), expected);
    assert!(report.findings[0].message.ends_with("Deployment unique has the strategy Recreate"));
    assert_eq!((report.forecast.finished, report.forecast.pods_moved), (2, 3));

    let without = run(&objects, Value::Null);
    let suggested: Vec<_> = without.findings.iter().map(|it| it.fix.contains("replaceFirst")).collect();
    assert_eq!(suggested, [true, true, false]);
}

#[test]
fn an_old_pod_that_has_just_turned_unready_blocks_only_if_it_keeps_crashing() {
    let blip = |restarts: u32| {
        let condition = json!({"type": "Ready", "status": "False", "lastTransitionTime": "2026-05-31T23:59:55Z"});
        let status = json!({"conditions": [condition], "containerStatuses": [{"restartCount": restarts}]});
        let unready = deployment("web", &[2], json!({"metadata": {"name": "third"}, "status": status}));
        findings(&run(
            &[nodes(3), two_replicas(json!({})), unready, budget("web", json!({"maxUnavailable": 1}))],
            Value::Null,
        ))
    };
    assert_eq!(blip(1), NONE);
    assert_eq!(blip(40), ["Blocks PodDisruptionBudget Deployment/web n0,n1"]);
}

#[test]
fn a_node_that_is_booting_blocks_nothing() {
    let booting = json!({
        "metadata": {"creationTimestamp": "2026-05-31T23:59:30Z"},
        "spec": {"taints": [{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]},
        "status": {"conditions": []},
    });
    assert_eq!(findings(&run(&[nodes(2), vec![testing::node("new", booting)]], Value::Null)), NONE);
}

#[test]
fn a_job_whose_successor_is_evicted_too_loses_two_retries() {
    let job = json!({"kind": "Job", "metadata": {"namespace": "ns", "name": "j"}, "spec": {"backoffLimit": 1}});
    let pods = [
        deployment("j", &[0], owned_by("batch/v1", "Job", "j")),
        deployment("other", &[1], owned_by("batch/v1", "Job", "other")),
    ];
    assert_eq!(findings(&run(&[nodes(2), pods.concat(), vec![job]], Value::Null)), ["Harms JobLost Job/j n0"]);
}
