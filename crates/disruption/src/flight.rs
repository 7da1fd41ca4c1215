//! Takes a node that is going one step further: reads live, decides, acts, and writes the status.

use std::{collections::BTreeMap, time::Duration};

use http::StatusCode;
use jiff::Timestamp;
use nodekeep_api::{BlockerCode, EvictedWorkload, ManagedNodeStatus, NodePhase};
use nodekeep_client::{Cluster, Error, Event, Next, Seen, Severity, Wire};
use nodekeep_fleet::{Key, Text, Unreadable, wire};
use nodekeep_policy::disruption::{
    Act, Flight, LivePod, Marking, Newcomer, Obstacle, Progress, Step, Wanted, machine_of, refusal_of, refused,
    short_of_pods, takes_orders,
};

use crate::{
    controller::Controller,
    live::{self, LiveNode},
    world::{Policy, Record, policy_of, state_of},
};

/// One node's affairs, as the API server has them now.
struct Reading {
    record: Record,
    node_uid: String,
    policy: Option<Policy>,
    own: Premises,
    /// The node that its surge has added.
    newcomer: Premises,
    objection: Option<String>,
    wanted: BTreeMap<EvictedWorkload, Wanted>,
}

/// A node and its pods, as they are now.
#[derive(Default)]
struct Premises {
    node: Option<LiveNode>,
    pods: Vec<LivePod>,
    unreadable: Vec<Unreadable>,
}

impl Premises {
    /// Empty if the node has gone, or is a later one of that name.
    async fn read(cluster: &Cluster, name: &str, uid: &str) -> Result<Self, Error> {
        let Some(node) = LiveNode::read(cluster, name).await?.filter(|live| *live.node.uid == *uid) else {
            return Ok(Self::default());
        };
        let (pods, unreadable) = live::pods_on(cluster, name).await?;
        Ok(Self { node: Some(node), pods, unreadable })
    }
}

/// No feed wakes us for a refused eviction, a detached volume or a provider, so we look again, ever less often.
pub(crate) fn next_look(since: Timestamp, now: Timestamp) -> Option<Timestamp> {
    let waited = Duration::try_from(now.duration_since(since)).unwrap_or_default();
    now.checked_add((waited / 10).clamp(Duration::from_millis(500), Duration::from_secs(10))).ok()
}

fn poll(status: &ManagedNodeStatus, now: Timestamp) -> Option<Timestamp> {
    let disruption = status.disruption.as_ref()?;
    match status.phase {
        NodePhase::Removing if takes_orders(&disruption.provider) => next_look(disruption.since, now),
        NodePhase::Surging | NodePhase::Draining | NodePhase::Recovering => next_look(disruption.since, now),
        NodePhase::Active | NodePhase::Marked | NodePhase::Removing => now.checked_add(Duration::from_secs(60)).ok(),
    }
}

