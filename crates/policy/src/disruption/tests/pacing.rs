//! Budgets, windows, freezes and rates.

use nodekeep_api::{
    BlockerCode, ConditionType,
    DueReason::{self, Drifted, Empty, Expired},
    Reason,
};
use serde_json::{Value, json};

use super::fixtures::Sim;
use crate::disruption::{PlanMode, PoolPlan};

fn pool_at(sim: &mut Sim, time: &str) -> PoolPlan {
    sim.now = time.parse().unwrap();
    sim.plan(PlanMode::Preview).pools.remove("a").unwrap()
}

fn allowed(budgets: &Value, nodes: usize, time: &str, reason: DueReason) -> Option<usize> {
    pool_at(&mut Sim::new(nodes, json!({"pace": {"budgets": budgets}})), &format!("2026-06-{time}Z")).allowed[&reason]
}

fn during(nodes: &str, schedule: &str, duration: &str) -> Value {
    json!({"nodes": nodes, "schedule": schedule, "duration": duration})
}

#[test]
fn budgets_allow_the_least_of_those_that_apply() {
    let plain = |counts: &[&str]| counts.iter().map(|nodes| json!({"nodes": nodes})).collect::<Value>();
    let by_reason = json!([{"nodes": 10}, {"nodes": 5, "reasons": ["Drifted"]}, {"nodes": "4", "reasons": ["Empty"]}]);
    for (budgets, nodes, reason, expected) in [
        (plain(&["10%"]), 0, Drifted, Some(0)),
        (plain(&["10%"]), 1, Drifted, Some(1)),
        (plain(&["10%"]), 10, Drifted, Some(1)),
        (plain(&["10%"]), 11, Drifted, Some(2)),
        (plain(&["7%"]), 100, Drifted, Some(7)),
        (plain(&["5"]), 3, Drifted, Some(5)),
        (plain(&["20%", "5"]), 19, Drifted, Some(4)),
        (plain(&["20%", "5"]), 30, Drifted, Some(5)),
        (plain(&[]), 10, Drifted, None),
        (json!([{"nodes": "0", "reasons": ["Drifted"]}]), 10, Empty, None),
        (by_reason.clone(), 100, Drifted, Some(5)),
        (by_reason.clone(), 100, Empty, Some(4)),
        (by_reason, 100, Expired, Some(10)),
        (Value::Null, 25, Expired, Some(3)),
    ] {
        assert_eq!(allowed(&budgets, nodes, "01T00:00:00", reason), expected, "{budgets} of {nodes}");
    }
}

#[test]
fn nodes_that_are_unavailable_use_up_budget_and_are_left_alone() {
    let taint = |key: &str, effect: &str| json!({"spec": {"taints": [{"key": key, "effect": effect}]}});
    let unready = json!({"status": {"conditions": []}});
    let deleting = json!({"metadata": {"deletionTimestamp": "2026-05-01T00:00:00Z"}});
    let rebooting = json!({
        "metadata": {"annotations": {"weave.works/kured-reboot-in-progress": "x"}},
        "spec": {"unschedulable": true},
    });
    for (budget, nodes, changes, expected) in [
        ("100%", 11, vec![taint("node.cloudprovider.kubernetes.io/uninitialized", "NoSchedule")], 10),
        ("100%", 10, vec![unready.clone(), unready], 8),
        ("100%", 10, vec![deleting.clone(), json!({"spec": {"unschedulable": true}})], 8),
        ("100%", 10, vec![taint("ToBeDeletedByClusterAutoscaler", "NoSchedule"), rebooting], 8),
        ("10%", 10, vec![deleting; 10], 0),
    ] {
        let mut sim = Sim::new(nodes, json!({"pace": {"budgets": [{"nodes": budget}]}}));
        changes.iter().enumerate().for_each(|(number, change)| sim.patch(&format!("n{number}"), change));
        assert_eq!(sim.plan(PlanMode::Preview).pools["a"].allowed[&Drifted], Some(expected), "{changes:?}");
        assert_eq!((sim.starts().len(), sim.blockers("n0")[0]), (expected, BlockerCode::NodeBusy));
    }
    let mut hinted = Sim::new(1, json!({}));
    hinted.patch("n0", &taint("DeletionCandidateOfClusterAutoscaler", "PreferNoSchedule"));
    assert_eq!(hinted.starts(), ["n0"]);
}

