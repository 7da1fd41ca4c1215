//! The controller's loop under random events, crashes and refused writes. The rules are written apart from its code.

mod repairs;
mod single_replica;
mod surroundings;

use std::collections::BTreeMap;

use nodekeep_api::{BlockerCode, ConditionType, NodePhase, RepairAction, marks};
use proptest::{
    collection::vec,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};
use serde_json::{Value, json};

use self::surroundings::Surroundings;
use super::fixtures::{Sim, outsider, replica};
use crate::disruption::{
    Operation, OperationStatus,
    reconcile::{ErrorKind, PodRemoval},
    sim::WriteKind,
};
use crate::testing::merged;

/// The policy's `drain.timeout` and `provider.timeout`.
const TIMEOUT_SECONDS: i64 = 120;

#[derive(Clone, Copy, Debug, PartialEq)]
enum ProviderKind {
    DrainOnly,
    DeleteNode,
    Job,
    JobWithSurge,
}

#[derive(Clone, Copy, Debug)]
struct Setup {
    nodes: usize,
    budget: usize,
    provider: ProviderKind,
    forces: bool,
    /// Whether the policy has `drain.replaceFirst`, and the cluster a Deployment of one replica.
    replaces_first: bool,
    /// Whether `add` Jobs name the machine that they added.
    names_machines: bool,
    /// The policy's `due.unhealthy.action`. With one, only `n0` is rotated, and the others wait to be repaired or rebooted.
    repair: Option<RepairAction>,
}

/// A number in an event picks one of the nodes.
#[derive(Clone, Copy, Debug)]
enum Event {
    Rounds(usize),
    CrashAfterWrites(usize),
    ControllerIsDown { seconds: i64 },
    Refuse(WriteKind, ErrorKind),
    StopRefusing,
    CacheIsStale(bool),
    ControllerIsUnreliable(bool),
    ProviderIsUnreachable(bool),
    NextJobFails,
    Uncordon(usize),
    NodeDisappears(usize),
    NodeTurnsUnready(usize),
    NodeOptsOut(usize),
    NodeDies(usize),
    NodeDeadlocks(usize),
    NodeRecovers(usize),
    NodeAsksForReboot(usize),
    PodArrives(usize),
    Pause,
    Resume,
    Observe,
    DeletePolicy,
    ApplyPolicy,
}

fn setup() -> impl Strategy<Value = Setup> {
    use ProviderKind::*;
    let provider = select(&[DrainOnly, DeleteNode, Job, Job, JobWithSurge, JobWithSurge, JobWithSurge][..]);
    let repair = proptest::option::of(select(
        &[RepairAction::Replace, RepairAction::Reboot, RepairAction::RebootThenReplace][..],
    ));
    (2..6_usize, 1..4_usize, provider, any::<[bool; 3]>(), repair).prop_map(
        |(nodes, budget, provider, [forces, replaces_first, names_machines], repair)| Setup {
            repair,
            nodes,
            budget,
            provider,
            forces,
            replaces_first,
            names_machines,
        },
    )
}

fn event() -> impl Strategy<Value = Event> {
    use WriteKind::*;
    const WRITES: &[WriteKind] = &[
        SoftMark,
        Cordon,
        LoadBalancerLabel,
        LiftMarks,
        LiftMarks,
        DeleteNode,
        Eviction,
        DeletePod,
        PatchPod,
        WriteManagedNode,
        DeleteManagedNode,
        PolicyStatus,
        OfProvider,
    ];
    let refusal = (select(WRITES), select(&[ErrorKind::Rejected, ErrorKind::ServerError][..]));
    let of_controller = prop_oneof![
        3 => (1..6_usize).prop_map(Event::CrashAfterWrites),
        1 => (1..600_i64).prop_map(|seconds| Event::ControllerIsDown { seconds }),
        4 => refusal.prop_map(|(write, kind)| Event::Refuse(write, kind)),
        2 => Just(Event::StopRefusing),
        1 => any::<bool>().prop_map(Event::CacheIsStale),
        1 => any::<bool>().prop_map(Event::ControllerIsUnreliable),
        1 => any::<bool>().prop_map(Event::ProviderIsUnreachable),
        1 => Just(Event::NextJobFails),
    ];
    const OF_NODE: &[fn(usize) -> Event] =
        &[Event::Uncordon, Event::NodeDisappears, Event::NodeTurnsUnready, Event::NodeOptsOut, Event::PodArrives];
    const OF_HEALTH: &[fn(usize) -> Event] =
        &[Event::NodeDies, Event::NodeDeadlocks, Event::NodeRecovers, Event::NodeAsksForReboot];
    const OF_POLICY: &[Event] = &[
        Event::Pause,
        Event::Resume,
        Event::Resume,
        Event::Observe,
        Event::DeletePolicy,
        Event::ApplyPolicy,
        Event::ApplyPolicy,
    ];
    prop_oneof![
        8 => (1..5_usize).prop_map(Event::Rounds),
        4 => of_controller,
        1 => (select(OF_NODE), 0..8_usize).prop_map(|(event, node)| event(node)),
        3 => (select(OF_HEALTH), 0..8_usize).prop_map(|(event, node)| event(node)),
        2 => select(OF_POLICY),
    ]
}

