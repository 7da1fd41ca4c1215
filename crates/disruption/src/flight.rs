//! Takes a node that is going one step further: reads live, decides, acts, and writes the status.

mod eviction;
mod job_loss;
mod reading;

use std::time::Duration;

use jiff::Timestamp;
use nodekeep_api::{ManagedNodeStatus, NodePhase};
use nodekeep_client::{Error, Next, Wire};
use nodekeep_fleet::{Key, Text, wire};
use nodekeep_policy::disruption::{
    Action, CurrentBlocker, Marking, OperationStatus, Step, StepInput, SurgeNode, refused, takes_orders,
};

use self::reading::Reading;
use crate::{
    controller::Controller,
    world::{Record, policy_of, state_of},
};

const SOONEST_LOOK: Duration = Duration::from_millis(500);

/// No feed wakes us for a refused eviction, a detached volume or a provider, so we look again, ever less often.
pub(crate) fn next_look(since: Timestamp, now: Timestamp) -> Option<Timestamp> {
    let waited = Duration::try_from(now.duration_since(since)).unwrap_or_default();
    now.checked_add((waited / 10).clamp(SOONEST_LOOK, Duration::from_secs(10))).ok()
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
        if let (Some(Step { act: Action::Order(order), .. }), Some(disruption)) = (&step, &record.status.disruption) {
            let policy = policy_of(record).unwrap_or_default();
            step =
                self.decide(name, &reading, Some(&self.providers.carry_out(&disruption.provider, policy, order).await));
        }
        let Some(Step { act, mut status, changes_at }) = step else { return Ok(None) };
        match (&act, if act == Action::DeleteNewcomer { &reading.newcomer.node } else { &reading.own.node }) {
            (Action::Finish, _) => writer.delete(&Record::kind(), record.header.seen()).await?,
            (Action::Wait | Action::Order(_), _) | (_, None) => {}
            (Action::Mark(marking), Some(node)) => match node.mark(writer, *marking).await {
                Err(error)
                    if error.is_rejection()
                        && *marking >= Marking::Disrupted
                        && status.disruption.as_ref().is_none_or(|it| it.surge.is_none()) =>
                {
                    status = refused(status, format!("the node could not be marked: {error}"), self.clock().now);
                }
                outcome => outcome?,
            },
            (Action::DeleteNode | Action::DeleteNewcomer, Some(node)) => {
                let outcome = writer.delete(&wire::Node::kind(), node.seen()).await;
                // Only a delete that fails can be late.
                if outcome.is_err() {
                    writer.set_status(record, &status).await?;
                    self.chronicle(record, &reading.node_uid, reading.policy.as_ref(), Some(&status));
                }
                return outcome.map(|()| Some(Next::After(SOONEST_LOOK)));
            }
            (Action::Evict(places), Some(live)) => {
                let pods = places.iter().filter_map(|place| reading.own.pods.get(*place));
                let refusals = self.evict(&live.node, pods).await?;
                status.blocked_by = CurrentBlocker::dated(&refusals, &record.status.blocked_by, self.clock().now);
            }
            (Action::Force(places), Some(live)) => {
                self.force(&live.node, places.iter().filter_map(|place| reading.own.pods.get(*place))).await?
            }
        }
        let after = (act != Action::Finish).then_some(&status);
        if let Some(status) = after {
            writer.set_status(record, status).await?;
        }
        self.chronicle(record, &reading.node_uid, reading.policy.as_ref(), after);
        if let (Some(status), Some(live)) = (after, &reading.own.node) {
            self.announce_stuck(&live.node, &record.status.blocked_by, &status.blocked_by).await;
        }
        Ok(Some(Next::at(changes_at.into_iter().chain(after.and_then(|status| poll(status, self.clock().now))).min())))
    }

    fn decide(&self, name: &Text, reading: &Reading, progress: Option<&OperationStatus>) -> Option<Step> {
        let (mut state, policy_name) = (self.state.lock(), policy_of(&reading.record).unwrap_or_default());
        let (clock, is_sure) = (self.clock(), self.shell.cluster.health().doubt().is_none());
        state.sure_since = is_sure.then(|| state.sure_since.unwrap_or(clock.now));
        let cached = state.world.policies.get(&Key::cluster(policy_name));
        let newer = reading.policy.as_ref().filter(|live| cached.is_none_or(|cached| cached.spec != live.spec));
        let pools = newer.map(|live| {
            let mut pools = state.world.compile_pools();
            pools.add_policy(policy_name, live.spec.as_ref());
            pools
        });
        let in_flight = state.world.record_states().filter(|(_, record)| record.is_in_flight());
        let others: Vec<_> = in_flight.filter(|(other, _)| *other != name.as_str()).collect();
        StepInput {
            node_name: name,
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
            budgets: &state.world.budgets,
            daemon_sets: &state.world.daemon_sets,
            others: &others,
            recheck: state.outlook.as_ref().and_then(|outlook| outlook.rechecks.get(name)),
            wanted: &reading.wanted,
            newcomer: reading.newcomer.node.as_ref().map(|live| SurgeNode {
                node: &live.node,
                pods: &reading.newcomer.pods,
                unreadable: reading.newcomer.unreadable.first(),
            }),
            stray: state.outlook.as_ref().and_then(|outlook| outlook.surges.strays.get(name)),
            objection: reading.objection.as_deref(),
            progress,
            clock,
            sure_since: state.sure_since,
        }
        .next()
    }
}
