//! Keeps the statuses of policies and baselines true, and the gauge that follows them.

use std::sync::Arc;

use nodekeep_api::{
    ConditionType, DisruptionPolicy, DisruptionPolicyStatus, NodeBaseline, NodeBaselineStatus, Observed, Reason, Truth,
};
use nodekeep_client::{Custom, Error, Event, Next, Severity};
use nodekeep_policy::disruption::{Adoption, Clock, Survey};
use nodekeep_runtime::Exposition;

use crate::{
    controller::Controller,
    world::{self, World, policy_of},
};

fn survey(world: &World, clock: Clock) -> Survey {
    let mut survey = Survey::default();
    for host in world.fleet.hosts() {
        let record = world.record_of(host.node).map(Arc::as_ref);
        match (world.pools.adopt(host.node, record.and_then(policy_of)), record) {
            (Adoption::By(claim), _) => {
                survey.count(claim.policy, &world::assess(host, &claim, record, clock).status);
                survey.note_overlap(host.node, &claim);
            }
            (Adoption::Undecided, Some(record)) => survey.count(policy_of(record).unwrap_or_default(), &record.status),
            (Adoption::Undecided | Adoption::None, _) => {}
        }
    }
    survey
}

fn baseline_status(world: &World, baseline: &Custom<NodeBaseline>, clock: Clock) -> NodeBaselineStatus {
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
        policies: world.pools.users_of(&baseline.header.key.name),
    }
}

impl Controller {
    pub(crate) async fn reconcile_policies(&self) -> Result<Next, Error> {
        let (policies, baselines): (Vec<_>, Vec<_>) = {
            let (world, clock) = (self.world.lock(), self.clock());
            let mut latest = self.survey.lock();
            let survey = latest.insert(survey(&world, clock));
            let policies = world.policies.iter().map(|policy| {
                let Custom { header, status, .. } = policy.as_ref();
                (Arc::clone(policy), survey.status(&world.pools, &header.key.name, status, header.generation, clock))
            });
            let baselines =
                world.baselines.iter().map(|baseline| (Arc::clone(baseline), baseline_status(&world, baseline, clock)));
            (policies.collect(), baselines.collect())
        };
        // One object that cannot be written holds up no other.
        let mut outcome = Ok(());
        for (policy, status) in policies {
            outcome = outcome.and(self.report_policy(&policy, &status).await);
        }
        for (baseline, status) in baselines {
            outcome = outcome.and(self.shell.writer.set_status(&baseline, &status).await);
        }
        outcome.map(|()| Next::OnChange)
    }

    async fn report_policy(
        &self,
        policy: &Custom<DisruptionPolicy>,
        status: &DisruptionPolicyStatus,
    ) -> Result<(), Error> {
        self.shell.writer.set_status(policy, status).await?;
        let before = policy.status.conditions.get(ConditionType::Ready).map(|ready| ready.reason);
        if let Some(ready) = status.conditions.get(ConditionType::Ready)
            && ready.status == Truth::False
            && before != Some(ready.reason)
        {
            self.shell.events.publish(Event::about(policy, Severity::Warning, ready.reason, ready.message.clone()));
        }
        Ok(())
    }

    /// Only the leader reports, so that a sum over replicas counts no node twice.
    pub(crate) fn gauges(&self) -> Option<Exposition> {
        const NAME: &str = "nodekeep_managed_nodes";
        let (world, survey) = (self.world.lock(), self.survey.lock());
        let survey = survey.as_ref().filter(|_| self.shell.leadership.is_leader())?;
        let mut text = Exposition::default();
        text.gauge(NAME, "The adopted nodes of a policy that have a condition true.");
        for policy in world.policies.iter().map(|policy| &*policy.header.key.name) {
            for condition in Survey::CONDITIONS {
                let labels = [("policy", policy), ("condition", &format!("{condition:?}"))];
                text.sample(NAME, &labels, survey.with_condition(policy, condition));
            }
        }
        Some(text)
    }
}