struct Run {
    setup: Setup,
    sim: Sim,
    surroundings: Surroundings,
    resumes: usize,
}

impl Run {
    fn new(setup: Setup) -> Self {
        let mut sim = Sim::new(setup.nodes, json!({}));
        sim.add(["other0", "other1"].map(outsider));
        sim.add((0..setup.nodes).map(|number| replica(&format!("p{number}"), &format!("n{number}"), json!({}))));
        if setup.replaces_first {
            single_replica::deploy(&mut sim);
        }
        if setup.repair.is_some() {
            repairs::prepare(&mut sim, setup.nodes);
        }
        let mut run = Self { setup, sim, surroundings: Surroundings::new(setup), resumes: 0 };
        run.sim.policies.clear();
        run.apply_policy("Enforce");
        run
    }

    /// Creates the policy, or sets its mode if it exists.
    fn apply_policy(&mut self, mode: &str) {
        let mut provider = match self.setup.provider {
            ProviderKind::DrainOnly => json!({"type": "DrainOnly"}),
            ProviderKind::DeleteNode => json!({"type": "DeleteNode"}),
            ProviderKind::Job => json!({"type": "Job", "job": {"cronJobName": "c"}}),
            ProviderKind::JobWithSurge => json!({"type": "Job", "job": {"cronJobName": "c", "surge": true}}),
        };
        provider["timeout"] = format!("{TIMEOUT_SECONDS}s").into();
        let force_after = if self.setup.forces { json!("30s") } else { Value::Null };
        let mut drain = json!({"settleTime": "5s", "timeout": provider["timeout"], "forceAfter": force_after});
        if self.setup.replaces_first {
            drain["replaceFirst"] = json!({"timeout": "60s"});
        }
        if self.sim.policies.is_empty() {
            let pace = json!({"budgets": [{"nodes": self.setup.budget}]});
            let spec = json!({"pace": pace, "drain": drain, "provider": provider});
            self.sim.add_policy("a", merged(spec, self.setup.repair.map_or(json!({}), repairs::policy_changes)));
        }
        self.sim.policy().spec["mode"] = mode.into();
    }

    fn annotate_policy(&mut self, key: &str, value: &str) {
        self.sim.wait(1);
        if let Some(policy) = self.sim.policies.get_mut("a") {
            policy.annotations = [(key, value)].into_iter().collect();
        }
    }

    fn resume(&mut self) {
        self.resumes += 1;
        self.annotate_policy(marks::RESUME, &self.resumes.to_string());
    }

    fn pool_nodes(&self) -> Vec<String> {
        let nodes =
            self.sim.objects.iter().filter(|(_, it)| it["kind"] == "Node" && it["metadata"]["labels"]["pool"] == "a");
        nodes.map(|(name, _)| name.clone()).collect()
    }

    fn change_node(&mut self, pick: usize, change: impl FnOnce(&mut Sim, &str)) {
        let nodes = self.pool_nodes();
        if !nodes.is_empty() {
            change(&mut self.sim, &nodes[pick % nodes.len()]);
        }
    }

