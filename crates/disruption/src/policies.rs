//! Plans, reserves the slots of the nodes that start, and keeps the statuses of policies and baselines true.

use std::{collections::HashSet, sync::Arc, time::Instant};

use nodekeep_api::{
    ConditionType, DisruptionPolicyStatus, NodeBaseline, NodeBaselineStatus, NodePhase, Observed, Reason, Reservation,
    Truth,
};
use nodekeep_client::{Custom, Error, Event, Feed, Next, Severity, unreadable_sections};
use nodekeep_policy::disruption::{self, Clock, PlanMode, PolicySet};

use crate::{
    controller::Controller,
    live,
    outlook::PlanIndex,
    world::{Policy, Record},
};

fn baseline_status(pools: &PolicySet, baseline: &Custom<NodeBaseline>, clock: Clock) -> NodeBaselineStatus {
    let generation = baseline.header.generation;
    let readiness = match &baseline.spec {
        Ok(_) => Ok(Reason::Reconciled.because("the policies that name it check their nodes against it")),
        Err(fault) => Err(Reason::InvalidSpec.because(fault)),
    };
    let mut conditions = baseline.status.conditions.clone();
    conditions.set_ready(readiness, Observed { at: clock.now, generation });
    NodeBaselineStatus {
        observed_generation: generation,
        conditions,
        policies: pools.users_of(&baseline.header.key.name),
    }
}

/// The reservations of `status` that `other` lacks.
fn beyond<'a>(
    status: &'a DisruptionPolicyStatus,
    other: &'a DisruptionPolicyStatus,
) -> impl Iterator<Item = &'a Reservation> {
    let known: HashSet<_> = other.ledger.reservations.iter().map(|held| (&held.node_uid, held.started_at)).collect();
    status.ledger.reservations.iter().filter(move |held| !known.contains(&(&held.node_uid, held.started_at)))
}

impl Controller {
    pub(crate) async fn reconcile_policies(&self) -> Result<Next, Error> {
        let known: Vec<_>;
        let (changes_at, policies, baselines): (_, Vec<_>, Vec<_>) = {
            let (state, clock, health) = (&mut *self.state.lock(), self.clock(), self.shell.cluster.health());
            let (started, unreadable) = (Instant::now(), unreadable_sections(health));
            let intent = if health.doubt().is_some() { PlanMode::Hold } else { PlanMode::Act };
            let plan = disruption::plan(&state.world.scene(&state.pools, &unreadable, clock), intent, None);
            let (changes_at, outlook) = (plan.changes_at, PlanIndex::new(plan, started.elapsed()));
            match &state.outlook {
                Some(old) => outlook.news(old).for_each(|node| self.revisit(node)),
                None => state.world.fleet.hosts().for_each(|host| self.revisit(&host.node.name)),
            }
            // A policy is not called Ready before its provider has been looked at.
            let inspected =
                state.world.policies.iter().filter(|it| !state.pools.awaits_inspection(&it.header.key.name));
            let policies = inspected.filter_map(|policy| {
                Some((Arc::clone(policy), outlook.pools.get(&*policy.header.key.name)?.status.clone()))
            });
            let policies = policies.collect();
            known = state.world.policies.iter().cloned().collect();
            state.outlook = Some(outlook);
            let baselines = state.world.baselines.iter();
            (
                changes_at,
                policies,
                baselines.map(|each| (Arc::clone(each), baseline_status(&state.pools, each, clock))).collect(),
            )
        };
        // A policy whose status cannot be read starts no node, and an Event is all that can say so on the policy.
        let (policies, unreadable): (Vec<_>, Vec<_>) =
            policies.into_iter().partition(|(it, _)| it.status_error.is_none());
        for (policy, status) in unreadable {
            self.report_unreadable(&policy, &status);
        }
        if policies.iter().any(|(policy, status)| beyond(status, &policy.status).next().is_some()) {
            self.confirm_policies(&known).await?;
        }
        // One object that cannot be written holds up no other.
        let mut outcome = Ok(());
        for (policy, status) in policies {
            outcome = outcome.and(self.report_policy(&policy, &status).await);
        }
        for (baseline, status) in baselines {
            outcome = outcome.and(self.shell.writer.set_status(&baseline, &status).await);
        }
        outcome.map(|()| Next::at(changes_at))
    }

    /// A write guards only its own policy, and a start counts on what all the others have reserved.
    async fn confirm_policies(&self, planned: &[Arc<Policy>]) -> Result<(), Error> {
        let (live, _) = Feed::<Policy>::new(&self.shell.cluster).list_live().await?;
        let is_known = |live: &Policy| planned.iter().any(|policy| policy.header == live.header);
        let changed = live.iter().find(|live| !is_known(live));
        changed.map_or(Ok(()), |policy| Err(Error::Outdated(format!("DisruptionPolicy {}", policy.header.key))))
    }

    fn report_unreadable(&self, policy: &Policy, status: &DisruptionPolicyStatus) {
        let is_news =
            self.state.lock().told_unreadable.insert((policy.header.uid.clone(), policy.header.version.clone()));
        if is_news && let Some(ready) = status.conditions.get(ConditionType::Ready) {
            self.shell.events.publish(Event::about(policy, Severity::Warning, ready.reason, ready.message.clone()));
        }
    }

    async fn report_policy(&self, policy: &Policy, status: &DisruptionPolicyStatus) -> Result<(), Error> {
        for freed in beyond(&policy.status, status) {
            let record = live::get::<Record>(&self.shell.cluster, &freed.node).await?;
            let is_its = |record: &Record| record.spec.as_ref().is_ok_and(|spec| spec.node_uid == freed.node_uid);
            let is_in_flight = |it: &Record| it.status.phase != NodePhase::Active || it.status_error.is_some();
            if record.is_some_and(|record| is_its(&record) && is_in_flight(&record)) {
                return Err(Error::Outdated(format!("ManagedNode {}", freed.node)));
            }
        }
        self.shell.writer.set_status(policy, status).await?;

        let tell =
            |severity, reason: &str, note| self.shell.events.publish(Event::about(policy, severity, reason, note));
        // A reservation that was restored for a policy that was created again is no start.
        let starts = beyond(status, &policy.status).filter(|held| status.ledger.starts.contains(&held.started_at));
        for Reservation { node, reason, .. } in starts {
            tell(Severity::Normal, "Started", format!("Node {node} starts, as {reason:?}"));
        }
        let condition = |status: &DisruptionPolicyStatus, kind| status.conditions.get(kind).cloned();
        let is_halted = status.conditions.holds(ConditionType::Halted);
        if policy.status.conditions.holds(ConditionType::Halted) && !is_halted {
            tell(Severity::Normal, "Resumed", "Nodes may start again".into());
        }
        for spare in status.spares.iter().filter(|spare| !policy.status.spares.contains(spare)) {
            tell(
                Severity::Normal,
                "SpareKept",
                format!("Node {spare} is kept as a spare, for the next surge in its zone"),
            );
        }
        let warnings = [ConditionType::Unlimited, ConditionType::NoDomains].map(|kind| (kind, Truth::True));
        for (kind, bad) in [(ConditionType::Ready, Truth::False)].into_iter().chain(warnings) {
            let before = condition(&policy.status, kind).map(|before| before.reason);
            if let Some(now) = condition(status, kind).filter(|now| now.status == bad && before != Some(now.reason)) {
                tell(Severity::Warning, &now.reason.to_string(), now.message);
            }
        }
        Ok(())
    }
}