impl Controller {
    /// `None` if the node turns out not to be going.
    pub(crate) async fn fly(&self, name: &Text) -> Result<Option<Next>, Error> {
        let Some(reading) = self.read(name).await? else { return Ok(None) };
        let (writer, record, mut step) = (&self.shell.writer, &reading.record, self.decide(name, &reading, None));
        if let (Some(Step { act: Act::Order(order), .. }), Some(disruption)) = (&step, &record.status.disruption) {
            let policy = policy_of(record).unwrap_or_default();
            step =
                self.decide(name, &reading, Some(&self.providers.carry_out(&disruption.provider, policy, order).await));
        }
        let Some(Step { act, mut status, changes_at }) = step else { return Ok(None) };
        match (&act, if act == Act::DeleteNewcomer { &reading.newcomer.node } else { &reading.own.node }) {
            (Act::Finish, _) => writer.delete(&Record::kind(), record.header.seen()).await?,
            (Act::Wait | Act::Order(_), _) | (_, None) => {}
            (Act::Mark(marking), Some(node)) => match node.mark(writer, *marking).await {
                Err(error)
                    if error.is_rejection()
                        && *marking >= Marking::Disrupted
                        && status.disruption.as_ref().is_none_or(|it| it.surge.is_none()) =>
                {
                    status = refused(status, format!("the node could not be marked: {error}"), self.clock().now);
                }
                outcome => outcome?,
            },
            (Act::DeleteNode | Act::DeleteNewcomer, Some(node)) => {
                // First, so that a delete which keeps failing is seen to be late.
                if status != record.status {
                    return writer.set_status(record, &status).await.map(|()| Some(Next::OnChange));
                }
                writer.delete(&wire::Node::kind(), node.seen()).await?;
            }
            (Act::Evict(places), Some(_)) => {
                let refusal = self.evict(places.iter().filter_map(|place| reading.own.pods.get(*place))).await?;
                status.blocked_by = Obstacle::dated(refusal.as_slice(), &record.status.blocked_by, self.clock().now);
            }
            (Act::Force(places), Some(_)) => {
                self.force(places.iter().filter_map(|place| reading.own.pods.get(*place))).await?
            }
        }
        let after = (act != Act::Finish).then_some(&status);
        if let Some(status) = after {
            writer.set_status(record, status).await?;
        }
        self.chronicle(record, &reading.node_uid, reading.policy.as_ref(), after);
        Ok(Some(Next::at(changes_at.into_iter().chain(after.and_then(|status| poll(status, self.clock().now))).min())))
    }

    async fn read(&self, name: &Text) -> Result<Option<Reading>, Error> {
        let cluster = &self.shell.cluster;
        let Some(record) = live::get::<Record>(cluster, name).await? else { return Ok(None) };
        let Ok(node_uid) = record.spec.as_ref().map(|spec| spec.node_uid.clone()) else { return Ok(None) };
        let policy = match policy_of(&record) {
            Some(policy) => live::get::<Policy>(cluster, policy).await?,
            None => None,
        };
        let own = Premises::read(cluster, name, &node_uid).await?;
        let surging = record.status.disruption.as_ref().filter(|_| record.status.phase == NodePhase::Surging);
        let newcomer = match surging.and_then(|disruption| disruption.surge.as_ref()?.machine.as_ref()) {
            Some(machine) => Premises::read(cluster, &machine.node, &machine.node_uid).await?,
            None => Premises::default(),
        };
        let objection = self.objection(&record, policy.as_ref(), own.node.as_ref()).await?;
        let recovering = record.status.disruption.as_ref().filter(|_| record.status.phase == NodePhase::Recovering);
        let short = recovering.map(|disruption| short_of_pods(&self.state.lock().world.fleet, name, disruption));
        let mut wanted = BTreeMap::new();
        for workload in short.unwrap_or_default() {
            // An owner that cannot be read is awaited, until that is late.
            match live::wanted_by(cluster, &workload).await {
                Ok(pods) => drop(wanted.insert(workload, pods)),
                Err(error) => {
                    tracing::warn!(%error, "cannot read {} {}/{}", workload.kind, workload.namespace, workload.name)
                }
            }
        }
        Ok(Some(Reading { record, node_uid, policy, own, newcomer, objection, wanted }))
    }

    /// Until the drain begins, the provider is asked whether it would take the node.
    async fn objection(
        &self,
        record: &Record,
        policy: Option<&Policy>,
        node: Option<&LiveNode>,
    ) -> Result<Option<String>, Error> {
        let surged = record.status.disruption.as_ref().filter(|disruption| {
            let awaits_drain = disruption.surge.as_ref().is_some_and(|it| it.machine.is_some() && it.undo.is_none());
            awaits_drain && record.status.phase == NodePhase::Surging
        });
        let of_policy = policy.and_then(|policy| policy.spec.as_ref().ok()?.provider.as_ref());
        let provider = surged.map(|it| &it.provider).or(of_policy.filter(|_| record.status.phase <= NodePhase::Marked));
        let held =
            policy.zip(node).and_then(|(policy, live)| record.status.slot_in(&policy.status.ledger, &live.node.uid));
        let (Some(provider), Some(held), Some(live)) = (provider, held, node) else { return Ok(None) };
        let objection = self.providers.objection(provider, &machine_of(&live.node), held.reason).await?;
        if objection.is_some() && surged.is_none() {
            // Or the planner would start one node after another on its older findings.
            self.inspection_due.notify_one();
        }
        Ok(objection)
    }