    fn apply(&mut self, event: Event) {
        let faults = &mut self.sim.faults;
        match event {
            Event::Rounds(count) => (0..count).for_each(|_| self.round(5)),
            Event::CrashAfterWrites(writes) => faults.writes_until_crash = Some(writes),
            Event::ControllerIsDown { seconds } => {
                self.sim.wait(seconds);
                self.sim.restart();
            }
            Event::Refuse(write, kind) => drop(faults.refusals.insert(write, kind)),
            Event::StopRefusing => faults.refusals.clear(),
            Event::CacheIsStale(is_stale) => faults.is_cache_stale = is_stale,
            Event::ControllerIsUnreliable(is_unreliable) => faults.is_unreliable = is_unreliable,
            Event::ProviderIsUnreachable(is_unreachable) => self.sim.provider.is_unreachable = is_unreachable,
            Event::NextJobFails => self.surroundings.fails_next_job = true,
            Event::Uncordon(pick) => {
                self.change_node(pick, |sim, node| sim.patch(node, &json!({"spec": {"unschedulable": null}})))
            }
            Event::NodeDisappears(pick) => self.change_node(pick, |sim, node| drop(sim.objects.remove(node))),
            Event::NodeTurnsUnready(pick) => {
                self.change_node(pick, |sim, node| sim.patch(node, &json!({"status": {"conditions": []}})))
            }
            Event::NodeDies(_) | Event::NodeDeadlocks(_) | Event::NodeRecovers(_) | Event::NodeAsksForReboot(_)
                if self.setup.repair.is_none() => {}
            Event::NodeDies(pick) => self.change_node(pick, |sim, node| sim.set_condition(node, "Ready", "Unknown")),
            Event::NodeDeadlocks(pick) => {
                self.change_node(pick, |sim, node| sim.set_condition(node, repairs::DEADLOCK, "True"))
            }
            Event::NodeRecovers(pick) => self.change_node(pick, repairs::recover),
            Event::NodeAsksForReboot(pick) => {
                self.change_node(pick, |sim, node| sim.set_condition(node, repairs::SIGNAL, "True"))
            }
            Event::NodeOptsOut(pick) => {
                let opt_out = json!({"metadata": {"annotations": {marks::DO_NOT_DISRUPT: "true"}}});
                self.change_node(pick, |sim, node| sim.patch(node, &opt_out));
            }
            Event::PodArrives(pick) => self.change_node(pick, |sim, node| {
                let is_new = json!({"metadata": {"creationTimestamp": sim.now}, "spec": {"containers": [{}]}});
                sim.add([replica(&format!("late-{}", sim.now.as_second()), node, is_new)]);
            }),
            Event::Pause => self.annotate_policy(marks::PAUSED, "true"),
            Event::Resume => self.resume(),
            Event::Observe => self.apply_policy("Observe"),
            Event::DeletePolicy => self.sim.policies.clear(),
            Event::ApplyPolicy => self.apply_policy("Enforce"),
        }
    }

    /// Plans, and takes a step for every node. The rules are checked after each of those.
    fn round(&mut self, seconds: i64) {
        self.sim.wait(seconds);
        self.surroundings.react(&mut self.sim);
        let mut names = self.pool_nodes();
        names.extend(self.sim.managed_nodes.keys().filter(|name| !self.sim.objects.contains_key(*name)).cloned());
        for name in [None].into_iter().chain(names.iter().map(Some)) {
            let removals_before = self.sim.history.pod_removals.len();
            let operations_before = self.sim.provider.begun.len();
            let nodes_before = repairs::rebooting_nodes(&self.sim);
            // An error only means that the step is tried again in the next round.
            let _ = match name {
                None => self.sim.reconcile_policies(),
                Some(name) => self.sim.reconcile_node(name),
            };
            if self.sim.faults.has_crashed() {
                self.sim.restart();
            }
            repairs::check_nodes(&self.sim, &nodes_before);
            self.check_budget();
            self.check_pod_removals(removals_before);
            self.check_operations(operations_before);
        }
    }

    fn has_our_cordon(&self, node: &str) -> bool {
        let taints = self.sim.objects.get(node).and_then(|node| node["spec"]["taints"].as_array());
        taints.is_some_and(|taints| taints.iter().any(|taint| taint["key"] == marks::DISRUPTED_TAINT))
    }

    /// Only the original nodes are counted. A surge node that is cordoned for its removal is not one of them.
    fn check_budget(&self) {
        let is_disrupted = |name: &String| {
            self.has_our_cordon(name)
                || self.sim.managed_nodes.get(name).is_some_and(|it| it.status.phase != NodePhase::Active)
        };
        let disrupted: Vec<_> = (0..self.setup.nodes).map(|number| format!("n{number}")).filter(is_disrupted).collect();
        assert!(disrupted.len() <= self.setup.budget, "{disrupted:?} are disrupted at once");
    }

