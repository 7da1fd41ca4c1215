//! Tests of each rule and each guard. `check` runs one sweep over some objects and compares its findings.

mod outages;

use nodekeep_fleet::{Key, Update, wire};
use serde::Deserialize;
use serde_json::{Value, json};

use super::*;
use crate::testing::{fleet, merged, node, pod};

const LONG_AGO: &str = "2026-01-01T00:00:00Z";

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + seconds).unwrap()
}

/// A test's objects plus three healthy nodes. Every rule deletes, and keeps its default `after`.
struct Fixture {
    config: GcConfig,
    fleet: Fleet,
    heartbeats: Store<Entry<Heartbeat>>,
    jobs: Store<Entry<JobState>>,
    ledger: ExternalTasks,
}

impl Fixture {
    fn new(changes: Value, objects: &[Value]) -> Self {
        let mut config = json!({"ledger": {"url": "", "selector": "owner=batch"}});
        Rule::ALL.iter().for_each(|rule| config[rule.to_string()] = json!({"action": "Delete"}));
        config["deadNode"] = json!({"action": "Delete", "selector": "pool=a", "conditions": ["Stopped"]});
        let (mut heartbeats, mut jobs) = (Store::default(), Store::default());
        for object in objects {
            match object["kind"].as_str() {
                Some("Lease") => {
                    heartbeats.update(Update::Put(wire::Lease::deserialize(object).unwrap().into()), |_, _| ())
                }
                Some("Job") => jobs.update(Update::Put(wire::Job::deserialize(object).unwrap().into()), |_, _| ()),
                _ => {}
            }
        }
        let healthy = ["x", "y", "z"].map(|name| node(name, json!({})));
        let objects = objects.iter().filter(|object| object["kind"] == "Node" || object["kind"] == "Pod").cloned();
        let config = GcConfig::deserialize(merged(config, changes)).unwrap();
        Self {
            config,
            fleet: fleet(healthy.into_iter().chain(objects)),
            heartbeats,
            jobs,
            ledger: ExternalTasks::default(),
        }
    }

    fn with_ledger_replies(mut self, replies: &[&str]) -> Self {
        replies.iter().for_each(|reply| self.ledger.update(Ok(reply.as_bytes())));
        self
    }

    fn snapshot(&self, seconds: i64) -> GcSnapshot<'_> {
        let (heartbeats, jobs, now) = (Some(&self.heartbeats), Some(&self.jobs), at(seconds));
        GcSnapshot {
            config: &self.config,
            fleet: &self.fleet,
            heartbeats,
            jobs,
            ledger: &self.ledger,
            doubt: None,
            now,
        }
    }
}

fn describe(findings: &[Finding]) -> String {
    let describe = |finding: &Finding| {
        let guards: String = finding.blocked_by.iter().map(|guard| format!(" {:?}", guard.code)).collect();
        let forced = if finding.manner == Manner::Forced { " forced" } else { "" };
        format!("{} {}{forced}{guards}", finding.rule, finding.key.name)
    };
    findings.iter().map(describe).collect::<Vec<_>>().join("; ")
}

#[track_caller]
fn check(objects: &[Value], expected: &str) {
    assert_eq!(describe(&Fixture::new(json!({}), objects).snapshot(0).find_garbage(None)), expected);
}

fn dead(changes: Value) -> Value {
    let unknown = json!([{"type": "Ready", "status": "Unknown", "lastTransitionTime": LONG_AGO}]);
    merged(node("n", json!({"status": {"conditions": unknown}})), changes)
}

fn lease(renewed: i64) -> Value {
    let spec = json!({"renewTime": at(renewed), "leaseDurationSeconds": 40});
    json!({"kind": "Lease", "metadata": {"namespace": NODE_LEASES, "name": "n"}, "spec": spec})
}

fn taint(key: &str) -> Value {
    json!({"spec": {"taints": [{"key": key, "effect": "NoExecute"}]}})
}

fn owned_by(api_version: &str, kind: &str) -> Value {
    let owner = json!({"apiVersion": api_version, "kind": kind, "name": "o", "controller": true});
    json!({"metadata": {"ownerReferences": [owner]}})
}

fn deleted(seconds: i64, grace: u32) -> Value {
    json!({"metadata": {"deletionTimestamp": at(seconds), "deletionGracePeriodSeconds": grace}})
}

fn finished(seconds: i64) -> Value {
    let container = json!({"state": {"terminated": {"finishedAt": at(seconds)}}});
    json!({"status": {"phase": "Succeeded", "containerStatuses": [container]}})
}

