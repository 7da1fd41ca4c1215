//! A small cluster in memory, on which the planner and the flights play as they do in the controller.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use nodekeep_api::{
    BlockerCode, ConditionType, DisruptionPolicyStatus, EvictedWorkload, ManagedNodeStatus, NodePhase, Reason,
};
use nodekeep_fleet::{Fleet, Labels, Update, wire};
use serde_json::{Value, json};

use crate::{
    disruption::*,
    testing::{self, merged},
};

pub(super) struct Policy {
    pub(super) spec: Value,
    pub(super) annotations: Labels,
    pub(super) status: DisruptionPolicyStatus,
    pub(super) status_error: Option<&'static str>,
}

pub(super) struct Record {
    uid: String,
    pub(super) policy: String,
    pub(super) status: ManagedNodeStatus,
    pub(super) status_error: Option<&'static str>,
}

pub(super) struct Stage {
    /// By name, which is unique across kinds.
    pub(super) objects: BTreeMap<String, Value>,
    pub(super) policies: BTreeMap<String, Policy>,
    pub(super) records: BTreeMap<String, Record>,
    pub(super) wanted: BTreeMap<EvictedWorkload, WantedPods>,
    pub(super) now: Timestamp,
    /// The end of the controller's latest outage.
    pub(super) sure_since: Option<Timestamp>,
    /// What the provider answers to each operation that has begun.
    pub(super) answers: Vec<(Operation, OperationStatus)>,
    /// The orders that it has begun.
    pub(super) orders: Vec<ProviderRequest>,
    /// Why it would not take a node.
    pub(super) objection: Option<&'static str>,
}

/// A Ready pod of the ReplicaSet `web`.
pub(super) fn replica(name: &str, node: &str, changes: Value) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "controller": true});
    let replica = json!({
        "metadata": {"labels": {"app": "web"}, "ownerReferences": [owner], "creationTimestamp": "2026-01-01T00:00:00Z"},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    });
    testing::pod(name, node, merged(replica, changes))
}

/// The changes that give a pod this controller.
pub(super) fn owned_by(api_version: &str, kind: &str, name: &str) -> Value {
    let owner = json!({"apiVersion": api_version, "kind": kind, "name": name, "controller": true});
    json!({"metadata": {"ownerReferences": [owner]}})
}

/// A node that no policy selects.
pub(super) fn outsider(name: &str) -> Value {
    testing::node(name, json!({"metadata": {"labels": {"pool": null}}}))
}

/// A PodDisruptionBudget over the pods of `web`.
pub(super) fn budget(name: &str, allowed: usize, changes: Value) -> Value {
    let budget = json!({
        "kind": "PodDisruptionBudget",
        "metadata": {"namespace": "ns", "name": name},
        "spec": {"selector": {"matchLabels": {"app": "web"}}},
        "status": {"disruptionsAllowed": allowed},
    });
    merged(budget, changes)
}

impl Stage {
    /// The nodes `n0`, `n1` and so on, which have expired under the enforcing policy `a`. It is Monday 2026-06-01.
    pub(super) fn new(nodes: usize, spec: Value) -> Self {
        let (objects, policies, records, wanted, answers, orders, objection) = Default::default();
        let now = "2026-06-01T00:00:00Z".parse().unwrap();
        let sure_since = Some(now);
        let mut stage = Self { objects, policies, records, wanted, now, sure_since, answers, orders, objection };
        stage.add((0..nodes).map(|number| testing::node(&format!("n{number}"), json!({}))));
        stage.add_policy("a", spec);
        stage
    }

    /// It selects the pool of its own name.
    pub(super) fn add_policy(&mut self, name: &str, changes: Value) {
        let spec = json!({
            "nodeSelector": {"matchLabels": {"pool": name}},
            "mode": "Enforce",
            "due": {"expireAfter": "30d"},
            "provider": {"type": "DeleteNode"},
        });
        let policy = Policy {
            spec: merged(spec, changes),
            annotations: Labels::default(),
            status: Default::default(),
            status_error: None,
        };
        self.policies.insert(name.into(), policy);
    }

    pub(super) fn add(&mut self, objects: impl IntoIterator<Item = Value>) {
        self.objects
            .extend(objects.into_iter().map(|object| (object["metadata"]["name"].as_str().unwrap().into(), object)));
    }

    pub(super) fn patch(&mut self, name: &str, patch: &Value) {
        json_patch::merge(self.objects.get_mut(name).unwrap(), patch);
    }

    pub(super) fn policy(&mut self) -> &mut Policy {
        self.policies.get_mut("a").unwrap()
    }

    pub(super) fn wait(&mut self, seconds: i64) {
        self.now += SignedDuration::from_secs(seconds);
    }