    fn decide(&self, name: &Text, reading: &Reading, progress: Option<&Progress>) -> Option<Step> {
        let (state, policy_name) = (self.state.lock(), policy_of(&reading.record).unwrap_or_default());
        let cached = state.world.policies.get(&Key::cluster(policy_name));
        let newer = reading.policy.as_ref().filter(|live| cached.is_none_or(|cached| cached.spec != live.spec));
        let pools = newer.map(|live| {
            let mut pools = state.world.compile_pools();
            pools.add_policy(policy_name, live.spec.as_ref());
            pools
        });
        Flight {
            node_uid: &reading.node_uid,
            node: reading.own.node.as_ref().map(|live| &live.node),
            pods: &reading.own.pods,
            unreadable: reading.own.unreadable.first(),
            status: &reading.record.status,
            generation: reading.record.header.generation,
            policy_name,
            policy: reading.policy.as_ref().map(state_of),
            pools: pools.as_ref().unwrap_or(&state.pools),
            fleet: &state.world.fleet,
            recheck: state.outlook.as_ref().and_then(|outlook| outlook.rechecks.get(name)),
            wanted: &reading.wanted,
            newcomer: reading.newcomer.node.as_ref().map(|live| Newcomer {
                node: &live.node,
                pods: &reading.newcomer.pods,
                unreadable: reading.newcomer.unreadable.first(),
            }),
            stray: state.outlook.as_ref().and_then(|outlook| outlook.surges.strays.get(name)),
            objection: reading.objection.as_deref(),
            progress,
            clock: self.clock(),
            in_doubt: self.shell.cluster.health().doubt().is_some(),
        }
        .next()
    }

    /// Returns the first refusal.
    async fn evict(&self, pods: impl Iterator<Item = &LivePod>) -> Result<Option<Obstacle>, Error> {
        let mut first = None;
        for live in pods {
            let outcome = self.shell.writer.evict(seen(live)).await;
            let code = match &outcome {
                Ok(()) => StatusCode::CREATED,
                Err(Error::Refused(refusal)) => refusal.code,
                Err(_) => return outcome.map(|()| None),
            };
            self.counters.evictions.with_label_values(&[code.as_str()]).inc();
            match outcome {
                Ok(()) => {
                    self.tell_pod(live, Severity::Normal, "Evicted", "Evicted, because its node is being retired")
                }
                Err(error) if error.is_stale() || first.is_some() => {}
                Err(error) => {
                    let message = format!("the eviction of pod {} was refused: {error}", live.pod.key());
                    let cause = refusal_of(&self.state.lock().world.budgets, &live.pod);
                    first = Some(cause.unwrap_or(Obstacle::new(BlockerCode::PodDisruptionBudget, message)));
                }
            }
        }
        Ok(first)
    }

    async fn force(&self, pods: impl Iterator<Item = &LivePod>) -> Result<(), Error> {
        for live in pods {
            // With no grace the pod would vanish from the API while it still runs.
            self.shell.writer.delete_within(&wire::Pod::kind(), seen(live), Some(live.grace_seconds.max(1))).await?;
            self.counters.evictions.with_label_values(&["forced"]).inc();
            self.tell_pod(
                live,
                Severity::Warning,
                "Forced",
                "Deleted, because its node's drain has outlasted forceAfter",
            );
        }
        Ok(())
    }

    fn tell_pod(&self, live: &LivePod, severity: Severity, reason: &str, note: &str) {
        let (kind, key, uid) = (wire::Pod::kind(), live.pod.key().into(), live.uid.clone());
        self.shell.events.publish(Event { kind, key, uid, severity, reason: reason.into(), note: note.into() });
    }
}

fn seen(live: &LivePod) -> Seen<'_> {
    Seen { key: live.pod.key(), uid: &live.uid, version: &live.version }
}