    fn check_pod_removals(&self, checked: usize) {
        for (pod, how) in &self.sim.history.pod_removals[checked..] {
            let node = self.sim.objects[pod]["spec"]["nodeName"].as_str().unwrap();
            assert!(self.has_our_cordon(node), "pod {pod} was removed from node {node}, which is in service");
            assert!(!self.sim.faults.is_unreliable, "pod {pod} was removed while the controller was unreliable");
            assert!(self.setup.forces || *how == PodRemoval::Eviction, "pod {pod} was deleted without forceAfter");
            if !self.setup.forces && !self.sim.faults.is_cache_stale {
                single_replica::check_eviction(&self.sim, pod);
            }
        }
    }

    fn check_operations(&self, checked: usize) {
        let provider = &self.sim.provider;
        for (index, new) in provider.begun.iter().enumerate().skip(checked) {
            let node = &new.machine.node;
            assert!(self.has_our_cordon(node), "{:?} began for node {node}, which is in service", new.operation);
            repairs::check_request(&self.sim, new);
            for (earlier_index, earlier) in provider.begun[..index].iter().enumerate() {
                let is_same_work = earlier.machine.node_uid == new.machine.node_uid
                    && match (earlier.operation, new.operation) {
                        (Operation::Add, Operation::Add) => earlier.started_at == new.started_at,
                        (Operation::Reboot, Operation::Reboot) => earlier.machine.boot_id == new.machine.boot_id,
                        (Operation::Add | Operation::Reboot, _) | (_, Operation::Add) => false,
                        _ => true,
                    };
                let reply = provider.replies.iter().find(|(index, _)| *index == earlier_index);
                let has_failed = reply.is_some_and(|(_, reply)| matches!(reply.status, OperationStatus::Failed(_)));
                assert!(!is_same_work || has_failed, "{new:?} began although {earlier:?} had not failed");
            }
        }
    }

    /// With the refusals still in force, a node that stays in one state for many timeouts must be plain to see.
    fn check_no_silent_stall(&mut self) {
        self.sim.restart();
        self.sim.faults.is_unreliable = false;
        let states = |sim: &Sim| -> BTreeMap<_, _> {
            let slots = sim.policies.values().flat_map(|policy| &policy.status.ledger.reservations);
            // The slot of a node that has just been retired is freed by the next plan.
            let reserved = slots
                .filter(|slot| sim.objects.contains_key(&slot.node))
                .map(|slot| (slot.node.clone(), slot.started_at));
            let disruptions =
                sim.managed_nodes.iter().filter_map(|(name, it)| Some((name, it.status.disruption.as_ref()?)));
            reserved.chain(disruptions.map(|(name, disruption)| (name.clone(), disruption.since))).collect()
        };
        let before = states(&self.sim);
        for _ in 0..16 {
            self.round(TIMEOUT_SECONDS / 4);
        }
        let refusals = &self.sim.faults.refusals;
        for (node, _) in states(&self.sim).into_iter().filter(|(node, since)| before.get(node) == Some(since)) {
            let status = self.sim.managed_nodes.get(&node).map(|it| &it.status);
            let is_visible = match self.sim.policies.get("a") {
                // If the policy's own status is refused, only an Event can say so.
                Some(_) if refusals.contains_key(&WriteKind::PolicyStatus) => true,
                // A halt is recorded in a ManagedNode first, so without that write the policy can only turn unready.
                Some(policy) if refusals.contains_key(&WriteKind::WriteManagedNode) => {
                    !policy.status.conditions.holds(ConditionType::Ready)
                }
                Some(policy) => policy.status.conditions.holds(ConditionType::Halted),
                None if refusals.contains_key(&WriteKind::WriteManagedNode) => true,
                None => status.is_some_and(|it| it.blocked_by.iter().any(|it| it.code == BlockerCode::WriteRefused)),
            };
            assert!(is_visible, "node {node} has stalled, and nothing shows it: {status:#?}");
        }
    }