#[test]
fn a_scheduled_budget_applies_from_each_hit_for_its_duration() {
    let work = json!([{"nodes": "10%"}, during("0", "0 9 * * mon-fri", "8h")]);
    let only = |nodes, schedule, duration| json!([during(nodes, schedule, duration)]);
    // The 1st and the 8th are Mondays.
    for (budgets, time, expected) in [
        (work.clone(), "01T08:59:59", Some(2)),
        (work.clone(), "01T09:00:00", Some(0)),
        (work.clone(), "01T16:59:59.999", Some(0)),
        (work.clone(), "01T17:00:00", Some(2)),
        (work, "06T12:00:00", Some(2)),
        (only("0", "0 22 * * fri", "8h"), "06T03:00:00", Some(0)),
        (only("0", "0 0 1 * mon", "24h"), "08T12:00:00", Some(0)),
        (only("0", "0 0 */2 * mon", "24h"), "08T12:00:00", Some(0)),
        (only("1", "0 9 * * *", "8h"), "01T18:00:00", None),
        (only("1", "0 0 * * sat-sun", "24h"), "06T12:00:00", Some(1)),
        (only("1", "0 0 * * sat-sun", "24h"), "07T12:00:00", Some(1)),
        (only("1", "0 0 * * sat-sun", "24h"), "08T12:00:00", None),
        (only("1", "0 0 ? * 7", "24h"), "07T12:00:00", Some(1)),
        (only("1", "0 0 ? * 7", "24h"), "06T12:00:00", None),
        (only("1", "0/20 * * * *", "5m"), "06T12:44:00", Some(1)),
        (only("1", "@daily", "1h"), "03T00:30:00", Some(1)),
    ] {
        assert_eq!(allowed(&budgets, 20, time, Drifted), expected, "{budgets} at {time}");
    }
}

#[test]
fn a_faulty_entry_stops_its_pool_alone_and_is_named() {
    let second = |budget| json!({"budgets": [{"nodes": 5}, budget]});
    let window = |zone: &str| json!({"windows": [{"schedule": "@daily", "duration": "1h", "timeZone": zone}]});
    for (pace, fault) in [
        (second(during("0", "0 0 30 2 *", "1h")), "budgets[1].schedule: \"0 0 30 2 *\" never fires"),
        (second(during("0", "CRON_TZ=UTC 0 0 * * *", "1h")), "budgets[1].schedule: write the time zone in timeZone"),
        (second(during("0", "0 0 0 * * *", "1h")), "budgets[1].schedule"),
        (second(during("0", "0 25 * * *", "1h")), "budgets[1].schedule"),
        (second(during("0", "0 0 * * é", "1h")), "budgets[1].schedule"),
        (second(json!({"nodes": 0, "schedule": "@daily"})), "budgets[1].duration"),
        (second(json!({"nodes": 0, "reasons": []})), "budgets[1].reasons"),
        (window("Mars/Olympus"), "windows[0].timeZone"),
        (window("Etc/Unknown"), "windows[0].timeZone"),
        (json!({"oneDomainAtATime": "no spaces"}), "oneDomainAtATime"),
    ] {
        let mut sim = Sim::new(3, json!({"pace": pace}));
        sim.add_policy("b", json!({}));
        sim.patch("n2", &json!({"metadata": {"labels": {"pool": "b"}}}));
        let pool = &sim.plan(PlanMode::Act).pools["a"];
        let ready = pool.status.conditions.get(ConditionType::Ready).unwrap();
        assert!(ready.reason == Reason::InvalidSpec && ready.message.contains(fault), "{}", ready.message);
        assert_eq!((pool.allowed[&Empty], sim.starts()), (Some(0), vec!["n2".to_owned()]));
    }
}