#[test]
fn a_node_is_dead_only_once_its_lease_has_been_silent_too() {
    check(&[dead(json!({})), lease(-3600)], "deadNode n");
    check(&[dead(json!({})), lease(-3599)], "deadNode n LiveLease");
    let lately = json!([{"type": "Ready", "status": "False", "lastTransitionTime": at(-3599)}]);
    check(&[dead(json!({"status": {"conditions": lately}}))], "");
    check(&[dead(json!({"metadata": {"creationTimestamp": at(-3599)}}))], "");
    check(&[dead(json!({"metadata": {"labels": {"pool": "b"}}}))], "");

    let stopped = json!([{"type": "Ready", "status": "True"}, {"type": "Stopped", "status": "True"}]);
    let stopped = dead(json!({"metadata": {"creationTimestamp": at(-1)}, "status": {"conditions": stopped}}));
    check(&[stopped.clone(), lease(-40)], "deadNode n");
    check(&[stopped, lease(-39)], "deadNode n LiveLease");
}

#[test]
fn a_dead_node_that_another_controller_manages_or_that_opts_out_stays() {
    let opt_out = json!({"metadata": {"annotations": {"nodekeep.dev/do-not-disrupt": "true"}}});
    for (changes, code) in [
        (json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}}), "NotOurs"),
        (json!({"metadata": {"labels": {"karpenter.sh/nodepool": "a"}}}), "NotOurs"),
        (taint("ToBeDeletedByClusterAutoscaler"), "NotOurs"),
        (json!({"metadata": {"annotations": {"nodekeep.dev/marks": "{}"}}}), "Disrupting"),
        (json!({"metadata": {"annotations": {"nodekeep.dev/marks": "repair"}}}), "Disrupting"),
        (opt_out.clone(), "DoNotDisrupt"),
        (deleted(0, 0), "Finalizers"),
    ] {
        check(&[dead(changes)], &format!("deadNode n {code}"));
    }
    check(&[dead(json!({})), pod("p", "n", opt_out)], "deadNode n DoNotDisrupt");
}

#[test]
fn a_node_with_state_goes_only_when_it_is_out_of_service() {
    let claiming = json!({"spec": {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}]}});
    for stateful in [owned_by("apps/v1", "StatefulSet"), claiming] {
        check(&[dead(json!({})), pod("p", "n", stateful.clone())], "deadNode n StatefulPod");
        check(&[dead(taint("node.kubernetes.io/out-of-service")), pod("p", "n", stateful)], "deadNode n");
    }
}

#[test]
fn each_rule_about_pods_waits_for_its_own_time() {
    let pending = |seconds| merged(deleted(seconds, 0), json!({"status": {"phase": "Pending"}}));
    check(&[pod("p", "x", json!({})), pod("q", "", json!({}))], "");
    check(&[pod("p", "gone", json!({}))], "orphanedPod p forced");
    check(&[pod("p", "x", finished(-86_400)), pod("q", "x", finished(-86_399))], "terminalPod p");
    check(&[pod("p", "", pending(-60)), pod("q", "", pending(-59))], "pendingDeletedPod p forced");
    check(&[pod("p", "x", deleted(-1800, 30)), pod("q", "x", deleted(-1799, 30))], "stuckPod p MayStillRun");
}

#[test]
fn a_pod_is_forced_only_where_no_kubelet_can_run_it() {
    let out_of_service =
        || merged(taint("node.kubernetes.io/out-of-service"), json!({"metadata": {"labels": {"pool": "b"}}}));
    let stuck = pod("p", "n", deleted(-1800, 30));
    check(&[dead(out_of_service()), stuck.clone()], "stuckPod p forced");
    check(&[node("n", out_of_service()), stuck.clone()], "stuckPod p MayStillRun");
    check(
        &[merged(pod("p", "x", deleted(-60, 30)), json!({"status": {"phase": "Pending"}}))],
        "pendingDeletedPod p MayStillRun",
    );
    let mirror = json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "x"}}});
    check(&[pod("p", "gone", mirror)], "orphanedPod p forced MirrorPod");
    check(&[pod("p", "gone", merged(deleted(0, 0), finished(0)))], "orphanedPod p forced Finalizers");

    let reporting = Fixture::new(json!({"orphanedPod": {"action": "Report"}}), &[stuck, pod("q", "n", json!({}))]);
    assert_eq!(
        describe(&reporting.snapshot(0).find_garbage(None)),
        "orphanedPod q forced ReportOnly; stuckPod p forced"
    );
}