    /// Every attempt has ended on record, and every pod that was removed is in a record.
    fn check_records(&self) {
        let records: Vec<_> = self.sim.history.records.values().map(|it| it.status.as_ref().unwrap()).collect();
        assert!(records.iter().all(|it| it.ended_at.is_some()), "a record has not ended: {records:#?}");
        for (pod, _) in &self.sim.history.pod_removals {
            let is_listed = records.iter().flat_map(|it| &it.pods).any(|it| it.pod.name == *pod);
            assert!(is_listed, "pod {pod} is in no record: {records:#?}");
        }
    }

    /// Once every fault is over and the policy only observes, every disruption ends, and no mark of ours is left.
    fn check_clean_end(&mut self) {
        self.sim.faults = Default::default();
        self.sim.provider.is_unreachable = false;
        self.apply_policy("Observe");
        let is_at_rest = |sim: &Sim| {
            sim.policies["a"].status.ledger.reservations.is_empty()
                && sim.managed_nodes.values().all(|it| it.status.phase == NodePhase::Active)
        };
        let mut rounds_at_rest = 0;
        for _ in 0..60 {
            if self.sim.policies["a"].status.conditions.holds(ConditionType::Halted) {
                self.resume();
            }
            self.round(15);
            rounds_at_rest = if is_at_rest(&self.sim) { rounds_at_rest + 1 } else { 0 };
            if rounds_at_rest == 4 {
                break;
            }
        }
        assert!(is_at_rest(&self.sim), "a disruption does not end: {:#?}", self.sim.managed_nodes);
        single_replica::check_owners(&self.sim);
        self.check_records();
        for node in self.pool_nodes() {
            let text = self.sim.objects[&node].to_string();
            let ours = [
                marks::MARKS,
                marks::DISRUPTED_TAINT,
                marks::DUE_TAINT,
                marks::NO_LOAD_BALANCERS,
                marks::NO_SCALE_DOWN,
                "unschedulable",
            ];
            assert!(!ours.iter().any(|mark| text.contains(mark)), "node {node} still has a mark: {text}");
        }
    }
}

proptest! {
    // PROPTEST_CASES scales the number of cases. Its default of 256 gives 128.
    #![proptest_config(Config {
        cases: Config::default().cases / 2, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default()
    })]

    #[test]
    fn the_loop_keeps_its_promises_through_random_events(setup in setup(), events in vec(event(), 0..40)) {
        let mut run = Run::new(setup);
        for event in events {
            run.apply(event);
        }
        run.check_no_silent_stall();
        run.check_clean_end();
    }
}

#[test]
fn without_events_every_provider_retires_every_node_and_then_writes_nothing() {
    use ProviderKind::*;
    for provider in [DrainOnly, DeleteNode, Job, JobWithSurge] {
        let mut run = Run::new(Setup {
            nodes: 3,
            budget: 2,
            provider,
            forces: false,
            replaces_first: true,
            names_machines: true,
            repair: None,
        });
        run.apply(Event::Rounds(60));
        let nodes = run.pool_nodes();
        assert!(nodes.len() == 3 && nodes.iter().all(|node| node.starts_with("new")), "{provider:?} left {nodes:?}");
        let writes = run.sim.history.writes;
        run.apply(Event::Rounds(5));
        assert_eq!(run.sim.history.writes, writes, "{provider:?} writes at rest");
    }
}

#[test]
fn without_faults_of_the_controller_every_bad_node_is_repaired_or_rebooted() {
    use RepairAction::*;
    for (action, expected) in [(Replace, "Replace n1, Replace n2"), (RebootThenReplace, "Reboot n1, Reboot n2")] {
        let mut run = Run::new(Setup {
            nodes: 4,
            budget: 1,
            provider: ProviderKind::Job,
            forces: false,
            replaces_first: false,
            names_machines: true,
            repair: Some(action),
        });
        run.apply(Event::Rounds(20));
        run.sim.set_condition("n1", "Ready", "Unknown");
        run.apply(Event::Rounds(30));
        run.sim.set_condition("n2", repairs::DEADLOCK, "True");
        run.sim.set_condition("n3", repairs::SIGNAL, "True");
        run.sim.policy().annotations = [(marks::PAUSED, "true")].into_iter().collect();
        run.apply(Event::Rounds(5));
        run.resume();
        run.apply(Event::Rounds(40));
        assert_eq!(run.sim.given(), format!("Replace n0, {expected}, Reboot n3"));
        let writes = run.sim.history.writes;
        run.apply(Event::Rounds(5));
        assert_eq!(run.sim.history.writes, writes, "{action:?} writes at rest");
    }
}
