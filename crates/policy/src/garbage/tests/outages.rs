//! The outage guard, for one zone and for the whole cluster.

use nodekeep_fleet::Unreadable;

use super::*;

fn in_zone(zone: &str) -> Value {
    json!({"metadata": {"labels": {"topology.kubernetes.io/zone": zone}}})
}

fn dead_in(name: &str, zone: &str) -> Value {
    dead(merged(in_zone(zone), json!({"metadata": {"name": name}})))
}

fn finished_on(name: &str, node: &str) -> Value {
    pod(name, node, finished(-86_400))
}

fn messages(findings: &[Finding]) -> Vec<&str> {
    findings.iter().flat_map(|finding| &finding.blocked_by).map(|guard| guard.message.as_str()).collect()
}

#[test]
fn a_dead_node_alone_in_its_zone_blocks_only_that_zone() {
    let objects = [
        dead_in("alone", "east"),
        dead_in("other", "west"),
        node("up", in_zone("west")),
        dead(json!({})),
        finished_on("in-east", "alone"),
        finished_on("in-west", "up"),
        finished_on("no-zone", "x"),
        finished_on("unbound", ""),
    ];
    check(
        &objects,
        "deadNode alone Outage; deadNode n; deadNode other; terminalPod in-east Outage; terminalPod in-west; \
         terminalPod no-zone; terminalPod unbound forced",
    );
}

#[test]
fn each_zone_in_outage_blocks_its_own_garbage_and_is_named() {
    let objects = [
        dead_in("a", "east"),
        dead_in("b", "west"),
        dead_in("c", "west"),
        node("up", in_zone("west")),
        finished_on("p", "up"),
        finished_on("q", "x"),
    ];
    let findings = Fixture::new(json!({}), &objects).snapshot(0).find_garbage(None);
    assert_eq!(
        describe(&findings),
        "deadNode a Outage; deadNode b Outage; deadNode c Outage; terminalPod p Outage; terminalPod q"
    );
    let causes: Vec<_> = messages(&findings).into_iter().filter_map(|it| it.split(':').next()).collect();
    let east = "the only node in zone east is not Ready, so no garbage in zone east is deleted";
    let west = "2 of 3 nodes in zone west are not Ready, so no garbage in zone west is deleted";
    assert_eq!(causes, [east, west, west, west]);
}

#[test]
fn an_outage_of_the_cluster_blocks_healthy_zones_too() {
    let unselected = |name: &str| dead(json!({"metadata": {"name": name, "labels": null}}));
    let mut objects = vec![node("up", in_zone("west")), finished_on("p", "up"), pod("q", "gone", json!({}))];
    objects.extend(["a", "b", "c", "d"].map(unselected));
    check(&objects, "orphanedPod q forced; terminalPod p");
    objects.push(unselected("e"));
    let findings = Fixture::new(json!({}), &objects).snapshot(0).find_garbage(None);
    assert_eq!(describe(&findings), "orphanedPod q forced Outage; terminalPod p Outage");
    assert!(messages(&findings).iter().all(|it| it.starts_with("5 of 9 nodes in the cluster are not Ready")));
}

#[test]
fn an_orphaned_pod_is_in_a_zone_only_by_its_own_label() {
    let orphans = [pod("e", "gone", in_zone("east")), pod("o", "gone", json!({})), pod("w", "gone", in_zone("west"))];
    check(
        &[&orphans[..], &[dead_in("a", "east")]].concat(),
        "deadNode a Outage; orphanedPod e forced Outage; orphanedPod o forced; orphanedPod w forced",
    );
}

#[test]
fn a_pod_on_an_unreadable_node_is_blocked_by_an_outage_in_any_zone() {
    let find = |other: Value| {
        let mut fixture = Fixture::new(json!({}), &[other, finished_on("p", "broken")]);
        let broken = Unreadable { key: Key::cluster("broken"), node: None, error: String::new() };
        fixture.fleet.update_nodes(Update::SetAside(broken), |_| ());
        describe(&fixture.snapshot(0).find_garbage(None))
    };
    assert_eq!(find(node("a", in_zone("east"))), "terminalPod p");
    assert_eq!(find(dead_in("a", "east")), "deadNode a Outage; terminalPod p Outage");
}

#[test]
fn only_the_zone_that_had_an_outage_gets_time_to_recover() {
    let during = [dead_in("a", "east"), dead(json!({})), finished_on("p", "a")];
    let after = Fixture::new(json!({}), &[&during[..], &[node("up", in_zone("east"))]].concat());
    let during = Fixture::new(json!({}), &during);
    let mut history = GcHistory::default();
    let mut sweep = |fixture: &Fixture, seconds| describe(&fixture.snapshot(seconds).find_garbage(Some(&mut history)));

    sweep(&during, 0);
    assert_eq!(sweep(&during, 7200), "deadNode a Outage; deadNode n Quarantine; terminalPod p Outage");
    assert_eq!(sweep(&after, 7230), "deadNode a Outage; deadNode n; terminalPod p Quarantine");
    assert_eq!(sweep(&after, 10_799), "deadNode a Outage; deadNode n; terminalPod p");
    assert_eq!(sweep(&after, 10_800), "deadNode a Quarantine; deadNode n; terminalPod p");
}

#[test]
fn every_zone_gets_time_to_recover_from_an_outage_of_the_cluster() {
    let after = [dead_in("a", "west"), node("up", in_zone("west"))];
    let down = ["b", "c", "d", "e"].map(|name| dead(json!({"metadata": {"name": name, "labels": null}})));
    let during = Fixture::new(json!({}), &[&after[..], &down].concat());
    let after = Fixture::new(json!({}), &after);
    let mut history = GcHistory::default();
    let sweeps = [(&during, 0), (&during, 7200), (&after, 10_799), (&after, 10_800)];
    let seen = sweeps.map(|(fixture, seconds)| describe(&fixture.snapshot(seconds).find_garbage(Some(&mut history))));
    assert_eq!(seen, ["", "deadNode a Outage", "deadNode a Outage", "deadNode a Quarantine"]);
}

#[test]
fn a_live_read_is_checked_against_the_outage_of_its_current_zone() {
    let cached = [dead_in("a", "east"), dead_in("b", "west"), node("up", in_zone("west")), finished_on("p", "b")];
    let cached = Fixture::new(json!({}), &cached);
    let mut history = GcHistory::default();
    let [.., findings] = [0, 3600, 3630].map(|seconds| cached.snapshot(seconds).find_garbage(Some(&mut history)));
    assert_eq!(describe(&findings), "deadNode a Outage; deadNode b; terminalPod p");

    // As in a real live read, the only node of this fleet is unready, which must not count as an outage.
    let confirmed_in = |zone| {
        let live = fleet([dead_in("b", zone), finished_on("p", "b")]);
        let live = GcSnapshot { fleet: &live, ..cached.snapshot(3630) };
        [&findings[1], &findings[2]].map(|finding| live.confirms(finding, &history))
    };
    assert_eq!(confirmed_in("west"), [true, true]);
    assert_eq!(confirmed_in("east"), [false, false]);
}