    fn snapshot(&self) -> (Fleet, DisruptionBudgets, DaemonSets, PolicySet) {
        fn read<W: serde::de::DeserializeOwned + Into<R>, R>(object: &Value) -> Update<'static, R> {
            Update::Put(W::deserialize(object).unwrap().into())
        }
        let of = |kind: &'static str| self.objects.values().filter(move |object| object["kind"] == kind);
        let (mut fleet, mut budgets) =
            (testing::fleet(of("Node").chain(of("Pod")).cloned()), DisruptionBudgets::default());
        let catalog = &mut fleet.catalog;
        of("PodDisruptionBudget").for_each(|each| budgets.update(read::<wire::DisruptionBudget, _>(each), |_, _| ()));
        of("Volume").for_each(|each| catalog.volumes.update(read::<wire::PersistentVolume, _>(each), |_, _| ()));
        of("Claim").for_each(|each| catalog.volume_claims.update(read::<wire::VolumeClaim, _>(each), |_, _| ()));
        of("Attachment").for_each(|each| catalog.attachments.update(read::<wire::Attachment, _>(each), |_, _| ()));
        of("StorageClass").for_each(|it| catalog.storage_classes.update(read::<wire::StorageClass, _>(it), |_, _| ()));
        catalog.scheduler_names = vec!["listed".into()];
        let mut daemon_sets = DaemonSets::default();
        of("DaemonSet").for_each(|each| daemon_sets.update(read::<wire::DaemonSet, _>(each), |_, _| ()));
        let mut pools = PolicySet::default();
        for (name, policy) in &self.policies {
            pools.add_policy(name, Ok(&serde_json::from_value(policy.spec.clone()).unwrap()));
        }
        (fleet, budgets, daemon_sets, pools)
    }

    fn state(&self, policy: &str) -> Option<PolicyView<'_>> {
        self.policies.get(policy).map(|policy| PolicyView {
            generation: 1,
            annotations: &policy.annotations,
            status: &policy.status,
            status_error: policy.status_error,
        })
    }

    fn record_states(&self) -> impl Iterator<Item = (&str, ManagedNodeView<'_>)> {
        self.records.iter().map(|(name, Record { uid, policy, status, status_error })| {
            let status_error = *status_error;
            (
                name.as_str(),
                ManagedNodeView { node_uid: uid, policy: Some(policy), generation: 1, status, status_error },
            )
        })
    }

    pub(super) fn plan(&self, intent: PlanMode) -> Plan {
        self.plan_for(intent, None)
    }

    pub(super) fn plan_for(&self, intent: PlanMode, focus: Option<&str>) -> Plan {
        let (fleet, budgets, daemon_sets, pools) = self.snapshot();
        let scene = ClusterSnapshot {
            fleet: &fleet,
            unreadable: &[],
            budgets: &budgets,
            daemon_sets: &daemon_sets,
            pools: &pools,
            policies: self.policies.keys().map(|name| (name.as_str(), self.state(name).unwrap())).collect(),
            records: self.record_states().collect(),
            clock: Clock { now: self.now, skewed: false },
        };
        plan(&scene, intent, focus)
    }

    /// Plans, and writes the policies' statuses.
    pub(super) fn reserve(&mut self) -> Plan {
        let plan = self.plan(PlanMode::Act);
        for (name, pool) in &plan.pools {
            // Through JSON, as after a restart.
            self.policies.get_mut(name).unwrap().status = serde_json::from_value(json!(pool.status)).unwrap();
        }
        plan
    }

    pub(super) fn starts(&self) -> Vec<String> {
        let verdicts = self.plan(PlanMode::Preview).pools.into_values().flat_map(|pool| pool.verdicts);
        verdicts.filter(|verdict| verdict.starts).map(|verdict| verdict.name.to_string()).collect()
    }

    pub(super) fn blockers(&self, node: &str) -> Vec<BlockerCode> {
        self.obstacles(node).iter().map(|obstacle| obstacle.code).collect()
    }

    pub(super) fn obstacles(&self, node: &str) -> Vec<CurrentBlocker> {
        let mut verdicts = self.plan(PlanMode::Act).pools.into_values().flat_map(|pool| pool.verdicts);
        verdicts.find(|verdict| *verdict.name == *node).unwrap().blocked_by
    }

    /// The status of a node's ManagedNode under policy `a`, which is made if need be.
    pub(super) fn status(&mut self, name: &str) -> &mut ManagedNodeStatus {
        let uid = self.objects.get(name).and_then(|node| node["metadata"]["uid"].as_str()).unwrap_or_default().into();
        &mut self
            .records
            .entry(name.into())
            .or_insert(Record { uid, policy: "a".into(), status: Default::default(), status_error: None })
            .status
    }

    /// Takes one step of a node of policy `a`. It sets marks and deletes, and leaves evictions to the test.
    pub(super) fn step(&mut self, name: &str) -> Action {
        let plan = self.reserve();
        self.status(name);
        let ((fleet, budgets, daemon_sets, pools), record) = (self.snapshot(), &self.records[name]);
        let added = record.status.disruption.as_ref().and_then(|it| it.surge.as_ref()?.machine.as_ref());
        let added =
            added.and_then(|machine| Some((fleet.host(&(&machine.node).into())?, self.live_pods(&machine.node))));
        let (pods, key) = (self.live_pods(name), nodekeep_fleet::Text::from(name));
        let others: Vec<_> = self.record_states().filter(|(other, it)| *other != name && it.is_in_flight()).collect();
        let decide = |progress| {
            let flight = StepInput {
                node_name: name,
                budgets: &budgets,
                daemon_sets: &daemon_sets,
                others: &others,
                node_uid: &record.uid,
                node: fleet.host(&key).map(|host| &**host.node).filter(|node| *node.uid == record.uid),
                pods: &pods,
                unreadable: None,
                status: &record.status,
                generation: 1,
                policy_name: "a",
                policy: self.state("a"),
                pools: &pools,
                fleet: &fleet,
                recheck: plan.rechecks.get(&key),
                wanted: &self.wanted,
                newcomer: added.as_ref().map(|(host, pods)| SurgeNode { node: host.node, pods, unreadable: None }),
                stray: plan.surges.strays.get(&key),
                objection: self.objection,
                progress,
                clock: Clock { now: self.now, skewed: false },
                sure_since: self.sure_since,
            };
            flight.next().unwrap()
        };
        let (mut step, mut orders, progress) = (decide(None), self.orders.clone(), std::cell::OnceCell::new());
        if let Action::Order(order) = &step.act {
            step = decide(Some(progress.get_or_init(|| self.carry_out(order, &mut orders))));
        }
        let (Step { act, status, .. }, added) = (step, added.map(|(host, _)| host.node.name.to_string()));
        self.orders = orders;
        for (node, marking) in &plan.surges.markings {
            self.patch(node, &marking.patch(&self.objects[node.as_str()]));
        }
        self.records.get_mut(name).unwrap().status = serde_json::from_value(json!(status)).unwrap();
        match act {
            Action::Mark(marking) => self.patch(name, &marking.patch(&self.objects[name])),
            Action::DeleteNode => drop(self.objects.remove(name)),
            Action::Finish => drop(self.records.remove(name)),
            Action::DeleteNewcomer => drop(self.objects.remove(&added.unwrap())),
            Action::Wait | Action::Order(_) | Action::Evict(_) | Action::Force(_) => {}
        }
        act
    }

    fn carry_out(&self, order: &ProviderRequest, begun: &mut Vec<ProviderRequest>) -> OperationStatus {
        let identity = |order: &ProviderRequest| (order.operation, order.machine.node.clone(), order.call.retries);
        let answer = self.answers.iter().rfind(|(operation, _)| *operation == order.operation);
        let answer = answer.map_or(OperationStatus::Running("the Job".into()), |(_, progress)| progress.clone());
        if begun.iter().all(|other| identity(other) != identity(order)) {
            if !order.may_begin {
                return OperationStatus::Idle(String::new());
            }
            begun.extend((!matches!(answer, OperationStatus::Denied(_))).then(|| order.clone()));
        }
        answer
    }

    /// By name.
    fn live_pods(&self, node: &str) -> Vec<LivePod> {
        let live = |object: &Value| {
            let pod: wire::Pod = serde_json::from_value(object.clone()).unwrap();
            let (created, deadline) =
                (pod.metadata.creation_timestamp.timestamp(), pod.metadata.deletion_timestamp.timestamp());
            let (uid, version) = Default::default();
            LivePod {
                pod: pod.try_into().unwrap(),
                uid,
                version,
                created: created.unwrap_or_default(),
                deadline,
                grace_seconds: 30,
            }
        };
        self.objects
            .values()
            .filter(|object| object["kind"] == "Pod" && object["spec"]["nodeName"] == node)
            .map(live)
            .collect()
    }

    pub(super) fn halt(&mut self) -> Option<(Reason, String)> {
        self.reserve();
        self.policy().status.conditions.get(ConditionType::Halted).map(|halt| (halt.reason, halt.message.clone()))
    }

    pub(super) fn resume(&mut self, token: &str) {
        self.policy().annotations = [("nodekeep.dev/resume", token)].into_iter().collect();
    }

    /// Adds a node that was created just now.
    pub(super) fn join_as(&mut self, name: &str, changes: Value) {
        let new = json!({"metadata": {"creationTimestamp": self.now}});
        self.add([testing::node(name, merged(new, changes))]);
    }

    pub(super) fn waiting_for(&self, node: &str) -> &str {
        &self.records[node].status.disruption.as_ref().unwrap().waiting_for
    }

    /// The names of the pods that the node's next few steps try to evict. They stay on the node.
    pub(super) fn evictions(&mut self, node: &str) -> Vec<String> {
        for _ in 0..4 {
            if let Action::Evict(places) = self.step(node) {
                let pods = self.live_pods(node);
                return places.iter().map(|place| pods[*place].pod.name.to_string()).collect();
            }
        }
        Vec::new()
    }

    /// Steps a node until it has this phase, as its pods leave and time passes.
    pub(super) fn advance(&mut self, name: &str, phase: NodePhase) {
        for _ in 0..20 {
            if let Action::Evict(_) = self.step(name) {
                self.objects.retain(|_, object| object["kind"] != "Pod" || object["spec"]["nodeName"] != name);
            }
            if self.records[name].status.phase == phase {
                return;
            }
            self.wait(5);
        }
        panic!("{:?}", self.records[name].status);
    }
}