#[test]
fn a_window_follows_its_time_zone_across_changes_of_the_clock() {
    let next_window = |schedule: &str, time: &str| {
        let window = json!({"schedule": schedule, "duration": "1h", "timeZone": "Europe/Berlin"});
        let pool = pool_at(&mut Sim::new(1, json!({"pace": {"windows": [window]}})), time);
        assert_eq!(pool.verdicts[0].starts, pool.status.next_window.as_deref() == Some("open"));
        pool.status.next_window.unwrap()
    };
    for (schedule, time, expected) in [
        ("0 9 * * *", "2026-03-28T07:30:00Z", "2026-03-28T08:00:00Z"),
        ("0 9 * * *", "2026-03-28T09:00:00Z", "2026-03-29T07:00:00Z"),
        ("0 9 * * *", "2026-03-29T07:30:00Z", "open"),
        // 02:30 is skipped, so it opens at 03:00.
        ("30 2 * * *", "2026-03-29T00:59:59Z", "2026-03-29T01:00:00Z"),
        ("30 2 * * *", "2026-03-29T01:00:00Z", "open"),
        ("30 2 * * *", "2026-03-29T01:59:59Z", "open"),
        ("30 2 * * *", "2026-03-29T02:00:00Z", "2026-03-30T00:30:00Z"),
        // 02:30 comes twice, and it opens once.
        ("30 2 * * *", "2026-10-25T00:30:00Z", "open"),
        ("30 2 * * *", "2026-10-25T01:15:00Z", "open"),
        ("30 2 * * *", "2026-10-25T01:30:00Z", "2026-10-26T01:30:00Z"),
    ] {
        assert_eq!(next_window(schedule, time), expected, "{schedule} at {time}");
    }
}

#[test]
fn a_freeze_outranks_a_window_and_the_plan_says_when_to_look_again() {
    let freeze = json!({"from": "2026-06-01T09:30:00Z", "until": "2026-06-03T09:15:00Z"});
    let mut sim =
        Sim::new(1, json!({"pace": {"windows": [{"schedule": "0 9 * * *", "duration": "1h"}], "freezes": [freeze]}}));
    assert!(pool_at(&mut sim, "2026-06-01T09:29:59Z").verdicts[0].starts);
    assert_eq!(sim.plan(PlanMode::Act).changes_at.unwrap().to_string(), "2026-06-01T09:30:00Z");
    assert_eq!(pool_at(&mut sim, "2026-06-01T09:30:00Z").status.next_window.unwrap(), "2026-06-03T09:15:00Z");
    assert_eq!(sim.blockers("n0"), [BlockerCode::Freeze]);
}

#[test]
fn the_rate_counts_the_starts_of_earlier_plans() {
    let mut sim = Sim::new(5, json!({"pace": {"budgets": [], "rate": {"nodes": 2, "per": "3d"}}}));
    let started = sim.now;
    assert_eq!(sim.reserve().pools["a"].status.in_flight, 2);
    sim.objects.retain(|name, _| !["n0", "n1"].contains(&name.as_str()));
    sim.wait(3 * 86_400 - 1);
    assert_eq!(sim.reserve().changes_at.unwrap().duration_since(started).as_hours(), 72);
    assert_eq!((sim.policy().status.in_flight, sim.blockers("n2")), (0, vec![BlockerCode::Rate]));
    sim.wait(1);
    assert_eq!(sim.starts(), ["n2", "n3"]);
}

#[test]
fn budgets_that_leave_a_gap_give_a_warning() {
    let warning = |pace: Value| {
        let status = Sim::new(1, json!({"pace": pace})).plan(PlanMode::Act).pools.remove("a").unwrap().status;
        status.conditions.get(ConditionType::Unlimited).map(|warning| warning.message.clone()).unwrap_or_default()
    };
    let day = during("1", "0 9 * * *", "8h");
    assert!(warning(json!({"budgets": [day]})).contains("Expired at some hours"));
    let partial = warning(json!({"budgets": [{"nodes": 1, "reasons": ["Drifted", "Empty"]}]}));
    assert!(partial.starts_with("no budget limits Expired at any time:"), "{partial}");
    assert_eq!(warning(json!({})), "");
    assert_eq!(warning(json!({"budgets": [day, during("2", "0 17 * * *", "16h")]})), "");
    assert_eq!(warning(json!({"budgets": [day], "windows": [{"schedule": "0 10 * * *", "duration": "1h"}]})), "");
}

#[test]
fn a_pause_and_a_missing_domain_label_show_as_conditions() {
    let mut sim = Sim::new(2, json!({"pace": {"oneDomainAtATime": "zone"}}));
    let conditions = |sim: &mut Sim| {
        sim.reserve();
        [ConditionType::Paused, ConditionType::NoDomains].map(|kind| sim.policy().status.conditions.holds(kind))
    };
    sim.policy().annotations = [("nodekeep.dev/paused", "true")].into_iter().collect();
    assert_eq!(conditions(&mut sim), [true, true]);
    sim.resume("1");
    sim.patch("n1", &json!({"metadata": {"labels": {"zone": "x"}}}));
    assert_eq!(conditions(&mut sim), [false, false]);
}