#[test]
fn the_pods_of_an_unfinished_job_stay() {
    let pod = pod("p", "x", merged(finished(-86_400), owned_by("batch/v1", "Job")));
    let job = |kind| {
        let status = json!({"conditions": [{"type": kind, "status": "True"}]});
        json!({"kind": "Job", "metadata": {"namespace": "ns", "name": "o"}, "status": status})
    };
    check(&[pod.clone(), job("Suspended")], "terminalPod p UnfinishedJob");
    check(&[pod.clone(), job("Failed")], "terminalPod p");
    let fixture = Fixture::new(json!({}), &[pod, dead(json!({}))]);
    let blind = GcSnapshot { jobs: None, heartbeats: None, ..fixture.snapshot(0) };
    assert_eq!(describe(&blind.find_garbage(None)), "deadNode n Unreadable; terminalPod p Unreadable");
}

#[test]
fn the_ledger_applies_only_to_its_own_pods_and_only_while_its_reply_is_usable() {
    let ours = |name, changes| pod(name, "x", merged(json!({"metadata": {"labels": {"owner": "batch"}}}), changes));
    let pods = [
        pod("foreign", "x", json!({})),
        ours("unknown", json!({})),
        ours("done", json!({})),
        ours("again", json!({})),
        ours("unread", finished(-86_400)),
    ];
    let entries = [("done", "Done"), ("again", "Active"), ("again", "Done"), ("unread", "Active"), ("lost", "Active")];
    let list =
        json!(entries.map(|(name, state)| json!({"namespace": "ns", "name": name, "state": state, "node": "g"})));
    let find_garbage =
        |replies: &[&str]| Fixture::new(json!({}), &pods).with_ledger_replies(replies).snapshot(0).find_garbage(None);
    let well = find_garbage(&[&format!("\u{feff}{list}\r\n")]);
    let expected = "terminalPod done; terminalPod unread LedgerActive; unknownPod unknown; lostTask lost ReportOnly";
    assert_eq!((describe(&well).as_str(), well[3].node_gone), (expected, Some(true)));
    for bad in ["[]", "null", "<html>", r#"[{"namespace": "ns", "name": "a", "state": "Gone"}]"#] {
        assert_eq!(describe(&find_garbage(&[&list.to_string(), bad])), "terminalPod unread LedgerUnavailable");
    }
}

#[test]
fn age_counts_from_the_first_sweep_and_quarantine_restarts_after_a_stale_cache() {
    let (fixture, history) = (Fixture::new(json!({}), &[dead(json!({}))]), &mut GcHistory::default());
    let mut sweep =
        |seconds, doubt| describe(&GcSnapshot { doubt, ..fixture.snapshot(seconds) }.find_garbage(Some(history)));
    let seen = [(0, None), (3599, None), (3600, None), (3620, Some("cut")), (3630, None), (3654, None), (3655, None)];
    let (waiting, free) = ("deadNode n Quarantine", "deadNode n");
    assert_eq!(seen.map(|(at, doubt)| sweep(at, doubt)), ["", "", waiting, "deadNode n Stale", waiting, waiting, free]);
}

#[test]
fn a_live_read_confirms_only_the_same_object_in_the_same_state() {
    let (orphan, mut history) = (pod("p", "n", json!({})), GcHistory::default());
    let fixture = Fixture::new(json!({}), std::slice::from_ref(&orphan));
    let finding = [0, 60, 90].map(|at| fixture.snapshot(at).find_garbage(Some(&mut history)))[2][0].clone();
    let confirms = |live: &[Value]| Fixture::new(json!({}), live).snapshot(90).confirms(&finding, &history);
    let namesake = merged(orphan.clone(), json!({"metadata": {"creationTimestamp": LONG_AGO}}));
    assert_eq!((finding.key.clone(), confirms(std::slice::from_ref(&orphan))), (Key::new("ns", "p"), true));
    assert!(!confirms(&[]) && !confirms(&[namesake]) && !confirms(&[orphan, node("n", json!({}))]));
}

#[test]
fn a_delete_counts_for_an_hour_also_after_it_was_stored() {
    let orphans = ["p", "q"].map(|name| pod(name, "gone", json!({})));
    let fixture = Fixture::new(json!({"maxDeletesPerHour": {"pods": 2}}), &orphans);
    let budget = DeleteBudget::default().with_delete(DeleteKind::Pods, at(59)).with_delete(DeleteKind::Nodes, at(60));
    let stored = json!({"nodes": {"2027-01-15T08:01:00Z": 1}, "pods": {"2027-01-15T08:00:00Z": 1}});
    assert_eq!((json!(budget), &DeleteBudget::deserialize(&stored).unwrap()), (stored.clone(), &budget));
    for (seconds, guard) in [(3659, " Budget"), (3660, "")] {
        let mut findings = fixture.snapshot(seconds).find_garbage(None);
        budget.block_excess(&fixture.config, &mut findings, at(seconds));
        assert_eq!(describe(&findings), format!("orphanedPod p forced; orphanedPod q forced{guard}"));
    }
}
